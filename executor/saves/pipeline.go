package saves

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"torchwick/bridge/checkpoint"
	"torchwick/bridge/checkpoint/delta"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
	"torchwick/bridge/retry"
	"torchwick/bridge/store"
)

// maxPending bounds the saves that wait on an executor: one that is being uploaded, the newest complete one, and one
// that is being written. With fewer, a rank that dies in a save could take the one before with it.
const maxPending = 3

// Config is what a Pipeline works with.
type Config struct {
	// Sink takes the uploads, in folders whose names begin with UploadPrefix.
	Sink         checkpoint.Sink
	UploadPrefix string
	// StoreFailed is called with each error of the Sink, before the upload is tried again.
	StoreFailed func(error)
	// Spool is a local folder for the saves that wait.
	Spool string
	// Changed asks for a report to the driver, and Note adds a line to the run's log.
	Changed func()
	Note    func(format string, args ...any)

	// Incremental stores each save as its difference from the one before. That needs the next four fields.
	Incremental bool
	Store       store.Reader
	Job         string
	// Ranks is how many this executor runs, and Moved counts the bytes that are compared.
	Ranks int
	Moved *atomic.Int64
	// Advises is true on the one executor that says what checkpoints.incremental does for this run, or would do.
	Advises bool
}

// timing is how long the producers and the uploads wait. Tests shorten it, since they cannot fake the clock: the
// watcher depends on the kernel's file times and events.
type timing struct {
	// peerWait bounds how long a rank is held after a step, for the other ranks to reach the same step. Without that
	// wait, a script that saves right after every step would never be seen between two saves.
	peerWait time.Duration
	// roomWait is how long a rank with maxPending saves waits for one to be committed or dropped, before it drops one.
	roomWait time.Duration
	// markerLag is how long after the lead's marker another executor's files still count towards that save, if no step
	// shows where the save ends.
	markerLag time.Duration
	retry     func(ctx context.Context, limit time.Duration, try func() error) error
}

// Pipeline holds an executor's parts, over all its attempts.
type Pipeline struct {
	config   Config
	timing   timing
	buffers  pool
	baseline baseline
	advisor  *advisor

	mu sync.Mutex
	// parts is oldest first.
	parts    []*part
	decision protocol.SaveDecision
	// kept is the last part that was committed, and keptAs its checkpoint's id. A restart on this executor restores
	// from it, and needs no download.
	kept   *part
	keptAs string
	// ranks is the executor's place in the gang.
	ranks protocol.RankRange
	// uploads counts those begun, and storeError is the last error of the one under way.
	uploads    int
	storeError string
	// changed is closed and replaced whenever a waiter should look again.
	changed chan struct{}
}

// part is what this executor contributes to one save. The pipeline's mutex guards it.
type part struct {
	protocol.Save
	// snapshot has its files. It is nil while a copy is under way, and once the part is dropped.
	snapshot *snapshot
	// markedAt is when its marker file was written. Reports give that as an Age.
	markedAt time.Time
	// version is the state of the watched folder that it holds.
	version    int64
	stopUpload context.CancelFunc
	// hashes has the rows of an incremental part that is staged. They become the baseline once it is committed.
	hashes *delta.Baseline
}

// NewPipeline returns an empty pipeline, which uploads while Run runs.
func NewPipeline(config Config) *Pipeline {
	p := &Pipeline{
		config:  config,
		timing:  timing{peerWait: time.Second / 4, roomWait: 2 * time.Second, markerLag: time.Second, retry: retry.Do},
		buffers: pool{disk: config.Spool, note: config.Note},
		changed: make(chan struct{}),
	}
	if config.Advises {
		p.advisor = &advisor{note: config.Note}
	}
	return p
}

// From here to Follow, and for describe, the caller holds the mutex.

// broadcast wakes all that wait for a change, and asks for a report.
func (p *Pipeline) broadcast() {
	close(p.changed)
	p.changed = make(chan struct{})
	p.config.Changed()
}

// await waits until the condition holds or ctx ends. It unlocks the mutex meanwhile.
func (p *Pipeline) await(ctx context.Context, holds func() bool) error {
	for !holds() {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		changed := p.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return nil
}

func (p *Pipeline) find(id protocol.SaveID) *part {
	for _, s := range p.parts {
		if s.ID == id {
			return s
		}
	}
	return nil
}

// capture adds a new part. If the driver has already gone past its save, it is dropped at once.
func (p *Pipeline) capture(s *part) {
	s.Phase = protocol.SaveCaptured
	p.parts = append(p.parts, s)
	slices.SortFunc(p.parts, func(a, b *part) int { return a.ID.Compare(b.ID) })
	p.applyDecision()
}

// markReady moves a captured part on, once its snapshot is complete.
func (p *Pipeline) markReady(s *part) {
	if s.Phase == protocol.SaveCaptured {
		s.Phase = protocol.SaveReady
		s.Empty = len(s.snapshot.files) == 0
		p.broadcast()
	}
}

// drop ends a part as superseded or failed, and frees its files.
func (p *Pipeline) drop(s *part, phase protocol.SavePhase, problem string) {
	if s.Phase.Dropped() || s.Phase == protocol.SaveCommitted {
		return
	}
	p.abandonUpload(s)
	s.snapshot.release()
	s.snapshot = nil
	s.Phase = phase
	s.Problem = problem
	s.Position = nil
	p.broadcast()
}

func (p *Pipeline) abandonUpload(s *part) {
	if s.stopUpload != nil {
		s.stopUpload()
		s.stopUpload = nil
		p.storeError = ""
	}
	s.hashes.Release()
	s.hashes = nil
	s.Upload = ""
	s.Files = nil
}

// rebase gives up the baseline, and has what was built on it uploaded again.
func (p *Pipeline) rebase() {
	p.baseline.forget()
	for _, s := range p.parts {
		if s.Phase == protocol.SaveUploading || s.Phase == protocol.SaveStaged {
			p.abandonUpload(s)
			s.Phase = protocol.SaveReady
		}
	}
	p.broadcast()
}

// isChosen reports whether the driver uploads a part now or will next, so that it must not be dropped for room.
func (p *Pipeline) isChosen(s *part) bool {
	return s.ID == p.decision.Upload || s.ID == p.decision.Newest
}

// applyDecision keeps the part that was committed, and forgets those that the driver has no more use for.
func (p *Pipeline) applyDecision() {
	decision := p.decision
	p.parts = slices.DeleteFunc(p.parts, func(s *part) bool {
		switch {
		case s.ID == decision.Committed && s.Phase.Complete():
			p.keep(s, decision.Checkpoint.ID)
		case s.ID == decision.Upload:
			return false
		case slices.Contains(decision.Dropped, s.ID):
			p.drop(s, protocol.SaveFailed, s.Problem)
		case decision.Newest.After(s.ID) || !s.ID.After(decision.Committed):
			p.drop(s, protocol.SaveSuperseded, "")
		default:
			return false
		}
		return true
	})
	p.broadcast()
}

func (p *Pipeline) keep(s *part, checkpointID string) {
	p.freeKept()
	s.Phase = protocol.SaveCommitted
	p.kept = s
	p.keptAs = checkpointID
	p.baseline.committed(checkpointID, s.hashes)
	s.hashes = nil
}

// freeKept gives up the files of the kept part. The store has them too.
func (p *Pipeline) freeKept() {
	if p.kept != nil {
		p.kept.snapshot.release()
		p.kept.snapshot = nil
	}
}

// Follow applies the driver's decision, which came with an assignment for the attempt given.
func (p *Pipeline) Follow(attempt int, decision protocol.SaveDecision) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Nothing of an earlier attempt is committed once a later one has begun.
	decision.Newest = protocol.LaterSave(decision.Newest, protocol.SaveID{Attempt: attempt})
	changed := decision.Newest != p.decision.Newest || decision.Upload != p.decision.Upload ||
		decision.Committed != p.decision.Committed || !slices.Equal(decision.Dropped, p.decision.Dropped)
	isBaseLost := decision.Rebase != p.decision.Rebase
	p.decision = decision
	if changed {
		p.applyDecision()
	}
	if isBaseLost {
		p.rebase()
	}
}

// move takes the executor's place in a new attempt. It reports whether what the executor has of its last checkpoint is
// the part of another place, and gives that up.
func (p *Pipeline) move(assignment protocol.Assignment) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.ranks
	p.ranks = assignment.Ranks(p.config.Ranks)
	isWhole := p.kept != nil && p.kept.Kind == format.SaveState
	if before == p.ranks || before == (protocol.RankRange{}) || isWhole {
		return false
	}
	p.freeKept()
	return true
}

// holdKept returns this executor's own copy of a checkpoint, or nil. The caller releases the snapshot.
func (p *Pipeline) holdKept(checkpointID string) (*snapshot, protocol.Save) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keptAs != checkpointID || p.kept.snapshot == nil {
		return nil, protocol.Save{}
	}
	return p.kept.snapshot.hold(), p.kept.Save
}

func (p *Pipeline) describe() (parts []protocol.Save) {
	for _, s := range p.parts {
		save := s.Save
		if save.Marked {
			save.Age = time.Since(s.markedAt)
		}
		if save.Phase != protocol.SaveStaged {
			save.Position = nil
		}
		parts = append(parts, save)
	}
	return parts
}
