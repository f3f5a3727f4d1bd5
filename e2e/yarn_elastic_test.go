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

// resizesOnYARN submits resizes.py, with a table of so many rows in HDFS.
func (s *sandbox) resizesOnYARN(limit time.Duration, flags string, rows int, options ...string) *command {
	s.writePartition("../ids/part-0", rows)
	table := freshHDFS(s.t)
	s.copyToHDFS(filepath.Join(s.top, "ids"), table)
	job := words(s.onYARN("cluster"), flags, "--env OMP_NUM_THREADS=1 --set", "data.path="+table, "resizes.py", rows)
	return s.execWithin(limit, words([]string{s.binary, "--store", s.store}, "submit", job, options)...)
}

// fillsTheNodes has two executors take six of each node's eight cores, and the driver two more on one of them.
const fillsTheNodes = "--num-executors 2:4 --executor-cores 3 --conf spark.driver.cores=2"

func TestLongChaosOfAnElasticGang(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	t.Cleanup(s.restartDaemons)
	c := s.resizesOnYARN(4*waitLimit, fillsTheNodes+" --max-restarts 0", elasticRows)
	c.awaitWorld(4)

	// The first container takes the two cores that are free, and each of the others those of an executor.
	s.occupyUrgentQueueWith(1, 128, 2)
	releases := []func(){s.occupyUrgentQueueWith(1, 128, 3), s.occupyUrgentQueueWith(1, 128, 3)}
	c.awaitWorld(2)
	releases[0]()
	c.awaitWorld(3)
	releases[1]()
	status := c.awaitWorld(4)
	s.Positive(status.Causes[api.FailPreempted])
	s.Len(status.Causes, 1)

	host, daemon := s.nodeWithoutDriver(status)
	s.killDaemonOf(sharedCluster(t), daemon)
	for _, executor := range status.Executors {
		if executor.Host == host {
			s.signal(s.ancestor(executor.PID, executorJVM), syscall.SIGKILL)
		}
	}
	c.awaitWorld(2)

	status = c.trainedEachRowOnce("[4, ")
	s.Contains(c.stdout(), "2, 3, 4, 2]")
	s.Zero(status.Restarts)
	s.endedInYARN("SUCCEEDED")
	s.run("checkpoints", "verify")
	for _, name := range s.walkHDFS(s.store) {
		s.NotContains(name, "upload-")
	}
}

// The cluster allows an application two attempts, as most do.
func TestLongARunOutlivesYARNsLimitOnAttempts(t *testing.T) {
	s := clusterSandbox(t)
	// awaitIdle looks into the checkpoints' folders.
	s.store = filepath.Join(s.top, "store")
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
	// A package starts without executors, so a new application master does not know by itself how many to ask for.
	s.chainJob(0)
	withoutGate, _, _ := strings.Cut(chainJob, "gate:")
	s.write("job.yaml", strings.Replace(withoutGate, `chain.py, "{hour}"`, "idle.py", 1))
	s.run(words("package -f job.yaml -o ../package", s.onYARN("client"))...)
	c := s.exec("../package/submit.sh", "--window", "2026-03-01T00")
	c.await("start cold")
	s.poll("a checkpoint", func() bool { return len(s.status().Checkpoints) > 0 })
	all, err := procfs.AllProcs()
	s.NoError(err)
	master := slices.IndexFunc(all, func(process procfs.Proc) bool {
		line := commandLine(process)
		return s.owns(process) && strings.Contains(line, "ExecutorLauncher") && !strings.Contains(line, "bash")
	})
	s.signal(all[master].PID, syscall.SIGKILL)
	c.await("start resume")
	c.openAndSucceed()
}
