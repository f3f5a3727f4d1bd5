package gang

import (
	"fmt"
	"slices"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// membership decides which agent has each of a group's slots. It accepts new agents, and gives up those that are
// silent, removed by the cluster, or unfit.
type membership struct {
	step             *step
	heartbeatTimeout job.Duration
	isElastic        bool
	roster           *roster
	failures         *failureLog
	hosts            *hostAvoidance
	// discardUploads is told each change in an agent's saves, so that it can free the uploads that the agent has left.
	discardUploads func(before, after *protocol.SaveReport)

	// closed is true once the group has ended. From then on, losing an agent is no failure.
	closed bool
}

// accept puts a report into its slot, and returns the report before it, which is empty for a new agent.
// It returns nil if the report is outdated, or its agent cannot be used.
func (m *membership) accept(s *slot, report *protocol.Report) (previous *protocol.Report) {
	if report.Incarnation < s.minIncarnation {
		return nil
	}
	if report.Leaving {
		m.noteFarewell(s, report)
		return nil
	}
	if s.present() && report.Incarnation > s.report.Incarnation {
		m.lose(s, diagnose.LostBecause("its agent ended, and Spark started another"), false)
	}
	previous = s.report
	switch {
	case s.present() && report.Seq <= previous.Seq:
		return nil
	case !s.present() && (report.Evicted || m.hosts.avoids(report.Host)) && !m.closed:
		// The cluster may have granted this container before it heard that the host is to be avoided.
		m.reject(s, report)
		return nil
	case report.Evicted:
		// The cluster removes the folder of a container that it kills or preempts before it says why. Asking for a
		// replacement now would make it drop that reason, so this waits for the reason or the heartbeat timeout.
		s.evicted = true
		return nil
	case !s.present():
		*s = slot{index: s.index, groupRank: s.groupRank, isSpare: s.isSpare, minIncarnation: report.Incarnation}
		s.cameAt = m.step.now
		previous = &protocol.Report{}
	}
	s.report = report
	s.wasReady = s.wasReady && previous.Attempt == report.Attempt || hasBeenReady(report.State)
	if s.startedAt.IsZero() && s.started() {
		s.startedAt = m.step.now
	}
	s.heard = m.step.now
	m.discardUploads(&previous.Saves, &report.Saves)
	return previous
}

// noteFarewell lets an elastic gang go on at once. Any other has to wait for a replacement, and so waits for the
// cluster's reason too.
func (m *membership) noteFarewell(s *slot, report *protocol.Report) {
	if m.isElastic && s.present() && s.report.Incarnation == report.Incarnation {
		m.lose(s, diagnose.LostBecause("its container has ended"), false)
	}
}

// checkReport records the failure that a slot's latest report shows, if any. An agent with a faulty device is replaced.
func (m *membership) checkReport(s *slot) {
	report := s.report
	isCurrent := s.current(m.roster.attempt) != nil
	agentFailed := report.Failure != nil && (isCurrent || report.State == protocol.AgentStarting)
	rankFailed := isCurrent && slices.ContainsFunc(report.Ranks, diagnose.Failing)
	if m.closed || s.isSpare || !agentFailed && !rankFailed {
		return
	}
	failure := m.failures.recordFailure(s)
	failure.report = report
	if report.Failure != nil && report.Failure.Kind == api.FailDevice {
		failure.loss = agentFailure(report)
		m.lose(s, diagnose.Loss{}, true)
	}
}

// reject shuts out the agent that sent the report, and asks the cluster for another executor.
func (m *membership) reject(s *slot, report *protocol.Report) {
	s.minIncarnation = report.Incarnation + 1
	if m.hosts.avoids(report.Host) {
		// An application master that has started again has not heard of the avoided hosts.
		m.hosts.announce()
	}
	m.step.emit(Replace{report.SparkExecutor})
}

// dismiss gives up a slot's agent, and has it replaced. That counts as no further failure.
func (m *membership) dismiss(s *slot) {
	s.lost = true
	m.reject(s, s.report)
	m.step.emit(Assign{[]int{s.index}})
}

func (m *membership) replaceIfAvoided(s *slot) {
	if s.present() && m.hosts.avoids(s.report.Host) {
		m.dismiss(s)
	}
}

func (m *membership) checkHeartbeats() {
	for _, s := range m.roster.pool {
		if !s.present() || m.closed || m.step.since(s.heard) <= m.heartbeatTimeout.Duration {
			continue
		}
		reason := fmt.Sprintf("no heartbeat for %v", m.heartbeatTimeout)
		if s.evicted {
			reason = "its working folder was removed, as happens when a NodeManager restarts"
		}
		m.lose(s, diagnose.LostBecause(reason), true)
	}
}

// executorRemoved gives up the agent on that executor. If it was given up before, the event may still explain why.
func (m *membership) executorRemoved(event ExecutorRemoved) {
	loss := event.loss()
	for _, s := range m.roster.pool {
		if s.present() && s.report.SparkExecutor == event.SparkExecutor {
			m.lose(s, loss, false)
		}
	}
	m.failures.explainLoss(event.SparkExecutor, loss)
}

// lose gives up a slot's agent, and records that as a failure. With replace, the cluster is asked for another executor.
// Without, the cluster may still say why this one went.
func (m *membership) lose(s *slot, loss diagnose.Loss, replace bool) {
	s.lost = true
	s.minIncarnation = s.report.Incarnation + 1
	if m.closed {
		return
	}
	m.step.emit(Assign{[]int{s.index}})
	m.discardUploads(&s.report.Saves, &protocol.SaveReport{})
	if replace {
		m.step.emit(Replace{s.report.SparkExecutor})
	}
	if s.isSpare {
		m.step.notef("%s", loss.Failure(s.index, s.report.Host).Message)
		return
	}
	failure := m.failures.recordFailure(s)
	if s.evicted {
		// A folder is removed file by file, so a rank may have failed on a missing file before its agent noticed.
		// That is not the script's fault.
		failure.report = nil
	}
	if failure.loss == nil {
		failure.loss = loss.Failure(s.index, s.report.Host)
		if !replace {
			failure.unexplained = s.report.SparkExecutor
		}
	}
}
