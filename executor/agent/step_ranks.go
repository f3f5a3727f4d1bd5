package agent

import (
	"context"
	"errors"

	"torchwick/bridge/api"
	"torchwick/bridge/protocol"
	"torchwick/bridge/retry"
	"torchwick/executor/launch"
	"torchwick/executor/passes"
	"torchwick/executor/ranks"
	"torchwick/executor/saves"
)

// ranksStep runs the ranks, together with what serves them: the producers of saves, the tracker of passes, and the
// SDK's server. These start and stop in an order of their own, which is why they are one step.
type ranksStep struct {
	attempt  *attempt
	services *services
	env      *environment
	restore  *restoreStep
	network  *networkStep
	world    *mpiStep
	spec     *launch.Attempt

	// run sets these before it registers as the attempt's observer. They stay nil if it fails earlier.
	group  *ranks.Group
	saves  *saves.Attempt
	passes *passes.Tracker
	sdk    *sdkServer
	rows   *rowCheck
}

func (r *ranksStep) run(ctx context.Context, assignment protocol.Assignment) error {
	err := r.build(assignment)
	if err != nil {
		return err
	}
	r.attempt.observe(r)
	r.spec.Assignment = assignment
	err = r.sdk.listen(r.spec.Socket)
	if err == nil {
		err = r.group.Start(*r.spec, r.network.masterSocket)
	}
	r.attempt.enter(protocol.AgentRunning)
	if err == nil {
		r.world.watch(ctx, r.group.IsLive)
	}
	return err
}

// build makes the parts. The checkpoint folder is watched from here on, before any rank can write to it.
func (r *ranksStep) build(assignment protocol.Assignment) error {
	s := r.services
	work := s.config.Work
	counters, err := launch.NewCounters(s.folders.spool(), work.Ranks)
	if err != nil {
		return err
	}
	r.passes = passes.NewTracker(work.Ranks)
	r.saves = s.pipeline.Begin(saves.AttemptConfig{
		Number:    r.attempt.number,
		GroupRank: assignment.GroupRank,
		Ranks:     work.Ranks,
		Dir:       s.folders.checkpoint(),
		Start:     r.restore.start,
		Resumes:   assignment.Start == protocol.StartResume,
		Parent:    r.restore.parentToLoad(assignment),
		Notifier:  r.env.notifier,
		Counters:  counters,
		Moved:     s.moved,
		Helpers:   r.env.launcher.Helpers(),
		Position:  r.passes.Position,
		ReadsData: work.ReadsData,
		Load:      r.restore.load,
	})
	r.group = ranks.NewGroup(ranks.Config{
		Ranks:      work.Ranks,
		MPI:        work.MPI,
		FastReduce: work.NoFastReduce == "",
		StopGrace:  s.config.Recovery.StopGrace.Duration,
		Spool:      s.folders.spool(),
		Launcher:   r.env.launcher,
		Counters:   counters,
		Watcher:    r.saves.Watcher,
		Inotify:    r.env.notifier.File,
		Log:        s.log,
		Printed:    s.printed,
		Changed:    s.reportNow,
	})
	r.sdk = &sdkServer{
		ranks:            work.Ranks,
		uploads:          s.config.Uploads,
		group:            r.group,
		saves:            r.saves,
		passes:           r.passes,
		restore:          r.restore,
		deferred:         newDeferredFiles(r.restore, r.env.launcher.Helpers()),
		attempt:          r.attempt,
		hold:             &saveHold{reportNow: s.reportNow},
		newestAssignment: s.newestAssignment,
	}
	r.sdk.sendReturned = func(ctx context.Context, value []byte) error {
		send := func() error { return s.sendReturned(ctx, r.attempt.number, value) }
		return retry.Do(ctx, s.config.Recovery.StoreTimeout.Duration, send)
	}
	r.rows = &rowCheck{status: r.passes.Status, checkpointID: r.restore.start.ID, note: s.log.Notef}
	return nil
}

func (r *ranksStep) follow(previous, next protocol.Assignment) {
	r.saves.Gather(next.Saves.Gather)
	r.sdk.hold.follow(next.Hold)
	if next.Action != protocol.ActionStop && next.Dump > previous.Dump {
		r.group.DumpStacks(next.Dump)
	}
}

func (r *ranksStep) describe(report *protocol.Report, assignment protocol.Assignment) {
	r.group.Describe(report)
	report.Writes += r.saves.Watcher.Writes() + r.sdk.calls.Load()
	// Saves and passes are read after the ranks, so that a report with a rank's exit has all its saves and rows too.
	report.Saves, report.StoreError = r.saves.Report()
	report.Saves.Held = r.sdk.hold.heldSave()
	report.Passes = r.passes.Passes()
	report.ParentUnread = r.saves.ParentUnread()
	if report.StoreError != "" {
		report.StoreError = r.services.executor.failure(errors.New(report.StoreError), api.FailStore).Message
	}
	r.sdk.deferred.describe(report, r.services.executor)
	if report.Failure == nil {
		report.Failure = r.rows.check(report.Ranks, assignment.Start == protocol.StartResume)
	}
}

// finish comes once all of the group's ranks have exited cleanly. Processes that they have left behind may still be
// saving, so those are waited for before they are killed.
func (r *ranksStep) finish(ctx context.Context) error {
	err := r.saves.Settle(ctx, r.services.config.Recovery.StopGrace.Duration)
	if err != nil {
		return err
	}
	r.world.close()
	r.group.Sweep()
	r.services.log.Drain(logDrainTimeout)
	return nil
}

func (r *ranksStep) saveFinal(ctx context.Context) error {
	return r.saves.SaveFinal(ctx, r.services.config.Recovery.StoreTimeout.Duration)
}

func (r *ranksStep) stop() {
	if r.group == nil {
		return
	}
	// If rank 0 has died, peers that are still connecting to it should be refused, and not be kept waiting.
	r.network.releasePort()
	// What the ranks write once they are signaled may be half a save, so the watcher closes first.
	r.saves.Watcher.Close()
	r.saves.SDK.AwaitStragglers(r.services.config.Recovery.StopGrace.Duration, r.group.IsLive)
	if !r.sdk.hold.heldSave().IsZero() {
		// They have nothing left to save, and could not act on a SIGTERM while they are held.
		r.group.Kill()
	}
	r.group.Stop()
	// MPI's processes are killed at once here. The sweep would give them time for a slow clean-up of their own.
	r.world.close()
	r.group.Sweep()
	r.sdk.close()
	r.passes.Close()
}

func (r *ranksStep) release() {
	if r.group != nil {
		r.saves.End()
		r.group.Close()
	}
}
