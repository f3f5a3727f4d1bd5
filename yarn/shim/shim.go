// Package shim connects torchwick's driver to Spark.
//
// shim.py, in this folder, is the PySpark program of every run. It starts the driver as its child, and does what the
// driver asks of Spark's JVM. The Go code is the driver's end of that connection, and knows how to read Spark's and
// YARN's errors.
package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/driver"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// maxStartFailures is how many tasks may fail before any agent has reported. Then the cause is taken to be permanent,
// such as a missing Python.
const maxStartFailures = 3

// ErrGone means that shim.py has closed the connection, as it does when Spark's driver ends.
var ErrGone = errors.New("the Spark driver is gone")

// Spark is a connection to shim.py. It implements driver.Cluster.
type Spark struct {
	plan   *job.Plan
	hello  Hello
	events *json.Decoder
	// queries holds, by its target, a channel for the event that ends each query that is under way.
	queries sync.Map

	sending sync.Mutex
	out     io.Writer
}

var _ driver.Cluster = (*Spark)(nil)

// Connect waits for the first line of shim.py, which writes to in and reads from out.
func Connect(plan *job.Plan, in io.Reader, out io.Writer) (*Spark, error) {
	s := &Spark{plan: plan, events: json.NewDecoder(in), out: out}
	err := s.events.Decode(&s.hello)
	if err != nil {
		return nil, fmt.Errorf("no word from the Spark shim: %w", err)
	}
	return s, nil
}

// Application implements driver.Cluster.
func (s *Spark) Application() driver.Application {
	return driver.Application{
		ID:          s.hello.ApplicationID,
		Attempt:     s.hello.Attempt,
		Host:        s.hello.Host,
		Bind:        s.hello.Bind,
		UI:          s.hello.SparkUI,
		FilesSocket: s.hello.Files,
		User:        s.hello.User,
		Args:        s.hello.Args,
		// Of Spark's masters, only YARN can be asked for a container elsewhere. A user's session must stay as it is.
		CanAvoidHosts: s.plan.Spark.IsYARN() && !s.plan.Spark.InSession,
	}
}

// Listen implements driver.Cluster.
func (s *Spark) Listen(listener driver.ClusterListener) error {
	startFailures := 0
	for {
		var event Event
		err := s.events.Decode(&event)
		if err != nil {
			slog.Debug("the connection to the Spark shim has ended", "error", err)
			return ErrGone
		}
		switch {
		case event.Removed != "":
			listener.ExecutorRemoved(event.Removed, event.Reason, ClassifyLoss(s.plan, event.Reason))
		case event.JobFailed != "":
			listener.Abort(taskFailure("Spark gave the job up", event.JobFailed))
		case event.Queried != "":
			// Nobody waits for a query that has been given up.
			ended, isAwaited := s.queries.LoadAndDelete(event.Queried)
			if isAwaited {
				ended.(chan Event) <- event
			}
		case event.Warning != "":
			listener.Warn(event.Warning)
		case event.TaskFailed != "" && !listener.AnyAgentReported():
			startFailures++
			if startFailures == maxStartFailures {
				listener.Abort(taskFailure("no agent could be started", event.TaskFailed))
			}
		}
	}
}

// KeepAlive implements driver.Cluster.
func (s *Spark) KeepAlive() { s.send(Request{}) }

// Launch implements driver.Cluster.
func (s *Spark) Launch(credentials protocol.Credentials) { s.send(Request{Launch: &credentials}) }

// Replace implements driver.Cluster.
func (s *Spark) Replace(executor string) { s.send(Request{Replace: executor}) }

// Avoid implements driver.Cluster.
func (s *Spark) Avoid(hosts []string) {
	// A nil slice would be sent as null, and shim.py needs a list.
	list := append([]string{}, hosts...)
	s.send(Request{Avoid: &list})
}

// Finish implements driver.Cluster.
func (s *Spark) Finish(exitCode int, message string) {
	s.send(Request{Result: &Result{Code: exitCode, Message: message}})
}

// Query implements driver.Cluster.
func (s *Spark) Query(ctx context.Context, query job.Query) error {
	uri := query.Target.SparkURI()
	ended := make(chan Event, 1)
	s.queries.Store(uri, ended)
	defer s.queries.Delete(uri)
	s.send(Request{Query: &Query{SQL: query.SQL, Target: uri}})
	select {
	case event := <-ended:
		if event.Reason == "" {
			return nil
		}
		return &api.Failure{
			Kind:    api.FailInput,
			Message: query.Name + " failed: " + firstLine(event.Reason),
			Detail:  query.SQL,
			Remedy:  "Try " + query.Key + ".sql in spark-sql, with the same settings.",
		}
	case <-time.After(query.Timeout.Duration):
		s.send(Request{Cancel: uri})
		return &api.Failure{
			Kind:    api.FailInput,
			Message: fmt.Sprintf("%s did not end within %s.sql_timeout (%v)", query.Name, query.Key, query.Timeout),
			Remedy:  "Check that the queue has room for the executors, or raise it.",
		}
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Spark) send(request Request) {
	s.sending.Lock()
	defer s.sending.Unlock()
	err := json.NewEncoder(s.out).Encode(request)
	if err != nil {
		slog.Debug("a request did not reach the Spark shim, whose end Listen will notice", "error", err)
	}
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return line
}
