package driver

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/gang"
	"torchwick/bridge/retry"
	"torchwick/bridge/runstore"
	"torchwick/bridge/training"
)

// parallelRemovals lets retention get past a checkpoint that is slow to delete, and keep up with the commits.
const parallelRemovals = 4

// effectRunner carries out the coordinator's effects. Those that use the store run in goroutines of their own, and
// their outcomes go back to the coordinator as events.
type effectRunner struct {
	// ctx lasts as long as the driver, since an effect outlives the request that caused it.
	ctx        context.Context
	fence      *runstore.Fence
	checkFence fenceCheck
	cluster    Cluster
	log        *runLog
	code       *codeKeeper
	packs      *packKeeper
	outputs    *outputRunner
	post       func(gang.Event)
	// saveStatus asks for the status to be stored soon.
	saveStatus func()
	// trained takes the result of each round of an hourly run. It has room for one, and only one is trained at a time.
	trained chan<- training.Result
	// taskEnded takes the outcome of each task, in the same way.
	taskEnded chan<- gang.TaskEnded
	// removalSlots bounds, by its capacity, how many checkpoints are removed at once.
	removalSlots chan struct{}

	removals   sync.WaitGroup
	discarding sync.Mutex
}

// apply does not wait for the store.
func (e *effectRunner) apply(effect gang.Effect) {
	switch effect := effect.(type) {
	case gang.Commit:
		go e.commit(effect.Draft)
	case gang.Retire:
		e.removals.Go(func() {
			e.retire(effect.Checkpoint)
			e.packs.collect(e.ctx)
		})
	case gang.Inspect:
		e.removals.Go(func() { e.packs.inspect(e.ctx, effect.Checkpoint) })
	case gang.Discard:
		go e.discard(effect.Upload)
	case gang.KeepOutputs, gang.DeliverOutputs, gang.StopDelivery:
		e.outputs.apply(effect)
	case gang.Replace:
		e.cluster.Replace(effect.SparkExecutor)
	case gang.Avoid:
		e.cluster.Avoid(effect.Hosts)
	case gang.Say:
		line := api.LogLine{
			Time:     time.Now(),
			Executor: api.NoIndex,
			Rank:     api.NoIndex,
			Stream:   effect.Stream,
			Text:     []byte(effect.Text),
		}
		e.log.append(line.Append(nil))
	case gang.Trained:
		e.trained <- effect.Training
		// The window before has applied hourly.keep.
		e.removals.Go(func() { e.packs.collect(e.ctx) })
	case gang.TaskEnded:
		e.taskEnded <- effect
	case gang.SaveStatus:
		e.saveStatus()
	}
}

// commit tries once. The coordinator decides whether to try again.
func (e *effectRunner) commit(draft training.Draft) {
	var manifest *format.Manifest
	commit := func() (err error) {
		manifest, err = checkpoint.Commit(e.ctx, e.fence, draft)
		return err
	}
	err := e.code.around(e.ctx, func() error { return e.packs.around(e.ctx, draft, commit) })
	if e.checkFence(err) != nil {
		e.post(gang.CommitFailed{Group: draft.Manifest.Group, Err: err})
		return
	}
	e.post(gang.Committed{Checkpoint: manifest.Checkpoint, WhyFixed: checkpoint.WhyFixed(manifest)})
}

// retire does not check the fence. A removal that outlasts the run finds the fence sealed by this very driver, which
// must not be mistaken for a successor.
func (e *effectRunner) retire(c format.Checkpoint) {
	e.removalSlots <- struct{}{}
	defer func() { <-e.removalSlots }()
	removed, err := checkpoint.Retire(e.ctx, e.fence, c)
	if err != nil {
		e.log.notef("retention could not remove %s: %v", c.ID, err)
	}
	e.post(gang.Retired{Checkpoint: c, Kept: !removed})
}

// finishRemovals returns when retention has nothing more to remove.
func (e *effectRunner) finishRemovals() {
	e.removals.Wait()
	e.packs.collect(e.ctx)
}

// discard tries until it succeeds, whatever the error: on a full quota, this is what makes room for the next upload.
func (e *effectRunner) discard(upload string) {
	e.discarding.Lock()
	defer e.discarding.Unlock()
	err := retry.Do(e.ctx, retry.Forever, func() error {
		return e.fence.Run.Store.RemoveAll(e.ctx, e.fence.Folder()+"/"+upload)
	})
	if err != nil {
		slog.Debug("an unused upload stays until the staging folder is removed", "upload", upload, "error", err)
	}
}
