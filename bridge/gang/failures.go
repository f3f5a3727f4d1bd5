package gang

import (
	"cmp"
	"slices"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// settleTime is how long the root cause may arrive after the errors that it causes in other ranks, and how long the
// cluster's reason for a lost executor may arrive after the loss.
const settleTime = 2 * time.Second

// failureLog collects an attempt's failures, and finds their root cause.
//
// When one rank dies, the collectives of all its peers fail too. Such a secondary failure often arrives first.
type failureLog struct {
	plan   *job.Plan
	step   *step
	roster *roster
	stacks *stackRequests
	peers  *peers

	// reports has one entry for each slot that has failed, in the order in which that became known.
	reports []*failureReport
	firstAt time.Time
	// hang is set if the attempt was stopped for lack of progress, and lostSave if a full disk has cost its last save.
	hang, lostSave *api.Failure
}

// failureReport is what is known about one slot's failure.
type failureReport struct {
	slot *slot
	// report is the agent's latest one that shows a failure, or nil.
	report *protocol.Report
	// loss is set if the executor has been given up.
	loss *api.Failure
	// unexplained names the lost executor for as long as the cluster may still say why it went.
	unexplained string
}

func (l *failureLog) reset() {
	l.reports = nil
	l.hang = nil
	l.lostSave = nil
}

func (l *failureLog) empty() bool { return len(l.reports) == 0 }

// recordFailure returns the slot's entry, which it adds if this is the slot's first failure in the attempt.
func (l *failureLog) recordFailure(s *slot) *failureReport {
	for _, failure := range l.reports {
		if failure.slot == s {
			return failure
		}
	}
	if l.empty() {
		l.firstAt = l.step.now
	}
	failure := &failureReport{slot: s}
	l.reports = append(l.reports, failure)
	return failure
}

// explainLoss puts the cluster's reason for a lost executor in place of the provisional one.
func (l *failureLog) explainLoss(sparkExecutor string, loss diagnose.Loss) {
	for _, failure := range l.reports {
		if failure.loss != nil && failure.unexplained == sparkExecutor {
			failure.loss = loss.Failure(failure.slot.index, failure.loss.Host)
			failure.unexplained = ""
		}
	}
}

// awaitsExplanation reports whether the cluster may still say why an executor was lost, after so long a wait. If no
// agent has taken its place, then the loss is known from its farewell, which comes well before the cluster's word.
func (l *failureLog) awaitsExplanation(waited time.Duration) bool {
	return slices.ContainsFunc(l.reports, func(failure *failureReport) bool {
		isEarly := !failure.slot.present() && waited < l.plan.Recovery.HeartbeatTimeout.Duration
		return failure.unexplained != "" && (waited < settleTime || isEarly)
	})
}

// primaryFailure returns the first failure that is not secondary, or nil.
func (l *failureLog) primaryFailure(startStep int64) *api.Failure {
	var doubtful *api.Failure
	for _, failure := range l.reports {
		var reported *api.Failure
		report := failure.report
		switch {
		case report == nil:
		// MPI gives up when anything else has failed, so its own failure counts as secondary.
		case report.Failure != nil && report.Failure.Kind != api.FailMPI:
			reported = agentFailure(report)
		default:
			reported = diagnose.Ranks(l.plan, report, startStep, false)
		}
		switch {
		// Whatever kills a container kills its ranks too, and may reach them first.
		case failure.loss != nil && (reported == nil || reported.Kind != api.FailException):
			return failure.loss
		case reported == nil:
		case diagnose.MayBeSecondary(l.plan, reported):
			doubtful = cmp.Or(doubtful, reported)
		default:
			return reported
		}
	}
	return doubtful
}

// mustStop reports whether the attempt has failed and should be stopped now. While all failures are secondary it waits
// a little, since stopping would kill the rank that has the root cause before that rank could report it.
func (l *failureLog) mustStop(startStep int64) bool {
	// Whether a fault is one node's or the job's shows only once its peers have come as far.
	canBeJudged := func(failure *failureReport) bool { return !l.peers.areAwaited(failure.slot) }
	if !slices.ContainsFunc(l.reports, canBeJudged) {
		return false
	}
	if l.primaryFailure(startStep) != nil {
		return true
	}
	isAlive := func(rank protocol.RankReport) bool { return rank.Exit == nil && rank.Exception == nil }
	if l.roster.allReport(func(report *protocol.Report) bool { return !slices.ContainsFunc(report.Ranks, isAlive) }) {
		return true
	}
	waited := l.step.since(l.firstAt)
	if waited > settleTime/2 {
		l.stacks.requestOnce()
	}
	return waited > settleTime
}

// rootCause explains an attempt that has failed or hung.
func (l *failureLog) rootCause(startStep int64) *api.Failure {
	cause := cmp.Or(l.lostSave, l.primaryFailure(startStep))
	// A hang gives way to a fault of the cluster: a frozen executor shows first as a hang of the others.
	if l.hang != nil && (cause == nil || cause.Kind.ExitCode() == api.ExitTraining) {
		return l.hang
	}
	reports := l.roster.reports()
	if cause == nil {
		cause = diagnose.LeftEarly(l.plan, reports, startStep)
	}
	if cause == nil && l.reports[0].report.Failure == nil {
		cause = diagnose.Culprit(l.plan, reports, startStep)
	}
	// With nothing better, the first secondary failure has to do.
	for i := 0; cause == nil; i++ {
		report := l.reports[i].report
		cause = diagnose.Ranks(l.plan, report, startStep, true)
		if cause == nil && report.Failure != nil {
			cause = agentFailure(report)
		}
	}
	return cause
}

// usageStatus is the exit status with which argparse and its kind refuse their arguments.
const usageStatus = 2

// isScriptError reports whether the cause is the script's own: an exception that is not secondary, or a refusal of its
// arguments.
func (l *failureLog) isScriptError(cause *api.Failure, startStep int64) bool {
	if cause.Kind == api.FailException {
		return l.primaryFailure(startStep) != nil
	}
	if cause.Kind != api.FailExit || cause.Rank == nil {
		return false
	}
	refusedArguments := func(rank protocol.RankReport) bool {
		return rank.Rank == *cause.Rank && rank.Exit != nil && rank.Exit.Code == usageStatus
	}
	return slices.ContainsFunc(l.reports, func(failure *failureReport) bool {
		return failure.report != nil && slices.ContainsFunc(failure.report.Ranks, refusedArguments)
	})
}

// agentFailure returns the agent's own failure from its report, with the executor and the host filled in.
func agentFailure(report *protocol.Report) *api.Failure {
	failure := *report.Failure
	failure.Executor = new(report.Executor)
	failure.Host = report.Host
	return &failure
}
