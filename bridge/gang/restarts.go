package gang

import (
	"fmt"
	"slices"
	"time"

	"torchwick/bridge/api"
)

// maxPreemptions is how often a group may be preempted, or go on without an executor, with no commit in between.
const maxPreemptions = 10

// permanentError is the verdict on a failure that a restart cannot mend.
const permanentError = "another attempt would fail in the same way"

// restartPolicy says whether a group may have another attempt, and counts its restarts. It decides by a failure's
// scope:
//
//	job     never
//	store   only from another checkpoint, if this one is damaged; the store has been tried for store_timeout already
//	node    within the budget; at no cost after a preemption, or if an elastic gang has enough executors left
//	script  within the budget, unless the script is seen to fail every time
type restartPolicy struct {
	maxRestarts int
	// window is how long a restart counts towards maxRestarts, or zero if that is for the whole round.
	window time.Duration
	// countsSteps is false for a plain command, whose steps cannot be seen.
	countsSteps bool

	// restarts counts those of the present round, and earlierRestarts those of the rounds before it.
	restarts, earlierRestarts int
	// times holds those of the round's restarts that are within the window.
	times []time.Time
	// preemptions counts those since the last commit.
	preemptions int
	// stepped is true once an earlier attempt of the round has made a step.
	stepped bool
}

// failedAttempt is what the policy needs to know about a failure.
type failedAttempt struct {
	// cause has its scope.
	cause     *api.Failure
	at        time.Time
	startStep int64
	// scriptError says that the script itself raised an exception, or refused its arguments.
	scriptError bool
	// repeated says that the same exception has ended an earlier attempt at the same step.
	repeated bool
	// hasEnough says that an elastic gang can go on without the executor that has failed.
	hasEnough bool
}

// shrinks reports whether the gang goes on with its survivors.
func (f failedAttempt) shrinks() bool { return f.cause.Scope == api.ScopeNode && f.hasEnough }

// newRound gives the group a fresh budget.
func (p *restartPolicy) newRound() {
	p.earlierRestarts += p.restarts
	p.restarts = 0
	p.times = nil
	p.preemptions = 0
}

// committed records that the group has got a checkpoint through, so that preemption is not starving it.
func (p *restartPolicy) committed() { p.preemptions = 0 }

// verdict says why the failure ends the group, or is empty if it may restart. Call it once for each failure, since it
// counts preemptions.
func (p *restartPolicy) verdict(failed failedAttempt) string {
	cause := failed.cause
	beforeFirstStep := p.countsSteps && !p.stepped && cause.Step == failed.startStep
	isScripts := cause.Scope == api.ScopeScript && failed.scriptError
	switch {
	case cause.Kind == api.FailDamaged || cause.Kind == api.FailPosition:
		// Each of these uses up a checkpoint, so they cannot go on for ever.
		return ""
	case cause.Scope == api.ScopeJob || cause.Scope == api.ScopeStore:
		return permanentError
	case cause.Kind == api.FailPreempted:
		return p.countPreemption("was preempted")
	case failed.shrinks():
		return p.countPreemption("lost an executor")
	case isScripts && beforeFirstStep:
		return "the script failed before its first step, so it was not retried"
	case isScripts && failed.repeated:
		return fmt.Sprintf("the same exception came twice at step %d, so it was not retried again", cause.Step)
	case p.used(failed.at) < p.maxRestarts:
		return ""
	case p.window > 0:
		return fmt.Sprintf("max_restarts (%d) is used up within restart_window (%v)", p.maxRestarts, p.window)
	}
	return fmt.Sprintf("max_restarts (%d) is used up", p.maxRestarts)
}

func (p *restartPolicy) countPreemption(what string) (verdict string) {
	p.preemptions++
	if p.preemptions >= maxPreemptions {
		return fmt.Sprintf("it %s %d times in a row without a commit", what, p.preemptions)
	}
	return ""
}

// used counts the restarts that count now.
func (p *restartPolicy) used(now time.Time) int {
	if p.window == 0 {
		return p.restarts
	}
	p.times = slices.DeleteFunc(p.times, func(at time.Time) bool { return now.Sub(at) > p.window })
	return len(p.times)
}

// charge counts a restart against the budget, unless it is free. It returns the cost in words, for the log.
func (p *restartPolicy) charge(failed failedAttempt) string {
	if isFree(failed.cause.Kind) || failed.shrinks() {
		return "at no cost to the budget"
	}
	p.restarts++
	if p.window > 0 {
		p.times = append(p.times, failed.at)
	}
	return fmt.Sprintf("%d of %d", p.used(failed.at), p.maxRestarts)
}

func isFree(kind api.FailureKind) bool {
	return kind == api.FailPreempted || kind == api.FailDamaged || kind == api.FailPosition
}
