package saves

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
)

// askAgain is a generation that never occurs. A rank that gets it tells of its next step too.
const askAgain = -1

// Watcher is the producer that finds saves in the checkpoint folder, during one attempt.
// This file keeps track of the folder. over.go decides when a save is over, and take.go copies it.
type Watcher struct {
	config   AttemptConfig
	pipeline *Pipeline
	leftOut  func(*scan)
	writes   atomic.Int64
	parent   *parentReads
	// usesSDK is true once the script saves through the SDK. The folder's changes are then no saves of their own.
	usesSDK atomic.Bool
	// noRoom is why the last save could not be copied.
	noRoom atomic.Pointer[error]

	mu       sync.Mutex
	closed   bool
	steppers steppers
	writers  writers
	// restored is the folder as the attempt found it, and current as it is now.
	restored, current listing
	scan              *scan
	listErr           error
	// version rises with each change.
	version int64
	// savedAfter is the step after which the last change was made. A rank tells the watcher of a change before it
	// counts its next step, so this is the highest step at the time when the change is seen.
	savedAfter int64
	// wentOn is true once a rank has made a step beyond savedAfter. A step that only brings a rank up to savedAfter
	// proves nothing, since that rank may have its own file yet to write.
	wentOn bool
	// settled is closed when the ranks that wait at this version may go on.
	settled chan struct{}

	progress progress
	copier   copier
	position savedPosition
	gathered gathered
}

// Step is what a process says after an optimizer step.
type Step struct {
	// InRound is true if this is a further optimizer of the same step.
	InRound bool `json:"in_round"`
	Thread  int
	Busy    []Thread
}

// watch starts watching. What the folder holds now counts as committed.
func watch(pipeline *Pipeline, config AttemptConfig, leftOut func(*scan)) *Watcher {
	w := &Watcher{config: config, pipeline: pipeline, leftOut: leftOut, settled: make(chan struct{})}
	w.parent = watchParent(config.Parent)
	w.steppers = newSteppers(config.Counters, config.Ranks)
	w.writers = writers{
		meter:    newMeter(pipeline.config.Spool),
		steppers: w.steppers,
		helpers:  config.Helpers,
		last:     map[*Stepper]int64{},
	}
	config.Notifier.drain(activity{})
	w.list()
	w.restored = w.current
	w.progress = progress{taken: w.own(), markerStep: -1, warned: map[string]bool{}}
	if config.Resumes && w.isLead() {
		w.progress.marker = w.restored.closingMarker()
	}
	if config.Resumes {
		w.position.value = config.Start.Position
	}
	w.copier.lastID = protocol.SaveID{Attempt: config.Number}
	// A folder of per-rank state has only part of it, so a snapshot of that would be no checkpoint.
	w.usesSDK.Store(config.Start.Kind == format.SavePerRank)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.beginHistory()
	go w.poll()
	return w
}

func (w *Watcher) isLead() bool { return w.config.GroupRank == 0 }

// isActive reports whether saves are still taken from the folder.
func (w *Watcher) isActive() bool { return !w.closed && !w.usesSDK.Load() }

// poll finds the saves that no step brings to light, such as those that end with a marker. It pauses longer for a
// folder that takes long to list, so that it uses little of a CPU.
func (w *Watcher) poll() {
	for took := time.Duration(0); ; {
		w.config.Notifier.await(max(time.Second, 200*took))
		w.mu.Lock()
		if w.closed {
			w.mu.Unlock()
			return
		}
		began := time.Now()
		w.refresh()
		took = time.Since(began)
		w.takeIfOver()
		w.warnIfHeldUp()
		if !w.progress.underWay {
			w.writers.advanceBase()
		}
		w.mu.Unlock()
		time.Sleep(max(10*time.Millisecond, 20*took))
	}
}

func (w *Watcher) list() {
	w.scan, w.listErr = list(w.config.Dir, w.config.Notifier.watch)
	w.current = w.scan.entries
	w.current.hideFetches(w.config.Start.Deferred)
}

// own is what a snapshot has: on the lead the whole folder, and elsewhere what was written there.
func (w *Watcher) own() listing {
	if w.isLead() {
		return w.current
	}
	return w.writtenHere()
}

func (w *Watcher) writtenHere() listing {
	written := w.current.since(w.restored)
	for _, name := range w.config.Start.own {
		e, isThere := w.current[name]
		if isThere {
			written[name] = e
		}
	}
	return written
}

// refresh brings the watcher's view up to date.
func (w *Watcher) refresh() {
	var seen activity
	if w.config.Notifier.await(0) {
		w.raiseGeneration()
		seen = w.config.Notifier.drain(seen)
	}
	before := w.current
	w.list()
	// A save may have ended between those two looks. Its events must not be left to pass for the next one's.
	if w.current.hasNewerSuccess(before) && w.config.Notifier.await(0) {
		w.raiseGeneration()
		seen = w.config.Notifier.drain(seen)
		w.list()
	}
	w.noteLastWrite(seen)
	if !seen.changed && maps.Equal(before, w.current) {
		return
	}
	if w.finishesMarker(before, seen) {
		w.progress.markerUnfinished = false
		w.progress.lastWrite = noWrite
		w.progress.taken = w.own()
		return
	}
	w.version++
	w.writes.Add(1)
	w.savedAfter = w.steppers.highestStep()
	w.wentOn = false
	w.noteProgress(before, seen)
	w.recordPosition(w.current.since(before))
	w.raiseGeneration()
	w.release()
}

// raiseGeneration makes every rank tell of its next step.
func (w *Watcher) raiseGeneration() {
	if w.isActive() {
		w.config.Counters.Generation().Add(1)
	}
}

// release lets the ranks go on that wait for their peers.
func (w *Watcher) release() {
	close(w.settled)
	w.settled = make(chan struct{})
}

// Rank registers a rank's process, and returns it as a Stepper.
func (w *Watcher) Rank(local, pid int) *Stepper {
	w.mu.Lock()
	defer w.mu.Unlock()
	rank := w.steppers.ranks[local]
	rank.pid = pid
	rank.thread = pid
	return rank
}

// Worker registers a process that a rank has started, just before its first step.
func (w *Watcher) Worker(local, pid int) *Stepper {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.steppers.addWorker(local, pid)
}

// Stepped is called after a step and before it is counted. The process waits for the return, so it writes nothing
// meanwhile. The result is a generation: a rank need not tell of further steps until the generation has changed.
func (w *Watcher) Stepped(stepper *Stepper, step Step) int64 {
	generation, peers := w.recordStep(stepper, step)
	if peers != nil {
		select {
		case <-peers:
		case <-time.After(w.pipeline.timing.peerWait):
		}
	}
	if stepper.isWorker && !step.InRound {
		w.countWorkerStep(stepper)
	}
	return generation
}

// recordStep takes the save under way if this step ends it. It returns a channel if the process should wait for peers.
func (w *Watcher) recordStep(stepper *Stepper, step Step) (generation int64, peers <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	steps := w.steppers.steps(stepper) + 1
	// Workers tell of every step, and most steps follow no change.
	notifier := w.config.Notifier
	if !w.closed && (stepper.clearedVersion != w.version || notifier.File == nil || notifier.await(0)) {
		w.refresh()
	}
	if step.InRound {
		return askAgain, nil
	}
	isFirst := !stepper.hasStepped
	stepper.hasStepped = true
	stepper.thread = step.Thread
	stepper.busy = step.Busy
	stepper.clearedVersion = w.version
	if isFirst && !w.progress.underWay {
		w.writers.reset()
	}
	w.wentOn = w.wentOn || steps > w.savedAfter
	w.progress.awaitsWriter = false
	w.takeIfOver()
	generation = w.config.Counters.Generation().Load()
	switch {
	case !w.isActive() || !w.progress.underWay:
		return generation, nil
	case w.progress.awaitsWriter || stepper.clearedVersion != w.version:
		// A background thread is still writing, or the folder has changed during this call. Either takes another step.
		return askAgain, nil
	}
	aboutToStep := func(peer *Stepper) bool {
		return peer.clearedVersion == w.version || w.steppers.steps(peer) == steps-1
	}
	if w.steppers.allCleared(w.version) || !w.steppers.all(aboutToStep) {
		return generation, nil
	}
	return generation, w.settled
}

func (w *Watcher) countWorkerStep(worker *Stepper) {
	w.mu.Lock()
	defer w.mu.Unlock()
	worker.steps++
	if !w.closed && !w.steppers.ranks[worker.local].hasStepped {
		w.config.Counters.CountWorkerStep(worker.local, worker.steps)
	}
}

// Left is called when a worker has ended, cleanly or not.
func (w *Watcher) Left(worker *Stepper) {
	w.mu.Lock()
	defer w.mu.Unlock()
	worker.gone = true
	worker.busy = nil
}

// Exited is called when a rank has exited cleanly, and so is in no save.
func (w *Watcher) Exited(rank *Stepper) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.refresh()
	}
	rank.exited = true
	rank.busy = nil
}

// yieldToSDK ends the snapshots, since the script saves through the SDK.
func (w *Watcher) yieldToSDK() {
	if w.usesSDK.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.copier.copies.Wait()
	w.usesSDK.Store(true)
	w.noRoom.Store(nil)
}

// Close takes a save that is already known to be over, and nothing that the ranks write from now on.
func (w *Watcher) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	w.refresh()
	w.takeIfOver()
	why := w.progress.heldUpBy
	if why != "" && w.isActive() && w.progress.underWay {
		w.pipeline.config.Note("the last changes to {checkpoint_dir} are not committed: %s", why)
	}
	w.closed = true
	w.release()
}

// Writes rises with each change to the folder.
func (w *Watcher) Writes() int64 { return w.writes.Load() }
