// Package protocol is the wire contract between a driver and its agents. Both ends are always the same build, so
// it may change freely.
//
// Information flows one way down (AgentConfig, then Assignments) and one way up (Reports).
package protocol

// The routes of the driver's HTTP API. docs/api.md describes them.
const (
	PathStatus  = "/v1/status"
	PathLogs    = "/v1/logs"
	PathKill    = "/v1/kill"
	PathHistory = "/v1/history"
	PathStacks  = "/v1/stacks"
	PathMetrics = "/metrics"

	PathAgentConfig = "/v1/agent/briefing"
	PathReport      = "/v1/agent/report"
	PathAssignment  = "/v1/agent/assignment"
	PathAgentLogs   = "/v1/agent/logs"
	PathUpload      = "/v1/agent/upload"
	PathDownload    = "/v1/agent/download"
	PathInputs      = "/v1/agent/feed"
	PathSource      = "/v1/agent/source"
	PathToken       = "/v1/agent/token"
	PathReturned    = "/v1/agent/returned"
)

// The headers of an answer from PathLogs.
const (
	// HeaderLogOffset is the offset of the body's first byte.
	HeaderLogOffset = "Torchwick-Offset"
	// HeaderLogEnded is set once the run has ended and no line comes after these.
	HeaderLogEnded = "Torchwick-Ended"
)

// CertificateName is the one host name in every driver's certificate.
const CertificateName = "torchwick-driver"

// MaxRequest bounds the body of every request but an upload, which is streamed, and a report.
const MaxRequest = 16 << 20

// MaxReport has room for a save with the most files that a checkpoint may have, and the longest paths.
const MaxReport = 256 << 20

// TrailerError is set to MissingBlock after a file that the driver could not send for that reason.
const (
	TrailerError = "Torchwick-Error"
	MissingBlock = "missing block"
)
