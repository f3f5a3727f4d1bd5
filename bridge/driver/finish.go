package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/job"
	"torchwick/bridge/pipeline"
	"torchwick/bridge/runstore"
	"torchwick/bridge/ui/webhook"
)

// finisher takes a run from the coordinator's result to one that is stored and announced.
type finisher struct {
	plan     *job.Plan
	fence    *runstore.Fence
	log      *runLog
	board    *statusBoard
	recorder *recorder
	// awaitRemovals returns when retention has no removal under way.
	awaitRemovals func()
	// stopWriters stops the goroutines that write to the store, and returns when none has a write in flight.
	stopWriters func()
}

// finish returns the run's final status. An error means that the driver was stopped or replaced before it had one.
func (f *finisher) finish(ctx context.Context) (api.Status, error) {
	status, err := f.board.current()
	if err != nil {
		return status, context.Cause(ctx)
	}
	timeout := f.plan.Recovery.StoreTimeout.Duration
	// A run that the store has failed must not wait for it a second time, and a user who kills a run wants it gone.
	if status.Failure != nil && status.Failure.Kind == api.FailStore || status.State == api.Killed {
		timeout = min(timeout, 5*time.Second)
	}
	// The stored status is no longer renewed, so cleaning up must end before the run would count as lost.
	cleanupTimeout := min(timeout, job.StatusInterval+f.plan.Recovery.HeartbeatTimeout.Duration/2)
	if !within(cleanupTimeout, f.awaitRemovals) {
		f.log.notef("retention has not finished, so some older checkpoints stay in the store")
	}
	storeErr := f.storeResult(ctx, timeout)
	status, err = f.board.current()
	if err != nil {
		return status, context.Cause(ctx)
	}
	status = withStoreError(status, storeErr)
	err = webhook.Ended(ctx, f.plan, status)
	if err != nil {
		f.log.notef("%v", err)
	}
	if storeErr == nil {
		within(cleanupTimeout, func() { f.cleanUp(ctx) })
		f.applyRetention(ctx, status)
	}
	f.announce(status, storeErr == nil)
	return status, nil
}

// storeResult returns soon after the timeout, even if a call of the store does not.
func (f *finisher) storeResult(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stored := make(chan error, 1)
	go func() {
		// No write may be in flight that could land after the final status.
		f.stopWriters()
		stored <- f.recorder.storeResult(ctx)
	}()
	select {
	case err := <-stored:
		return err
	case <-time.After(timeout + time.Second):
		return errors.New("the store does not answer")
	}
}

// cleanUp stores what was logged after the result, and releases the run's pins and its staging folder. The result
// stands whatever happens here.
func (f *finisher) cleanUp(ctx context.Context) {
	err := f.log.flush(ctx)
	if err != nil {
		slog.Debug("the last lines of the log reach only those who follow the run", "error", err)
	}
	checkpoint.UnpinAll(ctx, f.fence, f.plan)
	err = f.fence.Seal(ctx)
	if err != nil {
		slog.Warn("the run's staging folder stays in the store, which does not change its result", "error", err)
	}
}

// withStoreError turns a success that could not be stored into a failure.
func withStoreError(status api.Status, storeErr error) api.Status {
	if storeErr == nil {
		return status
	}
	status.StoreError = storeErr.Error()
	if status.State == api.Succeeded {
		status.State = api.Failed
		status.Failure = &api.Failure{
			Kind:    api.FailStore,
			Message: fmt.Sprintf("the training ended well, but its result could not be stored: %v", storeErr),
			Remedy:  "Check the store. The checkpoints that were committed are whole.",
		}
	}
	return status
}

// announce shows the result, and waits a moment for whoever follows the run to fetch it.
func (f *finisher) announce(status api.Status, isStored bool) {
	linger := 200 * time.Millisecond
	if !isStored {
		// A follower can only get the result from this driver.
		linger = 5 * time.Second
	}
	f.board.setFinal(status)
	f.log.close()
	f.board.awaitFetch(linger)
}

// applyRetention comes last, when the result is stored and the run's pins are released. Its note reaches those who
// follow the run, and not the stored log.
func (f *finisher) applyRetention(ctx context.Context, status api.Status) {
	note := pipeline.ApplyRetention(ctx, f.fence.Run, f.plan.Retention.Runs.Duration, status)
	if note != "" {
		f.log.notef("%s", note)
	}
}

// abandon is for a driver that must exit before the run has a result. It takes a moment to store the last lines of the
// log, which may tell what happened.
func (f *finisher) abandon(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	err := f.log.flush(ctx)
	if err != nil {
		slog.Debug("the last lines of the log are lost, as they are when a driver is killed", "error", err)
	}
}

// within reports whether work has returned within the timeout. If not, it goes on in the background.
func within(timeout time.Duration, work func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(timeout):
		return false
	}
}
