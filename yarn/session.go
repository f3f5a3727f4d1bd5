package yarn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

// SessionHello is the first line that a user's PySpark program sends. The SDK's torchwick/spark makes it.
type SessionHello struct {
	// JobFile may be empty. Keys is set over it, and Defaults where neither has a value.
	JobFile  string      `json:"job_file"`
	Keys     [][2]string `json:"keys"`
	Defaults [][2]string `json:"defaults"`
	// Running describes the session's Spark. It is nil if the run is to have an application of its own.
	Running *RunningSpark `json:"running"`

	// Frames names the datasets that are DataFrames. The job's own data has the empty name.
	Frames []string `json:"frames"`
	// Call is the path of the pickled function, or empty.
	Call   string `json:"call"`
	Resume string `json:"resume"`
	Window string `json:"window"`

	// Ref names the checkpoint that is looked for, and Into is a folder to copy it into, or empty.
	Ref  string `json:"ref"`
	Into string `json:"into"`
}

// RunningSpark is a session's application.
type RunningSpark struct {
	Conf map[string]string `json:"conf"`
	User string            `json:"user"`
	// Files is the socket on which the session serves Hadoop's own client.
	Files string `json:"files"`
	// CPUs is how many the JVM sees, and so what local[*] means.
	CPUs int `json:"cpus"`
}

// Installation stands for the session where a job is resolved. The session has logged in already, and torchwick's
// driver runs beside it whatever its deploy mode.
func (r *RunningSpark) Installation() Installation {
	conf := maps.Clone(r.Conf)
	for _, key := range []string{"spark.kerberos.principal", "spark.kerberos.keytab", "spark.submit.deployMode"} {
		delete(conf, key)
	}
	return Installation{Defaults: conf, sessionUser: r.User}
}

// sessionRequest is a line to the session, with one of Write, Attach, Stop and Answer. torchwick_session.py replies to
// the first two once they are done.
type sessionRequest struct {
	// Write is the dataset whose DataFrame is to be written as Parquet into Target.
	Write  *string `json:"write,omitempty"`
	Target string  `json:"target,omitempty"`
	// Attach is the stage of a run that is to start. Each of its agents' tasks is to hold TaskCPUs cores.
	Attach       string  `json:"attach,omitempty"`
	TaskCPUs     int     `json:"task_cpus,omitempty"`
	SilenceLimit float64 `json:"silence_limit,omitempty"`
	// Stop ends what is under way.
	Stop bool `json:"stop,omitempty"`
	// Answer is the last line.
	Answer any `json:"answer,omitempty"`
}

// Session is a connection to a user's PySpark program. It has one request under way at a time.
type Session struct {
	Hello SessionHello
	// Gone is closed once the program has hung up.
	Gone    chan struct{}
	out     *json.Encoder
	replies chan sessionReply
}

type sessionReply struct {
	Error string `json:"error"`
}

// sessionStopTimeout is how long a session gets to stop what it was asked for.
const sessionStopTimeout = 15 * time.Second

// ConnectSession reads the program's first line.
func ConnectSession(connection io.ReadWriter) (*Session, error) {
	s := &Session{Gone: make(chan struct{}), out: json.NewEncoder(connection), replies: make(chan sessionReply, 1)}
	in := json.NewDecoder(connection)
	err := in.Decode(&s.Hello)
	if err != nil {
		return nil, fmt.Errorf("no word from the PySpark program: %w", err)
	}
	go func() {
		defer close(s.Gone)
		for {
			var reply sessionReply
			if in.Decode(&reply) != nil {
				return
			}
			s.replies <- reply
		}
	}()
	return s, nil
}

func (s *Session) ask(ctx context.Context, request sessionRequest) error {
	err := s.out.Encode(request)
	if err != nil {
		return err
	}
	select {
	case reply := <-s.replies:
		if reply.Error != "" {
			return errors.New(reply.Error)
		}
		return nil
	case <-s.Gone:
		return errors.New("the PySpark program has ended")
	case <-ctx.Done():
	}
	err = s.out.Encode(sessionRequest{Stop: true})
	select {
	case <-s.replies:
	case <-s.Gone:
	case <-time.After(sessionStopTimeout):
	}
	return errors.Join(ctx.Err(), err)
}

// WriteFrame has the session write a dataset's DataFrame into a new folder.
func (s *Session) WriteFrame(ctx context.Context, dataset string, target job.Location) error {
	return s.ask(ctx, sessionRequest{Write: &dataset, Target: target.SparkURI()})
}

// Attach starts a staged run in the session, in place of spark-submit.
func (s *Session) Attach(plan *job.Plan, staged *stage.Stage) *Application {
	ctx, cancel := context.WithCancel(context.Background())
	a := &Application{Done: make(chan struct{})}
	a.stop = func() {
		cancel()
		<-a.Done
	}
	go func() {
		defer close(a.Done)
		defer cancel()
		err := s.ask(ctx, sessionRequest{
			Attach:       staged.Dir,
			TaskCPUs:     s.Hello.Running.taskCPUs(plan),
			SilenceLimit: plan.Recovery.HeartbeatTimeout.Seconds(),
		})
		if err != nil {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.output.FirstError = err.Error()
		}
	}()
	return a
}

// Answer ends the conversation.
func (s *Session) Answer(answer any) error { return s.out.Encode(sessionRequest{Answer: answer}) }
