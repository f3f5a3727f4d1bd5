package driver

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/driver/httpapi"
	"torchwick/bridge/gang"
	"torchwick/bridge/job"
	"torchwick/bridge/retry"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store"
)

// storedRun is what a driver finds in the store. If the status has ended, nothing else is set.
type storedRun struct {
	status api.Status
	fence  *runstore.Fence
	tokens httpapi.Tokens
	// coordinator continues from the stored status, checkpoints and history.
	coordinator   *gang.Run
	killRequested bool
}

// takeOver makes this driver the run's only writer. It fences any earlier driver before it reads the run's state, so
// that the state cannot change afterwards.
func takeOver(ctx context.Context, plan *job.Plan, run runstore.Run, attempt int) (stored storedRun, err error) {
	takeFence := run.TakeOver
	err = store.Retry(ctx, plan.Recovery.StoreTimeout.Duration, func() error {
		fence, fenceErr := takeFence(ctx, attempt)
		if !store.IsPermanent(fenceErr) {
			// The rename may have taken place, whatever came of it.
			takeFence = run.Reclaim
		}
		stored, err = readRun(ctx, plan, run, fence, fenceErr)
		return err
	})
	return stored, err
}

func readRun(
	ctx context.Context, plan *job.Plan, run runstore.Run, fence *runstore.Fence, fenceErr error,
) (storedRun, error) {
	status, err := run.Status(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist) && plan.Store.HDFS == nil:
		return storedRun{}, retry.Permanent(errors.New("this host does not see that folder: " +
			"in cluster mode use hdfs://, or a folder that all nodes share"))
	case err != nil:
		return storedRun{}, err
	case status.State.Ended() && fenceErr == nil:
		// The last driver stored the result, and was lost before it could seal the run.
		return storedRun{status: status}, fence.Seal(ctx)
	case status.State.Ended():
		return storedRun{status: status}, nil
	case fenceErr != nil:
		return storedRun{}, fenceErr
	}
	checkpoints, listErr := checkpoint.Describe(ctx, run)
	readToken, readErr := run.Token(ctx, runstore.Read)
	controlToken, controlErr := run.Token(ctx, runstore.Control)
	killRequested, killErr := run.KillRequested(ctx)
	err = errors.Join(listErr, readErr, controlErr, killErr)
	if err != nil {
		return storedRun{}, err
	}
	coordinator := gang.New(plan, status, checkpoints, time.Now())
	if status.Driver != nil {
		history, err := run.History(ctx)
		if err == nil {
			coordinator.Recall(history)
		} else {
			slog.Debug("the run goes on without the history of its last driver", "error", err)
		}
	}
	return storedRun{
		status:        status,
		fence:         fence,
		tokens:        httpapi.Tokens{Read: readToken, Control: controlToken, Agent: rand.Text()},
		coordinator:   coordinator,
		killRequested: killRequested,
	}, nil
}

// fenceCheck looks at the error of a write to the store, and returns it. If it says that another driver has taken the
// run over, this driver is stopped.
type fenceCheck func(error) error

func stopWhenFenced(stop context.CancelCauseFunc) fenceCheck {
	return func(err error) error {
		if errors.Is(err, runstore.ErrFenced) {
			stop(err)
		}
		return err
	}
}
