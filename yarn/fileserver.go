package yarn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

// FileServer is Hadoop's own client on the gateway, in a JVM of Spark's that starts on first use.
type FileServer struct {
	Spark    Installation
	Settings job.Spark

	mu       sync.Mutex
	current  *filesJVM
	isClosed bool
}

// filesJVM is one start of the JVM. Its other fields may be read once ready is closed.
type filesJVM struct {
	ready       chan struct{}
	err         error
	socket      string
	application *Application
	stop        func()
}

const jvmStartTimeout = 2 * time.Minute

// Socket starts the JVM unless it runs, and returns the path at which it serves. It is a jvm.Locator.
func (f *FileServer) Socket(ctx context.Context) (string, error) {
	server := f.ensureStarted()
	if server == nil {
		return "", errors.New("Hadoop's client has been closed")
	}
	select {
	case <-server.ready:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if server.err != nil {
		return "", &api.Failure{
			Kind:    api.FailStore,
			Message: fmt.Sprintf("this path needs Hadoop's own client, which could not start: %v", server.err),
			Remedy:  "It runs through spark-submit, with Spark's jars and your Kerberos login.",
		}
	}
	return server.socket, nil
}

// ensureStarted replaces a JVM that has failed or ended, since `serve` outlives a missing ticket.
func (f *FileServer) ensureStarted() *filesJVM {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current != nil && f.current.hasEnded() {
		f.current.stop()
		f.current = nil
	}
	if f.current == nil && !f.isClosed {
		server := &filesJVM{ready: make(chan struct{}), stop: func() {}}
		go func() {
			defer close(server.ready)
			server.err = f.start(server)
		}()
		f.current = server
	}
	return f.current
}

func (j *filesJVM) hasEnded() bool {
	select {
	case <-j.ready:
		return j.err != nil || j.application.Await(0)
	default:
		return false
	}
}

func (f *FileServer) start(server *filesJVM) error {
	if f.Spark.Submit == "" {
		return errors.New("there is no spark-submit: set SPARK_HOME")
	}
	staged, err := stage.NewEmpty("files")
	if err != nil {
		return err
	}
	server.stop = staged.Remove
	server.socket = staged.Path("socket")
	// The server ends when this named pipe closes, so it cannot outlive this process.
	lifelinePath := staged.Path("lifeline")
	err = errors.Join(
		staged.CopyFrom(shimFiles, stage.FileServerFile, stage.LoggingFile, stage.OldLoggingFile),
		syscall.Mkfifo(lifelinePath, 0o600),
	)
	if err != nil {
		return err
	}
	lifeline, err := os.OpenFile(lifelinePath, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	argv := appendIdentity([]string{"--master", "local", "--deploy-mode", "client"}, f.Settings)
	argv = appendConf(argv, f.Settings.Conf)
	argv = appendOption(argv, "--jars", f.Settings.Jars)
	argv = append(argv, staged.Path(stage.FileServerFile), server.socket, lifelinePath)
	command := exec.Command(f.Spark.Submit, argv...)
	command.Env = environment(&job.Plan{}, staged, false)
	application, err := startApplication(command, io.Discard)
	if err != nil {
		return errors.Join(err, lifeline.Close())
	}
	server.application = application
	server.stop = func() {
		_ = lifeline.Close()
		application.Stop()
		staged.Remove()
	}
	return awaitServing(application)
}

func awaitServing(application *Application) error {
	began := time.Now()
	for {
		switch {
		case application.State().Serving:
			return nil
		case application.Await(20 * time.Millisecond):
			state := application.State()
			return errors.New(cmp.Or(strings.TrimSpace(state.FirstError), "spark-submit ended with "+state.Exit))
		case time.Since(began) > jvmStartTimeout:
			return fmt.Errorf("no word within %v", jvmStartTimeout)
		}
	}
}

// Close ends the JVM, if there is one. No other is started afterwards.
func (f *FileServer) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.isClosed = true
	if f.current != nil {
		<-f.current.ready
		f.current.stop()
		f.current = nil
	}
}
