// Package api is the public contract: the JSON of a run's status, failures, history and log, and the exit codes.
// Users' programs read these, so a field may be added, but never renamed or removed.
package api

import (
	"slices"
	"time"

	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/measure"
)

// Endpoint is where a driver listens, and the one certificate that it may show.
type Endpoint struct {
	URL         string `json:"url"`
	Certificate string `json:"certificate"`
}

// State is where a run stands.
type State string

// The states of a run. Lost is never stored: readers infer it from a driver's silence.
const (
	Starting  State = "starting"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Killed    State = "killed"
	Lost      State = "lost"
)

// Ended reports whether the state is final.
func (s State) Ended() bool { return s == Succeeded || s == Failed || s == Killed }

// Status is a run as users see it, and all that a successor needs from the driver before it.
type Status struct {
	Format        int      `json:"format"`
	Run           string   `json:"run"`
	Name          string   `json:"name"`
	State         State    `json:"state"`
	Mode          job.Mode `json:"mode"`
	ApplicationID string   `json:"application_id"`
	Master        string   `json:"master"`
	// InSession is true if the application is the user's own, which torchwick must never end.
	InSession bool `json:"in_session,omitempty"`
	// CodeHash names the code that the run trains with.
	CodeHash string `json:"code_hash,omitempty"`
	// Waiting says what holds the run up, if anything does.
	Waiting     string           `json:"waiting,omitempty"`
	Restarts    int              `json:"restarts"`
	Executors   []ExecutorStatus `json:"executors"`
	Checkpoints []Checkpoint     `json:"checkpoints"`
	Failure     *Failure         `json:"failure"`
	// MinExecutors is set for an elastic run.
	MinExecutors int `json:"min_executors,omitempty"`
	// WorldSizes holds the latest sizes that the first group has trained at, oldest first. The last is its present one.
	WorldSizes []WorldSize `json:"world_sizes,omitempty"`
	// Windows holds the windows that the run has reached so far.
	Windows []WindowStatus `json:"windows"`
	// Late holds the served model's recent windows whose files have changed since they were trained, oldest first.
	Late []LateData `json:"late,omitempty"`
	// Passes holds the first group's passes over its rows, in the training that is under way or ended last.
	Passes []measure.Pass `json:"passes,omitempty"`
	// Outputs holds the tables that the run has written. Under `hourly` each window has its own.
	Outputs []Output `json:"outputs,omitempty"`
	// Recovered holds the latest failures that the run survived.
	Recovered []Failure `json:"recovered,omitempty"`
	// Causes counts all the failures that the run survived, by kind.
	Causes  map[FailureKind]int `json:"causes,omitempty"`
	Commits Commits             `json:"commits,omitzero"`
	// Timeline says where the first group's time has gone.
	Timeline Timeline `json:"timeline,omitzero"`
	// Planned is how many windows the run is to train, and Gate what judges them.
	Planned    int           `json:"planned_windows,omitempty"`
	Gate       *job.Gate     `json:"gate,omitempty"`
	StoreError string        `json:"store_error,omitempty"`
	Groups     []GroupStatus `json:"groups,omitempty"`
	Driver     *DriverStatus `json:"driver,omitempty"`
	Submitted  time.Time     `json:"submitted"`
	Updated    time.Time     `json:"updated"`
	// Expires is when the run counts as lost unless a newer status has replaced this one.
	Expires time.Time `json:"expires,omitzero"`
}

// NewStatus is the status of a run that has only just been submitted.
func NewStatus(plan *job.Plan, now time.Time) Status {
	status := Status{
		Format:      format.Version,
		Run:         plan.Run,
		Name:        plan.Name,
		State:       Starting,
		Mode:        plan.Mode,
		Master:      plan.Spark.Master,
		CodeHash:    plan.Code.Hash,
		Executors:   []ExecutorStatus{},
		Checkpoints: []Checkpoint{},
		Windows:     []WindowStatus{},
		Submitted:   now,
		Updated:     now,
	}
	status.MinExecutors = plan.MinExecutors
	status.InSession = plan.Spark.InSession
	if plan.Hourly != nil {
		status.Planned, status.Gate = len(plan.Windows), plan.Hourly.Gate
	}
	return status
}

// WorldSize is a size of the gang, and since when and from which step it has trained at it.
type WorldSize struct {
	Ranks     int       `json:"ranks"`
	Executors int       `json:"executors"`
	From      time.Time `json:"from"`
	Step      int64     `json:"step"`
}

// Commits counts a run's checkpoints, those that retention has removed included.
type Commits struct {
	Count int `json:"count"`
	// LastSeconds is how long the newest took from its save to its commit.
	LastSeconds float64 `json:"last_seconds"`
}

// MarkLostIfExpired marks a stored status as Lost if no newer one has come in time.
func (s *Status) MarkLostIfExpired(now time.Time) {
	if !s.State.Ended() && now.After(s.Expires) {
		s.State = Lost
	}
}

// Over reports whether there is nothing more to wait for.
func (s *Status) Over() bool { return s.State.Ended() || s.State == Lost }

// World is the gang's present size, which is zero before it has trained.
func (s *Status) World() WorldSize {
	if len(s.WorldSizes) == 0 {
		return WorldSize{}
	}
	return s.WorldSizes[len(s.WorldSizes)-1]
}

// First is the status of the first group's rank 0, which is zero before there is one.
func (s *Status) First() RankStatus {
	for _, executor := range s.Executors {
		if len(executor.Ranks) > 0 && executor.Ranks[0].Rank == 0 {
			return executor.Ranks[0]
		}
	}
	return RankStatus{}
}

// ExitCode is the run's result. A run that has not ended has none, which counts as ExitCluster.
func (s *Status) ExitCode() int {
	switch {
	case s.State == Succeeded:
		return 0
	case s.State == Killed:
		return ExitKilled
	case s.State == Failed && s.Failure != nil:
		return s.Failure.Kind.ExitCode()
	default:
		return ExitCluster
	}
}

// FailWindows marks the window that was being trained when the run ended.
func (s *Status) FailWindows() {
	s.Windows = slices.Clone(s.Windows)
	for i, window := range s.Windows {
		if window.State == format.WindowRunning {
			s.Windows[i].State, s.Windows[i].Reason = format.WindowFailed, "the run was killed"
			if s.Failure != nil {
				s.Windows[i].Reason = s.Failure.Message
			}
		}
	}
}

// Step is the highest step that any rank has reached.
func (s *Status) Step() (step int64) {
	for _, executor := range s.Executors {
		for _, rank := range executor.Ranks {
			step = max(step, rank.Step)
		}
	}
	return step
}

// DriverStatus says where the run's driver is.
type DriverStatus struct {
	Endpoint
	Epoch int    `json:"epoch"`
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	// Route is "native", or "hadoop" if any of the run's files need Hadoop's own client, for RouteReason.
	Route       string `json:"route,omitempty"`
	RouteReason string `json:"route_reason,omitempty"`
	SparkUI     string `json:"spark_ui,omitempty"`
	// Goroutines would show a leak in a long run.
	Goroutines int `json:"goroutines,omitempty"`
}

// GroupStatus is one DDP world's result and what it has used of its budget.
type GroupStatus struct {
	State    State `json:"state"`
	Attempt  int   `json:"attempt"`
	Restarts int   `json:"restarts"`
	// Window is the one that is being trained. Restarts counts within it, and EarlierRestarts before it.
	Window          string `json:"window,omitempty"`
	EarlierRestarts int    `json:"earlier_restarts,omitempty"`
	// RestartTimes holds the times of the restarts that count, under recovery.restart_window.
	RestartTimes []time.Time `json:"restart_times,omitempty"`
	// Preemptions counts the preemptions, and the losses that an elastic gang has gone on after, since the last commit.
	Preemptions int      `json:"preemptions"`
	Failure     *Failure `json:"failure,omitempty"`
}

// ExecutorStatus is one executor's part of a Status.
type ExecutorStatus struct {
	Index       int          `json:"index"`
	Host        string       `json:"host"`
	State       string       `json:"state"`
	PID         int          `json:"pid,omitempty"`
	Route       job.Route    `json:"route,omitempty"`
	RouteReason string       `json:"route_reason,omitempty"`
	Ranks       []RankStatus `json:"ranks"`
	// Heard is the time of its last heartbeat, and MemoryBytes what its ranks held together then.
	Heard       time.Time `json:"heard,omitzero"`
	MemoryBytes int64     `json:"memory_bytes,omitempty"`
	// Goroutines counts the agent's.
	Goroutines int        `json:"goroutines,omitempty"`
	Inventory  *Inventory `json:"inventory,omitempty"`
	Devices    []Device   `json:"devices,omitempty"`
	Reach      *Reach     `json:"reach,omitempty"`
}

// RankStatus is one rank's part of a Status. Step includes those of the checkpoint it started from.
type RankStatus struct {
	Rank int   `json:"rank"`
	PID  int   `json:"pid"`
	Step int64 `json:"step"`
	Slow bool  `json:"slow,omitempty"`
	// Rate is the rank's recent steps per second.
	Rate float64 `json:"rate,omitempty"`
	// StepTime is the mean over this attempt's steps.
	StepTime StepTime `json:"step_time,omitzero"`
	// Device is the ID of the accelerator that LOCAL_RANK selects.
	Device string `json:"device,omitempty"`
	// Metrics holds the last value that the rank has reported under each name.
	Metrics measure.Metrics `json:"metrics,omitempty"`
}
