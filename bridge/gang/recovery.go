package gang

import (
	"slices"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/human"
)

// maxRecovered bounds the failures that the status lists.
const maxRecovered = 20

// recoveredFailures holds the run's latest failures that were followed by a restart.
type recoveredFailures struct {
	list []api.Failure
	// severalGroups is true in independent mode, where the group's number is that of its only executor.
	severalGroups bool
}

func (r *recoveredFailures) add(failure api.Failure) {
	r.list = append(r.list[max(0, len(r.list)+1-maxRecovered):], failure)
}

// hasSameException reports whether the group has had the cause's exception before, at the same step.
func (r *recoveredFailures) hasSameException(group int, cause *api.Failure) bool {
	return cause.Origin != "" && slices.ContainsFunc(r.list, func(earlier api.Failure) bool {
		return r.isOfGroup(group, earlier) && earlier.Origin == cause.Origin && earlier.Step == cause.Step
	})
}

func (r *recoveredFailures) isOfGroup(group int, failure api.Failure) bool {
	return !r.severalGroups || failure.Executor != nil && *failure.Executor == group
}

// withdraw removes the earlier occurrences of the exception that has ended a group, since it has not survived that
// after all. It removes at most as many as the round has had restarts: an earlier window did get past its own.
func (r *recoveredFailures) withdraw(group int, cause *api.Failure, restarts int) {
	if cause.Origin == "" {
		return
	}
	for i := len(r.list) - 1; i >= 0 && restarts > 0; i-- {
		earlier := r.list[i]
		if !r.isOfGroup(group, earlier) || isFree(earlier.Kind) {
			continue
		}
		restarts--
		if earlier.Origin == cause.Origin {
			r.list = slices.Concat(r.list[:i], r.list[i+1:])
		}
	}
}

// recovery deals with a failed attempt: it asks the restart policy, and clears the way for the next attempt.
type recovery struct {
	step        *step
	label       string
	roster      *roster
	members     *membership
	attempt     *attempt
	failures    *failureLog
	checkpoints *checkpointList
	policy      *restartPolicy
	hosts       *hostAvoidance
	recovered   *recoveredFailures
	peers       *peers
	account     *account
	late        *lateLosses
}

// describe completes the cause, and gathers what the policy needs to know.
func (r *recovery) describe(cause *api.Failure) failedAttempt {
	startStep := r.attempt.start.step()
	reports := r.roster.reports()
	if cause.Rank == nil && cause.Kind != api.FailSignal {
		// No single rank has failed, so the failure is placed at the furthest step that any has reached.
		for _, report := range reports {
			for _, rank := range report.Ranks {
				cause.Step = max(cause.Step, startStep+rank.Steps)
			}
		}
	}
	diagnose.Recognise(cause, reports)
	culprit := r.roster.slotOf(cause)
	cause.Scope = r.peers.scopeOf(cause, culprit)
	isSurvivor := func(s *slot) bool { return s.started() && (s != culprit || !r.isUnfit(cause)) }
	plan := r.attempt.plan
	return failedAttempt{
		cause:       cause,
		at:          r.step.now,
		startStep:   startStep,
		scriptError: r.failures.isScriptError(cause, startStep),
		repeated:    r.recovered.hasSameException(r.attempt.group, cause),
		hasEnough:   plan.IsElastic() && culprit != nil && r.roster.count(isSurvivor) >= plan.MinExecutors,
	}
}

// isUnfit reports whether the cause is a fault of a node whose agent is still there.
func (r *recovery) isUnfit(cause *api.Failure) bool {
	return cause.Scope == api.ScopeNode && cause.Kind.Scope() != api.ScopeNode
}

// blameFullDisk has the failure name an executor whose disk is full while its peers are well, if there is one.
func (r *recovery) blameFullDisk(failure *api.Failure) bool {
	for _, s := range r.roster.slots {
		if s.present() && s.report.DiskFull && r.peers.anyIsWell(s) {
			failure.Executor = new(s.index)
			failure.Host = s.report.Host
			return true
		}
	}
	return false
}

// decideRestart reports whether another attempt follows. If not, the cause's Verdict says why.
func (r *recovery) decideRestart(failed failedAttempt) bool {
	cause := failed.cause
	cause.Verdict = r.policy.verdict(failed)
	if cause.Verdict == "" {
		cause.Verdict = r.abandonCheckpoints(cause.Kind)
	}
	// MPI_Abort counts as an exception but has no traceback. A command's exception shows only in its output.
	hasRaised := cause.Kind == api.FailException && failed.scriptError && diagnose.HasTraceback(cause.Detail) ||
		cause.Kind == api.FailExit && diagnose.OwnLine(cause.Detail) != ""
	if cause.Verdict != "" && hasRaised {
		diagnose.AddNextStep(cause, r.attempt.plan, r.attempt.windowID(), r.checkpoints.newestResumable())
		r.recovered.withdraw(r.attempt.group, cause, r.policy.restarts)
	}
	return cause.Verdict == ""
}

// abandonCheckpoints gives up those that a failure of this kind has shown to be useless. If that leaves no fallback, it
// returns the verdict.
func (r *recovery) abandonCheckpoints(kind api.FailureKind) (verdict string) {
	start := r.attempt.start
	switch kind {
	case api.FailDamaged:
		if start.checkpoint == nil {
			return permanentError
		}
		r.step.emit(Inspect{*start.checkpoint})
		r.checkpoints.markUnusable(*start.checkpoint)
		r.attempt.start = r.checkpoints.chooseStart()
		if r.attempt.start.checkpoint == nil && r.checkpoints.hasParents() {
			return "there is no other checkpoint that this run may start from"
		}
	case api.FailPosition:
		// The next attempt resumes nothing, so this failure cannot come twice in a row.
		if !start.resumes() {
			return permanentError
		}
		r.checkpoints.startOver(*start.checkpoint)
	}
	return ""
}

// prepareRestart counts the restart, and says in the log why it comes and where it starts from.
func (r *recovery) prepareRestart(failed failedAttempt) {
	cause := failed.cause
	if r.roster.hasStepped() {
		r.policy.stepped = true
	}
	if r.isUnfit(cause) {
		r.dismiss(r.roster.slotOf(cause))
	}
	r.recordLosses(failed)
	cost := r.policy.charge(failed)
	what := "restarting"
	if failed.shrinks() {
		what = "going on with " + human.Count(r.roster.count((*slot).started), "executor")
	}
	r.step.notef("%s\n%s%s (%s) from %s", cause.Error(), r.label, what, cost, r.checkpoints.chooseStart())
}

// dismiss replaces an executor that is unfit for the job, and keeps its successor off the host unless that is sound.
func (r *recovery) dismiss(s *slot) {
	if !r.peers.isWellOnSameHost(s) {
		r.hosts.recordUnfit(s.report.Host)
	}
	r.members.dismiss(s)
}

// recordLosses puts the cause on record, and counts the attempt's lost executors and faulty devices against their
// hosts, once for each host. Where the gang goes on without knowing why an executor went, both are left for later.
func (r *recovery) recordLosses(failed failedAttempt) {
	isCauseKnown := true
	blamed := map[string]bool{}
	for _, failure := range r.failures.reports {
		loss := failure.loss
		switch {
		case loss == nil:
		case failed.shrinks() && failure.unexplained != "" && !failure.slot.present():
			r.late.add(failure)
			isCauseKnown = isCauseKnown && loss != failed.cause
		case isHostsFault(loss) && !blamed[loss.Host]:
			blamed[loss.Host] = true
			r.hosts.recordFailure(loss.Host)
			r.members.replaceIfAvoided(failure.slot)
		}
	}
	if isCauseKnown {
		r.record(failed.cause)
	}
}

func isHostsFault(loss *api.Failure) bool {
	return loss.Kind == api.FailExecutorLost || loss.Kind == api.FailDevice
}

func (r *recovery) record(cause *api.Failure) {
	r.recovered.add(*cause)
	r.account.recordRestart(cause)
}

// recordLateLoss reports whether the gang may go on. A container that was killed for its memory was the script's fault
// after all, and costs a restart.
func (r *recovery) recordLateLoss(late lateLoss) bool {
	cause := late.failure
	cause.Scope = cause.Kind.Scope()
	text := cause.Message
	if cause.Scope == api.ScopeScript {
		failed := failedAttempt{cause: cause, at: r.step.now}
		cause.Verdict = r.policy.verdict(failed)
		if cause.Verdict != "" {
			return false
		}
		text = cause.Error() + "\nthat counts as a restart (" + r.policy.charge(failed) + ")"
	}
	if late.isExplained {
		r.step.notef("%s", text)
	}
	if late.isExplained && isHostsFault(cause) {
		r.hosts.recordFailure(cause.Host)
	}
	r.record(cause)
	return true
}
