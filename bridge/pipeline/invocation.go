package pipeline

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/source"
	"torchwick/bridge/store"
)

// Invocation is one call of `torchwick hourly`. It takes its windows through as many runs as they need. A window that
// is finished already needs no run: its stored result is replayed.
type Invocation struct {
	Chain Chain
	Plan  *job.Plan
	Notef func(format string, args ...any)
	// NextRun submits a run for the windows, or follows one that has them, and returns its final status. The run may
	// finish only the first few.
	NextRun func(windows []job.Window) (api.Status, error)
}

// Do returns the last run's status, with the results of all windows and the outcome of the whole call filled in.
func (c Invocation) Do(ctx context.Context, windows []job.Window) (api.Status, error) {
	status := api.NewStatus(c.Plan, time.Now())
	status.Run = ""
	status.State = api.Succeeded
	decided := []api.WindowStatus{}
	challenge := c.Plan.Hourly.Challenge
	if challenge != nil {
		challenge.Call = rand.Text()
	}
	for len(windows) > 0 && allowsNextRun(status) {
		replayed, err := c.replay(ctx, windows, &status)
		if err != nil {
			return status, err
		}
		decided = append(decided, replayed...)
		windows = windows[len(replayed):]
		if len(windows) == 0 {
			break
		}
		err = request(ctx, c.Chain, c.Plan, windows[0])
		if err != nil {
			return status, err
		}
		ran, err := c.NextRun(windows)
		if err != nil {
			return status, err
		}
		status = ran
		if hasSkippedItsFailure(ran) {
			c.Notef("the call goes on after the failure of run %s:\n%s", ran.Run, ran.Failure.Explain())
			status.State = api.Succeeded
			status.Failure = nil
		}
		// A challenger trains a window a second time if a rollback has made that the served model's.
		decided = slices.DeleteFunc(decided, func(window api.WindowStatus) bool {
			return challenge != nil && slices.ContainsFunc(ran.Windows, func(again api.WindowStatus) bool {
				return again.Window.Equal(window.Window)
			})
		})
		decided = append(decided, ran.Windows...)
		if allowsNextRun(status) {
			windows, err = c.windowsLeft(ctx, windows, ran)
		}
		if err != nil {
			return status, err
		}
	}
	status.Windows = decided
	if status.Driver == nil && status.State != api.Killed {
		status.Late = c.reportLate(ctx)
	}
	if !allowsNextRun(status) {
		c.noteWayPast(status)
		return status, nil
	}
	failure, err := c.Chain.Outcome(ctx, c.Plan, decided)
	if failure != nil {
		status.State = api.Failed
		status.Failure = failure
	}
	return status, err
}

// windowsLeft returns the windows that are left for the next run.
func (c Invocation) windowsLeft(ctx context.Context, windows []job.Window, ran api.Status) ([]job.Window, error) {
	if c.Plan.Hourly.Challenge != nil {
		return c.Chain.challengerWindows(ctx, c.Plan)
	}
	for len(windows) > 0 && hasFinished(ran, windows[0]) {
		windows = windows[1:]
	}
	return windows, nil
}

// reportLate looks for late data where no driver has done so, as when no window is due.
func (c Invocation) reportLate(ctx context.Context) []api.LateData {
	lister := &InputLister{Plan: c.Plan, Files: &source.Files{}}
	reporter := lateReporter{
		finder: lateFinder{chain: c.Chain, lister: lister, notef: c.Notef},
		put:    c.Chain.putWithoutLease,
	}
	return reporter.report(ctx)
}

// noteWayPast tells how to get past a window that may fail at every call.
func (c Invocation) noteWayPast(status api.Status) {
	isOfInput := status.Failure != nil && status.Failure.Kind == api.FailInput
	if c.Plan.Hourly.Force || !isOfInput && status.ExitCode() != api.ExitTraining {
		return
	}
	for _, window := range status.Windows {
		if window.State == format.WindowFailed && !window.Challenger {
			c.Notef("window %s has failed. %s", window.ID(), wayPast(window.ID()))
		}
	}
}

// hasFinished reports whether a run has brought the window to a final state.
func hasFinished(run api.Status, window job.Window) bool {
	return slices.ContainsFunc(run.Windows, func(status api.WindowStatus) bool {
		return status.ID() == window.ID() && status.State.Final()
	})
}

// allowsNextRun reports whether later windows may be trained after a run. A rejected model does not stop them.
func allowsNextRun(status api.Status) bool {
	return status.State == api.Succeeded || status.ExitCode() == api.ExitRejected
}

// replay returns the stored results of the windows before the first unfinished one. As long as no run of this call has
// had a driver, it also puts the newest of their models in the status, so that the command has a model to print.
func (c Invocation) replay(ctx context.Context, windows []job.Window, status *api.Status) ([]api.WindowStatus, error) {
	if c.Plan.Hourly.Force || c.Plan.Hourly.Challenge != nil {
		return nil, nil
	}
	var replayed []api.WindowStatus
	readHead := sync.OnceValues(func() (*format.Manifest, error) { return c.Chain.Head(ctx) })
	for _, window := range windows {
		result, err := c.Chain.Result(ctx, window.ID())
		if result == nil || c.Plan.Hourly.Skip != nil && result.SkippedBy == "" {
			return replayed, err
		}
		head, err := readHead()
		if err != nil {
			return replayed, err
		}
		current := result.CurrentStatus(head)
		c.Notef("%s; finished by run %s", current, result.Run)
		current.Replayed = true
		replayed = append(replayed, current)
		if status.Driver == nil && result.Model != nil {
			status.Run = result.Run
			status.ApplicationID = result.ApplicationID
			model, err := survivingCopy(ctx, c.Chain.Job, result)
			if err != nil && !errors.Is(err, store.ErrDamaged) {
				return replayed, err
			}
			status.Checkpoints = api.NewCheckpoints(model)
		}
	}
	return replayed, nil
}

// Outcome returns the failure of a call whose windows are all finished, or nil. Such a call still fails if the gate has
// rejected a model, or if it was a rebuild or a challenger whose model did not come to be served.
func (c Chain) Outcome(ctx context.Context, plan *job.Plan, windows []api.WindowStatus) (*api.Failure, error) {
	rules := plan.Hourly
	if rules.Challenge != nil {
		return c.challengerOutcome(ctx, plan)
	}
	rejections := api.Rejections(windows)
	if rejections != nil || rules.RebuildFrom == "" {
		return rejections, nil
	}
	var rebuilt api.WindowStatus
	for _, window := range windows {
		if window.State.Accepted() {
			rebuilt = window
		}
	}
	if rebuilt.State != format.WindowUnpublished {
		return nil, nil
	}
	head, err := c.Head(ctx)
	if err != nil || windows[len(windows)-1].ID() < windowOf(head) {
		return nil, err
	}
	return &api.Failure{
		Kind: api.FailMissing,
		Message: fmt.Sprintf("the rebuilt model is not served, as the published model's window %s was skipped",
			windowOf(head)),
		Remedy: fmt.Sprintf("`checkpoints publish %s` serves it without that window.", rebuilt.ID()),
	}, nil
}
