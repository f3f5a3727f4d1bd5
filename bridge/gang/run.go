package gang

import (
	"maps"
	"math"
	"slices"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// Run is the state of a run, as its driver knows it. It passes each event to the groups that it concerns.
type Run struct {
	plan      *job.Plan
	submitted time.Time
	step      *step
	groups    []*group
	hosts     *hostAvoidance
	recovered *recoveredFailures
	account   *account
	tasks     *taskDispatcher
	delivery  *delivery
	// inherited is the status that this driver found in the store. It is needed until the first Begin.
	inherited *api.Status
}

// New starts from the stored status and checkpoints, which a first driver finds empty.
// Nothing is trained before a Begin.
func New(plan *job.Plan, stored api.Status, checkpoints []format.Checkpoint, now time.Time) *Run {
	step := &step{now: now}
	r := &Run{
		plan:      plan,
		submitted: stored.Submitted,
		step:      step,
		hosts:     newHostAvoidance(step),
		recovered: &recoveredFailures{list: stored.Recovered, severalGroups: plan.Groups() > 1},
		account:   newAccount(step, stored),
		delivery:  &delivery{step: step, isNeeded: len(plan.Outputs) > 0 && plan.Hourly == nil},
		inherited: &stored,
	}
	common := shared{
		plan:       plan,
		step:       step,
		hosts:      r.hosts,
		recovered:  r.recovered,
		account:    r.account,
		peers:      &peers{shareAttempts: plan.Groups() == 1},
		keepStacks: r.KeepStacks,
	}
	byGroup := map[int][]format.Checkpoint{}
	for _, c := range checkpoints {
		byGroup[c.Group] = append(byGroup[c.Group], c)
	}
	for index := range plan.Groups() {
		status := api.GroupStatus{State: api.Starting}
		if index < len(stored.Groups) {
			status = stored.Groups[index]
		}
		r.groups = append(r.groups, newGroup(common, index, status, byGroup[index]))
		common.peers.all = append(common.peers.all, r.groups[index].roster.pool...)
	}
	r.tasks = newTaskDispatcher(r.groups[0])
	return r
}

// EnableHostAvoidance says that the cluster can keep executors off given hosts. Without it, no Avoid is emitted.
func (r *Run) EnableHostAvoidance() { r.hosts.enabled = true }

// Recall continues the history of the previous driver.
func (r *Run) Recall(history api.History) { r.account.history = history }

// Step applies one event at the time given, and returns what must be done about it.
func (r *Run) Step(event Event, now time.Time) []Effect {
	r.step.now = now
	first := r.groups[0]
	if first.phase != ended {
		r.account.advance(first.activity())
	}
	affected := r.groups
	switch event := event.(type) {
	case Reported:
		affected = nil
		g, s := r.find(event.Report.Executor)
		if g != nil {
			g.hear(s, &event.Report)
			affected = []*group{g}
		}
	case Committed:
		r.groups[event.Checkpoint.Group].committed(event)
	case CommitFailed:
		r.groups[event.Group].saves.commitFailed(event.Err)
	case Delegate:
		r.tasks.begin(event)
	case Retired:
		r.groups[event.Checkpoint.Group].checkpoints.retired(event)
	case OutputsKept:
		r.groups[event.Group].outputs.kept(event)
	case Begin:
		for _, g := range r.groups {
			g.begin(event.Round, r.inherited)
		}
		r.inherited = nil
	default:
		for _, g := range r.groups {
			broadcast(g, event)
		}
	}
	for _, g := range affected {
		g.advance()
	}
	r.tasks.advance()
	r.delivery.advance(event, r.groups)
	return r.step.takeEffects()
}

// broadcast applies an event that concerns every group to one of them.
func broadcast(g *group, event Event) {
	switch event := event.(type) {
	case Tick:
		g.run.hosts.forgive()
		g.members.checkHeartbeats()
		for _, s := range g.roster.pool {
			g.screenSpare(s)
		}
		if g.phase == running {
			g.stragglers.check()
		}
	case ExecutorRemoved:
		g.startup.lastRemoval = event.Reason
		g.members.executorRemoved(event)
		g.recovery.late.explain(event.SparkExecutor, event.loss())
	case Dump:
		if g.phase == running {
			g.stacks.request()
		}
	case Finish:
		g.halt(api.Succeeded, nil)
	case Kill:
		g.halt(api.Killed, nil)
	case Abort:
		g.halt(api.Failed, event.Failure)
	}
}

// find returns an executor's group and slot, or nil if the run has no such executor.
func (r *Run) find(executor int) (*group, *slot) {
	size := len(r.groups[0].roster.pool)
	if executor < 0 || executor >= size*len(r.groups) {
		return nil, nil
	}
	g := r.groups[executor/size]
	return g, g.roster.pool[executor%size]
}

// Ended reports whether every group has its result, and no outputs are left to deliver.
func (r *Run) Ended() bool {
	isTraining := slices.ContainsFunc(r.groups, func(g *group) bool { return g.phase != ended })
	return !isTraining && !r.delivery.isPending(r.groups)
}

// Assignment is what an agent should be doing now.
func (r *Run) Assignment(id protocol.AgentID) protocol.Assignment {
	g, s := r.find(id.Executor)
	switch {
	case g != nil && g.phase == ended:
		return protocol.Assignment{Version: math.MaxInt64, Action: protocol.ActionExit}
	case g == nil || id.Incarnation < s.minIncarnation:
		return protocol.Assignment{Version: math.MaxInt64, Action: protocol.ActionLeave}
	case !s.present() || id.Incarnation != s.report.Incarnation:
		return protocol.Assignment{Action: protocol.ActionWait}
	}
	assignment := g.assignment(s)
	assignment.Task = r.tasks.taskOf(s)
	return assignment
}

// Status is the run's status, without the fields that only the driver can fill in.
func (r *Run) Status(now time.Time) api.Status {
	status := api.NewStatus(r.plan, now)
	status.Submitted = r.submitted
	status.Recovered = slices.Clone(r.recovered.list)
	status.Timeline = r.account.timeline.Clone()
	status.Causes = maps.Clone(r.account.causes)
	status.Commits = r.account.commits
	status.WorldSizes = slices.Clone(r.account.sizes)
	states := map[api.State]bool{}
	for _, g := range r.groups {
		g.addTo(&status)
		states[g.outcome.state] = true
	}
	switch {
	case len(states) == 1 && states[api.Starting]:
		status.State = api.Starting
	case !r.Ended():
		status.State = api.Running
	case states[api.Killed]:
		status.State = api.Killed
	case states[api.Failed]:
		status.State = api.Failed
	default:
		status.State = api.Succeeded
	}
	r.delivery.addTo(&status)
	return status
}

// History returns a copy of the run's history.
func (r *Run) History() api.History { return r.account.history.Clone() }

// Dumping reports whether an agent has yet to answer the latest request for stacks.
func (r *Run) Dumping() bool {
	return slices.ContainsFunc(r.groups, func(g *group) bool {
		isBehind := func(report *protocol.Report) bool { return report.Dumped < g.stacks.number }
		return g.phase == running && g.roster.anyReport(isBehind)
	})
}

// KeepStacks puts the stacks that answer the latest request into the history.
func (r *Run) KeepStacks() {
	var answers []*protocol.Report
	for _, g := range r.groups {
		for report := range g.roster.eachReport {
			if report.Dumped >= g.stacks.number {
				answers = append(answers, report)
			}
		}
	}
	r.account.recordStacks(distinctStacks(r.plan, answers))
}
