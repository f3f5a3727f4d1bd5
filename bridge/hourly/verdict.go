package hourly

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"torchwick/bridge"
	"torchwick/bridge/checkpoint"
)

// Training is what has come of a window's training.
type Training struct {
	// Model is the trial's newest checkpoint, or nil.
	Model *bridge.Checkpoint
	// Readings holds rank 0's, with their steps counted from the model's.
	Readings map[string]bridge.Reading
	Passes   []bridge.Pass
	// Worked is false if steps were counted, and there was neither a step nor a report.
	Worked        bool
	ApplicationID string
}

// Decide puts the model to the gate, and stores the verdict.
func (k *Keeper) Decide(ctx context.Context, trial *Trial, training Training) error {
	if why, err := k.lackOfProgress(ctx, trial, training); why != "" || err != nil {
		// Its checkpoints must not pass for progress at the next try.
		if trial.ID = ""; err == nil {
			err = k.put(ctx, k.trialName(trial.Window.ID()), trial)
		}
		return cmp.Or[error](err, &bridge.Failure{
			Kind: bridge.FailNoProgress, Message: fmt.Sprintf("window %s made no progress: %s", trial.Window.ID(), why),
			Remedy: "Each window must train on its own rows and save. Count steps from each window's start, not up to a fixed total.",
		})
	}
	head, err := k.Head(ctx)
	if err != nil {
		return err
	}
	candidate := Candidate{Readings: training.Readings, First: trial.First}
	if head != nil {
		candidate.Published = head.Publication.Metrics
	}
	result := k.NewResult(trial.Window, bridge.WindowPublished, Judge(k.plan.Hourly.Gate, candidate))
	result.Checkpoint, result.Parent, result.Metrics = training.Model.ID, parentID(trial.Parent), bridge.Values(training.Readings)
	result.Model, result.CodeHash, result.ApplicationID = training.Model, k.plan.Code.Hash, training.ApplicationID
	result.Passes = training.Passes
	if result.Feed, result.Rows = &trial.Feed, trial.Feed.Rows(); trial.First {
		result.Origin = new(append([]bridge.Checkpoint{}, trial.Parent...))
	}
	switch {
	case result.Reason != "":
		result.State = bridge.WindowRejected
	case trial.Version == 0:
		result.State, result.Reason = bridge.WindowUnpublished, "it is older than the published model"
	default:
		result.Version = trial.Version
	}
	trial.Verdict = result
	return k.put(ctx, k.trialName(trial.Window.ID()), trial)
}

func (k *Keeper) lackOfProgress(ctx context.Context, trial *Trial, training Training) (string, error) {
	switch {
	case training.Model == nil:
		return "it saved nothing new", nil
	case !training.Worked:
		return "it made no optimizer step and no report", nil
	case len(trial.Parent) == 0:
		return "", nil
	}
	model, modelErr := checkpoint.Read(ctx, k.Store, *training.Model)
	parent, parentErr := checkpoint.Read(ctx, k.Store, trial.Parent[0])
	if modelErr == nil && parentErr == nil && model.Digest() == parent.Digest() {
		return "it saved the same files as its parent", nil
	}
	return "", modelErr
}

// NewResult is this run's result for a window, as yet without a model.
func (k *Keeper) NewResult(window bridge.Window, state bridge.WindowState, reason string) *Result {
	return &Result{
		Format: bridge.Format, Timezone: k.plan.Hourly.Timezone, Finished: time.Now(),
		WindowStatus: bridge.WindowStatus{Window: window.Start, State: state, Reason: reason, Run: k.plan.Run},
	}
}

// Conclude carries a verdict out. It gives checkpoint.ErrOvertaken if the head has moved since Open.
// After any other error it may be called again, by any run.
func (k *Keeper) Conclude(ctx context.Context, trial *Trial) (*Result, error) {
	result := trial.Verdict
	if result.State == bridge.WindowPublished {
		if err := k.fence.Explain(ctx, k.publish(ctx, result)); errors.Is(err, checkpoint.ErrOvertaken) {
			trial.Verdict = nil
			return nil, cmp.Or(k.put(ctx, k.trialName(result.ID()), trial), err)
		} else if err != nil {
			return nil, err
		}
	}
	if err := k.Record(ctx, result); err != nil {
		return nil, err
	}
	return result, nil
}

func (k *Keeper) publish(ctx context.Context, result *Result) error {
	model, modelErr := checkpoint.Read(ctx, k.Store, *result.Model)
	head, headErr := k.Head(ctx)
	if err := errors.Join(modelErr, headErr); err != nil {
		return err
	}
	publication := checkpoint.Publication{At: result.Finished, Window: result.ID(), Rows: result.Rows, Metrics: result.Metrics}
	if head != nil {
		publication.Rollbacks = head.Publication.Rollbacks
	}
	model.Parent = result.Parent
	_, err := checkpoint.Publish(ctx, k.Job, checkpoint.Staging{Store: k.Store, Folder: k.fence.Folder()}, model, result.Version, publication)
	return err
}

// Record finishes a window, and ends its trial.
func (k *Keeper) Record(ctx context.Context, result *Result) error {
	window := result.ID()
	if err := k.put(ctx, k.resultName(window), result); err != nil {
		return err
	}
	trial, err := k.Trial(ctx, window)
	if trial == nil {
		return err
	}
	if err := k.fence.Remove(ctx, k.QueriesFolder(window)); err != nil {
		return err
	}
	if result.Model == nil {
		// A window without checkpoints must not count towards hourly.keep.
		if left, err := k.checkpoints(ctx, trial); err != nil {
			return err
		} else if len(left) == 0 {
			return k.fence.Remove(ctx, k.trialName(window))
		}
	}
	return k.put(ctx, k.trialName(window), Trial{Format: bridge.Format, Window: trial.Window, Runs: trial.Runs})
}

// Lack deals with a window that has no marker or too few rows, as on_missing says. It may return a failure.
func (k *Keeper) Lack(ctx context.Context, window bridge.Window, rows int64, reason string) (bridge.WindowStatus, *bridge.Failure, error) {
	result := k.NewResult(window, bridge.WindowSkipped, reason)
	result.Rows = rows
	if !k.plan.Hourly.SkipMissing {
		result.State = bridge.WindowMissing
		return result.WindowStatus, &bridge.Failure{
			Kind: bridge.FailMissing, Message: result.String(),
			Remedy: fmt.Sprintf("Later windows wait for it. To go on without it: hourly --window %s --set hourly.on_missing=skip", window.ID()),
		}, nil
	}
	// --force does not trade a model for nothing.
	if earlier, err := k.Result(ctx, window.ID()); err != nil || earlier != nil && earlier.Model != nil {
		return result.WindowStatus, nil, err
	}
	return result.WindowStatus, nil, k.Record(ctx, result)
}
