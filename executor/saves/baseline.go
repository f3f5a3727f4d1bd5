package saves

import (
	"context"
	"log/slog"
	"sync"

	"torchwick/bridge/checkpoint"
	"torchwick/bridge/checkpoint/delta"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
)

// manifestExtents bounds the deltas that a manifest lists, and partExtents those in one executor's report.
const (
	manifestExtents = 400_000
	partExtents     = 50_000
)

// baseline is what this executor's next incremental save is compared with: its last committed part, or else the
// checkpoint that the attempt has started from.
//
// A save builds only on bytes that this agent has written itself, or has read from the packs and verified.
type baseline struct {
	mu sync.Mutex
	// id names the checkpoint, and hashes is nil until its rows are known.
	id     string
	hashes *delta.Baseline
	// start is the assignment of an attempt whose checkpoint has yet to be looked up.
	start *protocol.Assignment
	// executors is the gang's size, and window is what the attempt trains.
	executors int
	window    string
	// isNewWindow is true until the first commit of a window or a run.
	isNewWindow bool
}

// set takes over the caller's hold on hashes, which may be nil. It needs the mutex held.
func (b *baseline) set(id string, hashes *delta.Baseline) {
	b.hashes.Release()
	b.id = id
	b.hashes = hashes
	b.start = nil
}

// committed makes a part's rows the baseline.
func (b *baseline) committed(id string, hashes *delta.Baseline) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.set(id, hashes)
	b.isNewWindow = false
}

func (b *baseline) forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.set("", nil)
}

// StartFrom is called with each assignment, after Follow. An attempt never builds on a checkpoint that it has passed
// over, which may be damaged.
func (p *Pipeline) StartFrom(assignment protocol.Assignment) {
	if assignment.Action != protocol.ActionPrepare {
		return
	}
	hasMoved := p.move(assignment)
	b := &p.baseline
	b.mu.Lock()
	defer b.mu.Unlock()
	b.executors = assignment.GroupSize
	b.isNewWindow = b.isNewWindow || assignment.Start != protocol.StartResume || b.window != assignment.Window.ID()
	b.window = assignment.Window.ID()
	start := assignment.Checkpoint
	switch {
	case start == nil:
		b.set("", nil)
	case start.ID != b.id || hasMoved:
		b.set(start.ID, nil)
		if start.Job == p.config.Job {
			b.start = &assignment
		}
	}
}

// fetch is checkpoint.Fetch. If the checkpoint is the one that the next save will be compared with, its rows are
// hashed on the way.
func (p *Pipeline) fetch(
	ctx context.Context, source store.Reader, m *format.Manifest, entries []checkpoint.Entry, dir string,
) error {
	spool := checkpoint.NewSpool(source, m, entries, p.config.Spool)
	defer spool.Close()
	b := &p.baseline
	b.mu.Lock()
	start := b.start
	b.mu.Unlock()
	// Only the lead saves a state that is not sharded.
	isWanted := start != nil && start.Checkpoint.ID == m.ID && (start.GroupRank == 0 || m.Kind != format.SaveState)
	if !isWanted || !p.config.Incremental || !m.IsIncremental() || m.Job != p.config.Job {
		err := checkpoint.Fetch(ctx, spool, m, entries, dir)
		if err == nil && !p.config.Incremental {
			p.advisor.restored(entries, dir)
		}
		return err
	}
	hashes := checkpoint.NewBaseline(source, m, entries, p.config.Spool)
	defer hashes.Release()
	err := checkpoint.FetchAndLearn(ctx, spool, m, entries, dir, hashes)
	if err == nil {
		b.found(start, hashes)
	}
	return err
}

// found gives the baseline the rows of the checkpoint of that start, unless it has moved on since.
func (b *baseline) found(start *protocol.Assignment, hashes *delta.Baseline) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.start == start {
		b.set(b.id, hashes.Hold())
	}
}

// lookUpBaseline is for an attempt that has started from a plain copy, such as a published version. The checkpoint that
// was copied is then read from the store, as far as the save needs it.
func (p *Pipeline) lookUpBaseline(ctx context.Context) error {
	b := &p.baseline
	b.mu.Lock()
	start := b.start
	b.mu.Unlock()
	if start == nil {
		return nil
	}
	original := start.Checkpoint.Stored()
	original.Version = 0
	manifest, err := checkpoint.ReadManifest(ctx, p.config.Store, original)
	if err != nil && !store.IsPermanent(err) {
		return err
	}
	var hashes *delta.Baseline
	if err != nil {
		slog.Debug("the next save is stored whole, since the checkpoint before it cannot be read", "error", err)
	} else if manifest.IsIncremental() {
		entries, _ := checkpoint.View(manifest, start.GroupRank, p.config.Ranks)
		hashes = checkpoint.NewBaseline(p.config.Store, manifest, entries, p.config.Spool)
		defer hashes.Release()
	}
	b.found(start, hashes)
	return nil
}

// encode uploads files as their difference from the baseline, in packs whose names begin with name.
func (p *Pipeline) encode(ctx context.Context, upload, name, dir string, files []format.File) (delta.Result, error) {
	err := p.lookUpBaseline(ctx)
	if err != nil {
		return delta.Result{}, err
	}
	encoder := checkpoint.NewEncoder(p.config.Sink, upload, p.config.Spool, checkpoint.OpenIn(dir))
	encoder.Name = name
	encoder.Packs = checkpoint.PacksOf(p.config.Store, p.config.Job)
	encoder.Progress = func(bytes int64) { p.config.Moved.Add(bytes) }
	b := &p.baseline
	b.mu.Lock()
	encoder.Baseline = b.hashes.Hold()
	encoder.BeginsWindow = b.isNewWindow
	encoder.MaxExtents = min(partExtents, manifestExtents/max(1, b.executors))
	b.mu.Unlock()
	defer encoder.Baseline.Release()
	return encoder.Encode(ctx, files)
}
