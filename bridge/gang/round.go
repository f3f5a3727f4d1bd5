package gang

import (
	"fmt"
	"slices"

	"torchwick/bridge/api"
	"torchwick/bridge/measure"
	"torchwick/bridge/training"
)

// This file has the ways into and out of a group's rounds and attempts.

// begin starts a round. For a driver's first round, inherited is the status that it found in the store.
func (g *group) begin(round training.Round, inherited *api.Status) {
	if g.phase != resting {
		return
	}
	g.resetAttempt(round)
	if round.IsOneOfSeveral() {
		g.checkpoints.beginRound(round.Own, round.Parent)
	} else {
		g.checkpoints.beginRound(g.checkpoints.past, g.run.plan.Resume[g.index])
	}
	interrupted := inherited != nil && g.roster.attempt > 0 && g.window == g.attempt.windowID()
	if !interrupted {
		g.window = g.attempt.windowID()
		g.policy.newRound()
	}
	g.policy.stepped = len(g.checkpoints.own) > 0 || interrupted && inherited.Step() > 0
	switch {
	case g.checkpoints.hasFinal():
		// The last driver was lost after the final commit, so nothing is left to train.
		g.attempt.start = g.checkpoints.chooseStart()
		g.phase = finishing
		g.end(outcome{state: api.Succeeded})
	case interrupted:
		g.restartOrFail(driverLost(g.label, inherited))
	default:
		g.nextAttempt()
	}
}

func driverLost(label string, last *api.Status) *api.Failure {
	cause := &api.Failure{Kind: api.FailDriverLost, Step: last.Step(), Message: label + "the driver was lost"}
	if last.Driver != nil {
		cause.Host = last.Driver.Host
		cause.Message = fmt.Sprintf("%sthe driver on %s was lost", label, last.Driver.Host)
	}
	return cause
}

// resetAttempt has every part forget the last attempt.
func (g *group) resetAttempt(round training.Round) {
	g.attempt.reset(round)
	g.failures.reset()
	g.stacks.reset()
	g.hangs.reset()
	g.stragglers.reset()
	g.saves.reset()
	g.outputs.reset()
}

func (g *group) nextAttempt() {
	g.roster.attempt++
	g.resetAttempt(g.attempt.round)
	g.resizer.reset()
	g.enter(gathering)
	g.run.step.emit(SaveStatus{})
}

// restartOrFail follows a failed attempt with another, or ends the group.
func (g *group) restartOrFail(cause *api.Failure) {
	failed := g.recovery.describe(cause)
	if !g.recovery.decideRestart(failed) {
		g.end(outcome{api.Failed, cause})
		return
	}
	g.loseWork()
	g.outputs.discard()
	g.recovery.prepareRestart(failed)
	g.nextAttempt()
}

// recordLateLosses ends the group if the cluster's reason for one of them uses up the budget.
func (g *group) recordLateLosses(isEnding bool) {
	for _, late := range g.recovery.late.takeDue(isEnding) {
		if !g.recovery.recordLateLoss(late) {
			g.halt(api.Failed, late.failure)
		}
	}
}

// loseWork accounts for an attempt that has failed or was killed. The timeline follows the first group.
func (g *group) loseWork() {
	if g.index == 0 {
		g.run.account.loseWork(g.attempt.unfinishedWork())
	}
}

// succeed ends a round whose training went well. The log names the passes that left rows out.
func (g *group) succeed() {
	const mostNamed = 5
	passes := slices.Clone(g.attempt.passes(true))
	early := slices.DeleteFunc(passes, func(pass measure.Pass) bool { return !pass.EndedEarly })
	for _, pass := range early[:min(len(early), mostNamed)] {
		g.run.step.notef("%sthe script ended a pass early, and was handed only part of it (%s)", g.label, pass)
	}
	more := len(early) - mostNamed
	if more > 0 {
		g.run.step.notef("%sit ended %d more passes early; `torchwick status --json` lists them", g.label, more)
	}
	g.end(outcome{state: api.Succeeded})
}

// end gives the group its result. After one of several rounds has succeeded, the group rests instead.
func (g *group) end(result outcome) {
	if result.state == api.Succeeded && g.attempt.round.IsOneOfSeveral() && g.phase != resting {
		trained := g.attempt.result(g.checkpoints.endRound())
		g.window = ""
		g.enter(resting)
		g.run.step.emit(Trained{trained})
		return
	}
	if result.state != api.Succeeded {
		g.loseWork()
	}
	g.recordLateLosses(true)
	if result.failure != nil && result.failure.Scope == "" {
		scoped := *result.failure
		scoped.Scope = scoped.Kind.Scope()
		result.failure = &scoped
	}
	g.outcome = result
	if result.failure != nil && g.run.plan.Groups() > 1 {
		g.run.step.notef("%sfailed: %s", g.label, result.failure.Message)
	}
	g.members.closed = true
	g.enter(ended)
	g.run.step.emit(SaveStatus{})
}
