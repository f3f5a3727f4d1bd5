//go:build full

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// executorJVM is in the command line of an executor's JVM.
const executorJVM = "CoarseGrainedExecutorBackend"

// slowTraining leaves the CPU to the JVMs while it waits for the gate.
func (s *sandbox) slowTraining() []string { return words("train.py --pace 0.2 --until", s.gate()) }

// holdLifeline lets an agent outlive its container, as on a busy node, and see YARN remove its folder.
func (s *sandbox) holdLifeline(agent int) (release func()) {
	lifeline, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/0", s.ancestor(agent, " agent")), os.O_WRONLY, 0)
	s.NoError(err)
	release = func() { _ = lifeline.Close() }
	s.t.Cleanup(release)
	return release
}

func TestAGangOnYARNSurvivesPreemptionAndTheLossOfAnExecutor(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	c := s.submit(s.onYARN("cluster"), "--num-executors 2", s.slowTraining())
	status := c.preempt(c.awaitTraining(0))
	s.Equal(map[api.FailureKind]int{api.FailPreempted: 1}, status.Causes)
	s.Zero(status.Restarts, "preemption costs nothing of the budget")

	c.loseExecutor(status, 0, syscall.SIGKILL)
	s.open()
	c.exits(0).says("at no cost to the budget").resumedTogether(2, 2)
	s.NotContains(c.output(), "Spark could not")
}

func TestLongAGangOnYARNSurvivesAFrozenExecutorAndABadHost(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	c := s.submit(s.onYARN("cluster"), "--num-executors 2 --set recovery.heartbeat_timeout=20s", s.slowTraining())
	status := c.awaitTraining(0)

	// With two hosts, one has lost an executor twice after three losses at the latest.
	losses := map[string]int{}
	badHost := ""
	for signal := syscall.SIGSTOP; badHost == ""; signal = syscall.SIGKILL {
		onFailedHost := func(e api.ExecutorStatus) bool { return losses[e.Host] > 0 }
		victim := max(0, slices.IndexFunc(status.Executors, onFailedHost))
		host := status.Executors[victim].Host
		status = c.loseExecutor(status, victim, signal)
		losses[host]++
		if losses[host] == 2 {
			badHost = host
			s.NotEqual(badHost, status.Executors[victim].Host)
		}
	}
	s.Equal(badHost, s.yarnAttempts(status.ApplicationID)[0].BlacklistedNodes)
	s.Contains(status.Recovered[0].Message, "no heartbeat for 20s")

	s.open()
	c.exits(0).says(badHost+" has failed twice").resumedTogether(2, status.Restarts)
	s.NotContains(c.output(), "Spark could not")
}

// preempt has YARN take an executor away for another queue, and waits until the gang trains again.
func (c *command) preempt(status api.Status) api.Status {
	s := c.s
	for _, executor := range status.Executors {
		releaseLifeline := s.holdLifeline(executor.PID)
		defer releaseLifeline()
	}
	releaseQueue := s.occupyUrgentQueue()
	c.awaitStatus("a loss", func(status api.Status) bool { return len(status.Recovered) > 0 })
	releaseQueue()
	return c.awaitTraining(0)
}

// loseExecutor freezes a whole container with SIGSTOP, or kills its JVM with SIGKILL. It waits until the gang trains
// again, which must be with the other executor's agent as it was.
func (c *command) loseExecutor(before api.Status, index int, signal syscall.Signal) api.Status {
	s := c.s
	victim := before.Executors[index]
	s.signal(s.ancestor(victim.PID, executorJVM), signal)
	if signal == syscall.SIGSTOP {
		s.signal(victim.PID, signal)
		s.signal(victim.Ranks[0].PID, signal)
	}
	after := c.awaitTraining(before.Restarts + 1)
	loss := after.Recovered[len(after.Recovered)-1]
	s.Equal(api.FailExecutorLost, loss.Kind)
	s.Equal(victim.Host, loss.Host)
	s.Equal(before.Executors[1-index].PID, after.Executors[1-index].PID)
	return after
}

func TestLongYARNsMemoryKillNamesTheSetting(t *testing.T) {
	s := clusterSandbox(t)
	s.write("hog.py", `
import os, sys, time
print("waiting")
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
held = []
# Like a script at work, it fails as soon as YARN removes the container's folder.
while os.stat(__file__):
    if len(held) < 512:
        held.append(b"x" * (4 << 20))
    time.sleep(0.002)
`)
	c := s.submit(s.onYARN("cluster"), "--executor-memory 256m --max-restarts 0 --no-python python hog.py", s.gate())
	c.await("[rank 0] waiting")
	s.holdLifeline(s.status().Executors[0].PID)
	s.open()
	c.exits(1)
	failure := s.status().Failure
	s.Equal(api.FailOutOfMemory, failure.Kind)
	s.Regexp(`YARN killed executor 0 on \S+ for exceeding its memory \(.*\)`, failure.Message)
	s.Regexp(`Raise resources.memory \(--executor-memory\) from 256 MiB to \dg`, failure.Remedy)
	s.Contains(c.lastScreen(), failure.Message)
	s.Contains(c.lastScreen(), failure.Remedy)
}

func TestLongYARNsNextAttemptContinuesTheRun(t *testing.T) {
	s := clusterSandbox(t)
	c := s.submit(s.onYARN("cluster"), "--nproc-per-node 2", s.slowTraining())
	first := c.awaitTraining(0)
	s.signal(s.ancestor(first.Driver.PID, "ApplicationMaster"), syscall.SIGKILL)
	second := c.awaitTraining(1)
	s.Equal(first.Run, second.Run)
	s.Equal(2, second.Driver.Epoch)
	s.NotContains(s.processes(), first.Executors[0].Ranks[0].PID)
	s.open()
	c.exits(0).says("was lost", "done at").resumedTogether(2, 1)
	s.endedInYARN("SUCCEEDED")
	s.run("checkpoints", "verify")
}

func (s *sandbox) nodeWithoutDriver(status api.Status) (host, daemon string) {
	if strings.Contains(s.processes()[status.Driver.PID], "nodemanager1") {
		return "127.0.0.3", "nodemanager2"
	}
	return "127.0.0.2", "nodemanager1"
}

func TestLongAGangOnTwoNodeManagersSurvivesOne(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	// Two executors of this size cannot share a node.
	const spread = "--num-executors 2 --executor-cores 5 --env OMP_NUM_THREADS=1"
	c := s.submit(s.onYARN("cluster"), spread, "--set recovery.heartbeat_timeout=20s", s.slowTraining())
	status := c.awaitTraining(0)
	s.ElementsMatch([]string{"127.0.0.2", "127.0.0.3"}, []string{status.Executors[0].Host, status.Executors[1].Host})

	// The node without the driver goes down with all that runs on it, and comes back empty.
	host, daemon := s.nodeWithoutDriver(status)
	s.killDaemon(daemon)
	for _, executor := range status.Executors {
		if executor.Host == host {
			s.signal(s.ancestor(executor.PID, executorJVM), syscall.SIGKILL)
		}
	}
	loss := c.awaitStatus("the loss", func(status api.Status) bool { return len(status.Recovered) > 0 }).Recovered[0]
	s.Equal(api.FailExecutorLost, loss.Kind)
	s.Equal(host, loss.Host)
	hadoop(t, "start", daemon)
	c.awaitTraining(1)
	s.open()
	c.exits(0).resumedTogether(2, 1)
}
