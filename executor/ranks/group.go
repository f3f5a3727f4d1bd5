// Package ranks runs one attempt's ranks on one executor: it starts and stops their processes, passes their output on,
// and collects their steps, metrics, exceptions, stacks and exits for the agent's reports.
//
// Package launch knows how one rank's process is made, and package output how its bytes become log lines.
package ranks

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/measure"
	"torchwick/bridge/protocol"
	"torchwick/executor/launch"
	"torchwick/executor/proc"
	"torchwick/executor/saves"
)

const (
	// exitHandlerGrace lets a rank that has raised an exception run its exit handlers before it gets SIGTERM.
	exitHandlerGrace = 2 * time.Second
	// leftoverGrace is the time between SIGTERM and SIGKILL for a process that outlives its rank.
	leftoverGrace = time.Second
	// pipeGrace is how long the last output is waited for once all processes should be gone.
	pipeGrace = time.Second
)

// Launcher makes the ranks' processes.
type Launcher interface {
	Start(rank launch.Rank) (proc.Process, error)
	// IsPython reports whether ranks run under torchwick's Python, and so can count steps and dump stacks.
	IsPython() bool
	// Helpers lists the processes that outlive an attempt.
	Helpers() []int
	CleanTraceback(text string) string
}

// Watcher is told of the ranks' steps and exits, from which it works out when a save is complete.
type Watcher interface {
	Rank(local, pid int) *saves.Stepper
	Stepped(rank *saves.Stepper, step saves.Step) (generation int64)
	Exiting(rank *saves.Stepper, busy []saves.Thread)
	Exited(rank *saves.Stepper)
}

// Log takes the ranks' lines. It must not wait.
type Log interface {
	Add(rank int, stream api.Stream, line []byte)
}

// Config is what a Group works with.
type Config struct {
	// Ranks is how many this executor runs.
	Ranks int
	MPI   bool
	// FastReduce gives Python ranks what they need to exchange gradients through shared memory.
	FastReduce bool
	// StopGrace is the time between SIGTERM and SIGKILL.
	StopGrace time.Duration
	// Spool is a local folder for the stack dumps.
	Spool    string
	Launcher Launcher
	// Counters belongs to the group from now on, which closes it.
	Counters *launch.Counters
	Watcher  Watcher
	// Inotify is the queue in which a rank sees that the checkpoint folder has changed. It may be nil.
	Inotify *os.File
	Log     Log
	// Printed counts the bytes of output.
	Printed *atomic.Int64
	// Changed asks for a report to the driver. It must not wait.
	Changed func()
}

// Group is the ranks of one attempt on this executor. One goroutine calls Start, Stop, Sweep and Close. The other
// methods may be called from any.
type Group struct {
	config  Config
	helpers []int
	// alive counts the ranks that have not ended, and readers the goroutines that read their pipes and sockets.
	alive, readers sync.WaitGroup

	mu      sync.Mutex
	ranks   []*rank
	metrics []map[string]measure.Reading
	// nonFinite holds each rank's last reading of each metric that was NaN or infinite.
	nonFinite []map[string]measure.Reading
	weights   []weightChecks
	// failing is true once a rank has failed or the stop has begun.
	failing bool
	closed  bool
	// dumped is the number of the last request for stacks that has been answered.
	dumped   int
	dumpedAt time.Time
	clues    []string
	memory   protocol.Memory
	// oomKillsBefore is the cgroup's count from before the attempt.
	oomKillsBefore int
	// extraOptimizerSteps counts the steps of optimizers other than the first, which are progress
	// but no training steps.
	extraOptimizerSteps int64
}

// NewGroup returns a group with no rank started yet.
func NewGroup(config Config) *Group {
	return &Group{
		config:         config,
		helpers:        config.Launcher.Helpers(),
		metrics:        make([]map[string]measure.Reading, config.Ranks),
		nonFinite:      make([]map[string]measure.Reading, config.Ranks),
		weights:        make([]weightChecks, config.Ranks),
		oomKillsBefore: proc.OOMKills(),
	}
}

// Start starts the ranks. masterSocket is for rank 0 to host the rendezvous on, and is nil on other executors.
// After an error, the ranks that were started before it run on until Stop.
func (g *Group) Start(attempt launch.Attempt, masterSocket *os.File) error {
	var exchange *launch.Exchange
	if g.config.FastReduce && g.config.Launcher.IsPython() {
		var err error
		exchange, err = launch.NewExchange(g.config.Ranks)
		if err != nil {
			slog.Warn("the ranks get no shared memory for their gradients", "error", err)
		} else {
			defer exchange.Close()
		}
	}
	for local := range g.config.Ranks {
		files := map[string]*os.File{}
		if exchange != nil {
			exchange.AddTo(files, local)
		}
		if g.config.Launcher.IsPython() {
			files["counters"] = g.config.Counters.File
			if g.config.Inotify != nil {
				files["watch"] = g.config.Inotify
			}
			if masterSocket != nil && local == 0 {
				files["listener"] = masterSocket
			}
		}
		err := g.startRank(launch.Rank{Attempt: attempt, LocalRank: local, Slot: launch.Slot(local), Files: files})
		if err != nil {
			return err
		}
	}
	return nil
}

// update makes a change under the mutex, and has it reported at once.
func (g *Group) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	g.config.Changed()
}

// IsLive reports whether a rank has been started, and has neither raised an exception nor ended.
func (g *Group) IsLive(local int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return local < len(g.ranks) && !g.ranks[local].ended && g.ranks[local].report.Exception == nil
}

// Steps counts a rank's training steps. It must not be called after Close.
func (g *Group) Steps(local int) int64 { return g.config.Counters.Steps(local) }

// RecordMetrics takes the values that a rank has passed to torchwick.report.
func (g *Group) RecordMetrics(local int, metrics measure.Metrics) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	// The map is replaced and not changed, because a report that is being sent still reads the old one.
	readings := map[string]measure.Reading{}
	maps.Copy(readings, g.metrics[local])
	nonFinite := map[string]measure.Reading{}
	maps.Copy(nonFinite, g.nonFinite[local])
	for name, value := range metrics {
		readings[name] = measure.Reading{Value: value, Steps: g.Steps(local)}
		if !value.IsFinite() {
			nonFinite[name] = readings[name]
		}
	}
	if len(readings) > measure.MaxMetrics {
		const text = "a rank may report %d different metrics: keep the step out of their names"
		return fmt.Errorf(text, measure.MaxMetrics)
	}
	g.metrics[local] = readings
	g.nonFinite[local] = nonFinite
	return nil
}

// Stop ends the ranks, by SIGTERM and after the grace by SIGKILL, and waits for that.
func (g *Group) Stop() {
	grace := g.config.StopGrace
	everyone := func(*rank) bool { return true }
	g.signal(syscall.SIGTERM, func(r *rank) bool { return r.report.Exception == nil })
	terminate := time.AfterFunc(min(exitHandlerGrace, grace), func() { g.signal(syscall.SIGTERM, everyone) })
	defer terminate.Stop()
	kill := time.AfterFunc(grace, func() { g.signal(syscall.SIGKILL, everyone) })
	defer kill.Stop()
	g.alive.Wait()
}

// Kill ends the ranks at once. Stop must follow.
func (g *Group) Kill() { g.signal(syscall.SIGKILL, func(*rank) bool { return true }) }

// RecordTermination notes that a rank's own handler has taken a SIGTERM, unless that was the agent's.
func (g *Group) RecordTermination(local int) {
	g.update(func() {
		if local < len(g.ranks) && len(g.ranks[local].signals) == 0 {
			g.ranks[local].report.Terminated = true
		}
	})
}

// signal sends a signal, once, to each live rank that matches, and notes that the agent is ending it.
func (g *Group) signal(signal syscall.Signal, match func(*rank) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failing = true
	for _, r := range g.ranks {
		if !r.ended && match(r) && !slices.Contains(r.signals, signal) {
			r.signals = append(r.signals, signal)
			r.process.Signal(signal)
			// A suspended process handles no signal until it is continued.
			r.process.Signal(syscall.SIGCONT)
		}
	}
}

// Sweep ends what the ranks have left running, and waits for the last of their output.
func (g *Group) Sweep() {
	var pids []int
	for _, r := range g.ranks {
		pids = append(pids, r.process.PID)
	}
	proc.Sweep(leftoverGrace, pids, g.helpers...)
	// A process that the agent cannot end may still hold a pipe open.
	giveUp := time.AfterFunc(pipeGrace, func() {
		for _, r := range g.ranks {
			r.closePipes()
		}
	})
	defer giveUp.Stop()
	g.readers.Wait()
}

// Close frees the counters, so it comes once nothing else reads them. Describe goes on giving their last values.
func (g *Group) Close() {
	g.update(func() {
		g.readCounters()
		g.closed = true
	})
	_ = g.config.Counters.Close()
}

func (g *Group) readCounters() {
	counters := g.config.Counters
	g.extraOptimizerSteps = 0
	for local, r := range g.ranks {
		r.report.Steps = counters.Steps(local)
		r.report.Busy = counters.Busy(local)
		r.report.Spent = counters.Spent(local)
		g.extraOptimizerSteps += counters.InRound(local)
	}
}

// Describe adds the ranks to a report.
func (g *Group) Describe(report *protocol.Report) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.readCounters()
	}
	// After a failure the memory and the stacks stay as they were, since they may explain it.
	if !g.failing {
		g.memory.Bytes = proc.ResidentBytes(g.helpers...)
		g.memory.PeakBytes = max(g.memory.PeakBytes, g.memory.Bytes)
	}
	stacksAreStale := !g.failing && !g.dumpedAt.IsZero() && time.Since(g.dumpedAt) > stackLife
	report.Memory = g.memory
	report.Dumped = g.dumped
	report.Clues = g.clues
	report.Writes = g.extraOptimizerSteps
	for local, r := range g.ranks {
		r.report.Metrics = g.metrics[local]
		r.report.NonFinite = g.nonFinite[local]
		r.report.Weights = g.weights[local].describe()
		if stacksAreStale {
			r.setStack(stackDump{})
		}
		report.Ranks = append(report.Ranks, r.report)
	}
}
