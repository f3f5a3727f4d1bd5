package pipeline

import (
	"context"
	"errors"
	"log/slog"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store"
)

// ResolveResume fills in plan.Resume with the checkpoints that each group of executors starts from. If ref is `latest`,
// a job without checkpoints starts cold, and a damaged checkpoint is replaced by the one before it.
func ResolveResume(
	ctx context.Context, s store.Store, plan *job.Plan, ref string, executor int, sayf func(string, ...any),
) error {
	plan.Resume = map[int][]format.Checkpoint{}
	for group := range plan.Groups() {
		wanted := executor
		if plan.Mode == job.Independent && executor == checkpoint.AnyGroup {
			wanted = group
		}
		candidates, err := usableCheckpoints(ctx, s, plan, ref, wanted, sayf)
		_, isUsage := errors.AsType[api.UsageError](err)
		_, isFailure := errors.AsType[*api.Failure](err)
		switch {
		case errors.Is(err, checkpoint.ErrNotFound) && ref == checkpoint.Latest:
			sayf("there is no checkpoint to resume from yet, so this is a cold start")
		case errors.Is(err, checkpoint.ErrNotFound):
			return api.Usagef("--resume: %w; %s", err, WhereListed(ref))
		case isUsage || isFailure:
			return api.Usagef("--resume: %w", err)
		case err != nil:
			return err
		default:
			plan.Resume[group] = candidates
			sayf("starting from checkpoint %s (step %d)", candidates[0].ID, candidates[0].Step)
		}
	}
	return checkChallengerOrigin(plan)
}

// maxFallbacks bounds how many earlier checkpoints the plan lists, in case the newest turns out to be damaged.
const maxFallbacks = 3

// usableCheckpoints returns the checkpoint that a group resumes from, followed by its fallbacks.
func usableCheckpoints(
	ctx context.Context, s store.Store, plan *job.Plan, ref string, group int, sayf func(string, ...any),
) (usable []format.Checkpoint, err error) {
	job := runstore.Job{Store: s, Name: plan.Name}
	listed, err := Candidates(ctx, job, ref, group)
	if err != nil {
		return nil, err
	}
	_, within := SplitRef(job, ref)
	if within != checkpoint.Latest {
		listed = listed[:1]
	}
	for _, c := range listed[:min(len(listed), 1+maxFallbacks)] {
		var manifest *format.Manifest
		manifest, err = checkpoint.ReadWhole(ctx, s, c)
		if err == nil {
			err = checkpoint.CheckResume(manifest, plan.Executors/plan.Groups(), plan.Work.Ranks)
		}
		if err == nil && plan.IsElastic() {
			err = checkpoint.CheckResume(manifest, plan.MinExecutors, plan.Work.Ranks)
		}
		switch {
		case err == nil:
			usable = append(usable, manifest.Checkpoint)
		case len(usable) > 0:
			slog.Debug("leaving out a fallback, since a newer checkpoint is usable", "checkpoint", c.ID, "error", err)
		case store.IsUnreadable(err) && len(listed) > 1:
			sayf("%v; trying the checkpoint before it", err)
		default:
			return nil, err
		}
	}
	if len(usable) == 0 {
		return nil, err
	}
	return usable, nil
}
