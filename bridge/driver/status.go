package driver

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/gang"
	"torchwick/bridge/job"
	"torchwick/bridge/ui/metrics"
	"torchwick/bridge/wait"
)

// statusBoard makes the run's status from the coordinator's and from what only the driver knows.
// It implements httpapi.Status.
type statusBoard struct {
	plan          *job.Plan
	loop          *eventLoop
	applicationID string
	driver        api.DriverStatus
	// published returns the job's newest published model. It is nil unless the run is hourly.
	published func(context.Context) (*format.Manifest, error)
	// fetched is signalled when a client has been sent the final result.
	fetched chan struct{}

	mu      sync.Mutex
	windows []api.WindowStatus
	late    []api.LateData
	// waiting says what holds the run up before its agents are launched.
	waiting    string
	storeError string
	// final is set once the run has ended, and its result has been stored or cannot be.
	final *api.Status
}

// current returns the status as it is now. It may show a result that is not stored yet.
func (b *statusBoard) current() (api.Status, error) {
	return ask(b.loop, func(run *gang.Run) api.Status { return b.complete(run.Status(time.Now())) })
}

func (b *statusBoard) complete(status api.Status) api.Status {
	status.ApplicationID = b.applicationID
	status.Driver = new(b.driver)
	status.Driver.Goroutines = runtime.NumGoroutine()
	b.mu.Lock()
	defer b.mu.Unlock()
	status.Windows = append(status.Windows, b.windows...)
	status.Late = b.late
	status.Waiting = cmp.Or(status.Waiting, b.waiting)
	status.StoreError = cmp.Or(b.storeError, status.StoreError)
	if status.State.Ended() {
		status.FailWindows()
	} else {
		status.Expires = b.plan.Recovery.Expiry(status.Updated)
	}
	return status
}

// setWindow records a window's newest status. A run that has ended keeps the windows that it ended with, but for the
// one that is skipped because of that very failure.
func (b *statusBoard) setWindow(window api.WindowStatus) {
	b.loop.do(func(run *gang.Run) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if !run.Ended() || window.FailureKind != "" {
			b.windows = api.WithWindow(b.windows, window)
		}
	})
}

func (b *statusBoard) listWindows() []api.WindowStatus {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.windows
}

func (b *statusBoard) setLate(late []api.LateData) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.late = late
}

func (b *statusBoard) setWaiting(what string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = what
}

// setStoreError puts an error into the status, or with nil takes it out.
func (b *statusBoard) setStoreError(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.storeError = ""
	if err != nil {
		b.storeError = err.Error()
	}
}

func (b *statusBoard) setFinal(status api.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.final = &status
}

// Public hides a result until it is final, since a success that cannot be stored becomes a failure.
func (b *statusBoard) Public() (api.Status, error) {
	b.mu.Lock()
	final := b.final
	b.mu.Unlock()
	if final != nil {
		return *final, nil
	}
	status, err := b.current()
	if status.State.Ended() {
		status.State = api.Running
		status.Waiting = "storing the result"
	}
	return status, err
}

func (b *statusBoard) ResultFetched() { wait.Signal(b.fetched) }

// awaitFetch waits until a client has been sent the final result, or the timeout has passed.
func (b *statusBoard) awaitFetch(timeout time.Duration) {
	select {
	case <-b.fetched:
	case <-time.After(timeout):
	}
}

func (b *statusBoard) Metrics(ctx context.Context) (metrics.Job, error) {
	status, err := b.current()
	if err != nil {
		return metrics.Job{}, err
	}
	figures := metrics.Job{Name: b.plan.Name, Run: &status, Windows: status.Windows, Late: status.Late}
	if b.published != nil {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		figures.Published, err = b.published(ctx)
		if err != nil {
			slog.Debug("the metrics go without the published model, since the others still matter", "error", err)
		}
	}
	return figures, nil
}
