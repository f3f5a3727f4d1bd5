package runstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"strconv"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/retry"
	"torchwick/bridge/store"
)

// ErrFenced means that the run has another writer now, or has ended.
var ErrFenced = retry.Permanent(errors.New("the run has been taken over or has ended"))

// Fence is the right to change a run. Every change is a rename through the folder staging/EPOCH.
// A successor takes the right by renaming that folder to the next epoch, and nothing makes it
// again, so even a writer that was frozen just before its rename changes nothing afterwards.
type Fence struct {
	Run   Run
	Epoch int
}

// NextEpoch asks TakeOver for whichever epoch comes next.
const NextEpoch = -1

// TakeOver fences the run's present writer. A driver asks for the number of its YARN attempt, so
// that a late one cannot displace its successor. ErrFenced means that it is too late.
func (r Run) TakeOver(ctx context.Context, epoch int) (*Fence, error) {
	for {
		epochs, err := store.Names(ctx, r.Store, r.Path("staging"))
		if err != nil {
			return nil, err
		}
		if len(epochs) == 0 {
			return nil, ErrFenced
		}
		current, err := strconv.Atoi(epochs[len(epochs)-1])
		if err != nil {
			return nil, err
		}
		if epoch != NextEpoch && epoch <= current {
			return nil, ErrFenced
		}
		old := &Fence{Run: r, Epoch: current}
		next := &Fence{Run: r, Epoch: max(epoch, current+1)}
		err = r.Store.Rename(ctx, old.Folder(), next.Folder())
		if errors.Is(err, fs.ErrNotExist) {
			continue // Another successor came first.
		}
		if err != nil {
			return nil, err
		}
		return next, next.sweep(ctx)
	}
}

// Reclaim is TakeOver for a driver whose earlier call may have taken the epoch already.
func (r Run) Reclaim(ctx context.Context, epoch int) (*Fence, error) {
	own := &Fence{Run: r, Epoch: epoch}
	isOwn, err := store.Exists(ctx, r.Store, own.Folder())
	if err != nil {
		return nil, err
	}
	if isOwn {
		return own, own.sweep(ctx)
	}
	return r.TakeOver(ctx, epoch)
}

// sweep drops what the last writer left unfinished.
func (f *Fence) sweep(ctx context.Context) error {
	leftovers, err := store.Names(ctx, f.Run.Store, f.Folder())
	for _, name := range leftovers {
		err = errors.Join(err, f.Run.Store.RemoveAll(ctx, f.Folder()+"/"+name))
	}
	return err
}

// Folder is this epoch's staging folder.
func (f *Fence) Folder() string { return f.Run.Path("staging/" + strconv.Itoa(f.Epoch)) }

// Explain turns an error into ErrFenced if the staging folder is gone.
func (f *Fence) Explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	held, statErr := store.Exists(ctx, f.Run.Store, f.Folder())
	if statErr == nil && !held {
		return ErrFenced
	}
	return err
}

// Put makes or replaces a file anywhere in the store, atomically.
func (f *Fence) Put(ctx context.Context, name string, data []byte) error {
	draft := f.Folder() + "/put-" + rand.Text()
	err := f.Run.Store.Create(ctx, draft, bytes.NewReader(data), store.Inherited)
	if err == nil {
		err = f.Run.Store.Rename(ctx, draft, name)
	}
	if err != nil {
		removeDraft(ctx, f.Run.Store, draft)
	}
	return f.Explain(ctx, err)
}

// removeDraft cleans up after a write that has failed. The caller reports that failure, and this one mostly has the
// same cause. No reader looks at drafts.
func removeDraft(ctx context.Context, s store.Store, draft string) {
	err := s.RemoveAll(ctx, draft)
	if err != nil {
		slog.Debug("cannot remove the draft of a failed write", "path", draft, "error", err)
	}
}

// Remove makes a file or a tree vanish atomically, and then deletes it. It may be missing.
func (f *Fence) Remove(ctx context.Context, name string) error {
	trash := f.Folder() + "/trash-" + rand.Text()
	err := f.Explain(ctx, f.Run.Store.Rename(ctx, name, trash))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.Run.Store.RemoveAll(ctx, trash)
}

// PutStatus stores the run's status.
func (f *Fence) PutStatus(ctx context.Context, status api.Status) error {
	return f.Put(ctx, f.Run.Path(statusFile), store.EncodeRecord(status))
}

// PutHistory stores the run's history, without the indentation that would triple it.
func (f *Fence) PutHistory(ctx context.Context, history api.History) error {
	data, err := json.Marshal(history)
	if err != nil {
		return err
	}
	return f.Put(ctx, f.Run.Path(historyFile), data)
}

// Seal gives the right up for good, once the final status is stored. It removes this epoch's
// folder alone, so that it cannot harm a successor.
func (f *Fence) Seal(ctx context.Context) error {
	err := errors.Join(f.Remove(ctx, f.Run.QueriesFolder()), f.Remove(ctx, f.Run.OutputsFolder()))
	return errors.Join(err, f.Run.Store.RemoveAll(ctx, f.Folder()))
}

// Conclude ends a run whose driver is gone, or never came, and returns the final status.
// A result that is stored already stands.
func (r Run) Conclude(ctx context.Context, conclude func(*Fence, *api.Status)) (api.Status, error) {
	fence, err := r.TakeOver(ctx, NextEpoch)
	if errors.Is(err, ErrFenced) {
		return r.Status(ctx)
	}
	if err != nil {
		return api.Status{}, err
	}
	status, err := r.Status(ctx)
	if err != nil {
		return status, err
	}
	if !status.State.Ended() {
		status.Waiting = ""
		status.Updated = time.Now()
		status.Expires = time.Time{}
		conclude(fence, &status)
		err := fence.PutStatus(ctx, status)
		if err != nil {
			return status, err
		}
	}
	return status, fence.Seal(ctx)
}
