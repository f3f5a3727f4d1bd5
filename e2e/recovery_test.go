//go:build full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// resumedTogether checks that each attempt after the first started all its ranks at one step.
func (c *command) resumedTogether(ranks, restarts int) {
	c.s.t.Helper()
	starts := regexp.MustCompile(`start resume at \d+`).FindAllString(c.stdout(), -1)
	c.s.Len(starts, ranks*restarts)
	for i, start := range starts {
		c.s.Equal(starts[i-i%ranks], start)
	}
}

func TestLongAGangSurvivesAnAgentAndAPreloader(t *testing.T) {
	s := parallelSandbox(t)
	c := s.submit(quickLoss, "--num-executors 2 --nproc-per-node 2 train.py --until", s.gate())
	status := c.awaitTraining(0)
	survivor := status.Executors[0].PID
	s.Equal(3, status.Executors[1].Ranks[1].Rank)

	s.signal(status.Executors[1].PID, syscall.SIGKILL)
	status = c.awaitTraining(1)
	s.signal(s.ancestor(status.Executors[1].Ranks[0].PID, "preloader"), syscall.SIGKILL)
	status = c.awaitTraining(2)

	s.Equal(survivor, status.Executors[0].PID)
	s.Equal(api.FailExecutorLost, status.Recovered[0].Kind)
	s.Equal(1, *status.Recovered[0].Executor)
	s.open()
	c.exits(0).resumedTogether(4, 2)
	s.NotContains(c.output(), "by peer")
}

func TestAnExecutorThatIsOrphanedFrozenOrWipedIsReplaced(t *testing.T) {
	s := sleepingSandbox(t)
	c := s.submit(quickLoss, withoutTorch, "--num-executors 2 --nproc-per-node 2 idle.py")
	status := c.awaitIdle(0)
	survivor := status.Executors[0].PID

	s.signal(s.ancestor(status.Executors[1].PID, " agent"), syscall.SIGKILL)
	frozen := c.awaitIdle(1).Executors[1].PID
	s.signal(frozen, syscall.SIGSTOP)
	c.await("no heartbeat")
	s.signal(frozen, syscall.SIGCONT)
	status = c.awaitIdle(2)
	s.Equal(survivor, status.Executors[0].PID)

	// YARN removes a container's folder before it ends the container's processes.
	code, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", status.Executors[0].Ranks[0].PID))
	s.NoError(err)
	s.NoError(os.Rename(filepath.Dir(code), filepath.Join(s.top, "wiped")))
	c.awaitIdle(3)
	s.open()
	c.exits(0).resumedTogether(4, 3)

	recovered := s.recoveredFrom(api.FailExecutorLost, api.FailExecutorLost, api.FailExecutorLost)
	for i, executor := range []int{1, 1, 0} {
		s.Equal(executor, *recovered[i].Executor)
	}
	s.Contains(recovered[2].Message, "its working folder was removed")
}

func TestRanksKilledTogetherAreOneEvent(t *testing.T) {
	s := parallelSandbox(t)
	c := s.submit(withoutTorch, "--max-restarts 0 --num-executors 2 --nproc-per-node 2 idle.py")
	executor := c.awaitIdle(0).Executors[1]
	// The agent is frozen meanwhile, so that it cannot stop the second rank for the end of the first.
	s.signal(executor.PID, syscall.SIGSTOP)
	for _, rank := range executor.Ranks {
		s.signal(rank.PID, syscall.SIGKILL)
	}
	s.signal(executor.PID, syscall.SIGCONT)
	failure := c.failsWith(api.FailSignal)
	s.Equal(1, *failure.Executor)
	s.Nil(failure.Rank, "no single rank is to blame")
	s.Regexp(`OOM kills in its cgroup: 0; peak memory of the ranks: [\d.]+ MiB`, failure.Message)
	s.Contains(c.lastScreen(), failure.Message)
}

func TestAReplacedDriverChangesNothing(t *testing.T) {
	s := sleepingSandbox(t)
	s.setenv("FAKESPARK_ATTEMPTS=3")
	c := s.submit(quickLoss, withoutTorch, "--nproc-per-node 2 idle.py")
	s.signal(c.awaitIdle(0).Driver.PID, syscall.SIGKILL)
	frozen := c.awaitIdle(1).Driver.PID
	s.signal(frozen, syscall.SIGSTOP)
	c.awaitIdle(2)
	s.signal(frozen, syscall.SIGCONT)
	c.until("the old driver's end", func() bool { return s.processes()[frozen] == "" })
	s.open()
	c.exits(0).resumedTogether(2, 2)
	s.recoveredFrom(api.FailDriverLost, api.FailDriverLost)
	s.Equal(3, s.status().Driver.Epoch)
	s.run("checkpoints", "verify")
}

// trainUntilCommits counts commits and not saves, which give way to newer ones when the store is slow.
func (s *sandbox) trainUntilCommits(count int, job string) *command {
	s.t.Helper()
	c := s.submit(job, "--until", s.gate())
	c.until("enough commits", func() bool { return strings.Count(c.output(), "committed checkpoint") >= count })
	s.open()
	return c.exits(0)
}

func TestADamagedCheckpointGivesWayToTheOneBefore(t *testing.T) {
	s := parallelSandbox(t)
	s.write("save.py", `
import itertools, os, pathlib, sys, time
folder = pathlib.Path(os.environ["TORCHWICK_CHECKPOINT_DIR"])
for step in itertools.takewhile(lambda _: not os.path.exists(sys.argv[2]), itertools.count(1)):
    (folder / "_SUCCESS").unlink(missing_ok=True)
    (folder / "model.pt").write_text("weights" * step * 10)
    (folder / "step").write_text(str(step))
    (folder / "_SUCCESS").touch()
    time.sleep(0.3)
`)
	s.trainUntilCommits(4, withoutTorch+" --name train save.py")
	all := s.checkpoints()
	s.Len(all, 3, "retention")
	s.exec("truncate", "--size", "10", filepath.Join(all[2].URI, "model.pt")).exits(0)

	s.write("show.sh", `echo "starts $TORCHWICK_START at $(cat "$TORCHWICK_CHECKPOINT_DIR/step")."`)
	before := fmt.Sprintf("starts warm at %s.", s.read(filepath.Join(all[1].URI, "step")))
	c := s.submit("--name train --resume --num-executors 2 --no-python sh show.sh").exits(0)
	c.says("[rank 0] "+before, "[rank 1] "+before)
	s.Contains(s.recoveredFrom(api.FailDamaged)[0].Message, "it has 10 bytes")
	s.Zero(s.status().Restarts)

	c = s.submit("--name train --resume="+all[2].ID, "--no-python sh show.sh")
	s.Contains(c.failsWith(api.FailDamaged).Message, "it has 10 bytes")
	s.NotContains(c.output(), "starts warm")
}

// nothingSurvivesTheEndOf ends a run that has a stubborn rank, by a signal to one of its processes or to nobody.
func (s *sandbox) nothingSurvivesTheEndOf(victim, flags string) {
	c := s.submit("--set recovery.stop_grace=1s --max-restarts 0 --nproc-per-node 2", flags, "idle.py stubborn")
	status := c.awaitIdle(0)
	agent := status.Executors[0].PID
	s.Contains(fmt.Sprint(s.processes()), "sleep 600")
	segment := fmt.Sprintf("/dev/shm/torch_%d_1_1", status.Executors[0].Ranks[1].PID)
	s.FileExists(segment)
	processes := s.processes()
	if flags != withoutTorch {
		s.FileExists(openMPMark(status.Executors[0].Ranks[1].PID))
	}
	switch victim {
	case "nobody":
		s.open()
		c.exits(0)
	case "submit":
		s.signal(c.process.Process.Pid, syscall.SIGTERM)
		c.exits(143)
	default:
		pids := map[string]int{
			"agent":              agent,
			"the agent's parent": s.ancestor(agent, " agent"),
			"driver":             status.Driver.PID,
			"spark":              s.ancestor(agent, "spark-submit"),
		}
		s.signal(pids[victim], syscall.SIGKILL)
		c.exits(3)
	}
	s.nothingSurvives()
	s.NoFileExists(segment)
	for pid := range processes {
		s.NoFileExists(openMPMark(pid))
	}
}

// openMPMark is the file that the pinned torch's OpenMP makes for each process.
func openMPMark(pid int) string {
	return fmt.Sprintf("/dev/shm/__KMP_REGISTERED_LIB_%d_%d", pid, os.Getuid())
}

var endsOfARun = []string{"nobody", "submit", "agent", "the agent's parent", "driver", "spark"}

func TestNothingSurvivesHoweverARunEnds(t *testing.T) {
	plainLanes.enter(t)
	for _, victim := range endsOfARun {
		t.Run(victim, func(t *testing.T) { newSandbox(t).nothingSurvivesTheEndOf(victim, withoutTorch) })
	}
	t.Run("agent of forked ranks", func(t *testing.T) { newSandbox(t).nothingSurvivesTheEndOf("agent", "") })
}

func TestLongNoForkedRankSurvivesHoweverARunEnds(t *testing.T) {
	plainLanes.enter(t)
	for _, victim := range endsOfARun {
		t.Run(victim, func(t *testing.T) { newSandbox(t).nothingSurvivesTheEndOf(victim, "") })
	}
}

func TestLongAScriptThatSavesAfterEveryStepIsCommitted(t *testing.T) {
	s := parallelSandbox(t)
	c := s.submit("--nproc-per-node 2 train.py --save-every 1 --steps 40 --fault kill:1:30:0").exits(0)
	s.True(strings.Contains(c.stdout(), "start resume at 29 "), "the save before the last step was lost")
}

func TestLongTheLastSaveWaitsForARankThatStepsAfterItsPeerHasExited(t *testing.T) {
	s := parallelSandbox(t)
	s.write("late.py", `
import os, pathlib, time, torch
rank, out = os.environ["RANK"], pathlib.Path(os.environ["TORCHWICK_CHECKPOINT_DIR"])
first = out / "part0"
while rank == "1" and (not first.exists() or os.path.exists("/proc/" + first.read_text())):
    time.sleep(0.02)
torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1).step()
time.sleep(int(rank))
(out / f"part{rank}").write_text(str(os.getpid()))
`)
	s.submit("--nproc-per-node 2 late.py").exits(0)
	all := s.checkpoints()
	s.Len(all, 1, "half a save was committed")
	s.EqualValues(1, all[0].Step)
}
