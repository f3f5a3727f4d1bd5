package gang

import (
	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/protocol"
)

// screenSpare replaces a spare of an elastic gang that could not train with the others. That costs the gang nothing.
// If no executor at all can be set up, it ends the group.
func (g *group) screenSpare(s *slot) {
	if !s.isSpare || !s.present() {
		return
	}
	var failure *api.Failure
	if s.report.State == protocol.AgentStarting && s.report.Failure != nil {
		failure = agentFailure(s.report)
	} else if s.started() && !s.wasMember && g.trainedWith != nil {
		failure = diagnose.Versions(g.run.plan, []api.ExecutorStatus{*g.trainedWith, s.software()})
	}
	switch {
	case failure == nil || g.run.peers.areAwaited(s):
	case failure.Kind == api.FailEnvironment && !g.run.peers.anyIsWell(s) && g.trainedWith == nil:
		g.halt(api.Failed, failure)
	default:
		failure.Scope = api.ScopeNode
		g.run.step.notef("%s\nit is replaced", failure.Explain())
		g.run.recovered.add(*failure)
		g.recovery.dismiss(s)
	}
}
