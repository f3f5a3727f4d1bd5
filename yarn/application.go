package yarn

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

// Application is a running spark-submit, and the application that it submits.
type Application struct {
	// stop ends spark-submit, or what stands in its place.
	stop func()
	// Done is closed when spark-submit has ended.
	Done chan struct{}
	// watcher is nil unless the application is YARN's, and the site's configuration names a ResourceManager.
	watcher *watcher

	mu     sync.Mutex
	output submitOutput
}

// Start runs spark-submit, and copies all its output to sparkLog. spark-submit ends if this process dies.
// The ResourceManager is asked about the application for as long as ctx lasts.
func (spark Installation) Start(
	ctx context.Context, plan *job.Plan, staged *stage.Stage, sparkLog io.Writer,
) (*Application, error) {
	argv := spark.Command(plan, staged)
	command := exec.Command(argv[0], argv[1:]...)
	command.Env = environment(plan, staged, submitIsIdle(plan, staged))
	a, err := startApplication(command, sparkLog)
	if err != nil || !plan.Spark.IsYARN() {
		return a, err
	}
	manager, err := spark.YARN(plan.Spark).ResourceManager()
	if err != nil {
		slog.Debug("the ResourceManager cannot be asked, so spark-submit's output stands in", "error", err)
		return a, nil
	}
	a.watcher = &watcher{manager: manager, tag: runTag(plan), printedID: func() string { return a.printed().ID }}
	go a.watcher.run(ctx)
	return a, nil
}

func startApplication(command *exec.Cmd, sparkLog io.Writer) (*Application, error) {
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	command.Stdout = input
	command.Stderr = input
	command.SysProcAttr = childAttributes()
	err = command.Start()
	if err != nil {
		_ = output.Close()
		return nil, err
	}
	a := &Application{Done: make(chan struct{})}
	a.stop = func() { a.stopGroup(command.Process.Pid) }
	read := make(chan struct{})
	go func() {
		defer close(read)
		a.read(io.TeeReader(output, sparkLog))
	}()
	go func() {
		defer close(a.Done)
		_ = command.Wait()
		// The children of spark-submit may keep the pipe open after it has ended, so the reader gets a deadline.
		_ = output.SetReadDeadline(time.Now().Add(time.Second))
		<-read
		_ = output.Close()
		a.mu.Lock()
		defer a.mu.Unlock()
		a.output.Exit = command.ProcessState.String()
	}()
	return a, nil
}

func (a *Application) read(output io.Reader) {
	lines := bufio.NewReaderSize(output, 64<<10)
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		a.mu.Lock()
		a.output.note(string(line))
		a.mu.Unlock()
	}
}

func (a *Application) printed() AppState {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.output.AppState
}

// State returns what is known so far. YARN's report is the ResourceManager's own wherever that can be asked.
func (a *Application) State() AppState {
	state := a.printed()
	if a.watcher == nil {
		return state
	}
	report, answers := a.watcher.latest()
	if report.ID != "" && (answers || report.Ended() || state.State == "") {
		state.Report = report
		state.Retrying = ""
		state.FailingOver = false
	}
	return state
}

// refreshTimeout is how long a ResourceManager that has stopped answering can delay the end of a run.
const refreshTimeout = 3 * time.Second

// Refresh is State after one more question to the ResourceManager, for a decision that cannot wait for the next.
func (a *Application) Refresh(ctx context.Context) AppState {
	if a.watcher == nil {
		return a.State()
	}
	report, answers := a.watcher.latest()
	if answers && !report.Ended() {
		a.watcher.askWithin(ctx, refreshTimeout)
	}
	return a.State()
}

// Await reports whether spark-submit ends within the time given.
func (a *Application) Await(limit time.Duration) bool {
	select {
	case <-a.Done:
		return true
	default:
	}
	select {
	case <-a.Done:
		return true
	case <-time.After(limit):
		return false
	}
}

// Stop ends spark-submit and what runs in its group. In cluster mode the application goes on.
func (a *Application) Stop() { a.stop() }

func (a *Application) stopGroup(pid int) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if !a.Await(0) {
			_ = syscall.Kill(-pid, signal)
			a.Await(5 * time.Second)
		}
	}
}
