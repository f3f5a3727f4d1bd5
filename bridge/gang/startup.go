package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// startup explains why a group's ranks have not started.
type startup struct {
	plan   *job.Plan
	label  string
	roster *roster

	// lastRemoval is the cluster's reason for the executor that it lost last, which may explain a slow start.
	lastRemoval string
	// movedAt is when an agent that was preparing last moved bytes.
	movedAt time.Time
}

// needed is the fewest executors that the group trains on.
func (s *startup) needed() int { return cmp.Or(s.plan.MinExecutors, len(s.roster.pool)) }

func (s *startup) lacksExecutors() bool { return s.roster.count((*slot).present) < s.needed() }

// waitingFor says how far the executors have come.
func (s *startup) waitingFor() string {
	came := s.roster.count((*slot).present)
	switch {
	case s.lacksExecutors() && s.plan.IsElastic():
		return fmt.Sprintf("%d of at least %s came", came, human.Count(s.needed(), "executor"))
	case s.lacksExecutors():
		return fmt.Sprintf("%d of %s came", came, human.Count(s.needed(), "executor"))
	case s.roster.count((*slot).started) < came:
		return "importing torch"
	}
	return fmt.Sprintf("%d of up to %d executors came", came, len(s.roster.pool))
}

// versionFailure compares the software of all executors, and returns nil if they can train together.
func (s *startup) versionFailure() *api.Failure {
	executors := make([]api.ExecutorStatus, len(s.roster.slots))
	for i, slot := range s.roster.slots {
		executors[i] = slot.software()
	}
	return diagnose.Versions(s.plan, executors)
}

// gatherTimeout is the failure of a group whose agents have not all started in time.
func (s *startup) gatherTimeout() *api.Failure {
	within := fmt.Sprintf("within start_timeout (%v)", s.plan.Recovery.StartTimeout)
	unfit := slices.IndexFunc(s.roster.pool, isUnfit)
	if unfit >= 0 {
		return agentFailure(s.roster.pool[unfit].report)
	}
	if !s.lacksExecutors() {
		return &api.Failure{
			Kind:    api.FailStartTimeout,
			Message: s.label + "every executor came, but not all had unpacked the code and imported torch " + within,
			Remedy:  "Raise recovery.start_timeout, or shorten python.preload.",
		}
	}
	why := fmt.Sprintf("the cluster granted no further container with %s and %s for the training",
		human.Count(s.plan.Resources.Cores, "core"), human.Bytes(int64(s.plan.Resources.MemoryMiB)<<20))
	if s.lastRemoval != "" {
		reason, _, _ := strings.Cut(s.lastRemoval, "\n")
		why = "Spark last lost one thus: " + reason
	}
	return &api.Failure{
		Kind:    api.FailStartTimeout,
		Message: fmt.Sprintf("%sonly %s %s: %s", s.label, s.waitingFor(), within, why),
		Remedy: "Check the queue's free capacity; ask for fewer or smaller executors, " +
			"or raise recovery.start_timeout.",
	}
}

// noteMovement is told that an agent has moved bytes since its previous report. A long copy is no reason to give up.
func (s *startup) noteMovement(previous *protocol.Report, now time.Time) {
	if previous.State == protocol.AgentPreparing {
		s.movedAt = now
	}
}

// prepareTimeout is the failure of a group whose agents are not all ready, and have long moved no bytes.
func (s *startup) prepareTimeout() *api.Failure {
	limit := s.plan.Recovery.StartTimeout
	failure := diagnose.StalledData(s.roster.reports())
	if failure != nil {
		failure.Message = fmt.Sprintf("%sno progress within start_timeout (%v): %s", s.label, limit, failure.Message)
		return failure
	}
	var late []int
	for _, slot := range s.roster.slots {
		if !slot.in(s.roster.attempt, protocol.AgentReady) {
			late = append(late, slot.index)
		}
	}
	const text = "%s%s did not become ready, and no byte of a checkpoint or of data came within start_timeout (%v)"
	return &api.Failure{
		Kind:    api.FailStartTimeout,
		Message: fmt.Sprintf(text, s.label, human.Numbered("executor", late), limit),
		Remedy:  "Check the store, or raise recovery.start_timeout.",
	}
}
