package yarn

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"torchwick/bridge/wait"
	"torchwick/yarn/resourcemanager"
)

// The pause between two questions to the ResourceManager grows with the time for which its answer has been the same.
const (
	shortestPause = time.Second
	longestPause  = 30 * time.Second
	// tagDelay is how long spark-submit gets to print the id, before the application is looked for by its tag.
	tagDelay = 15 * time.Second
)

// reporter is the part of a ResourceManager's client that a watcher needs.
type reporter interface {
	Application(ctx context.Context, id string) (resourcemanager.Report, error)
	Tagged(ctx context.Context, tag string) (resourcemanager.Report, error)
}

// watcher keeps the ResourceManager's latest report on one application.
type watcher struct {
	manager reporter
	tag     string
	// printedID gives the id that spark-submit has printed, if it has.
	printedID func() string

	mu     sync.Mutex
	report resourcemanager.Report
	// failing is true while the ResourceManager cannot be asked.
	failing bool
	changed time.Time
}

// run asks until the application or ctx has ended.
func (w *watcher) run(ctx context.Context) {
	began := time.Now()
	for w.printedID() == "" && time.Since(began) < tagDelay {
		if !wait.Sleep(ctx, 100*time.Millisecond) {
			return
		}
	}
	// The id is printed a moment before the application is submitted.
	pause := shortestPause / 4
	for wait.Sleep(ctx, wait.Jitter(pause)) && !w.ask(ctx).Ended() {
		pause = w.pause()
	}
}

func (w *watcher) pause() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	least := shortestPause
	if w.report.ID == "" && w.printedID() == "" {
		// A search by the tag costs more.
		least *= 5
	}
	return min(max(least, time.Since(w.changed)/4), longestPause)
}

// ask asks once, and returns the latest report that there is.
func (w *watcher) ask(ctx context.Context) resourcemanager.Report {
	known, _ := w.latest()
	report, err := w.fetch(ctx, known.ID)
	isNotFound := errors.Is(err, resourcemanager.ErrNotFound)
	if isNotFound && known.ID != "" {
		report = resourcemanager.Report{
			ID:          known.ID,
			State:       "FAILED",
			Diagnostics: "the ResourceManager has forgotten the application, as after a restart without recovery",
		}
		err = nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.report.Ended() {
		return w.report
	}
	w.failing = err != nil && !isNotFound
	if w.changed.IsZero() || err == nil && report.State != w.report.State {
		w.changed = time.Now()
	}
	if err == nil {
		w.report = report
	} else {
		slog.Debug("the ResourceManager gives no report, so spark-submit's output stands in", "error", err)
	}
	return w.report
}

func (w *watcher) askWithin(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	w.ask(ctx)
}

func (w *watcher) fetch(ctx context.Context, id string) (resourcemanager.Report, error) {
	if id == "" {
		id = w.printedID()
	}
	if id == "" {
		return w.manager.Tagged(ctx, w.tag)
	}
	return w.manager.Application(ctx, id)
}

// latest returns the last report, and whether the ResourceManager could be asked the last time.
func (w *watcher) latest() (report resourcemanager.Report, answers bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.report, !w.failing
}
