package gang

import (
	"cmp"
	"slices"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/human"
	"torchwick/bridge/protocol"
	"torchwick/bridge/provenance"
)

// phase is the state of a group. The package's documentation draws the ways between them.
type phase int

const (
	// resting is before the first round, and between rounds.
	resting phase = iota
	// gathering waits until every slot has an agent that has imported torch.
	gathering
	// preparing waits until every agent has restored the checkpoint and fetched its inputs.
	preparing
	// running lasts until all ranks have exited cleanly.
	running
	// finishing waits for the commit of the last save.
	finishing
	// stopping waits until the ranks are gone, and a save that is on its way has been committed.
	stopping
	ended
)

// actions holds what the agents are told to do in each phase.
var actions = map[phase]protocol.Action{
	resting:   protocol.ActionWait,
	gathering: protocol.ActionWait,
	preparing: protocol.ActionPrepare,
	running:   protocol.ActionRun,
	finishing: protocol.ActionFinish,
	stopping:  protocol.ActionStop,
}

// haltWait bounds the wait for a save after a kill.
const haltWait = 20 * time.Second

func (g *group) enter(next phase) {
	g.phase = next
	g.phaseSince = g.run.step.now
	g.reassign()
}

// halt has the group stop and end with the given result. A group that only lacks the commit of its final save still
// succeeds.
func (g *group) halt(state api.State, failure *api.Failure) {
	if g.phase == ended || g.imposed != nil {
		return
	}
	g.imposed = &outcome{state, failure}
	if g.phase == stopping {
		g.phaseSince = g.run.step.now
	}
}

// advance moves through as many phases as the reports and the time allow.
func (g *group) advance() {
	g.recordLateLosses(false)
	for before := int64(-1); before != g.version && g.phase != ended; {
		before = g.version
		if g.phase == resting {
			if g.imposed != nil {
				g.end(*g.imposed)
			}
			return
		}
		g.saves.advance(g.phase == finishing)
		switch {
		case g.phase == stopping:
			g.whileStopping()
		case g.phase == finishing && g.committer.timedOut(g.phaseSince):
			g.end(outcome{api.Failed, g.committer.timeoutFailure()})
		case g.phase == finishing && g.committer.hasFinalDraft():
			// Only the commit is missing, and that needs no executor. So neither a loss nor a kill stops the group.
		case g.imposed != nil || g.failures.mustStop(g.attempt.start.step()):
			g.enter(stopping)
		case g.phase == gathering:
			g.whileGathering()
		case g.phase == preparing:
			g.whilePreparing()
		case g.phase == running:
			g.whileRunning()
		case g.phase == finishing:
			g.whileFinishing()
		}
	}
}

func (g *group) whileGathering() {
	waited := g.run.step.since(g.phaseSince)
	limit := g.run.plan.Recovery.StartTimeout.Duration
	switch {
	case g.resizer.isComplete(waited > limit):
		g.resizer.form()
		failure := g.startup.versionFailure()
		if failure != nil {
			g.halt(api.Failed, failure)
			g.enter(stopping)
			return
		}
		g.trainedWith = new(g.roster.lead().software())
		g.attempt.formedAt = g.run.step.now
		g.attempt.start = g.checkpoints.chooseStart()
		g.attempt.rendezvous.choosePeer(g.roster.slots)
		g.enter(preparing)
	case waited > limit:
		g.halt(api.Failed, g.startup.gatherTimeout())
		g.enter(stopping)
	case waited > min(limit/2, maxAvoidanceWait) && g.startup.lacksExecutors():
		g.run.hosts.allowAll()
	}
}

func (g *group) whilePreparing() {
	plan := g.run.plan
	if !g.roster.allIn(protocol.AgentReady) {
		idle := min(g.run.step.since(g.phaseSince), g.run.step.since(g.startup.movedAt))
		if idle > plan.Recovery.StartTimeout.Duration {
			g.halt(api.Failed, g.startup.prepareTimeout())
			g.enter(stopping)
		}
		return
	}
	g.outcome.state = api.Running
	g.attempt.started = true
	g.attempt.provenance = provenance.Of(plan.Work, g.roster.leadReport().Packages)
	g.attempt.rendezvous.collect(plan.Work, g.roster.reports())
	g.attempt.workedAt = g.run.step.now
	g.attempt.runningAt = g.run.step.now
	g.hangs.start()
	size := len(g.roster.slots)
	isResized := g.index == 0 && g.run.account.recordSize(size, plan.Work.Ranks, g.attempt.start.step())
	if g.roster.attempt == 1 || isResized {
		master := g.attempt.rendezvous.master
		g.run.step.notef("%straining with %s on %s, master %s:%d",
			g.label, human.Count(size*plan.Work.Ranks, "rank"), human.Count(size, "executor"), master.Addr, master.Port)
	}
	g.enter(running)
	g.run.step.emit(SaveStatus{})
}

func (g *group) whileRunning() {
	if g.attempt.rendezvous.collectDaemons(g.roster.leadReport(), len(g.roster.slots)) {
		g.reassign()
	}
	notDone := func(rank protocol.RankReport) bool { return !rank.Exit.Clean() || rank.Exception != nil }
	allExited := g.roster.allReport(func(report *protocol.Report) bool {
		return len(report.Ranks) == g.run.plan.Work.Ranks && !slices.ContainsFunc(report.Ranks, notDone)
	})
	switch {
	case allExited:
		if g.index == 0 && g.activity() == api.InStart {
			// A script without an optimizer shows no steps, but it has worked all the same.
			g.run.account.countAsTraining(g.phaseSince)
		}
		g.enter(finishing)
	case g.outlivesTermination():
		g.enter(stopping)
	case g.failures.empty():
		g.failures.hang = g.hangs.check(g.attempt.start.step())
		if g.failures.hang != nil {
			g.run.keepStacks()
			g.enter(stopping)
		} else if g.run.plan.IsElastic() {
			g.considerGrowth()
		}
	}
}

func (g *group) whileFinishing() {
	if !g.roster.allIn(protocol.AgentFinished) || g.saves.saving() {
		return
	}
	lostSave := g.saves.lostLastSave()
	failure := cmp.Or(lostSave, g.outputs.failure)
	switch {
	case g.termination() != nil:
		g.finishTerminated()
	case lostSave != nil && g.recovery.blameFullDisk(lostSave):
		g.failures.lostSave = lostSave
		g.enter(stopping)
	case failure != nil:
		g.end(outcome{api.Failed, failure})
	case g.outputs.keep(g.attempt.round.OutputsFolder) && !g.saves.requestFinalSave():
		g.succeed()
	}
}

func (g *group) whileStopping() {
	waited := g.run.step.since(g.phaseSince)
	limits := g.run.plan.Recovery
	stopped := true
	for _, s := range g.roster.slots {
		switch {
		case !s.started() || s.isSpare || s.in(g.roster.attempt, protocol.AgentStopped):
		case waited > limits.StopGrace.Duration+limits.HeartbeatTimeout.Duration:
			g.members.lose(s, diagnose.LostBecause("its ranks could not be stopped"), true)
		default:
			stopped = false
		}
	}
	saving := g.saves.saving()
	// Stopping the ranks one executor after another gives secondary failures.
	isGrowing := g.resizer.isGrowing && g.failures.primaryFailure(g.attempt.start.step()) == nil
	switch {
	case g.imposed != nil && (stopped && !saving || waited > limits.StopGrace.Duration+haltWait):
		if saving {
			g.run.step.notef("%sa checkpoint that was still on its way to the store is given up", g.label)
		}
		g.end(*g.imposed)
	case g.imposed != nil || !stopped || !g.resizer.hasEnough() && g.failures.awaitsExplanation(waited):
		// It is too early to decide.
	case !saving && isGrowing:
		g.grow()
	case !saving:
		g.restartOrFail(g.whyStopped())
	case g.committer.timedOut(g.phaseSince):
		if !isGrowing {
			g.run.step.notef("%s", g.whyStopped().Message)
		}
		g.end(outcome{api.Failed, g.committer.timeoutFailure()})
	}
}

// whyStopped is the root cause of an attempt that has not come to its end.
func (g *group) whyStopped() *api.Failure {
	startStep := g.attempt.start.step()
	primary := g.failures.primaryFailure(startStep)
	termination := g.termination()
	// How a rank exits after the signal, and what that does to its peers, says nothing about the script.
	if termination != nil && (primary == nil || primary.Kind.Scope() == api.ScopeScript) {
		return termination
	}
	return g.failures.rootCause(startStep)
}
