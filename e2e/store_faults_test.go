//go:build full

package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"torchwick/bridge/api"
)

// beforeWrites calls each before every write to the store that matches, which waits for it.
func (s *sandbox) beforeWrites(pattern string, each func()) {
	s.binary = racingBinary()
	listener, err := net.Listen("unix", filepath.Join(s.top, "tripwire"))
	s.NoError(err)
	s.setenv("TORCHWICK_TRIPWIRE=" + listener.Addr().String())
	var served sync.WaitGroup
	s.t.Cleanup(func() {
		_ = listener.Close()
		served.Wait()
	})
	matches := regexp.MustCompile(pattern)
	served.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			served.Go(func() {
				defer conn.Close()
				name, _ := bufio.NewReader(conn).ReadString('\n')
				if matches.MatchString(name) {
					each()
				}
			})
		}
	})
}

const savesOnRequest = `
folder = torchwick.load_folder()
step = int((folder / "part-0").read_text()) if folder else 0
assert not folder or (folder / "part-1").read_text() == str(step)
while not os.path.exists(os.environ["E2E_SANDBOX"] + "/gate"):
    if os.path.exists(f"{os.environ['E2E_SANDBOX']}/save-{step + 1}"):
        step += 1
        with torchwick.checkpoint(step=step) as folder:
            (folder / f"part-{rank}").write_text(str(step))
    time.sleep(0.02)
`

// killAtEveryWrite asks for one save after another, and kills the victim at a later write of each.
func (s *sandbox) killAtEveryWrite(victim func(status api.Status, executor int) int) {
	var countdown, pid atomic.Int64
	s.beforeWrites(`upload-|/checkpoints/`, func() {
		if countdown.Add(-1) == 0 && s.processes()[int(pid.Load())] != "" {
			_ = syscall.Kill(int(pid.Load()), syscall.SIGKILL)
		}
	})
	s.setenv("FAKESPARK_ATTEMPTS=99")
	c := s.sdkScript("--num-executors 2 --max-restarts 99 --set checkpoints.keep=1", savesOnRequest)
	for step, kills := 0, 0; ; step++ {
		status := c.awaitStatus("the save, and the recovery", func(status api.Status) bool {
			running := !slices.ContainsFunc(status.Executors, func(e api.ExecutorStatus) bool {
				if e.State != "running" || len(e.Ranks) == 0 {
					return true
				}
				return e.Ranks[0].PID == int(pid.Load()) && countdown.Load() <= 0
			})
			last := len(status.Checkpoints) - 1
			saved := step == 0 || last >= 0 && status.Checkpoints[last].Step == int64(step)
			recovered := status.Restarts == kills || countdown.Load() > 0 && last == 0
			return len(status.Executors) == 2 && running && saved && recovered
		})
		if step > 0 {
			s.run("checkpoints", "verify")
		}
		if countdown.Swap(0) > 0 {
			s.Greater(step, 12, "the steps of an upload, a commit and retention")
			break
		}
		pid.Store(int64(victim(status, step%2)))
		countdown.Store(int64(step + 1))
		kills++
		s.write(fmt.Sprint("../save-", step+1), "")
	}
	s.open()
	c.exits(0)
}

func TestLongAKillAtEveryStepOfTheCommitProtocol(t *testing.T) {
	reserveCluster(t)
	// The runs mostly wait, so more of them go at once than there are cores.
	var runs sync.WaitGroup
	defer runs.Wait()
	stores := map[string]func(*testing.T) *sandbox{"folder": newSandbox, "hdfs": hdfsSandbox}
	for store, newSandbox := range stores {
		for name, victim := range map[string]func(api.Status, int) int{
			"rank":   func(status api.Status, executor int) int { return status.Executors[executor].Ranks[0].PID },
			"agent":  func(status api.Status, executor int) int { return status.Executors[executor].PID },
			"driver": func(status api.Status, _ int) int { return status.Driver.PID },
		} {
			runs.Go(func() { t.Run(name+"-"+store, func(t *testing.T) { newSandbox(t).killAtEveryWrite(victim) }) })
		}
	}
}

// trainsOnFor needs no store, without which `status` cannot find the driver.
func (c *command) trainsOnFor(duration time.Duration) {
	c.s.t.Helper()
	steps := regexp.MustCompile(`torchwick: step \d+ \([1-9]`)
	before := len(steps.FindAllString(c.output(), -1))
	began := time.Now()
	c.until("more steps", func() bool {
		return len(steps.FindAllString(c.output(), -1)) > before+1 && time.Since(began) > duration
	})
}

func (c *command) commitsAgain() {
	c.s.t.Helper()
	before := strings.Count(c.output(), "committed checkpoint")
	c.until("two more commits", func() bool { return strings.Count(c.output(), "committed checkpoint") > before+1 })
}

func TestLongFaultsOfHDFSLoseNothing(t *testing.T) {
	reserveCluster(t)
	s := hdfsSandbox(t)
	t.Cleanup(func() { hadoop(t, "dfsadmin", "-safemode", "leave") })
	c := s.submit("saver.py --save-every 50 --ballast 8 --until", s.gate())
	c.awaitTraining(0)
	failing := func(problem string) {
		before := c.awaitStatus(problem, func(status api.Status) bool {
			return strings.Contains(status.StoreError, problem)
		})
		c.awaitStatus("more steps", func(status api.Status) bool { return status.Step() > before.Step()+100 })
	}

	hadoop(t, "dfsadmin", "-safemode", "enter")
	failing("safe mode")
	hadoop(t, "dfsadmin", "-safemode", "leave")
	c.commitsAgain()

	hadoop(t, "dfsadmin", "-setSpaceQuota", "1m", s.store)
	failing("quota")
	hadoop(t, "dfsadmin", "-clrSpaceQuota", s.store)
	c.commitsAgain()

	s.killDaemon("namenode")
	s.killDaemon("namenode2")
	c.trainsOnFor(30 * time.Second)
	hadoop(t, "up")
	c.commitsAgain()

	s.open()
	c.exits(0).says(fmt.Sprintf("done at %d ", s.lastCheckpoint().Step))
	s.Zero(s.status().Restarts)
	s.run("checkpoints", "verify")

	s.NoError(os.Remove(s.gate()))
	c = s.submit("--set recovery.store_timeout=3s saver.py --until", s.gate())
	c.awaitTraining(0)
	hadoop(t, "dfsadmin", "-safemode", "enter")
	c.await("safe mode")
	s.open()
	c.exits(3).says("the last checkpoint could not be committed")
}

func TestLongADataNodeThatDiesInMidWrite(t *testing.T) {
	reserveCluster(t)
	s := hdfsSandbox(t)
	c := s.sdkScript("", `
with torchwick.checkpoint() as folder:
    (folder / "model").write_bytes(b"weights" * 45_000_000)
`)
	beingWritten := sharedCluster(t).path("datanode1", "current", "*", "current", "rbw", "blk_*.meta")
	c.until("a block being written", func() bool {
		blocks, _ := filepath.Glob(beingWritten)
		return slices.ContainsFunc(blocks, func(checksums string) bool {
			info, err := os.Stat(checksums)
			return err == nil && info.Size() > 20_000
		})
	})
	s.killDaemon("datanode1")
	c.exits(0).says("cannot be stored now")
	s.run("checkpoints", "verify")
	s.Equal(2, s.statHDFS(s.lastCheckpoint().URI+"/model").Replication)
}

func TestLongAbandonedUploadsAreRemovedDuringTheRun(t *testing.T) {
	s := parallelSandbox(t)
	held := make(chan struct{}, 100)
	release := make(chan struct{})
	s.beforeWrites(`upload-1-\d+-1/`, func() {
		held <- struct{}{}
		<-release
	})
	c := s.sdkScript("--num-executors 2", `
for step in range(1, 13):
    with torchwick.checkpoint(step=step) as folder:
        (folder / f"part-{rank}").write_text(str(step))
    time.sleep(0.1)
print("has saved")
while not os.path.exists(os.environ["E2E_SANDBOX"] + "/gate"):
    time.sleep(0.05)
`)
	<-held
	c.await("[rank 0] has saved").await("[rank 1] has saved")
	status := s.status()
	first := filepath.Join(s.store, "*", "runs", "*", "staging", "*", "upload-[01]-[12]-1")
	uploads := func() int {
		found, _ := filepath.Glob(first)
		return len(found)
	}
	s.Equal(2, uploads())
	s.signal(status.Executors[1].PID, syscall.SIGKILL)
	close(release)
	c.until("their removal", func() bool { return uploads() == 0 })
	s.open()
	c.exits(0)
	s.recoveredFrom(api.FailExecutorLost)
	s.EqualValues(12, s.lastCheckpoint().Step)
}
