package gang

import (
	"slices"

	"torchwick/bridge/api"
	"torchwick/bridge/protocol"
)

// peers tells a fault of one node from one of the job, by how the run's other executors fare. A missing library or a
// full disk looks the same in both cases.
type peers struct {
	// all holds the slots of every group.
	all []*slot
	// shareAttempts is true if there is one group.
	shareAttempts bool
}

// mayBeNodes reports whether a slot's failure is of a sort that another node might not have.
func mayBeNodes(s *slot, kind api.FailureKind) bool {
	return s.present() && (kind == api.FailEnvironment || s.report.DiskFull)
}

// isWell reports whether a peer has got past the point at which the slot has failed.
func (p *peers) isWell(peer, failed *slot) bool {
	if peer == failed || !peer.started() || peer.report.DiskFull || isUnfit(peer) {
		return false
	}
	isSameAttempt := !p.shareAttempts || peer.report.Attempt == failed.report.Attempt
	return !failed.started() || peer.wasReady && isSameAttempt
}

func isUnfit(s *slot) bool {
	return s.present() && s.report.Failure != nil && mayBeNodes(s, s.report.Failure.Kind)
}

func (p *peers) anyIsWell(failed *slot) bool {
	return slices.ContainsFunc(p.all, func(peer *slot) bool { return p.isWell(peer, failed) })
}

// isWellOnSameHost reports whether the fault is that of one container, and not of its host.
func (p *peers) isWellOnSameHost(failed *slot) bool {
	return slices.ContainsFunc(p.all, func(peer *slot) bool {
		return p.isWell(peer, failed) && peer.report.Host == failed.report.Host
	})
}

// areAwaited reports whether no peer is well yet, and one still may be. One that has not even come is waited for only
// while a single executor has failed.
func (p *peers) areAwaited(failed *slot) bool {
	if !isUnfit(failed) || failed.wasReady || p.anyIsWell(failed) {
		return false
	}
	unfit := 0
	isAnyAbsent := false
	for _, peer := range p.all {
		switch {
		case isUnfit(peer):
			unfit++
		case !peer.present():
			isAnyAbsent = true
		case peer.report.Failure != nil || peer.report.DiskFull || failed.started() && peer.isSpare:
		default:
			return true
		}
	}
	return isAnyAbsent && unfit == 1 && !failed.started()
}

// scopeOf judges a root cause. The slot is that of the executor which it names, or nil.
func (p *peers) scopeOf(cause *api.Failure, s *slot) api.Scope {
	if s != nil && mayBeNodes(s, cause.Kind) && p.anyIsWell(s) {
		return api.ScopeNode
	}
	return cause.Kind.Scope()
}

// hasBeenReady reports whether an agent in this state has prepared its attempt.
func hasBeenReady(state protocol.AgentState) bool {
	return state == protocol.AgentReady || state == protocol.AgentRunning
}
