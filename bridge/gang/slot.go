package gang

import (
	"math"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/measure"
	"torchwick/bridge/protocol"
)

// slot is one executor's place in a group. Its agent may be replaced.
type slot struct {
	// index is the executor's number in the run, and groupRank its place in the gang.
	index, groupRank int
	// isSpare is true while an elastic gang trains without it, or is yet to be formed.
	isSpare bool
	// wasMember is true once its agent has been in an elastic gang.
	wasMember bool
	// cameAt is when its agent first reported, and startedAt when that had imported torch.
	cameAt, startedAt time.Time
	// wasReady is true once its agent has prepared the attempt that it reports on.
	wasReady bool
	// report is the latest one of the agent that has the slot or, if that is lost, that had it.
	report *protocol.Report
	heard  time.Time
	lost   bool
	// evicted says that the agent's working folder has been removed. Its reports no longer count as heartbeats.
	evicted bool
	// minIncarnation shuts out the agents that have been given up.
	minIncarnation int64
	// startStep is the step that the reported ranks started from.
	startStep int64
	rates     stepRates
}

// present reports whether the slot has a live agent.
func (s *slot) present() bool { return s.report != nil && !s.lost }

// started reports whether the slot's agent has unpacked the code and imported torch.
func (s *slot) started() bool { return s.present() && s.report.State != protocol.AgentStarting }

// current returns the live agent's report if that is about the given attempt, and else nil.
func (s *slot) current(attempt int) *protocol.Report {
	if s.present() && s.report.Attempt == attempt {
		return s.report
	}
	return nil
}

// in reports whether the live agent has that state in the given attempt.
func (s *slot) in(attempt int, state protocol.AgentState) bool {
	return s.current(attempt) != nil && s.report.State == state
}

// software is the part of the slot's status in which executors must agree.
func (s *slot) software() api.ExecutorStatus {
	return api.ExecutorStatus{Index: s.index, Host: s.report.Host, Inventory: s.report.Inventory}
}

func (s *slot) status(attempt int, isSlow func(rank int) bool) api.ExecutorStatus {
	report := s.report
	if report == nil {
		return api.ExecutorStatus{Index: s.index, State: "waiting", Ranks: []api.RankStatus{}}
	}
	status := api.ExecutorStatus{
		Index:       s.index,
		Host:        report.Host,
		State:       string(report.State),
		PID:         report.PID,
		Route:       report.Route,
		RouteReason: report.RouteReason,
		Inventory:   report.Inventory,
		Devices:     report.Devices,
		Reach:       report.Reach,
		Heard:       s.heard,
		MemoryBytes: report.Memory.Bytes,
		Goroutines:  report.Goroutines,
		Ranks:       []api.RankStatus{},
	}
	if s.lost {
		status.State = "lost"
	} else if s.isSpare && s.started() && !s.wasMember {
		status.State = "spare"
	}
	for local, rank := range report.Ranks {
		rankStatus := api.RankStatus{
			Rank:     rank.Rank,
			PID:      rank.PID,
			Step:     s.startStep + rank.Steps,
			Slow:     isSlow(rank.Rank),
			Metrics:  measure.Values(rank.Metrics),
			StepTime: stepTime(rank),
		}
		if s.in(attempt, protocol.AgentRunning) && rank.Exit == nil && local < len(s.rates.perSecond) {
			rankStatus.Rate = s.rates.perSecond[local]
		}
		if len(report.Devices) > 0 {
			rankStatus.Device = report.Devices[local%len(report.Devices)].ID
		}
		status.Ranks = append(status.Ranks, rankStatus)
	}
	return status
}

func stepTime(rank protocol.RankReport) api.StepTime {
	if rank.Steps < 2 {
		return api.StepTime{}
	}
	perStep := func(spent time.Duration) float64 {
		return (max(0, spent) / time.Duration(rank.Steps-1)).Round(time.Microsecond).Seconds()
	}
	spent := rank.Spent
	return api.StepTime{
		Data:     perStep(spent.Data),
		Exchange: perStep(spent.Exchange),
		Compute:  perStep(spent.Total - spent.Data - spent.Exchange),
	}
}

// rateInterval is the shortest time over which steps per second are measured.
const rateInterval = 2 * time.Second

// stepRates measures how fast each of an executor's ranks steps.
type stepRates struct {
	perSecond []float64
	// baseline is the report with which the present interval began, at the time since.
	baseline *protocol.Report
	since    time.Time
}

func (r *stepRates) update(report *protocol.Report, now time.Time) {
	elapsed := now.Sub(r.since)
	switch {
	case r.baseline == nil || r.baseline.Attempt != report.Attempt || len(r.baseline.Ranks) != len(report.Ranks):
		r.perSecond = make([]float64, len(report.Ranks))
	case elapsed >= rateInterval:
		for i, rank := range report.Ranks {
			steps := rank.Steps - r.baseline.Ranks[i].Steps
			r.perSecond[i] = math.Round(100*float64(steps)/elapsed.Seconds()) / 100
		}
	default:
		return
	}
	r.baseline = report
	r.since = now
}
