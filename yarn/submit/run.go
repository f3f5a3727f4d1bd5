package submit

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/runstore"
	"torchwick/bridge/runview"
	"torchwick/bridge/ui/webhook"
)

// Control is how the caller steers Run.
type Control struct {
	// Interrupt ends when the run is to be stopped in good order.
	Interrupt context.Context
	// Force ends when Run is not to wait for that any longer.
	Force context.Context
	// LeaveOnceStarted makes Run return as soon as the run needs nothing more from this machine.
	LeaveOnceStarted bool
}

// Run starts Spark, shows the run as it goes, and returns its final status. Whatever happens, it
// leaves no application behind and a result in the store, as far as those can be reached.
func (s *Submission) Run(ctx context.Context, control Control) api.Status {
	defer s.Stage.Remove()
	defer s.Screen.Clear()
	if s.submitted.IsZero() {
		// In a detached submit, another process has recorded the run.
		stored, err := s.record().Status(ctx)
		if err != nil {
			slog.Warn("cannot read when the run was submitted, so its duration may be wrong", "error", err)
		}
		s.submitted = stored.Submitted
	}
	m := newMonitor(s, control)
	cannotStart := func(err error) api.Status {
		return m.end(ctx, api.Failed, api.AsFailure(fmt.Errorf("cannot start spark-submit: %w", err), api.FailSpark))
	}
	var err error
	m.controlToken, err = s.record().Token(ctx, runstore.Control)
	if err != nil {
		return cannotStart(err)
	}
	failure := s.writeFrames(control.Interrupt)
	if failure == nil {
		err = s.ship(control.Interrupt)
	}
	switch {
	case control.Interrupt.Err() != nil:
		return m.end(ctx, api.Killed, nil)
	case failure != nil:
		return m.end(ctx, api.Failed, failure)
	case err != nil:
		return cannotStart(err)
	case s.Plan.Spark.InSession:
		m.application = s.Session.Attach(s.Plan, s.Stage)
		return m.follow(ctx)
	}
	sparkLog, err := createSparkLog(s.Plan.Run)
	if err != nil {
		return cannotStart(err)
	}
	defer sparkLog.Close()
	m.sparkLogPath = sparkLog.Name()
	output := bestEffortWriter{sparkLog}
	if s.Verbose {
		output = append(output, s.Stderr)
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	m.application, err = s.Spark.Start(watching, s.Plan, s.Stage, output)
	if err != nil {
		return cannotStart(err)
	}
	return m.follow(ctx)
}

// conclude stores a result for a run that no driver will end, and calls the webhook. If a driver has ended the run
// after all, its result stays and is returned.
func (s *Submission) conclude(ctx context.Context, state api.State, failure *api.Failure) (api.Status, error) {
	concluding, cancel := context.WithTimeout(ctx, 2*storeTimeout)
	defer cancel()
	status, err := runview.Conclude(concluding, s.record(), s.Plan, state, failure)
	if err == nil && status.Failure == failure {
		s.repairOutputs(ctx)
	}
	// A driver that has ended the run has called the webhook itself.
	if err != nil || status.Failure == failure {
		err := webhook.Ended(context.WithoutCancel(ctx), s.Plan, api.Status{State: state, Failure: failure})
		if err != nil {
			s.sayf("%v", err)
		}
	}
	if err == nil {
		s.applyRetention(ctx, status)
	}
	return status, err
}

// firstStatus is the run's status until a driver stores its own.
func (s *Submission) firstStatus(applicationID, waiting string) api.Status {
	status := api.NewStatus(s.Plan, s.submitted)
	status.ApplicationID = applicationID
	status.Waiting = waiting
	status.Windows = append(status.Windows, s.windows...)
	// It expires as a driver's status does, so that a run whose submit has died soon counts as lost.
	status.Updated = time.Now()
	status.Expires = s.Plan.Recovery.Expiry(status.Updated)
	return status
}

// renewStatus stores firstStatus again, to show that the run is alive. It fails with runstore.ErrFenced once a driver
// has taken the run over.
func (s *Submission) renewStatus(ctx context.Context, applicationID, waiting string) error {
	return s.fence().PutStatus(ctx, s.firstStatus(applicationID, waiting))
}

// keepAlive is renewStatus for callers that go on whatever happens.
func (s *Submission) keepAlive(ctx context.Context, applicationID, waiting string) {
	err := s.renewStatus(ctx, applicationID, waiting)
	if err != nil {
		slog.Debug("cannot renew the run's status; the next renewal or the driver will", "error", err)
	}
}

// killRequested reports whether `torchwick kill` has left its request in the store.
func (s *Submission) killRequested(ctx context.Context) bool {
	killed, err := s.record().KillRequested(ctx)
	if err != nil {
		slog.Debug("cannot look for a kill request; it stays in the store for the next look", "error", err)
	}
	return killed
}
