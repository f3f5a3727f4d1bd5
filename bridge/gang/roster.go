package gang

import (
	"slices"

	"torchwick/bridge/api"
	"torchwick/bridge/protocol"
)

// roster is a group's slots. It answers questions about the latest reports of those that train.
type roster struct {
	// pool holds all slots, and slots those of the gang, in the order of their group ranks. They differ only in an
	// elastic run.
	pool, slots []*slot
	// attempt is the number of the group's present attempt. A report about another attempt is not current.
	attempt int
}

// newRoster makes size empty slots, for the executors from the number first on.
func newRoster(first, size int) *roster {
	r := &roster{}
	for i := range size {
		r.pool = append(r.pool, &slot{index: first + i, groupRank: i})
	}
	r.slots = r.pool
	return r
}

// lead is the slot of rank 0.
func (r *roster) lead() *slot { return r.slots[0] }

// leadReport returns the lead's current report, or nil.
func (r *roster) leadReport() *protocol.Report { return r.lead().current(r.attempt) }

// executors returns the numbers that the pool's slots have in the run.
func (r *roster) executors() []int {
	executors := make([]int, len(r.pool))
	for i, s := range r.pool {
		executors[i] = s.index
	}
	return executors
}

// count counts the slots of the pool that pass the test.
func (r *roster) count(test func(*slot) bool) (count int) {
	for _, s := range r.pool {
		if test(s) {
			count++
		}
	}
	return count
}

// slotOf returns the slot of the executor that a failure names, or nil.
func (r *roster) slotOf(failure *api.Failure) *slot {
	if failure.Executor == nil {
		return nil
	}
	return r.pool[*failure.Executor-r.pool[0].index]
}

func (r *roster) all(test func(*slot) bool) bool {
	return !slices.ContainsFunc(r.slots, func(s *slot) bool { return !test(s) })
}

// allReport reports whether every slot has a current report that passes the test.
func (r *roster) allReport(test func(*protocol.Report) bool) bool {
	return r.all(func(s *slot) bool { return s.current(r.attempt) != nil && test(s.report) })
}

// allIn reports whether every agent has that state in the present attempt.
func (r *roster) allIn(state protocol.AgentState) bool {
	return r.all(func(s *slot) bool { return s.in(r.attempt, state) })
}

// reports returns the current reports.
func (r *roster) reports() []*protocol.Report { return slices.Collect(r.eachReport) }

// eachReport yields the current reports. It allocates nothing, and so suits code that runs on every heartbeat.
func (r *roster) eachReport(yield func(*protocol.Report) bool) {
	for _, s := range r.slots {
		report := s.current(r.attempt)
		if report != nil && !yield(report) {
			return
		}
	}
}

// anyReport reports whether a current report passes the test.
func (r *roster) anyReport(test func(*protocol.Report) bool) bool {
	for report := range r.eachReport {
		if test(report) {
			return true
		}
	}
	return false
}

// anyRank reports whether a rank in a current report passes the test.
func (r *roster) anyRank(test func(protocol.RankReport) bool) bool {
	return r.anyReport(func(report *protocol.Report) bool { return slices.ContainsFunc(report.Ranks, test) })
}

func (r *roster) hasStepped() bool {
	return r.anyRank(func(rank protocol.RankReport) bool { return rank.Steps > 0 })
}

// leadSteps is the most steps that one of the lead's ranks has made in this attempt, even if the lead is lost by now.
func (r *roster) leadSteps() int64 {
	var steps int64
	report := r.lead().report
	if report != nil && report.Attempt == r.attempt {
		for _, rank := range report.Ranks {
			steps = max(steps, rank.Steps)
		}
	}
	return steps
}
