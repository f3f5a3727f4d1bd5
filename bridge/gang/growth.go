package gang

import (
	"slices"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/human"
	"torchwick/bridge/measure"
)

// This file has the way by which a running elastic gang takes its spares in. Its ranks wait after their next save, and
// are stopped once that is committed. If it is not, they go on.

// considerGrowth is called while the ranks run and nothing has failed.
func (g *group) considerGrowth() {
	held := g.resizer.heldSave()
	switch {
	case held.IsZero():
	case !held.After(g.saves.decision.Committed) && g.checkpoints.canResumeNewest():
		g.stopToGrow()
		return
	case !g.saves.isOpen(held) || g.committer.timedOut(g.resizer.heldSince):
		g.resizer.postpone()
	default:
		g.hangs.start()
	}
	// An executor that comes during the hold must not end it.
	isHolding := !held.IsZero() && g.resizer.hasSpares() && !g.resizer.isPostponed()
	holds := g.committer.storeError == "" && (isHolding || g.resizer.paysToGrow(g.attempt.startCost()))
	if holds != g.resizer.holds {
		g.resizer.holds = holds
		g.reassign()
	}
}

// growAtSnapshot takes a checkpoint that has just been committed. Nothing can hold a script that saves into its folder,
// so the steps that it has made since are made again.
func (g *group) growAtSnapshot(c format.Checkpoint) {
	passes := g.attempt.passes(false)
	isUnderWay := func(pass measure.Pass) bool { return pass.Rows < pass.Offered }
	mayBeLast := len(passes) > 0 && !slices.ContainsFunc(passes, isUnderWay)
	isWanted := g.phase == running && g.resizer.holds && g.failures.empty()
	if isWanted && c.Kind == format.SaveSnapshot && !mayBeLast && g.checkpoints.canResumeNewest() {
		g.stopToGrow()
	}
}

func (g *group) stopToGrow() {
	g.resizer.isGrowing = true
	g.enter(stopping)
}

// grow follows the stop. It is no restart: nothing has failed, and nothing is charged.
func (g *group) grow() {
	g.loseWork()
	g.outputs.discard()
	g.policy.stepped = g.policy.stepped || g.roster.hasStepped()
	executors := human.Count(g.roster.count((*slot).started), "executor")
	g.run.step.notef("growing to %s, from %s", executors, g.checkpoints.chooseStart())
	g.nextAttempt()
}

// refuseFixedState ends an elastic run whose checkpoint no other number of executors could start from. It does so at
// the first such checkpoint, when that still has all the work.
func (g *group) refuseFixedState(c format.Checkpoint, why string) (isRefused bool) {
	isEnd := c.Final && g.run.plan.Hourly == nil
	if !g.run.plan.IsElastic() || why == "" || isEnd {
		return false
	}
	g.halt(api.Failed, &api.Failure{
		Kind:    api.FailCheckpoint,
		Step:    c.Step,
		Message: "the run is elastic, and checkpoint " + c.ID + " loads only at the size that saved it: " + why,
		Remedy: "Save one state that all ranks share, or DTensors or ShardedTensors. Or continue from that " +
			"checkpoint with a fixed size of " + human.Count(len(g.roster.slots), "executor") + ".",
	})
	return true
}
