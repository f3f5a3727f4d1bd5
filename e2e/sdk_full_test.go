//go:build full

package e2e

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
)

const pipInstallInto = "python -m pip install --no-index --no-build-isolation --target"

// installPackage installs the Python package with pip, from a copy of its sources, and returns the folder. binary is
// the command that goes with it, or "none".
func (s *sandbox) installPackage(binary string) string {
	clone := filepath.Join(s.top, "clone")
	site := filepath.Join(s.top, "site")
	sources := os.DirFS(filepath.Join(root, "executor", "sdk"))
	s.NoError(os.CopyFS(filepath.Join(clone, "executor", "sdk"), sources))
	s.exec("cp", filepath.Join(root, "pyproject.toml"), filepath.Join(root, "setup.py"), clone).exits(0)
	s.exec(words("env TORCHWICK_BINARY="+binary, pipInstallInto, site, clone)...).exits(0)
	s.FileExists(filepath.Join(site, "torchwick", "py.typed"))
	return site
}

// installSDK installs it where the sandbox's Python finds it.
func (s *sandbox) installSDK() { s.setenv("PYTHONPATH=" + s.installPackage("none")) }

func TestLongTheSDKInstallsAndWorksWithNoAgent(t *testing.T) {
	s := parallelSandbox(t)
	s.installSDK()
	s.exec("python", "zoo.py", "save").exits(0).says("the zoo is whole")
}

func TestLongTheSDKWorksUnderTorchrun(t *testing.T) {
	s := parallelSandbox(t)
	s.installSDK()
	s.setenv("GLOO_SOCKET_IFNAME=lo", "TORCHWICK_CHECKPOINT_DIR=per-rank")
	// torch's own teardown of Gloo aborts a rank now and then, and here no agent guards it.
	launcherCode := os.DirFS(filepath.Join(root, "executor", "launch", "python", "_torchwick"))
	s.NoError(os.CopyFS(filepath.Join(s.dir, "_torchwick"), launcherCode))
	const guard = "import torch, _torchwick.gloo\n_torchwick.gloo.guard_teardown()\n"
	s.write("saver.py", guard+s.read(filepath.Join(s.dir, "saver.py")))
	torchrun := func(ranks int, program string) *command {
		const launcher = "python -m torch.distributed.run --standalone --local-addr 127.0.0.1"
		return s.exec(words(launcher, "--nproc-per-node", ranks, program)...)
	}
	torchrun(2, "saver.py --per-rank").exits(0)
	torchrun(2, "saver.py --per-rank --steps 25").exits(0).says("at 20 of 2 ranks", "done at 25")
	torchrun(1, "saver.py --per-rank").exits(1).says("holds the per-rank state of 2 ranks, and there are 1 now")
	saves, _ := filepath.Glob(filepath.Join(s.dir, "per-rank", "*"))
	s.Len(saves, 3)
}

func TestLongPerRankStateSurvivesKillsAnotherLayoutAndDamage(t *testing.T) {
	s := parallelSandbox(t)
	const twoExecutors = "--name saver --num-executors 2 --nproc-per-node 2"
	c := s.submit(twoExecutors, "saver.py --per-rank --ballast 1 --die 3:5 --die 0:15").exits(0)
	c.says("start resume at 5 ", "start resume at 15 ").resumedTogether(4, 2)
	s.run("checkpoints", "verify")

	// The ranks may lie on other executors, but their number must stay.
	s.trainUntilCommits(2, "--resume --nproc-per-node 4 saver.py --per-rank").says("[rank 3] start warm at 20")
	s.submit("--resume --nproc-per-node 2 saver.py --per-rank").exits(2).
		says("holds the per-rank state of 4 ranks, and this run has 2")

	// One executor finds its part of the newest save damaged, and both go back to the save before.
	all := s.checkpoints()
	state := func(checkpoint format.Checkpoint, rank int) string {
		return fmt.Sprintf("%s/rank-%d/state-00000.safetensors", checkpoint.URI, rank)
	}
	s.exec("bash", "-c", `printf x | dd of="$1" bs=1 seek=100 conv=notrunc`, "-", state(all[len(all)-1], 3)).exits(0)
	c = s.sdkScript(twoExecutors+" --resume", `
import hashlib
state = torchwick.load_folder() / f"rank-{rank}" / "state-00000.safetensors"
print("has", hashlib.sha256(state.read_bytes()).hexdigest())
`).exits(0)
	s.Contains(s.recoveredFrom(api.FailDamaged)[0].Message, "rank-3/state-00000.safetensors")
	for rank := range 4 {
		c.says(fmt.Sprintf("[rank %d] has %x", rank, sha256.Sum256([]byte(s.read(state(all[len(all)-2], rank))))))
	}
}

func TestLongDistributedCheckpointLoadsAtAnotherWorldSize(t *testing.T) {
	s := parallelSandbox(t)
	s.submit("--num-executors 2 --nproc-per-node 2 sharded.py").exits(0)
	s.FileExists(filepath.Join(s.lastCheckpoint().URI, "__3_0.distcp"))
	s.submit("--resume --nproc-per-node 3 sharded.py").exits(0).says("[rank 2] loaded 4 rows, and {'epoch': 1}")
}

// randomKillsLeaveTheWeights kills ranks, an agent and the driver, in a random order and at random moments, and
// compares the result with that of a run which is left alone.
func (s *sandbox) randomKillsLeaveTheWeights(seed uint64, scriptFlags string) {
	victims := append(slices.Repeat([]string{"rank"}, 6), "agent", "driver")
	s.setenv("FAKESPARK_ATTEMPTS=9")
	script := words("saver.py --save-every 3 --ballast 2", scriptFlags)
	c := s.submit(quickLoss, "--max-restarts 50 --num-executors 2", script, "--until", s.gate())
	random := rand.New(rand.NewPCG(seed, 0))
	for restarts, victim := range random.Perm(len(victims)) {
		status := c.awaitTraining(restarts)
		executor := status.Executors[random.IntN(2)]
		pids := map[string]int{"rank": executor.Ranks[0].PID, "agent": executor.PID, "driver": status.Driver.PID}
		time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
		s.signal(pids[victims[victim]], syscall.SIGKILL)
	}
	c.awaitTraining(len(victims))
	s.open()
	disturbed := weights.FindString(c.exits(0).output())
	s.run("checkpoints", "verify")
	steps := strings.Fields(disturbed)[2]
	s.submit("--nproc-per-node 2", script, "--steps", steps).exits(0).says(disturbed)
}

func TestLongRandomKillsLeaveTheWeightsBitIdentical(t *testing.T) {
	plainLanes.enter(t)
	for seed, flags := range []string{"", "--per-rank"} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			newSandbox(t).randomKillsLeaveTheWeights(uint64(seed), flags)
		})
	}
}

// buffered is how much the agent holds for its ranks' saves.
func buffered(agent int) (total int64) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", agent))
	seen := map[string]bool{}
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		info, err := os.Stat(descriptor)
		if err == nil && strings.Contains(target, "torchwick-buffer") && !seen[target] {
			total += info.Size()
			seen[target] = true
		}
	}
	return total
}

func TestLongSavesGiveWayWhileTheStoreLags(t *testing.T) {
	s := parallelSandbox(t)
	c := s.submit("--num-executors 2 saver.py --per-rank --save-every 1 --ballast 8 --until", s.gate())
	status := c.awaitTraining(0)
	folder := filepath.Dir(status.Checkpoints[0].URI)
	s.NoError(os.Rename(folder, folder+"-away"))
	stalled := c.awaitStatus("the store's error", func(status api.Status) bool { return status.StoreError != "" })
	c.awaitStatus("more steps", func(status api.Status) bool { return status.Step() > stalled.Step()+20 })
	for _, executor := range status.Executors {
		s.InDelta(3*8<<20, buffered(executor.PID), 1<<20)
	}
	s.open()
	c.await("done at")
	s.NoError(os.Rename(folder+"-away", folder))
	c.exits(0).says(fmt.Sprintf("done at %d ", s.lastCheckpoint().Step))
	s.LessOrEqual(s.lastCheckpoint().Number, stalled.Checkpoints[len(stalled.Checkpoints)-1].Number+2)
}

func TestLongSmallSharedMemoryGivesWayToTheDisk(t *testing.T) {
	s := parallelSandbox(t)
	output, err := exec.Command("unshare", "--mount", "--map-root-user", "true").CombinedOutput()
	if err != nil {
		s.ErrorAs(err, new(*exec.ExitError), "the test needs util-linux")
		t.Skipf("this user may not make mount namespaces: %s", output)
	}
	s.write("../small", "#!/bin/sh\nmount -t tmpfs -o size=4m none /dev/shm && exec \"$@\"\n")
	s.setenv("FAKESPARK_WRAP=unshare --mount --map-root-user " + filepath.Join(s.top, "small"))
	c := s.submit("saver.py --ballast 16 --die 0:10").exits(0).says("start resume at 10 ")
	s.Equal(1, strings.Count(c.output(), "so saves go through the disk"))
	s.run("checkpoints", "verify")
}

func TestLongAFullLocalDiskLosesNothingInSilence(t *testing.T) {
	s := parallelSandbox(t)
	// To the agent, a limit on the size of its files is a full disk.
	s.setenv("FAKESPARK_WRAP=prlimit --fsize=4000000:unlimited")
	s.write("big.sh", `ulimit -S -f unlimited
cd "$TORCHWICK_CHECKPOINT_DIR"; head -c 8000000 /dev/zero > model; touch _SUCCESS
until [ -e "$E2E_SANDBOX/gate" ]; do sleep 0.2; done`)
	for _, work := range []string{"saver.py --ballast 8 --until " + s.gate(), "--no-python bash big.sh"} {
		s.NoError(os.RemoveAll(s.gate()))
		c := s.submit("--name job", work)
		status := c.awaitStatus("the disk's error", func(status api.Status) bool {
			return strings.Contains(status.StoreError, "too large")
		})
		s.exec("prlimit", "--fsize=unlimited", "--pid", fmt.Sprint(status.Executors[0].PID)).exits(0)
		c.await("committed checkpoint")
		s.open()
		c.exits(0)
		failure := s.submit("--name job --set recovery.store_timeout=2s", work).failsWith(api.FailStore)
		s.Contains(failure.Message, "the last checkpoint")
	}
}

func TestLongAStateBeyondFourGiB(t *testing.T) {
	s := parallelSandbox(t)
	s.binary = shippedBinary()
	s.write("big.py", `
import os, sys, time, torch, torchwick
rows = (4 << 30) // 4096 + 1000
state = torchwick.load()
if state:
    table = state["table"]
    assert table.shape == (rows, 1024) and all(table[row, -1] == row for row in (0, 1 << 19, 1 << 20, rows - 1))
    print("loaded")
else:
    torchwick.save({"table": torch.arange(rows, dtype=torch.int32)[:, None].expand(rows, 1024)})
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
`)
	for _, sign := range []string{"committed checkpoint", "[rank 1] loaded"} {
		s.NoError(os.RemoveAll(s.gate()))
		c := s.submit("--resume --nproc-per-node 2 big.py", s.gate()).await(sign)
		s.Less(s.peakMemory(s.status().Executors[0].PID), uint64(100e6))
		s.open()
		c.exits(0)
	}
}
