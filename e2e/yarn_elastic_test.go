//go:build full

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"torchwick/bridge/api"
)

// Each node has 8 cores. With three cores to an executor, a node holds two and has room for the driver.
const twoToANode = "--executor-cores 3 --env OMP_NUM_THREADS=1"

func TestLongChaosOfAnElasticGang(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	t.Cleanup(s.restartDaemons)
	s.writePartition("../ids/part-0", elasticRows)
	table := freshHDFS(t)
	s.copyToHDFS(filepath.Join(s.top, "ids"), table)
	c := s.submit(s.onYARN("cluster"), twoToANode, "--num-executors 2:4 --max-restarts 0 --set", "data.path="+table,
		"resizes.py", elasticRows)
	status := c.awaitWorld(4)

	// The node without the driver goes down with all that runs on it.
	host, daemon := "127.0.0.2", "nodemanager1"
	if strings.Contains(s.processes()[status.Driver.PID], daemon) {
		host, daemon = "127.0.0.3", "nodemanager2"
	}
	s.killDaemonOf(sharedCluster(t), daemon)
	for _, executor := range status.Executors {
		if executor.Host == host {
			s.signal(s.ancestor(executor.PID, executorJVM), syscall.SIGKILL)
		}
	}
	c.awaitWorld(2)

	// It comes back, but another queue has taken the room of one executor.
	release := s.occupyUrgentQueueWith(1, 128, 3)
	hadoop(t, "start", daemon)
	c.awaitWorld(3)
	release()
	c.awaitWorld(4)

	release = s.occupyUrgentQueueWith(3, 128, 3)
	c.awaitStatus("a preemption", func(status api.Status) bool { return status.Causes[api.FailPreempted] > 0 })
	release()
	c.awaitWorld(4)

	status = c.trainedEachRowOnce("[4, 2, 3, 4")
	s.Zero(status.Restarts)
	s.endedInYARN("SUCCEEDED")
	s.run("checkpoints", "verify")
	s.NotContains(s.listHDFS(strings.TrimSuffix(status.URI, "/")), "staging")
}

// The cluster allows an application two attempts, as most do.
func TestLongARunOutlivesYARNsLimitOnAttempts(t *testing.T) {
	s := clusterSandbox(t)
	c := s.submit(s.onYARN("cluster"), withoutTorch, "idle.py")
	for lost := range 3 {
		status := c.awaitIdle(lost)
		// YARN forgets a failure after 15 seconds.
		time.Sleep(15 * time.Second)
		s.signal(s.ancestor(status.Driver.PID, "ApplicationMaster"), syscall.SIGKILL)
	}
	s.Equal(4, c.awaitIdle(3).Driver.Epoch)
	c.openAndSucceed()
	s.endedInYARN("SUCCEEDED")
}

func TestLongInClientModeANewApplicationMasterAsksForTheExecutors(t *testing.T) {
	s := clusterSandbox(t)
	s.chainJob(0)
	s.write("job.yaml", strings.Replace(chainJob, `chain.py, "{hour}"`, "idle.py", 1))
	c := s.submit(s.onYARN("client"), withoutTorch, "idle.py")
	c.awaitIdle(0)
	all, err := procfs.AllProcs()
	s.NoError(err)
	master := slices.IndexFunc(all, func(process procfs.Proc) bool {
		line := commandLine(process)
		return s.owns(process) && strings.Contains(line, "ExecutorLauncher") && !strings.Contains(line, "bash")
	})
	s.signal(all[master].PID, syscall.SIGKILL)
	c.awaitIdle(1)
	c.openAndSucceed()
}
