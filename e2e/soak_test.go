//go:build full

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"torchwick/bridge/api"
)

const faultInterval = 20 * time.Second

// usage holds what the long-lived processes have used after each fault, by a name such as "driver's open files".
type usage map[string][]int

func (u usage) record(s *sandbox, who string, pid, goroutines int) {
	process, err := procfs.NewProc(pid)
	s.NoError(err)
	files, err := process.FileDescriptorsLen()
	s.NoError(err)
	status, err := process.NewStatus()
	s.NoError(err)
	values := map[string]int{"open files": files, "goroutines": goroutines, "KiB": int(status.RssAnon >> 10)}
	for what, value := range values {
		u[who+"'s "+what] = append(u[who+"'s "+what], value)
	}
}

// staysFlat compares the second quarter of the samples with the last. It takes the least of each, since a sample may
// fall in the middle of a save.
func (u usage) staysFlat(s *sandbox) {
	for name, samples := range u {
		quarter := len(samples) / 4
		early, late := slices.Min(samples[quarter:2*quarter]), slices.Min(samples[3*quarter:])
		s.t.Logf("%s: %d early, %d late, %d at most", name, early, late, slices.Max(samples))
		if late > early+early/4+4 {
			s.t.Errorf("the %s rose: %v", name, samples)
		}
	}
}

// strike gives the gang one of five faults in turn. The agent of the executor with this number lasts through all.
func (c *command) strike(turn int, status api.Status, lasting int) (undo func()) {
	s := c.s
	victim := status.Executors[1-lasting]
	switch turn % 5 {
	case 0:
		s.signal(status.Executors[lasting].Ranks[0].PID, syscall.SIGKILL)
	case 1:
		s.signal(victim.Ranks[0].PID, syscall.SIGTERM)
	case 2:
		s.signal(s.ancestor(victim.Ranks[0].PID, "preloader"), syscall.SIGKILL)
	case 3:
		s.signal(status.Executors[lasting].Ranks[0].PID, syscall.SIGSEGV)
	default:
		return s.occupyUrgentQueueWith(1, 128, 7)
	}
	return func() {}
}

func TestLongSoak(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK"), "5m"))
	s.NoError(err)
	// The script makes a step of 24 rows each second.
	rows := 24 * int((length + waitLimit).Seconds())
	// Each executor all but fills a node.
	const flags = "--num-executors 1:2 --executor-cores 7 --max-restarts 6 --set recovery.restart_window=1m"
	c := s.resizesOnYARN(length+4*waitLimit, flags, rows, "steady")
	c.awaitWorld(2)
	// YARN preempts the newest container, so the executor that outlasts one preemption outlasts all.
	release := s.occupyUrgentQueueWith(1, 128, 7)
	status := c.awaitWorld(1)
	lasting := slices.IndexFunc(status.Executors, func(e api.ExecutorStatus) bool { return e.State == "running" })
	release()
	status = c.awaitWorld(2)
	driver, agent := status.Driver.PID, status.Executors[lasting].PID

	used := usage{}
	faults := 0
	for began := time.Now(); time.Since(began) < length; {
		time.Sleep(time.Until(began.Add(time.Duration(faults) * faultInterval)))
		attempt := status.Groups[0].Attempt
		undo := c.strike(faults, s.status(), lasting)
		faults++
		c.awaitStatus("another attempt", func(status api.Status) bool { return status.Groups[0].Attempt > attempt })
		undo()
		status = c.awaitWholeGang()
		used.record(s, "driver", driver, status.Driver.Goroutines)
		used.record(s, "agent", agent, status.Executors[lasting].Goroutines)
	}
	s.open()
	c.exits(0).says(fmt.Sprintf("rows by times trained: {1: %d}, step sizes: {24}", rows))
	t.Logf("%d faults in %v: %v", faults, length, s.status().Causes)
	used.staysFlat(s)
}

// awaitWholeGang waits until every executor trains, and a save of the present attempt is committed.
func (c *command) awaitWholeGang() api.Status {
	commits := -1
	return c.awaitStatus("the whole gang", func(status api.Status) bool {
		isIdle := func(e api.ExecutorStatus) bool { return e.State != "running" || len(e.Ranks) == 0 }
		if slices.ContainsFunc(status.Executors, isIdle) || commits < 0 {
			commits = status.Commits.Count
		}
		return status.Commits.Count > commits
	})
}
