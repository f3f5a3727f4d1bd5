package saves

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
)

// catchUp is how long a stop waits for a rank to begin a save that one of its peers has finished.
const catchUp = time.Second

// SDK is the producer behind torchwick.save and torchwick.checkpoint, for one attempt.
// The pipeline's mutex guards it.
type SDK struct {
	pipeline *Pipeline
	// firstRank is the rank of the first of this executor's.
	firstRank int
	callers   []caller
	// finished holds the local ranks that have written their files into each part.
	finished map[*part][]int
	leftOut  func(*scan)
}

// caller is one rank.
type caller struct {
	// begun is its newest save, lastCall the newest that it has returned from, and lastPart the newest that it has
	// written to.
	begun, lastCall, lastPart protocol.SaveID
	inSave                    bool
	// part is the one that it writes to now, if any. The rank holds the snapshot too, so that its files stay even if
	// the part is dropped meanwhile.
	part     *part
	snapshot *snapshot
	// noRoom is why its last save could not be taken.
	noRoom error
}

// Destination is where a rank writes its files. It is empty if the rank has nothing to write.
type Destination struct {
	Files  map[string]BufferFile `json:"files,omitempty"`
	Folder string                `json:"folder,omitempty"`
}

// SaveInfo is what is known of a save once a rank has written its files.
type SaveInfo struct {
	Steps int64
	// Step is the script's own number for it, if it gave one.
	Step            *int64
	PositionUnknown string
}

func newSDK(pipeline *Pipeline, attempt, firstRank, ranks int, leftOut func(*scan)) *SDK {
	s := &SDK{
		pipeline:  pipeline,
		firstRank: firstRank,
		callers:   make([]caller, ranks),
		finished:  map[*part][]int{},
		leftOut:   leftOut,
	}
	for i := range s.callers {
		s.callers[i].begun.Attempt = attempt
		s.callers[i].lastCall.Attempt = attempt
	}
	return s
}

// begin starts a rank's next save, of files of these sizes or of a folder. Finish or Abort follows.
func (s *SDK) begin(ctx context.Context, local int, kind format.SaveKind, sizes map[string]int64) (Destination, error) {
	for name := range sizes {
		if !fs.ValidPath(name) || strings.Contains(name, "/") {
			return Destination{}, fmt.Errorf("%q is no file's name", name)
		}
	}
	s.pipeline.mu.Lock()
	defer s.pipeline.mu.Unlock()
	c := &s.callers[local]
	if c.inSave {
		return Destination{}, errors.New("another save of this rank is under way")
	}
	c.begun = c.begun.Next(kind)
	c.inSave = true
	if !kind.Sharded() && s.firstRank+local > 0 {
		return Destination{}, nil
	}
	s.makeRoom(ctx, local)
	err := s.join(local, kind)
	if err != nil {
		s.abort(local)
		return Destination{}, err
	}
	if kind == format.SaveFiles {
		return Destination{Folder: c.snapshot.dir}, nil
	}
	if c.part.Phase.Dropped() {
		return Destination{}, nil
	}
	files, err := s.reserve(local, sizes)
	if err != nil {
		// Training goes on, and the next save may find room.
		c.noRoom = fmt.Errorf("a save of rank %d was left out: %w", s.firstRank+local, err)
		c.lastCall = c.begun
		s.abort(local)
	}
	return Destination{Files: files}, nil
}

// pending lists the parts that hold a rank's memory, oldest first.
func (s *SDK) pending(local int) (parts []*part) {
	for _, held := range s.pipeline.parts {
		if !held.Phase.Dropped() && slices.Contains(s.finished[held], local) {
			parts = append(parts, held)
		}
	}
	return parts
}

// makeRoom bounds the memory of a rank whose peers lag, or do not save at all.
func (s *SDK) makeRoom(ctx context.Context, local int) {
	p := s.pipeline
	ctx, cancel := context.WithTimeout(ctx, p.timing.roomWait)
	defer cancel()
	if p.await(ctx, func() bool { return len(s.pending(local)) < maxPending }) == nil {
		return
	}
	// The newest is dropped, because the oldest is the first that the lagging peers will complete.
	for _, held := range slices.Backward(s.pending(local)) {
		if !p.isChosen(held) {
			const text = "rank %d is %d saves ahead of those that are complete; all ranks must make every sharded save"
			p.drop(held, protocol.SaveSuperseded, fmt.Sprintf(text, s.firstRank+local, maxPending))
			return
		}
	}
}

// join gives a rank the part for its save. The first of the executor's ranks to begin that save creates the part.
func (s *SDK) join(local int, kind format.SaveKind) (err error) {
	c := &s.callers[local]
	p := s.pipeline
	joined := p.find(c.begun)
	if joined != nil && joined.Kind != kind {
		c.part = joined
		return errors.New("the ranks differ: one calls save() where another calls checkpoint()")
	}
	if joined != nil && joined.snapshot != nil {
		c.part = joined
		c.snapshot = joined.snapshot.hold()
		return nil
	}
	// A rank that comes to a save that was dropped still needs somewhere to write.
	c.snapshot, err = newSnapshot(p.config.Spool, s.firstRank == 0)
	if err != nil {
		return err
	}
	c.part = joined
	if joined == nil {
		c.snapshot.exposed = kind == format.SaveFiles
		c.part = &part{Save: protocol.Save{ID: c.begun, Kind: kind}, snapshot: c.snapshot.hold()}
		p.capture(c.part)
	}
	return nil
}

// reserve links a buffer's files into the part that the rank writes to. It gives the mutex up while it allocates.
func (s *SDK) reserve(local int, sizes map[string]int64) (map[string]BufferFile, error) {
	c := &s.callers[local]
	p := s.pipeline
	folder := c.snapshot.dir
	if c.part.Kind == format.SavePerRank {
		folder = filepath.Join(folder, checkpoint.RankFolder(s.firstRank+local))
	}
	// The committed save gives its buffer up before the rank is made to wait for a new one.
	b := p.buffers.take(local, false)
	if b == nil {
		p.freeKept()
		b = p.buffers.take(local, true)
	}
	c.snapshot.onRemove = append(c.snapshot.onRemove, func() { p.buffers.release(b) })
	p.mu.Unlock()
	defer p.mu.Lock()
	files, err := p.buffers.fit(b, sizes)
	if err == nil {
		err = os.MkdirAll(folder, 0o700)
	}
	for name, file := range files {
		err = errors.Join(err, os.Symlink(file.Path, filepath.Join(folder, name)))
	}
	if err != nil {
		return nil, err
	}
	return files, nil
}

// Finish is called when a rank has written its files. It returns the save's ID, or zero if the save was left out.
func (s *SDK) Finish(local int, info SaveInfo) protocol.SaveID {
	p := s.pipeline
	p.mu.Lock()
	defer p.mu.Unlock()
	c := &s.callers[local]
	if !c.inSave {
		return protocol.SaveID{}
	}
	held := c.part
	if held != nil {
		s.finished[held] = append(s.finished[held], local)
		held.PositionUnknown = max(held.PositionUnknown, info.PositionUnknown)
		if local == 0 {
			held.Steps = info.Steps
			held.Step = info.Step
		}
		if held.Phase == protocol.SaveCaptured && (!held.Kind.Sharded() || len(s.finished[held]) == len(s.callers)) {
			s.complete(held, c.snapshot)
		}
		c.lastPart = c.begun
		c.noRoom = nil
	}
	c.lastCall = c.begun
	s.leave(local)
	return c.lastCall
}

// complete makes a part ready that all its ranks have written, or else fails it. It gives the mutex up meanwhile.
func (s *SDK) complete(held *part, written *snapshot) {
	p := s.pipeline
	p.mu.Unlock()
	found, err := list(written.dir, nil)
	if err == nil {
		err = found.entries.check()
	}
	if err == nil && written.exposed {
		err = checkFinished(written, found.entries)
	}
	s.leftOut(found)
	p.mu.Lock()
	if err != nil {
		p.drop(held, protocol.SaveFailed, err.Error())
		return
	}
	written.listing = found.entries
	written.files = found.entries.files()
	p.markReady(held)
}

// checkFinished refuses the folder of a checkpoint() whose writing has outlasted the block.
func checkFinished(written *snapshot, entries listing) error {
	err := checkClosed(written.dir, entries)
	if err != nil {
		return fmt.Errorf("%w after the checkpoint() block; close every file inside the block", err)
	}
	shard := entries.unfinishedDCP()
	if shard != "" && written.onLead {
		const text = "%s has no %s after the checkpoint() block; wait for the save inside the block"
		return fmt.Errorf(text, shard, checkpoint.DCPMetadata)
	}
	return nil
}

// Abort gives up the save that a rank is in, if it is in one.
func (s *SDK) Abort(local int) {
	s.pipeline.mu.Lock()
	defer s.pipeline.mu.Unlock()
	s.abort(local)
}

func (s *SDK) abort(local int) {
	held := s.callers[local].part
	if held != nil {
		s.pipeline.drop(held, protocol.SaveFailed, "")
	}
	s.leave(local)
}

func (s *SDK) leave(local int) {
	c := &s.callers[local]
	c.snapshot.release()
	c.inSave = false
	c.part = nil
	c.snapshot = nil
	for held := range s.finished {
		if held.Phase.Dropped() || held.Phase == protocol.SaveCommitted {
			delete(s.finished, held)
		}
	}
	s.pipeline.broadcast()
}

// describe needs the mutex held. It returns why a rank's last save was left out, or nil.
func (s *SDK) describe(report *protocol.SaveReport) (noRoom error) {
	for _, c := range s.callers {
		report.LastCall = protocol.LaterSave(report.LastCall, c.lastCall)
		report.LastPart = protocol.LaterSave(report.LastPart, c.lastPart)
		if noRoom == nil {
			noRoom = c.noRoom
		}
	}
	return noRoom
}

// awaitCommit waits until the rank's last save, or a newer one, is committed. It returns the attempt's
// newest checkpoint by the SDK, or nil.
func (s *SDK) awaitCommit(ctx context.Context, local int) (*protocol.Checkpoint, error) {
	p := s.pipeline
	p.mu.Lock()
	defer p.mu.Unlock()
	c := &s.callers[local]
	isCommitted := func() bool {
		return c.lastCall == protocol.SaveID{Attempt: c.lastCall.Attempt} || !c.lastCall.After(p.decision.Committed)
	}
	err := p.await(ctx, func() bool {
		return isCommitted() || c.noRoom != nil || slices.Contains(p.decision.Dropped, c.lastCall)
	})
	switch {
	case err != nil:
		return nil, err
	case c.noRoom != nil:
		return nil, c.noRoom
	case !isCommitted():
		return nil, errors.New("this rank's last save was dropped, so there is nothing to load; the log says why")
	}
	return p.committedBySDK(c.lastCall.Attempt), nil
}

// committedBySDK returns the attempt's newest checkpoint if the SDK has made that, and else nil. It needs the mutex
// held.
func (p *Pipeline) committedBySDK(attempt int) *protocol.Checkpoint {
	id := p.decision.Committed
	if id.Attempt == attempt && id.Snapshot == 0 {
		return p.decision.Checkpoint
	}
	return nil
}

// AwaitStragglers lets live ranks finish a save that one of their peers has finished, so that a rank
// which dies the instant after its save does not take the others' parts with it.
func (s *SDK) AwaitStragglers(limit time.Duration, live func(local int) bool) {
	for began := time.Now(); time.Since(began) < limit; time.Sleep(2 * time.Millisecond) {
		awaited := false
		for local := range s.callers {
			lags, copying := s.lags(local)
			awaited = awaited || lags && live(local) && (copying || time.Since(began) < catchUp)
		}
		if !awaited {
			return
		}
	}
}

// lags reports whether a rank's next save is the newest that a peer has finished, and whether it is copying that now.
func (s *SDK) lags(local int) (lags, copying bool) {
	s.pipeline.mu.Lock()
	defer s.pipeline.mu.Unlock()
	c := s.callers[local]
	newest := s.pipeline.decision.LastCall
	isRankZero := s.firstRank+local == 0
	lags = newest == c.lastCall.Next(format.SavePerRank) || isRankZero && newest == c.lastCall.Next(format.SaveState)
	return lags, c.part != nil && c.part.Kind != format.SaveFiles
}
