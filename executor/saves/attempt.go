package saves

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
)

// AttemptConfig is what the saves of one attempt work with.
type AttemptConfig struct {
	Number int
	// GroupRank is this executor's place in its gang, and Ranks how many ranks it runs.
	GroupRank, Ranks int
	// Dir is the checkpoint folder, into which Start has been restored. Resumes is true if Start was saved by an
	// earlier attempt of this training, and false if it is the parent's or another run's.
	Dir     string
	Start   Restored
	Resumes bool
	// Parent is the previous window's checkpoint if the script is expected to load it, and else zero.
	Parent   Restored
	Notifier *Notifier
	Counters Counters
	// Moved counts the bytes that are copied.
	Moved *atomic.Int64
	// Helpers lists the agent's own processes, which never save.
	Helpers []int
	// Position says which rows the last step's model has seen, or why that is unknown. It gives nil before any pass.
	Position func() (position *format.Position, unknown string)
	// ReadsData is true if the job has rows.
	ReadsData bool
	// Load fetches a checkpoint that this attempt has committed.
	Load func(context.Context, protocol.Checkpoint) (Restored, error)
}

// Attempt is the two producers of one attempt.
type Attempt struct {
	SDK     *SDK
	Watcher *Watcher

	config   AttemptConfig
	pipeline *Pipeline
	reads    *reads
	// left is what the ranks have left in the folder, once they have all exited cleanly.
	left atomic.Pointer[leftovers]
	// noted holds the paths for which the log has already said that they are left out of the checkpoint.
	noted sync.Map
}

// Begin must come before the attempt's ranks start.
func (p *Pipeline) Begin(config AttemptConfig) *Attempt {
	a := &Attempt{config: config, pipeline: p}
	a.SDK = newSDK(p, config.Number, config.GroupRank*config.Ranks, config.Ranks, a.noteLeftOut)
	a.Watcher = watch(p, config, a.noteLeftOut)
	if config.Resumes && config.ReadsData && config.GroupRank == 0 {
		a.reads = watchReads(config.Dir, a.Watcher.restored)
	}
	return a
}

func (a *Attempt) noteLeftOut(found *scan) {
	for _, name := range slices.Sorted(maps.Keys(found.leftOut)) {
		_, noted := a.noted.LoadOrStore(name, true)
		if !noted {
			a.pipeline.config.Note("%s is left out of the checkpoint: %s", name, found.leftOut[name])
		}
	}
}

// BeginSave starts a rank's next save through the SDK. From then on, the watcher takes no snapshots of the folder.
func (a *Attempt) BeginSave(
	ctx context.Context, local int, kind format.SaveKind, sizes map[string]int64,
) (Destination, error) {
	if kind != format.SaveState && !kind.Sharded() {
		return Destination{}, fmt.Errorf("there is no save of the kind %q", kind)
	}
	a.Watcher.yieldToSDK()
	return a.SDK.begin(ctx, local, kind, sizes)
}

// Saved waits until a rank's last save is committed. It returns the newest checkpoint that the SDK has made in this
// attempt, or nil.
func (a *Attempt) Saved(ctx context.Context, local int) (*protocol.Checkpoint, error) {
	return a.SDK.awaitCommit(ctx, local)
}

// Gather asks for this executor's parts of the lead's snapshots. It does not wait.
func (a *Attempt) Gather(saves []protocol.Save) { a.Watcher.gather(saves) }

// CheckLoaded returns "" if the restarted script has read the checkpoint's model, which has at least the number of
// bytes given. Otherwise it says what the script has done instead.
func (a *Attempt) CheckLoaded(least int64) string {
	if a.reads == nil {
		return ""
	}
	return a.reads.check(a.config.Start.Position, least)
}

// Report describes the parts for the driver. It also says what keeps saves from reaching the store, if anything does.
func (a *Attempt) Report() (report protocol.SaveReport, problem string) {
	p := a.pipeline
	p.mu.Lock()
	defer p.mu.Unlock()
	report.Parts = p.describe()
	report.Committed = p.decision.Committed
	left := a.left.Load()
	if left != nil {
		report.Unsaved = left.isUnsaved(p.kept, a.config.Number)
	}
	noRoom := a.SDK.describe(&report)
	noRoomToCopy := a.Watcher.noRoom.Load()
	if noRoom != nil {
		problem = noRoom.Error()
	} else if noRoomToCopy != nil {
		problem = (*noRoomToCopy).Error()
	}
	return report, cmp.Or(p.storeError, problem)
}

// End frees what only this attempt needed. It comes after the watcher's Close, once the driver has begun a new attempt.
func (a *Attempt) End() {
	a.reads.close()
	a.Watcher.parent.conclude()
	w := a.Watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	w.copier.copies.Wait()
	w.copier.previous.Swap(nil).release()
	w.gathered.mu.Lock()
	defer w.gathered.mu.Unlock()
	w.gathered.forget(len(w.gathered.history))
}
