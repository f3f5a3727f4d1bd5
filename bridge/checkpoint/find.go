package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store"
	"torchwick/bridge/training"
)

// Latest is the reference to the newest checkpoint of the newest run that has one.
const Latest = "latest"

// AnyGroup finds checkpoints whichever group made them.
const AnyGroup = -1

// ErrNotFound means that a reference is well formed and names nothing.
var ErrNotFound = errors.New("no such checkpoint")

// List returns a run's checkpoints, oldest first, as far as their ids describe them.
func List(ctx context.Context, run runstore.Run, group int) ([]format.Checkpoint, error) {
	names, err := store.Names(ctx, run.Store, run.Path("checkpoints"))
	var found []format.Checkpoint
	for _, name := range names {
		c, ok := parseID(run.Name, name)
		if ok && (group == AnyGroup || group == c.Group) {
			found = append(found, c)
		}
	}
	slices.SortFunc(found, func(a, b format.Checkpoint) int { return cmp.Or(a.Number-b.Number, a.Group-b.Group) })
	return found, err
}

// Describe returns a run's checkpoints, oldest first, as their manifests describe them.
// One whose manifest is damaged is still listed: whoever reads it reports that.
func Describe(ctx context.Context, run runstore.Run) ([]format.Checkpoint, error) {
	listed, err := List(ctx, run, AnyGroup)
	if err != nil {
		return nil, err
	}
	return describe(ctx, run, listed)
}

// OfWindow is Describe for one window's checkpoints.
func OfWindow(ctx context.Context, run runstore.Run, window string) ([]format.Checkpoint, error) {
	listed, err := List(ctx, run, AnyGroup)
	if err != nil {
		return nil, err
	}
	return describe(ctx, run, slices.DeleteFunc(listed, func(c format.Checkpoint) bool { return c.Window != window }))
}

func describe(ctx context.Context, run runstore.Run, listed []format.Checkpoint) ([]format.Checkpoint, error) {
	described := []format.Checkpoint{}
	for _, c := range listed {
		manifest, readErr := Read(ctx, run.Store, c)
		switch {
		case readErr == nil:
			described = append(described, manifest.Checkpoint)
		case store.IsUnreadable(readErr):
			c.URI = run.Store.Location().URI(Folder(c))
			described = append(described, c)
		case !errors.Is(readErr, ErrNotFound):
			return nil, readErr
		}
	}
	return described, nil
}

// Read is ReadManifest that tells a checkpoint that is gone from one that has lost its manifest.
func Read(ctx context.Context, s store.Store, c format.Checkpoint) (*format.Manifest, error) {
	manifest, err := ReadManifest(ctx, s, c)
	if !errors.Is(err, fs.ErrNotExist) {
		return manifest, err
	}
	exists, err := store.Exists(ctx, s, Folder(c))
	switch {
	case err != nil:
		return nil, err
	case exists:
		return nil, fmt.Errorf("%s is %w: it has no %s", s.Location().URI(Folder(c)), store.ErrDamaged, ManifestName)
	case c.Version > 0:
		return nil, fmt.Errorf("%w: version %d is not in the job %q, or retention has removed it", ErrNotFound,
			c.Version, c.Job)
	default:
		return nil, fmt.Errorf("%w: %s is not in the job %q, or retention has removed it", ErrNotFound, c.ID, c.Job)
	}
}

// RunOf is the run that a reference without a job names, or empty.
func RunOf(ref string) string {
	if runstore.IsRunID(ref) {
		return ref
	}
	c, _ := parseID("", ref)
	return c.Run
}

// Candidates returns what a reference may stand for, newest first: one checkpoint for an id or a version, and for
// Latest or a run all those of one run. With AnyGroup, an independent run is an error.
func Candidates(ctx context.Context, stored runstore.Job, ref string, group int) ([]format.Checkpoint, error) {
	if !fs.ValidPath(stored.Name) || strings.Contains(stored.Name, "/") {
		return nil, api.Usagef("%q is not a job's name", stored.Name)
	}
	c, ok := parseID(stored.Name, ref)
	if ok {
		return []format.Checkpoint{c}, nil
	}
	if IsVersionRef(ref) {
		return findVersion(ctx, stored, ref)
	}
	runs := []runstore.Run{stored.Run(ref)}
	if ref == Latest {
		var err error
		runs, err = stored.Runs(ctx)
		if err != nil {
			return nil, err
		}
	} else if !runstore.IsRunID(ref) {
		return nil, api.Usagef("%q is not a checkpoint reference: give latest, published, a version such as v3, "+
			"a window, a run's id or a checkpoint's id, with JOB: before it for another job's", ref)
	}
	for _, run := range runs {
		found, err := List(ctx, run, AnyGroup)
		if err != nil {
			return nil, err
		}
		independent := len(found) > 0 && isIndependent(found[0])
		if independent && group == AnyGroup {
			return nil, api.Usagef("the executors of run %s trained independently: choose one with --executor, "+
				"or give a checkpoint's id", run.ID)
		}
		found = slices.DeleteFunc(found, func(c format.Checkpoint) bool { return independent && c.Group != group })
		if len(found) > 0 {
			slices.Reverse(found)
			return found, nil
		}
	}
	return nil, fmt.Errorf("%w: %s names none in %s", ErrNotFound, ref, stored.Store.Location().URI(stored.Name))
}

// isIndependent reports whether a checkpoint's id names an executor, as those of independent mode do.
func isIndependent(c format.Checkpoint) bool {
	return c.ID != training.CheckpointID(c.Run, job.Gang, 0, c.Window, c.Number)
}
