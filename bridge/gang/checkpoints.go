package gang

import (
	"fmt"
	"slices"

	"torchwick/bridge/checkpoint/retention"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
)

// startingPoint is what an attempt starts from. The checkpoint is nil for a cold start.
type startingPoint struct {
	checkpoint *format.Checkpoint
	kind       protocol.StartKind
}

// step is the number of steps that the model has behind it at the start.
func (p startingPoint) step() int64 {
	if p.checkpoint == nil {
		return 0
	}
	return p.checkpoint.Step
}

func (p startingPoint) String() string {
	if p.checkpoint == nil {
		return "the beginning"
	}
	return fmt.Sprintf("checkpoint %s (step %d)", p.checkpoint.ID, p.checkpoint.Step)
}

// resumes reports whether the attempt continues from a checkpoint of its own round.
func (p startingPoint) resumes() bool { return p.kind == protocol.StartResume }

// checkpointList knows a group's checkpoints: which one an attempt starts from, and which ones retention removes.
type checkpointList struct {
	step  *step
	label string
	keep  int

	// own holds the present round's checkpoints, and past those of the run's other rounds. Both are oldest first.
	own, past []format.Checkpoint
	// parents holds the models that the round may start from while it has no checkpoint of its own, best first.
	parents    []format.Checkpoint
	lastNumber int
	// unusable holds the IDs of those that are damaged, or whose training has been started again.
	unusable map[string]bool
	// retiring holds the IDs of those whose removal is under way, so that none is asked for twice.
	retiring map[string]bool
	// warnedOfPosition is true once the log has said that a restart could not use a checkpoint.
	warnedOfPosition bool
}

// newCheckpointList takes the group's checkpoints that are in the store already, oldest first.
func newCheckpointList(step *step, label string, keep int, stored []format.Checkpoint) *checkpointList {
	l := &checkpointList{
		step:     step,
		label:    label,
		keep:     keep,
		past:     stored,
		unusable: map[string]bool{},
		retiring: map[string]bool{},
	}
	if len(stored) > 0 {
		l.lastNumber = stored[len(stored)-1].Number
	}
	return l
}

// beginRound takes the checkpoints that the round has from an earlier driver, and the models that it may start from.
func (l *checkpointList) beginRound(own, parents []format.Checkpoint) {
	l.own = slices.Clone(own)
	l.parents = parents
	isOwn := func(c format.Checkpoint) bool { return slices.ContainsFunc(l.own, hasID(c.ID)) }
	l.past = slices.DeleteFunc(l.past, isOwn)
}

// endRound returns the round's newest usable checkpoint, or nil.
func (l *checkpointList) endRound() (model *format.Checkpoint) {
	for _, c := range l.own {
		if !l.unusable[c.ID] {
			model = &c
		}
	}
	l.past = append(l.past, l.own...)
	l.own = nil
	return model
}

func (l *checkpointList) all() []format.Checkpoint { return slices.Concat(l.past, l.own) }

// hasFinal reports whether the round's training is complete, and its last save committed.
func (l *checkpointList) hasFinal() bool { return len(l.own) > 0 && l.own[len(l.own)-1].Final }

func (l *checkpointList) hasParents() bool { return len(l.parents) > 0 }

// parent returns the best usable model for the round to start from, or nil.
func (l *checkpointList) parent() *format.Checkpoint {
	for _, c := range l.parents {
		if !l.unusable[c.ID] {
			return &c
		}
	}
	return nil
}

// nextNumber reserves the number of a new checkpoint.
func (l *checkpointList) nextNumber() int {
	l.lastNumber++
	return l.lastNumber
}

// canResume reports whether a restart from this checkpoint would train each row once.
func (l *checkpointList) canResume(c format.Checkpoint) bool {
	return !l.unusable[c.ID] && !l.retiring[c.ID] && c.PositionUnknown == ""
}

// canResumeNewest reports whether a restart would go on from the round's last checkpoint.
func (l *checkpointList) canResumeNewest() bool {
	return len(l.own) > 0 && l.canResume(l.own[len(l.own)-1])
}

// newestResumable returns the round's newest checkpoint that can be resumed from, or nil.
func (l *checkpointList) newestResumable() *format.Checkpoint {
	for _, c := range slices.Backward(l.own) {
		if l.canResume(c) {
			return &c
		}
	}
	return nil
}

// chooseStart picks the round's newest checkpoint that can be resumed from, or else its parent.
func (l *checkpointList) chooseStart() startingPoint {
	for _, c := range slices.Backward(l.own) {
		if l.canResume(c) {
			return startingPoint{&c, protocol.StartResume}
		}
		if !l.unusable[c.ID] && c.PositionUnknown != "" {
			l.abandonUnknownPositions(c)
		}
	}
	parent := l.parent()
	if parent == nil {
		return startingPoint{kind: protocol.StartCold}
	}
	return startingPoint{parent, protocol.StartWarm}
}

// abandonUnknownPositions gives up every checkpoint of which it is not known which rows its model has seen.
func (l *checkpointList) abandonUnknownPositions(newest format.Checkpoint) {
	l.step.notef("%sit is not known which rows the model in checkpoint %s has seen, "+
		"so the pass starts again from an earlier model: %s", l.label, newest.ID, newest.PositionUnknown)
	for _, c := range l.own {
		if c.PositionUnknown != "" {
			l.markUnusable(c)
		}
	}
}

func (l *checkpointList) markUnusable(c format.Checkpoint) { l.unusable[c.ID] = true }

// startOver gives up all of the round's checkpoints. Those of the attempt that resumed from the given one may have lost
// or repeated rows, so they are removed at once.
func (l *checkpointList) startOver(resumed format.Checkpoint) {
	for _, c := range l.own {
		l.markUnusable(c)
		if c.Parent == resumed.ID {
			l.retire(c)
		}
	}
}

// add takes a checkpoint that has just been committed, and retires those that it makes unnecessary.
func (l *checkpointList) add(c format.Checkpoint) {
	if c.PositionUnknown != "" && !l.warnedOfPosition {
		l.warnedOfPosition = true
		l.step.notef("%sa restart could not go on from checkpoint %s: %s", l.label, c.ID, c.PositionUnknown)
	}
	l.own = append(l.own, c)
	for _, old := range retention.SurplusOfTraining(l.own, l.keep, l.unusable, l.canResume) {
		l.retire(old)
	}
}

func (l *checkpointList) retire(c format.Checkpoint) {
	if !l.retiring[c.ID] {
		l.retiring[c.ID] = true
		l.step.emit(Retire{c})
	}
}

// retired takes the outcome of a removal. A checkpoint that is still there is tried again at the next commit.
func (l *checkpointList) retired(event Retired) {
	id := event.Checkpoint.ID
	delete(l.retiring, id)
	if !event.Kept {
		l.own = slices.DeleteFunc(l.own, hasID(id))
		l.past = slices.DeleteFunc(l.past, hasID(id))
	}
}

func hasID(id string) func(format.Checkpoint) bool {
	return func(c format.Checkpoint) bool { return c.ID == id }
}
