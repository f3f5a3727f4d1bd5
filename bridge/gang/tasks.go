package gang

import (
	"fmt"
	"time"

	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

type (
	// Delegate gives a task to one agent, in place of any earlier task. It is answered by TaskEnded.
	Delegate struct {
		Task protocol.Task
		// Patience is how long to wait for an agent, if none is there.
		Patience time.Duration
	}
	// TaskEnded is the outcome of a Delegate. An agent that was given up may still be at work on the task.
	TaskEnded struct {
		protocol.TaskReport
		// Executor is the one that was given the task, or NoExecutor.
		Executor int
	}
)

// NoExecutor says that no agent which reaches the store by itself was found for a task.
const NoExecutor = -1

func (Delegate) isEvent()   {}
func (TaskEnded) isEffect() {}

// taskDispatcher finds an agent for a task, and watches it until the task has ended or that agent is given up.
type taskDispatcher struct {
	step   *step
	roster *roster
	// stallLimit is how long the agent may move no byte.
	stallLimit time.Duration
	reassign   func()

	// current is nil between tasks.
	current *Delegate
	// since is when the task began, or last made progress.
	since time.Time
	// worker is nil until an agent has the task. incarnation and moved are from its reports.
	worker             *slot
	incarnation, moved int64
	// first is where the search for an agent begins. It moves past one that has failed.
	first int
}

func newTaskDispatcher(g *group) *taskDispatcher {
	stallLimit := g.run.plan.Recovery.StoreTimeout.Duration
	return &taskDispatcher{step: g.run.step, roster: g.roster, stallLimit: stallLimit, reassign: g.reassign}
}

func (d *taskDispatcher) begin(event Delegate) {
	d.current = &event
	d.since = d.step.now
	d.worker = nil
}

// taskOf returns the task of a slot's agent, or nil.
func (d *taskDispatcher) taskOf(s *slot) *protocol.Task {
	if d.worker != s || s.report.Incarnation != d.incarnation {
		return nil
	}
	return &d.current.Task
}

// advance is called after every event.
func (d *taskDispatcher) advance() {
	switch {
	case d.current == nil:
	case d.worker == nil:
		d.findWorker()
	default:
		d.watchWorker()
	}
}

// findWorker passes over agents whose transfers go through the driver, since those would only double its load.
func (d *taskDispatcher) findWorker() {
	slots := d.roster.pool
	for i := range slots {
		s := slots[(d.first+i)%len(slots)]
		if s.present() && s.report.Route == job.RouteDirect {
			d.worker = s
			d.incarnation = s.report.Incarnation
			d.moved = s.report.Moved
			d.since = d.step.now
			d.reassign()
			return
		}
	}
	goesThroughDriver := func(s *slot) bool { return s.present() && s.report.Route == job.RouteDriver }
	isHopeless := d.roster.all(goesThroughDriver)
	if isHopeless || d.step.since(d.since) >= d.current.Patience {
		d.end(protocol.TaskReport{Problem: "no executor that reaches the store is there", IsFinal: true})
	}
}

func (d *taskDispatcher) watchWorker() {
	report := d.worker.report
	switch {
	case !d.worker.present() || report.Incarnation != d.incarnation:
		d.end(protocol.TaskReport{Problem: "it was lost"})
	case report.Task != nil && report.Task.ID == d.current.Task.ID:
		d.end(*report.Task)
	case report.Moved != d.moved:
		d.moved = report.Moved
		d.since = d.step.now
	case d.step.since(d.since) > d.stallLimit:
		d.end(protocol.TaskReport{Problem: fmt.Sprintf("it has moved no byte for %v", d.stallLimit)})
	}
}

func (d *taskDispatcher) end(report protocol.TaskReport) {
	report.ID = d.current.Task.ID
	ended := TaskEnded{TaskReport: report, Executor: NoExecutor}
	if d.worker != nil {
		ended.Executor = d.worker.index
		d.reassign()
	}
	if d.worker != nil && report.Problem != "" {
		d.first = d.worker.index + 1
	}
	d.current = nil
	d.worker = nil
	d.step.emit(ended)
}
