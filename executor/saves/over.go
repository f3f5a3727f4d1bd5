package saves

import (
	"cmp"
	"fmt"
	"maps"
	"time"
)

// A save in the checkpoint folder is over when no file is open for writing, and
//
//   - its last file is a new _SUCCESS, or
//   - every rank has made a step since, no other thread or process is still writing it, and it
//     has the marker that the script is known to end its saves with.

const (
	// heldUpFor is how long a save may seem unfinished before the log says so. heldOpenFor applies if the reason is an
	// open file, which is more likely to be a log that never closes than a slow save.
	heldUpFor   = 20 * time.Second
	heldOpenFor = 2 * time.Second
)

// progress is what is known of the save that the script is making.
type progress struct {
	// taken is the folder as the last snapshot has it.
	taken listing
	// underWay is true if a file has been written since that snapshot. The first such write came after the step
	// firstStep, at the time since.
	underWay  bool
	firstStep int64
	since     time.Time
	lastWrite write
	// markerUnfinished is true if the last snapshot was taken for a _SUCCESS whose writer had only created it.
	markerUnfinished bool
	// inBackground is true once the save is known not to be the stepping threads' work.
	inBackground bool
	awaitsWriter bool
	// heldUpBy says why the save is not taken though training has gone on. Once warnAfter has passed the log says so,
	// and warned keeps it from giving a reason twice.
	heldUpBy  string
	warnAfter time.Duration
	warned    map[string]bool
	// cutOff names a thread that was still writing the save when its rank exited.
	cutOff string

	// marker is the name of the file that the script has ended earlier saves with. It last did so after markerStep.
	marker     string
	markerStep int64
}

// noteLastWrite takes a touch of _SUCCESS for a write. Python's touch does not open a file that exists, and the shell's
// cannot while a snapshot has a lease on it.
func (w *Watcher) noteLastWrite(seen activity) {
	p := &w.progress
	p.lastWrite = cmp.Or(seen.lastBeforeTouch, p.lastWrite)
	if seen.last == markerTouched && w.current.hasNewerSuccess(p.taken) {
		p.lastWrite = markerTouched
	}
}

func (w *Watcher) noteProgress(before listing, seen activity) {
	p := &w.progress
	written := w.current.since(before)
	wrote := seen.lastBeforeTouch != noWrite
	// A new empty folder or a deletion may be how a save begins, and is none by itself.
	if !p.underWay && (wrote || len(written) > 0) {
		p.underWay = true
		p.firstStep = w.savedAfter
		p.since = time.Now()
		p.warnAfter = heldUpFor
	}
	marker := written.marker()
	if marker != "" {
		p.marker = marker
		p.markerStep = w.savedAfter
		return
	}
	// A script may remove the last save's marker while it writes the next, which shows just as well that it uses one.
	removed := p.taken.marker()
	if removed != "" && w.current.marker() == "" {
		p.marker = removed
		p.markerStep = -1
	}
}

// finishesMarker reports whether all that has happened is that the writer of the last snapshot's _SUCCESS is done with
// it. The kernel shows a new file before its creator has it open, so the snapshot can come before the close.
func (w *Watcher) finishesMarker(before listing, seen activity) bool {
	p := &w.progress
	return p.markerUnfinished && !p.underWay && !seen.changedContent &&
		maps.Equal(before.withoutSuccessTimes(), w.current.withoutSuccessTimes())
}

// newBytes is what the save under way has written, less what it has only renamed or linked.
func (w *Watcher) newBytes() (bytes int64) {
	counted := map[entry]bool{}
	for _, e := range w.progress.taken {
		counted[e.content()] = true
	}
	for _, e := range w.own() {
		if !counted[e.content()] {
			counted[e.content()] = true
			bytes += e.size
		}
	}
	return bytes
}

// checkBackground returns how many bytes of the save under way are not the stepping threads'.
func (w *Watcher) checkBackground() int64 {
	unaccounted := w.writers.unaccounted(w.newBytes())
	w.progress.inBackground = w.progress.inBackground || unaccounted > 0
	return unaccounted
}

func (w *Watcher) isMarked() bool {
	return w.progress.lastWrite != dataWrite && w.own().since(w.progress.taken).endsWithSuccess()
}

// isOver reports whether the save under way is complete. If it waits for more than a step, heldUpBy says for what.
func (w *Watcher) isOver() bool {
	if w.isMarked() {
		return true
	}
	// A rank tells of only one step after each change, so any later steps must be read from its counter.
	if !w.steppers.allCleared(w.version) || !w.wentOn && w.steppers.highestStep() <= w.savedAfter {
		return false
	}
	p := &w.progress
	// A background writer that has ended may have been killed with its rank. Only a further step shows that it was not.
	if p.awaitsWriter {
		return false
	}
	writer := w.busyWriter(w.checkBackground())
	p.awaitsWriter = writer != ""
	if p.awaitsWriter {
		// This makes every rank list its busy threads again at its next step.
		w.raiseGeneration()
		p.inBackground = true
		p.heldUpBy = writer + " may still be saving; end each save with a new file named _SUCCESS"
	} else {
		p.heldUpBy = w.missingMarker()
	}
	return p.heldUpBy == ""
}

func (w *Watcher) busyWriter(unaccounted int64) string {
	for _, stepper := range w.steppers.active() {
		thread := w.writers.savingThread(stepper, stepper.busy, unaccounted)
		if thread != "" {
			return thread
		}
	}
	return w.writers.busyProcess(unaccounted)
}

// missingMarker says which marker the save under way lacks, or is empty.
func (w *Watcher) missingMarker() string {
	p := &w.progress
	written := w.own().since(p.taken)
	shard := written.unfinishedDCP()
	if shard != "" && w.isLead() {
		return shard + " has no new .metadata beside it"
	}
	// What follows a marker at once, such as a pointer to the newest save, belongs to that save.
	if p.marker == "" || p.markerStep == w.savedAfter || p.inBackground && written.marker() != "" {
		return ""
	}
	return fmt.Sprintf("the script ends its saves with a %s, and has written no new one", p.marker)
}

// warnIfHeldUp tells once of each thing that keeps saves from being committed.
func (w *Watcher) warnIfHeldUp() {
	p := &w.progress
	if !w.isActive() || !p.underWay || time.Since(p.since) < p.warnAfter {
		return
	}
	why := p.heldUpBy
	if why == "" && w.steppers.highestStep() == 0 && w.isLead() {
		why = "no optimizer step has been seen, so it is not known when a save is over; " +
			"end each with a new file named _SUCCESS"
	}
	if why != "" && !p.warned[why] {
		p.warned[why] = true
		w.pipeline.config.Note("{checkpoint_dir} cannot be committed now: %s", why)
	}
}

// Exiting is called as a rank's Python ends. That kills its daemon threads, even one in the middle of a save.
func (w *Watcher) Exiting(rank *Stepper, busy []Thread) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isActive() {
		return
	}
	w.refresh()
	w.writers.read()
	if !w.progress.underWay || w.isMarked() || len(busy) == 0 {
		return
	}
	thread := w.writers.savingThread(rank, busy, w.writers.unaccounted(w.newBytes()))
	if thread != "" {
		w.progress.cutOff = thread
	}
}
