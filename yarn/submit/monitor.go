package submit

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/runview"
	"torchwick/yarn"
)

const (
	// sparkShutdownTimeout is how long Spark gets to end by itself once the run has.
	sparkShutdownTimeout = 30 * time.Second
	// unreachableTimeout is how long spark-submit may retry a master that it has never reached.
	unreachableTimeout = 30 * time.Second
	// cleanUpTimeout is how long spark-submit gets to remove the staged files of an application that has ended.
	cleanUpTimeout = 5 * time.Second
)

// monitor follows a run and its Spark application. Normally the driver ends the run. The monitor ends it when no driver
// will: because none has started, or the last one has died.
type monitor struct {
	submission   *Submission
	control      Control
	application  *yarn.Application
	sparkLogPath string
	controlToken string
	progress     progress

	// latest is the last status that could be read, and stopDeadline is set once a stop has been requested.
	// Both are shared with the goroutine that handles the interrupt.
	latest       atomic.Pointer[api.Status]
	stopDeadline atomic.Pointer[time.Time]
	// lastAlive is when the run was submitted, or its driver was last known to be alive.
	lastAlive   time.Time
	killChecked time.Time
	// state and failure are the result to store if no driver has stored one.
	state   api.State
	failure *api.Failure
	// sparkEnded is true once the end of spark-submit has been seen.
	sparkEnded bool
	// leaving is true once the run is left to go on in the cluster.
	leaving bool
}

func newMonitor(s *Submission, control Control) *monitor {
	m := &monitor{
		submission: s,
		control:    control,
		progress:   progress{say: s.sayf, screen: s.Screen},
		lastAlive:  time.Now(),
	}
	m.latest.Store(new(s.firstStatus("", "")))
	return m
}

// follow prints the run's log until the run ends, stops the application, and returns the final status.
func (m *monitor) follow(ctx context.Context) api.Status {
	s := m.submission
	defer context.AfterFunc(m.control.Interrupt, func() { m.requestStop(ctx) })()
	follower := &runview.Follower{
		Lines:    s.printer().Print,
		Continue: func(status api.Status, err error) bool { return m.shouldContinue(ctx, status, err) },
	}
	status, err := runview.NewRun(s.record()).Follow(ctx, follower)
	if m.leaving {
		m.application.Stop()
		return status
	}
	if status.State.Ended() && err != nil {
		s.sayf("%v", err)
	}
	m.stopApplication(ctx, status)
	if !status.State.Ended() {
		status = m.end(ctx, cmp.Or(m.state, api.Failed), m.failure)
	} else if status.State != api.Failed || status.StoreError != "" {
		return status
	}
	// The driver may have written more of the log in its last moment, as when the webhook did not hear of the failure.
	reading, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	follower.Continue = func(api.Status, error) bool { return false }
	_, err = runview.NewRun(s.record()).Follow(reading, follower)
	if err != nil {
		slog.Debug("cannot read the end of the log, which does not change the result", "error", err)
	}
	return status
}

func hasLiveDriver(status api.Status) bool { return status.Driver != nil && status.State != api.Lost }

// requestStop asks the driver to stop the run. If there is no live driver, there is nothing to wait for.
func (m *monitor) requestStop(ctx context.Context) {
	s := m.submission
	s.sayf("stopping the run; a second signal stops it without waiting")
	heard, err := runview.Kill(ctx, s.record(), m.latest.Load().Driver, m.controlToken)
	if err != nil {
		slog.Debug("cannot request a stop; the application is stopped at the deadline instead", "error", err)
	}
	deadline := time.Now()
	if heard || hasLiveDriver(*m.latest.Load()) {
		deadline = deadline.Add(s.Plan.Recovery.StopGrace.Duration + sparkShutdownTimeout)
	}
	m.stopDeadline.Store(&deadline)
}

// shouldContinue decides, about once a second, whether a driver will still end the run.
func (m *monitor) shouldContinue(ctx context.Context, status api.Status, statusErr error) bool {
	plan := m.submission.Plan
	if statusErr == nil {
		m.latest.Store(new(status))
		if hasLiveDriver(status) {
			m.lastAlive = time.Now()
		}
	}
	status = *m.latest.Load()
	app := m.applicationState(ctx)
	m.progress.show(status, statusErr, app)
	if status.Driver == nil && statusErr == nil {
		m.recordQueueing(ctx, status, app)
	}
	ended := m.sparkEnded
	if plan.Spark.IsClusterMode() && app.State != "" {
		// In cluster mode the application does not depend on spark-submit.
		ended = app.Ended()
	}
	silence := time.Since(m.lastAlive)
	neverReached := app.Retrying != "" && app.ID == "" && status.Driver == nil
	switch {
	case status.State.Ended():
	case m.mustStopNow() || m.killedWithoutDriver(ctx, status):
		m.state = api.Killed
	case ended:
		// The state is read again, to include spark-submit's last lines.
		m.application.Await(cleanUpTimeout)
		m.state, m.failure = m.explainEnd(status, m.application.State())
	case silence > plan.Recovery.StartTimeout.Duration || neverReached && silence > unreachableTimeout:
		m.failure = m.explainSilence(status, statusErr, app)
	case m.control.LeaveOnceStarted && plan.Spark.IsClusterMode() && status.Driver != nil:
		m.leaving = true
	default:
		return true
	}
	return false
}

// applicationState asks the ResourceManager at once when spark-submit ends, and otherwise takes its latest answer.
func (m *monitor) applicationState(ctx context.Context) yarn.AppState {
	if !m.sparkEnded && m.application.Await(0) {
		m.sparkEnded = true
		return m.application.Refresh(ctx)
	}
	return m.application.State()
}

func (m *monitor) mustStopNow() bool {
	deadline := m.stopDeadline.Load()
	return m.control.Force.Err() != nil || deadline != nil && time.Now().After(*deadline)
}

// recordQueueing stores the application's id and what it waits for, so that `status` and `kill` can find it before it
// has a driver.
func (m *monitor) recordQueueing(ctx context.Context, status api.Status, app yarn.AppState) {
	waiting := queueing(app)
	changed := app.ID != status.ApplicationID || waiting != status.Waiting
	if !status.State.Ended() && (changed || time.Since(status.Updated) > job.StatusInterval) {
		m.submission.keepAlive(ctx, app.ID, waiting)
	}
}

// killedWithoutDriver looks, at most once a second, for a `torchwick kill` that no driver is there to obey.
func (m *monitor) killedWithoutDriver(ctx context.Context, status api.Status) bool {
	if hasLiveDriver(status) || time.Since(m.killChecked) < time.Second {
		return false
	}
	m.killChecked = time.Now()
	return m.submission.killRequested(ctx)
}

// stopApplication ends spark-submit and the YARN application. If a driver has ended the run, Spark first gets time to
// shut down by itself.
func (m *monitor) stopApplication(ctx context.Context, status api.Status) {
	endedByDriver := status.State.Ended() && len(status.Groups) > 0 && status.Groups[0].State.Ended()
	if endedByDriver && m.awaitShutdown(ctx) {
		return
	}
	m.application.Stop()
	app := m.application.Refresh(ctx)
	if app.ID != "" && !app.Ended() {
		err := m.submission.Spark.YARN(m.submission.Plan.Spark).Kill(ctx, app.ID)
		if err != nil {
			m.submission.sayf("%v", err)
		}
	}
}

// awaitShutdown reports whether spark-submit has ended by itself. In cluster mode it would notice the application's
// end only at its next report, so the ResourceManager is asked a few times meanwhile.
func (m *monitor) awaitShutdown(ctx context.Context) bool {
	deadline := time.After(sparkShutdownTimeout)
	for pause := 200 * time.Millisecond; ; pause += pause / 4 {
		select {
		case <-m.application.Done:
			return true
		case <-deadline:
			return false
		case <-m.control.Force.Done():
			return false
		case <-time.After(pause):
		}
		// In any other state, the application master has not removed the staged files, and spark-submit will.
		if m.submission.Plan.Spark.IsClusterMode() && m.application.Refresh(ctx).State == "FINISHED" {
			return false
		}
	}
}

// end stores a result and returns the final status, even if the store cannot be written.
func (m *monitor) end(ctx context.Context, state api.State, failure *api.Failure) api.Status {
	status, err := m.submission.conclude(ctx, state, failure)
	if err != nil || !status.State.Ended() {
		m.submission.sayf("the result could not be stored: %v", err)
		status = *m.latest.Load()
		status.State = state
		status.Failure = failure
	}
	return status
}
