package saves

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
	"torchwick/bridge/retry"
	"torchwick/bridge/store"
	"torchwick/executor/deferred"
	"torchwick/executor/proc"
)

// deferUnneeded puts placeholders into a folder for the files that this executor's ranks may not need. It returns the
// entries that remain to be fetched.
func (r Restorer) deferUnneeded(
	assignment protocol.Assignment, m *format.Manifest, view []checkpoint.Entry, result *Restored,
) ([]checkpoint.Entry, error) {
	if checkpoint.Reshards(m, assignment.GroupSize*r.Ranks) {
		result.Checksums = map[string]string{}
		for _, entry := range view {
			result.Checksums[entry.Target] = entry.SHA256
		}
	}
	// Damage that shows later is held against the checkpoint of the start, so only that one may be deferred.
	if r.FetchAll || assignment.Action != protocol.ActionPrepare {
		return view, nil
	}
	scratch := filepath.Join(r.Pipeline.config.Spool, "deferred-"+filepath.Base(result.Dir))
	err := errors.Join(proc.RemoveTree(scratch), os.Mkdir(scratch, 0o700))
	if err != nil {
		return nil, err
	}
	var placed map[string]bool
	result.Deferred, placed = deferred.Place(deferred.Config{
		Store:    r.Store,
		Manifest: m,
		Dir:      result.Dir,
		Scratch:  scratch,
		Retry:    func(ctx context.Context, try func() error) error { return r.retryDeferred(ctx, m, try) },
		Failed:   r.Pipeline.config.Changed,
	}, checkpoint.Deferrable(m, view, assignment.GroupRank, assignment.GroupSize, r.Ranks))
	return slices.DeleteFunc(slices.Clone(view), func(entry checkpoint.Entry) bool { return placed[entry.Target] }), nil
}

// retryDeferred fails as Restore would have, had it fetched the file.
func (r Restorer) retryDeferred(ctx context.Context, m *format.Manifest, try func() error) error {
	err := retry.Do(ctx, r.Timeout, func() error {
		err := try()
		if isDamaged(err) || api.IsDiskFull(err) {
			return retry.Permanent(err)
		}
		if err != nil && ctx.Err() == nil {
			r.StoreFailed(err)
		}
		return err
	})
	return fetchFailure(m.ID, m.URI, err)
}

func isDamaged(err error) bool {
	return store.IsUnreadable(err) || errors.Is(err, fs.ErrNotExist)
}

// fetchFailure explains why a checkpoint could not be fetched. It is nil if err is.
func fetchFailure(id, uri string, err error) error {
	switch {
	case err == nil:
		return nil
	case isDamaged(err):
		return &api.Failure{
			Kind:    api.FailDamaged,
			Message: fmt.Sprintf("cannot start from checkpoint %s: %v", id, err),
			Remedy:  "`torchwick checkpoints verify` checks the others.",
		}
	}
	return &api.Failure{
		Kind:       api.FailStore,
		Message:    fmt.Sprintf("cannot fetch checkpoint %s: %v", uri, err),
		Remedy:     "Check the store, and the free space on the executor's disk.",
		IsDiskFull: api.IsDiskFull(err),
	}
}

// hideFetches keeps the arrival of a deferred file from looking like a save.
func (l listing) hideFetches(files *deferred.Files) {
	for name, e := range l {
		modified, changed, ok := files.Unchanged(e.inode, e.changed)
		if ok {
			e.modified = modified
			e.changed = changed
			l[name] = e
		}
	}
}
