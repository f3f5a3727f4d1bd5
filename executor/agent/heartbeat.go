package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/wait"
)

// The reasons for which an agent ends.
var (
	errDismissed  = errors.New("dismissed")
	errGivenUp    = errors.New("the driver has given this agent up")
	errDriverLost = errors.New("no answer")
)

// longPollTimeout is how long one request waits for a new assignment.
const longPollTimeout = time.Minute

// coordinator is the part of the driver's API that the heartbeat uses.
type coordinator interface {
	Report(ctx context.Context, report protocol.Report) (protocol.Assignment, error)
	// Assignment waits for one whose version is higher than after.
	Assignment(ctx context.Context, after int64) (protocol.Assignment, error)
}

// heartbeat sends the agent's reports to the driver, and keeps the newest assignment that has come back.
type heartbeat struct {
	driver   coordinator
	recovery job.Recovery
	// changed asks for a report at once, and assigned is signaled when there is a newer assignment.
	changed, assigned chan struct{}
	// taskAssigned is signaled along with assigned, for the goroutine that runs tasks.
	taskAssigned chan struct{}

	mu         sync.Mutex
	assignment protocol.Assignment
}

func newHeartbeat(driver coordinator, recovery job.Recovery) *heartbeat {
	return &heartbeat{
		driver:   driver,
		recovery: recovery,
		changed:  make(chan struct{}, 1),
		assigned: make(chan struct{}, 1),

		taskAssigned: make(chan struct{}, 1),
	}
}

// run sends what describe returns until the agent must end, and returns the reason.
func (h *heartbeat) run(ctx context.Context, describe func() protocol.Report) error {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	go h.pollAssignments(ctx, leave)
	go h.sendReports(ctx, describe, leave)
	<-ctx.Done()
	return context.Cause(ctx)
}

// reportNow cuts the pause before the next report short. It never waits, so it may be called under any lock.
func (h *heartbeat) reportNow() { wait.Signal(h.changed) }

// current returns the newest assignment.
func (h *heartbeat) current() protocol.Assignment {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.assignment
}

// sendReports calls leave once the driver has not answered for heartbeat_timeout. By then the driver is either gone
// or counts this agent as lost, and the ranks must not run on.
func (h *heartbeat) sendReports(ctx context.Context, describe func() protocol.Report, leave context.CancelCauseFunc) {
	timeout := h.recovery.HeartbeatTimeout.Duration
	answered := time.Now()
	for seq := int64(1); ; seq++ {
		request, cancel := context.WithTimeout(ctx, timeout/2)
		report := describe()
		report.Seq = seq
		assignment, err := h.driver.Report(request, report)
		cancel()
		pause := wait.Jitter(h.recovery.Heartbeat())
		switch {
		case err == nil:
			answered = time.Now()
			h.accept(assignment, leave)
		case time.Since(answered) > timeout:
			leave(fmt.Errorf("%w for %v: %w", errDriverLost, timeout, err))
		default:
			pause /= 4
		}
		select {
		case <-h.changed:
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// farewellTimeout is short, since the ranks are yet to be ended.
const farewellTimeout = 500 * time.Millisecond

// sayFarewell tells the driver that the container is ending, which the cluster would only do seconds later.
func (h *heartbeat) sayFarewell(ctx context.Context, id protocol.AgentID) {
	ctx, cancel := context.WithTimeout(ctx, farewellTimeout)
	defer cancel()
	_, err := h.driver.Report(ctx, protocol.Report{AgentID: id, Leaving: true})
	if err != nil {
		slog.Debug("the driver will hear of this agent's end from the cluster", "error", err)
	}
}

// pollAssignments keeps a request open at the driver, so that a new assignment need not wait for the next report.
func (h *heartbeat) pollAssignments(ctx context.Context, leave context.CancelCauseFunc) {
	for ctx.Err() == nil {
		poll, cancel := context.WithTimeout(ctx, longPollTimeout)
		assignment, err := h.driver.Assignment(poll, h.current().Version)
		cancel()
		if err != nil {
			wait.Sleep(ctx, h.recovery.Heartbeat())
			continue
		}
		h.accept(assignment, leave)
	}
}

// accept takes an assignment from either of the two loops. They may deliver out of order, so the version decides.
func (h *heartbeat) accept(assignment protocol.Assignment, leave context.CancelCauseFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case assignment.Action == protocol.ActionExit:
		leave(errDismissed)
	case assignment.Action == protocol.ActionLeave:
		leave(errGivenUp)
	case assignment.Version > h.assignment.Version:
		h.assignment = assignment
		wait.Signal(h.assigned)
		wait.Signal(h.taskAssigned)
	}
}
