package saves

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
)

// copier is the state of the watcher's snapshots. One is copied at a time.
type copier struct {
	copies sync.WaitGroup
	// previous is the last snapshot that was copied. The next one links its unchanged files from there.
	previous atomic.Pointer[snapshot]
	// last describes the last copy that was begun. If that has failed, as on a full disk, it is tried again.
	last    capture
	failed  atomic.Bool
	lastTry time.Time
	lastID  protocol.SaveID
}

// capture describes one state of the folder that was a finished save.
type capture struct {
	protocol.Moment
	firstStep int64
	version   int64
	at        time.Time
	position  savedPosition
}

func (w *Watcher) takeIfOver() {
	if !w.isActive() || w.listErr == nil && !w.own().hasFiles() && w.isLead() {
		return
	}
	c := &w.copier
	switch {
	case w.progress.underWay && w.isOver():
		w.take()
	case c.failed.Load() && c.last.version == w.version && time.Since(c.lastTry) > time.Second:
		w.copy(c.last)
	}
}

// take captures the save under way, unless one of its files is still open.
func (w *Watcher) take() {
	defer w.release()
	p := &w.progress
	own := w.own()
	w.checkBackground()
	taken := capture{
		Moment:    protocol.Moment{Steps: w.savedAfter, Background: p.inBackground, Marked: w.isMarked()},
		firstStep: p.firstStep,
		version:   w.version,
		at:        own.lastChange(),
	}
	if p.inBackground {
		w.position.markBackground()
	}
	taken.position = w.position
	if w.copy(taken) {
		// In a folder that is not watched yet, the marker's creation shows only in the listing.
		isUnfinished := taken.Marked && (p.lastWrite == markerBegun || p.lastWrite == noWrite)
		*p = progress{taken: own, warned: p.warned, marker: p.marker, markerStep: p.markerStep}
		p.markerUnfinished = isUnfinished
		w.position.isNew = false
		w.writers.reset()
	}
}

// copy begins a snapshot in the background. It returns false if the save turns out not to be over, so that it must be
// taken again. A copy that fails for another reason counts as begun.
func (w *Watcher) copy(taken capture) bool {
	c := &w.copier
	f, err := w.freeze(w.own())
	open, isOpen := errors.AsType[*writerError](err)
	if isOpen {
		w.progress.heldUpBy = open.Error() + "; keep logs and other open files outside it"
		w.progress.warnAfter = heldOpenFor
		return false
	}
	if errors.Is(err, errChanged) {
		return false
	}
	c.last = taken
	c.lastTry = time.Now()
	c.failed.Store(false)
	deliver := w.expectCopy(taken)
	if err != nil {
		w.noteFailure(err)
		deliver(nil, err)
		return true
	}
	c.copies.Go(func() {
		err := f.copy(w.config.Moved)
		if err != nil {
			w.noteFailure(err)
			deliver(nil, err)
			return
		}
		w.noRoom.Store(nil)
		c.previous.Swap(f.hold()).release()
		deliver(f.snapshot, nil)
	})
	if !f.leased {
		c.copies.Wait()
	}
	return true
}

func isUnsavable(err error) bool { return errors.As(err, new(unsavableError)) }

func (w *Watcher) noteFailure(err error) {
	if isUnsavable(err) {
		return
	}
	w.copier.failed.Store(true)
	if !errors.Is(err, errChanged) {
		w.noRoom.Store(new(fmt.Errorf("cannot copy {checkpoint_dir}: %w", err)))
	}
}

// freeze secures the files, and checks that the folder has not changed meanwhile.
func (w *Watcher) freeze(entries listing) (*freezer, error) {
	w.copier.copies.Wait()
	if w.listErr != nil {
		return nil, w.listErr
	}
	w.parent.conclude()
	version := w.version
	err := w.config.Start.Deferred.Complete(w.config.Dir, entries.files())
	if err != nil {
		return nil, err
	}
	f, err := freeze(w.config.Dir, w.pipeline.config.Spool, w.isLead(), entries, w.copier.previous.Load())
	if err != nil {
		return nil, err
	}
	w.refresh()
	if w.version != version {
		return nil, f.discard(errChanged)
	}
	w.leftOut(w.scan)
	return f, nil
}

// expectCopy registers a snapshot that is on its way, and returns the function to call with the result of its copy.
// On the lead it is a new save. Elsewhere it waits in the history until the driver asks for it.
func (w *Watcher) expectCopy(taken capture) func(*snapshot, error) {
	if !w.isLead() {
		return w.gathered.add(taken)
	}
	w.copier.lastID = w.copier.lastID.Next(format.SaveSnapshot)
	s := &part{
		Save: protocol.Save{
			ID:              w.copier.lastID,
			Moment:          taken.Moment,
			Position:        taken.position.value,
			PositionUnknown: taken.position.unknown,
		},
		markedAt: taken.at,
		version:  taken.version,
	}
	w.pipeline.expect(s)
	return func(copied *snapshot, err error) { w.pipeline.deliver(s, copied, err) }
}

// expect captures a part whose snapshot is still to come.
func (p *Pipeline) expect(s *part) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// If too many wait for lagging executors, the newest is dropped: the oldest is the first that those will complete.
	var waiting []*part
	for _, older := range p.parts {
		if older.Phase == protocol.SaveReady && older.snapshot.onLead && !p.isChosen(older) {
			waiting = append(waiting, older)
		}
	}
	if len(waiting) >= maxPending {
		p.drop(waiting[len(waiting)-1], protocol.SaveSuperseded, "")
	}
	p.capture(s)
}

// deliver makes an expected part ready, or drops it after an error. The part takes over the caller's hold on the
// snapshot, which is nil after an error.
func (p *Pipeline) deliver(s *part, copied *snapshot, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case isUnsavable(err):
		p.drop(s, protocol.SaveFailed, "in {checkpoint_dir}, "+err.Error())
	case err != nil:
		p.drop(s, protocol.SaveSuperseded, "")
	case s.Phase != protocol.SaveCaptured:
		copied.release()
	default:
		s.snapshot = copied
		p.markReady(s)
	}
}
