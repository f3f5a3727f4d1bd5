package saves

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"torchwick/bridge"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/store"
	"torchwick/executor/proc"
)

// Restorer brings checkpoints into local folders.
type Restorer struct {
	Pipeline *Pipeline
	// Store gets Patience, and StoreFailed hears of each of its errors.
	Store       store.Reader
	Patience    time.Duration
	StoreFailed func(error)
	// Ranks is how many this executor runs.
	Ranks int
}

// Restored is a checkpoint in a local folder, as this executor sees it. It is zero for none.
type Restored struct {
	ID   string          `json:"-"`
	Kind bridge.SaveKind `json:"kind"`
	Dir  string          `json:"folder"`
	// Incidental marks what a script that began cold has put into the folder before its first SDK save.
	Incidental      bool             `json:"incidental"`
	Position        *bridge.Position `json:"position"`
	PositionUnknown string           `json:"position_unknown"`

	files []bridge.File
	// own names the files that this executor wrote, and the lead does not have.
	own []string
}

// Files lists the checkpoint's paths.
func (r Restored) Files() (paths []string) {
	for _, file := range r.files {
		paths = append(paths, file.Path)
	}
	return paths
}

// Restore resets a folder to a checkpoint, or to nothing.
func (r Restorer) Restore(ctx context.Context, order bridge.Assignment, c *bridge.Checkpoint, dir string) (result Restored, err error) {
	isDamaged := func(err error) bool { return errors.Is(err, store.ErrDamaged) || errors.Is(err, fs.ErrNotExist) }
	isRefusal := func(err error) bool { return errors.As(err, new(*bridge.Failure)) }
	isHopeless := func(err error) bool { return isDamaged(err) || isRefusal(err) }
	err = bridge.Persist(ctx, r.Patience, isHopeless, func() error {
		if err := errors.Join(proc.RemoveTree(dir), os.MkdirAll(dir, 0o777)); err != nil || c == nil {
			return err
		}
		if result, err = r.fetch(ctx, order, *c, dir); err != nil && !isHopeless(err) {
			r.StoreFailed(err)
		}
		return err
	})
	switch {
	case err == nil || c == nil || isRefusal(err):
		return result, err
	case isDamaged(err):
		return result, &bridge.Failure{
			Kind: bridge.FailDamaged, Message: fmt.Sprintf("cannot start from checkpoint %s: %v", c.ID, err),
			Remedy: "`torchwick checkpoints verify` checks the others.",
		}
	}
	return result, &bridge.Failure{
		Kind: bridge.FailStore, Message: fmt.Sprintf("cannot fetch checkpoint %s: %v", c.URI, err),
		Remedy: "Check the store, and the free space on the executor's disk.",
	}
}

func (r Restorer) fetch(ctx context.Context, order bridge.Assignment, c bridge.Checkpoint, dir string) (Restored, error) {
	result := Restored{ID: c.ID, Kind: c.Kind, Dir: dir, Incidental: order.BeganCold && c.Kind == bridge.SaveSnapshot, PositionUnknown: c.PositionUnknown}
	// While ranks run, the next save needs the kept copy's memory. And any rank may want any file of a checkpoint().
	if order.Action == bridge.ActionPrepare && (order.GroupSize == 1 || c.Kind != bridge.SaveFiles) {
		kept, save := r.Pipeline.holdKept(c.ID)
		defer kept.release()
		if kept != nil && kept.isEnough(order.GroupSize) {
			result.files, result.Position = kept.files, save.Position
			return result, checkpoint.Copy(ctx, kept.dir, (&checkpoint.Manifest{Files: kept.files}).Entries(), dir)
		}
	}
	manifest, err := checkpoint.ReadManifest(ctx, r.Store, c)
	if err == nil {
		err = manifest.CheckResume(order.GroupSize, r.Ranks)
	}
	if err != nil {
		return result, err
	}
	var entries []checkpoint.Entry
	entries, result.own = manifest.View(order.GroupRank, r.Ranks)
	for _, entry := range entries {
		entry.Path, entry.SHA256 = entry.Target, ""
		result.files = append(result.files, entry.File)
	}
	result.Kind, result.Position = manifest.Kind, manifest.Position
	return result, checkpoint.Fetch(ctx, r.Store, manifest, entries, dir)
}

// isEnough reports whether a committed snapshot has all that this executor needs of its checkpoint.
func (s *snapshot) isEnough(executors int) bool {
	for name := range s.listing {
		// The other executors' shards go with it.
		if executors > 1 && isDCPMetadata(name) {
			return false
		}
	}
	return !s.partial && s.checkUnchanged() == nil
}
