// Package httpapi is the driver's HTTP API, for users and for agents. It checks each request's token, size and
// parameters, and leaves the work to the small interfaces of a Backend.
package httpapi

import (
	"context"
	"crypto/subtle"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"torchwick/bridge/api"
	"torchwick/bridge/protocol"
	"torchwick/bridge/runstore"
	"torchwick/bridge/ui/metrics"
)

// longestPoll bounds how long a request waits for a change.
const longestPoll = 30 * time.Second

// Backend is the driver, as the handlers see it.
//
// An error's type decides the answer's status code: fs.ErrInvalid is 400, fs.ErrNotExist 404, inputs.ErrReplaced 409,
// and any other 503, which tells the client to try again.
type Backend struct {
	// AgentConfig is the same for every agent.
	AgentConfig protocol.AgentConfig
	Coordinator Coordinator
	Status      Status
	Log         Log
	Inputs      Inputs
	Checkpoints Checkpoints
	// Tokens gives the agents delegation tokens for HDFS.
	Tokens protocol.TokenSource
	// KeepReturned stores what rank 0's function has returned in an attempt.
	KeepReturned ReturnedKeeper
}

// ReturnedKeeper is the type of Backend.KeepReturned.
type ReturnedKeeper func(ctx context.Context, executor, attempt int, value []byte) error

// Coordinator is the running coordinator of package gang.
type Coordinator interface {
	// Report passes an agent's report on, and returns what that agent should do now.
	Report(report protocol.Report) (protocol.Assignment, error)
	// AwaitAssignment returns an agent's assignment once its version is higher than after, or when ctx ends.
	AwaitAssignment(ctx context.Context, id protocol.AgentID, after int64) (protocol.Assignment, error)
	History() (api.History, error)
	// DumpStacks asks the ranks for their stacks, and returns those that come in time.
	DumpStacks() []api.Stack
	Kill()
}

// Status is what users may see of the run's state.
type Status interface {
	// Public returns a status that has ended only once that result is final.
	Public() (api.Status, error)
	// ResultFetched is called when a client has been sent the final result, so that the driver may exit.
	ResultFetched()
	Metrics(ctx context.Context) (metrics.Job, error)
}

// Log is the run's log.
type Log interface {
	// Read returns the lines from a position on, and waits up to the timeout for some. ended says that none will
	// follow.
	Read(ctx context.Context, position int64, timeout time.Duration) (segment runstore.Segment, ended bool)
	// AppendBatch adds an agent's lines, unless it has had that batch before.
	AppendBatch(ctx context.Context, agent protocol.AgentID, batch int64, lines []byte)
}

// Inputs is the files and rows that the ranks train on. A window's ID is empty for a run without windows.
type Inputs interface {
	ForRanks(window string, ranks protocol.RankRange) (protocol.ExecutorInputs, error)
	// OpenFile opens a range of a file of an input or a dataset.
	OpenFile(ctx context.Context, wanted protocol.SourceRange) (io.ReadCloser, error)
}

// Checkpoints moves files for the agents that cannot reach the store themselves.
type Checkpoints interface {
	Upload(ctx context.Context, upload, path string, content io.Reader) error
	Download(ctx context.Context, path string) (io.ReadCloser, error)
	DownloadRange(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error)
}

// Tokens holds one secret for each kind of caller. An empty one admits nobody.
type Tokens struct{ Read, Control, Agent string }

// handlerFunc is a handler that leaves it to its caller to answer with an error.
type handlerFunc func(http.ResponseWriter, *http.Request) error

// NewHandler serves all routes. Each of them needs a token.
func NewHandler(backend Backend, tokens Tokens) http.Handler {
	users := userHandlers{coordinator: backend.Coordinator, status: backend.Status, log: backend.Log}
	agents := agentHandlers{
		config:      backend.AgentConfig,
		coordinator: backend.Coordinator,
		log:         backend.Log,
		inputs:      backend.Inputs,
		checkpoints: backend.Checkpoints,
		tokens:      backend.Tokens,
		returned:    backend.KeepReturned,
	}
	router := mux.NewRouter()
	route := func(method, path string, handler handlerFunc, allowed ...string) {
		// An upload is a checkpoint's file, which may have any size.
		if path == protocol.PathReport {
			handler = limitSize(handler, protocol.MaxReport)
		} else if path != protocol.PathUpload {
			handler = limitSize(handler, protocol.MaxRequest)
		}
		router.Methods(method).Path(path).Handler(authorize(handler, allowed))
	}
	route(http.MethodGet, protocol.PathStatus, users.getStatus, tokens.Read, tokens.Control)
	route(http.MethodGet, protocol.PathLogs, users.getLogs, tokens.Read, tokens.Control)
	route(http.MethodGet, protocol.PathHistory, users.getHistory, tokens.Read, tokens.Control)
	route(http.MethodGet, protocol.PathMetrics, users.getMetrics, tokens.Read, tokens.Control)
	route(http.MethodPost, protocol.PathStacks, users.postStacks, tokens.Read, tokens.Control)
	route(http.MethodPost, protocol.PathKill, users.postKill, tokens.Control)
	route(http.MethodGet, protocol.PathAgentConfig, agents.getConfig, tokens.Agent)
	route(http.MethodPost, protocol.PathReport, agents.postReport, tokens.Agent)
	route(http.MethodGet, protocol.PathAssignment, agents.getAssignment, tokens.Agent)
	route(http.MethodPost, protocol.PathAgentLogs, agents.postLogs, tokens.Agent)
	route(http.MethodPut, protocol.PathUpload, agents.putUpload, tokens.Agent)
	route(http.MethodGet, protocol.PathDownload, agents.getDownload, tokens.Agent)
	route(http.MethodGet, protocol.PathInputs, agents.getInputs, tokens.Agent)
	route(http.MethodGet, protocol.PathSource, agents.getSource, tokens.Agent)
	route(http.MethodGet, protocol.PathToken, agents.getToken, tokens.Agent)
	route(http.MethodPut, protocol.PathReturned, agents.putReturned, tokens.Agent)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		// This comes before the router, so that a stranger cannot even learn which routes there are.
		if !hasToken(r, tokens.Read, tokens.Control, tokens.Agent) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, `send one of the run's tokens, as "Authorization: Bearer TOKEN"`, http.StatusUnauthorized)
			return
		}
		router.ServeHTTP(w, r)
	})
}

func authorize(handler handlerFunc, allowed []string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !hasToken(r, allowed...) {
			http.Error(w, "this token does not allow that", http.StatusForbidden)
			return
		}
		err := handler(w, r)
		if err != nil {
			writeError(w, err)
		}
	}
}

func limitSize(handler handlerFunc, limit int64) handlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		r.Body = http.MaxBytesReader(w, r.Body, limit)
		if r.ContentLength > limit {
			return &http.MaxBytesError{Limit: limit}
		}
		return handler(w, r)
	}
}

func hasToken(r *http.Request, tokens ...string) bool {
	presented, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	for _, token := range tokens {
		if found && token != "" && subtle.ConstantTimeCompare([]byte(presented), []byte(token)) == 1 {
			return true
		}
	}
	return false
}
