package gang

import (
	"slices"
	"time"

	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

const (
	// arrivalPause is how long no executor must have come before a gang starts below its largest size.
	arrivalPause = 5 * time.Second
	// importPatience is how long a gang that could start or grow waits for an executor that has come to import torch.
	importPatience = 30 * time.Second
	// growthPause follows a save at which the gang could not grow after all.
	growthPause = time.Minute
)

// resizer decides which executors an elastic gang trains on, and when it grows. The others are spares.
type resizer struct {
	plan   *job.Plan
	step   *step
	roster *roster

	// hasTrained is true once a gang has been formed. From then on, one with enough executors waits for no more.
	hasTrained, goesOn bool
	// holds is true while the ranks are to wait after their next save. heldSince is when they began to, or zero.
	holds     bool
	heldSince time.Time
	// isGrowing is true while the ranks are stopped in order to grow.
	isGrowing bool
	notBefore time.Time
}

// reset makes every executor a spare, for a new attempt. It does nothing to a gang of fixed size.
func (r *resizer) reset() {
	r.holds = false
	r.heldSince = time.Time{}
	r.isGrowing = false
	r.goesOn = r.hasTrained && r.hasEnough()
	for _, s := range r.roster.pool {
		s.isSpare = r.plan.IsElastic()
	}
}

// hasEnough reports whether an elastic gang could be formed of the agents that have started.
func (r *resizer) hasEnough() bool {
	return r.plan.IsElastic() && r.roster.count((*slot).started) >= r.plan.MinExecutors
}

// isComplete reports whether the group should stop gathering.
func (r *resizer) isComplete(isOverdue bool) bool {
	if r.roster.count((*slot).started) == len(r.roster.pool) {
		return true
	}
	hasJustCome := func(s *slot) bool { return s.present() && r.step.since(s.cameAt) < arrivalPause }
	expectsMore := r.roster.count(hasJustCome) > 0 || r.awaitsImport()
	return r.hasEnough() && (r.goesOn || isOverdue || !expectsMore)
}

func (r *resizer) awaitsImport() bool {
	return slices.ContainsFunc(r.roster.pool, func(s *slot) bool {
		return s.present() && !s.started() && r.step.since(s.cameAt) < importPatience
	})
}

// form makes the gang of the agents that have started. Survivors keep their order, and so most of their rows and
// rank 0's copy of the last checkpoint.
func (r *resizer) form() {
	if !r.plan.IsElastic() {
		return
	}
	r.hasTrained = true
	survivors := slices.DeleteFunc(slices.Clone(r.roster.slots), func(s *slot) bool { return !s.wasMember })
	var members []*slot
	for _, s := range slices.Concat(survivors, r.roster.pool) {
		if s.isSpare && s.started() {
			s.isSpare = false
			s.wasMember = true
			s.groupRank = len(members)
			members = append(members, s)
		} else if s.lost {
			// Its ranks' numbers are now those of others.
			s.report = nil
			s.wasMember = false
		}
	}
	r.roster.slots = members
}

// paysToGrow reports whether the spares have been idle for as long as a restart would keep the gang idle. Nobody knows
// how long they will stay, and by this rule growing never costs more than waiting has already.
func (r *resizer) paysToGrow(restartCost time.Duration) bool {
	if !r.hasSpares() || r.isPostponed() || r.awaitsImport() {
		return false
	}
	var idle time.Duration
	for _, s := range r.roster.pool {
		if s.isSpare && s.started() {
			idle += r.step.since(s.startedAt)
		}
	}
	return idle > restartCost*time.Duration(len(r.roster.slots))
}

// heldSave is the newest save after which ranks are waiting, or zero.
func (r *resizer) heldSave() (held protocol.SaveID) {
	if r.holds {
		for report := range r.roster.eachReport {
			held = protocol.LaterSave(held, report.Saves.Held)
		}
	}
	if held.IsZero() {
		r.heldSince = time.Time{}
	} else if r.heldSince.IsZero() {
		r.heldSince = r.step.now
	}
	return held
}

func (r *resizer) hasSpares() bool {
	isReady := func(s *slot) bool { return s.isSpare && s.started() }
	return r.plan.IsElastic() && slices.ContainsFunc(r.roster.pool, isReady)
}

func (r *resizer) postpone() { r.notBefore = r.step.now.Add(growthPause) }

func (r *resizer) isPostponed() bool { return r.step.now.Before(r.notBefore) }
