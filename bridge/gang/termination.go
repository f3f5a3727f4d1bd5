package gang

import (
	"slices"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/protocol"
)

// This file is about ranks that get a SIGTERM from outside, and whose handler saves and exits. However they exit, their
// training is not over. That counts as a preemption.

// termination returns the preemption of a rank that has exited after such a signal, or nil.
func (g *group) termination() *api.Failure {
	for report := range g.roster.eachReport {
		for _, rank := range report.Ranks {
			if rank.Terminated && rank.Exit != nil {
				return &api.Failure{
					Kind:     api.FailPreempted,
					Executor: new(report.Executor),
					Host:     report.Host,
					Rank:     new(rank.Rank),
					Step:     g.attempt.start.step() + rank.Steps,
					Message:  diagnose.Who(g.run.plan, report, rank.Rank) + " has exited after a SIGTERM from outside",
					Remedy:   "To end a run, use `torchwick kill`.",
				}
			}
		}
	}
	return nil
}

// outlivesTermination reports whether ranks that have had no signal have long been waiting for one that has gone.
func (g *group) outlivesTermination() bool {
	isUnaware := func(rank protocol.RankReport) bool { return !rank.Terminated && rank.Exit == nil }
	if g.attempt.terminatedAt.IsZero() && g.termination() != nil {
		g.attempt.terminatedAt = g.run.step.now
	}
	since := g.attempt.terminatedAt
	return !since.IsZero() && g.run.step.since(since) > g.run.plan.Recovery.StopGrace.Duration &&
		g.roster.anyRank(isUnaware)
}

// finishTerminated commits what the handlers have left in the folder, as an ordinary checkpoint, and then stops.
func (g *group) finishTerminated() {
	final := protocol.FinalSave(g.roster.attempt)
	decision := g.saves.decision
	isSettled := decision.Committed == final || slices.Contains(decision.Dropped, final)
	// A restart empties the outputs, so it could not go on from a save that was made after they were begun.
	if len(g.run.plan.Outputs) > 0 || isSettled || !g.saves.requestFinalSave() {
		g.enter(stopping)
	}
}
