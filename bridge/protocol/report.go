package protocol

import (
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/measure"
)

// AgentID names one agent. A replacement for the same executor has a higher Incarnation.
type AgentID struct {
	Executor    int   `json:"executor"`
	Incarnation int64 `json:"incarnation"`
}

// AgentState is how far an agent has come with the attempt that it reports on.
type AgentState string

// The states of an agent.
const (
	AgentStarting  AgentState = "starting"
	AgentIdle      AgentState = "idle"
	AgentPreparing AgentState = "preparing"
	AgentReady     AgentState = "ready"
	AgentRunning   AgentState = "running"
	AgentStopping  AgentState = "stopping"
	AgentStopped   AgentState = "stopped"
	AgentFinishing AgentState = "finishing"
	AgentFinished  AgentState = "finished"
)

// Report is an agent's whole state. Reports may be lost, late or repeated; the highest Seq wins.
type Report struct {
	AgentID
	Seq           int64  `json:"seq"`
	Host          string `json:"host"`
	SparkExecutor string `json:"spark_executor"`
	PID           int    `json:"pid"`
	// Address is the agent's end of its connection to the driver.
	Address   string         `json:"address"`
	Inventory *api.Inventory `json:"inventory,omitempty"`
	Devices   []api.Device   `json:"devices,omitempty"`
	Reach     *api.Reach     `json:"reach,omitempty"`
	// Packages holds the versions of all that is installed. It is long, so only a group's lead sends it, while it is
	// ready: the driver sees that state in every attempt.
	Packages map[string]string `json:"packages,omitempty"`

	Attempt int          `json:"attempt"`
	State   AgentState   `json:"state"`
	Master  Master       `json:"master,omitzero"`
	Ranks   []RankReport `json:"ranks,omitempty"`
	// Daemons holds what the lead's mpiexec wants started on each of the group's executors.
	Daemons []string `json:"daemons,omitempty"`
	// Clues holds lines of the ranks' output that may explain a later failure.
	Clues []string `json:"clues,omitempty"`
	// Evicted says that the agent's folder has been removed under it, so that nothing else here can be trusted.
	Evicted bool `json:"evicted,omitempty"`
	// Leaving marks an agent's last report, when its container is ending.
	Leaving bool `json:"leaving,omitempty"`
	// DiskFull says that the executor's disk has no room left, or had none when the Failure came.
	DiskFull   bool `json:"disk_full,omitempty"`
	Goroutines int  `json:"goroutines,omitempty"`
	// Failure is a fault of the executor itself, not of a rank.
	Failure *api.Failure `json:"failure,omitempty"`
	Memory  Memory       `json:"memory"`

	// Writes rises with each save, report, change to the checkpoint folder and further optimizer within a step,
	// and Output with each byte printed.
	Writes int64 `json:"writes"`
	Output int64 `json:"output"`
	// Moved rises with each byte of a checkpoint, an input or the data that the agent copies, fetches or sends.
	Moved int64 `json:"moved"`
	// Awaits names a file of the inputs or the data that the start or a rank is waiting for, with its last error.
	Awaits string `json:"awaits,omitempty"`
	// Dumped is the Assignment.Dump that the ranks' stacks answer.
	Dumped int `json:"dumped"`
	// Task is set once the assignment's task has ended.
	Task *TaskReport `json:"task,omitempty"`

	// ParentUnread is true once it is known that the ranks have begun without reading the parent that they were given.
	ParentUnread bool `json:"parent_unread,omitempty"`

	Saves   SaveReport   `json:"saves,omitzero"`
	Outputs OutputReport `json:"outputs,omitzero"`
	// Passes holds the rows that this executor's ranks have been handed.
	Passes      []measure.Pass `json:"passes,omitempty"`
	Route       job.Route      `json:"route,omitempty"`
	RouteReason string         `json:"route_reason,omitempty"`
	StoreError  string         `json:"store_error,omitempty"`
}

// Memory is the evidence for or against a death by lack of memory.
type Memory struct {
	// Bytes is what the ranks hold together, and PeakBytes the most of that in this attempt.
	Bytes     int64 `json:"bytes"`
	PeakBytes int64 `json:"peak_bytes"`
	// OOMKills counts the kernel's kills in the agent's cgroup during this attempt.
	OOMKills int `json:"oom_kills"`
}

// Spent is the time from a rank's first step to its last, and how much of that it has waited for batches, and has
// spent on exchanging gradients.
type Spent struct {
	Total    time.Duration `json:"total"`
	Data     time.Duration `json:"data"`
	Exchange time.Duration `json:"exchange"`
}

// RankReport is the state of one rank.
type RankReport struct {
	Rank int `json:"rank"`
	PID  int `json:"pid"`
	// Steps counts steps since this process started. With several optimizers, a step is a round of them.
	Steps int64 `json:"steps"`
	// Busy is the part of those steps' time that did not go on waiting for other ranks.
	Busy    time.Duration              `json:"busy"`
	Spent   Spent                      `json:"spent,omitzero"`
	Metrics map[string]measure.Reading `json:"metrics,omitempty"`
	// NonFinite holds each metric's last reading that was NaN or infinite. A later one may have replaced it in Metrics.
	NonFinite map[string]measure.Reading `json:"non_finite,omitempty"`
	Weights   Weights                    `json:"weights,omitzero"`
	Exception *Exception                 `json:"exception,omitempty"`
	Exit      *Exit                      `json:"exit,omitempty"`
	Stack     string                     `json:"stack,omitempty"`
	// Terminated is true if the script's handler has taken a SIGTERM that came from outside.
	Terminated bool `json:"terminated,omitempty"`
	// Frozen is true if a signal or a debugger had stopped the process at the last dump.
	Frozen bool `json:"frozen,omitempty"`
	// Line is the source of the stack's innermost frame, since a call into MPI has no frame of its own.
	Line string `json:"line,omitempty"`
}

// Exception is what a rank's script raised and did not catch.
type Exception struct {
	Summary   string `json:"summary"`
	Traceback string `json:"traceback"`
	// Origin is the exception's type and the line that raised it.
	Origin string    `json:"origin"`
	At     time.Time `json:"at"`
}

// Exit is how a rank's process ended.
type Exit struct {
	Code   int    `json:"code"`
	Signal string `json:"signal,omitempty"`
	// Stopped is true if the agent brought this end about.
	Stopped bool `json:"stopped,omitempty"`
	// StderrTail is the end of the rank's standard error.
	StderrTail string    `json:"last_words,omitempty"`
	At         time.Time `json:"at"`
}

// Clean reports whether the rank ended by itself, with status 0.
func (e *Exit) Clean() bool { return e != nil && e.Code == 0 && e.Signal == "" && !e.Stopped }

// Weights is what a rank has last found in the parameters of its optimizers.
type Weights struct {
	// NonFinite describes one that is NaN or infinite.
	NonFinite string `json:"non_finite,omitempty"`
	// FiniteBefore says that they were sound in any save that has fewer steps than this.
	FiniteBefore int64 `json:"finite_before,omitempty"`
}
