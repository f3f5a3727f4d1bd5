package gang

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/training"
)

// shared is what all groups of a run have in common.
type shared struct {
	plan      *job.Plan
	step      *step
	hosts     *hostAvoidance
	recovered *recoveredFailures
	account   *account
	peers     *peers
	// keepStacks puts the stacks of all the run's ranks into its history.
	keepStacks func()
}

// group is the state machine of one DDP world. The package's documentation draws it, and lists its parts.
type group struct {
	run   shared
	index int
	// label starts a message that is about this group alone. It is empty unless the run has independent groups.
	label string

	roster      *roster
	members     *membership
	resizer     *resizer
	startup     *startup
	attempt     *attempt
	failures    *failureLog
	stacks      *stackRequests
	hangs       *hangDetector
	stragglers  *stragglerDetector
	saves       *saveCoordinator
	committer   *committer
	outputs     *outputKeeper
	checkpoints *checkpointList
	policy      *restartPolicy
	recovery    *recovery

	phase      phase
	phaseSince time.Time
	// version rises with each change that the agents must hear of.
	version int64
	// window is the ID of the one that is being trained, in an hourly run.
	window string
	// trainedWith has the software of an elastic gang, once that has been formed.
	trainedWith *api.ExecutorStatus
	outcome     outcome
	// imposed is the result that the group will have once it has stopped, if that is decided already.
	imposed *outcome
}

type outcome struct {
	state   api.State
	failure *api.Failure
}

// newGroup continues from the group's stored status and checkpoints.
func newGroup(run shared, index int, stored api.GroupStatus, checkpoints []format.Checkpoint) *group {
	plan := run.plan
	step := run.step
	g := &group{run: run, index: index, window: stored.Window, outcome: outcome{stored.State, stored.Failure}}
	if plan.Mode == job.Independent {
		g.label = fmt.Sprintf("executor %d: ", index)
	}
	size := plan.Executors / plan.Groups()
	g.roster = newRoster(index*size, size)
	g.roster.attempt = stored.Attempt
	g.resizer = &resizer{plan: plan, step: step, roster: g.roster}
	g.resizer.reset()
	g.startup = &startup{plan: plan, label: g.label, roster: g.roster}
	g.attempt = &attempt{plan: plan, group: index, roster: g.roster}
	g.stacks = &stackRequests{step: step, reassign: g.reassign}
	g.failures = &failureLog{plan: plan, step: step, roster: g.roster, stacks: g.stacks, peers: run.peers}
	g.hangs = &hangDetector{plan: plan, step: step, label: g.label, roster: g.roster, stacks: g.stacks}
	g.stragglers = &stragglerDetector{plan: plan, step: step, roster: g.roster}
	g.checkpoints = newCheckpointList(step, g.label, plan.Checkpoints.Keep, checkpoints)
	g.committer = &committer{plan: plan, step: step, label: g.label}
	g.outputs = &outputKeeper{plan: plan, step: step, group: index, roster: g.roster}
	g.saves = &saveCoordinator{
		step:      step,
		label:     g.label,
		roster:    g.roster,
		committer: g.committer,
		newDraft: func(parts map[int]protocol.Save) training.Draft {
			isFinal := parts[0].ID.IsFinal() && g.termination() == nil
			draft := g.attempt.draft(parts, g.checkpoints.nextNumber(), isFinal, step.now)
			afterOutputs := g.outputs.whyNotToResume(parts[0].ID)
			draft.Manifest.PositionUnknown = cmp.Or(draft.Manifest.PositionUnknown, afterOutputs)
			return draft
		},
		mustWait: g.outputs.awaitsCheck,
		reassign: g.reassign,
	}
	g.members = &membership{
		step:             step,
		heartbeatTimeout: plan.Recovery.HeartbeatTimeout,
		isElastic:        plan.IsElastic(),
		roster:           g.roster,
		failures:         g.failures,
		hosts:            run.hosts,
		discardUploads:   g.saves.discardUploads,
	}
	g.policy = &restartPolicy{
		maxRestarts:     plan.Recovery.MaxRestarts,
		window:          plan.Recovery.RestartWindow.Duration,
		countsSteps:     countsSteps(plan),
		times:           stored.RestartTimes,
		restarts:        stored.Restarts,
		earlierRestarts: stored.EarlierRestarts,
		preemptions:     stored.Preemptions,
	}
	g.recovery = &recovery{
		step:        step,
		label:       g.label,
		roster:      g.roster,
		members:     g.members,
		attempt:     g.attempt,
		failures:    g.failures,
		checkpoints: g.checkpoints,
		policy:      g.policy,
		hosts:       run.hosts,
		recovered:   run.recovered,
		peers:       run.peers,
		account:     run.account,
		late:        &lateLosses{step: step, patience: plan.Recovery.HeartbeatTimeout.Duration},
	}
	if stored.State.Ended() {
		g.phase = ended
		g.members.closed = true
	}
	return g
}

// hear passes an agent's report to the parts that need it.
func (g *group) hear(s *slot, report *protocol.Report) {
	previous := g.members.accept(s, report)
	if previous == nil {
		return
	}
	if s.current(g.roster.attempt) != nil && !s.isSpare {
		s.startStep = g.attempt.start.step()
		s.rates.update(report, g.run.step.now)
		made := g.hangs.observe(previous, report)
		if made.any() && g.failures.empty() {
			g.stacks.withdraw()
		}
		// What ranks print or write as they are stopped does not make the time before it useful.
		if g.phase == running {
			g.attempt.noteProgress(made, g.run.step.now)
		}
		if previous.Moved != report.Moved {
			g.committer.noteMovement()
			g.startup.noteMovement(previous, g.run.step.now)
		}
		if g.index == 0 && s == g.roster.lead() {
			g.run.account.recordMetrics(previous, report, s.startStep)
		}
	}
	g.members.checkReport(s)
	g.screenSpare(s)
}

// committed takes a checkpoint that has reached the store.
func (g *group) committed(event Committed) {
	c := event.Checkpoint
	steps, took := g.saves.committed(c)
	g.attempt.savedSteps = steps
	g.attempt.savedAt = g.run.step.now
	// A script that is terminated at every start, and saves each time, is getting nowhere.
	if steps > 0 || g.termination() == nil {
		g.policy.committed()
	}
	g.run.account.recordCommit(c, took)
	size := human.Bytes(c.Bytes)
	if g.run.plan.Checkpoints.Incremental {
		size += ", " + human.Bytes(c.Written) + " written"
	}
	g.run.step.notef("%scommitted checkpoint %s (step %d, %s)", g.label, c.ID, c.Step, size)
	g.checkpoints.add(c)
	isRefused := g.refuseFixedState(c, event.WhyFixed)
	switch {
	case g.phase == ended:
	case c.Final && !isRefused:
		g.succeed()
	default:
		g.growAtSnapshot(c)
		g.reassign()
		g.run.step.emit(SaveStatus{})
	}
}

// reassign tells the agents that their assignments have changed.
func (g *group) reassign() {
	g.version++
	g.run.step.emit(Assign{g.roster.executors()})
}

func (g *group) assignment(s *slot) protocol.Assignment {
	if s.isSpare {
		return protocol.Assignment{Version: g.version, Action: protocol.ActionWait, Attempt: g.roster.attempt}
	}
	var parent *format.Checkpoint
	if g.run.plan.Work.UsesParent {
		parent = g.checkpoints.parent()
	}
	a := g.attempt
	return protocol.Assignment{
		Version:    g.version,
		Action:     actions[g.phase],
		Attempt:    g.roster.attempt,
		Restarts:   g.policy.restarts,
		GroupRank:  s.groupRank,
		GroupSize:  len(g.roster.slots),
		Peer:       a.rendezvous.peer,
		Master:     a.rendezvous.master,
		Daemon:     a.rendezvous.daemon(s.groupRank),
		RankTable:  a.rendezvous.rankTable,
		Reach:      a.rendezvous.reach,
		Window:     a.round.Window,
		Next:       a.round.Next,
		InputsID:   a.round.InputsID,
		Start:      a.start.kind,
		Checkpoint: protocol.NewCheckpoint(a.start.checkpoint),
		BeganCold:  !g.checkpoints.hasParents(),
		Parent:     protocol.NewCheckpoint(parent),
		Saves:      g.saves.decision,
		Hold:       g.resizer.holds,
		Dump:       g.stacks.number,
	}
}

// addTo puts the group and its executors into the run's status.
func (g *group) addTo(status *api.Status) {
	failure := g.outcome.failure
	status.Groups = append(status.Groups, api.GroupStatus{
		State:           g.outcome.state,
		Attempt:         g.roster.attempt,
		Restarts:        g.policy.restarts,
		Window:          g.window,
		EarlierRestarts: g.policy.earlierRestarts,
		RestartTimes:    slices.Clone(g.policy.times),
		Preemptions:     g.policy.preemptions,
		Failure:         failure,
	})
	status.Restarts += g.policy.earlierRestarts + g.policy.restarts
	status.Checkpoints = append(status.Checkpoints, api.NewCheckpoints(g.checkpoints.all()...)...)
	for _, s := range g.roster.pool {
		status.Executors = append(status.Executors, s.status(g.roster.attempt, g.stragglers.isSlow))
	}
	if failure != nil && (status.Failure == nil || failure.Kind.ExitCode() > status.Failure.Kind.ExitCode()) {
		status.Failure = failure
	}
	if g.committer.storeError != "" {
		status.StoreError = g.committer.storeError
	}
	if g.phase == gathering {
		status.Waiting = g.startup.waitingFor()
	}
	if g.index == 0 {
		ranksMayRun := g.phase == running || g.phase == stopping
		status.Passes = g.attempt.passes(!ranksMayRun && failure == nil && g.outcome.state != api.Killed)
	}
}

// activity is what the group is spending its time on.
func (g *group) activity() api.Activity {
	switch {
	case !g.resizer.heldSince.IsZero():
		return api.InSaving
	case g.phase == running && (g.roster.leadSteps() > 0 || !countsSteps(g.run.plan)),
		g.phase == stopping && g.run.account.isTraining():
		return api.InTraining
	case g.phase == finishing, g.phase == resting && g.attempt.started:
		return api.InSaving
	case g.phase == resting, g.phase == gathering && g.startup.lacksExecutors():
		return api.InQueue
	}
	return api.InStart
}
