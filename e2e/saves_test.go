//go:build full

package e2e

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestNoWayOfSavingInTheBackgroundTearsACheckpoint(t *testing.T) {
	s := parallelSandbox(t)
	ways := strings.Fields("thread pool process dcp optimizers marker")
	s.windowsJob("background.py", len(ways), 1, ways...)
	_, c := s.allWindows("background", len(ways))
	for _, way := range ways {
		files := "model.pt=1 optimizer.pt=1"
		switch way {
		case "dcp":
			files = "1/.metadata 1/__0_0.distcp"
		case "marker":
			files = "_SUCCESS " + files
		}
		c.says(way + " resumed with " + files + "\n")
	}
}

func TestLongSeveralOptimizersMakeOneStepAndEachIsProgress(t *testing.T) {
	s := sleepingSandbox(t)
	s.write("rounds.py", `
import time, torch, torchwick
optimizers = [torch.optim.SGD([torch.ones(1, requires_grad=True)], 1) for _ in range(16)]
for pace in (0, 0, 0.5):
    for optimizer in optimizers:
        optimizer.step()
        time.sleep(pace)
torchwick.save({})
`)
	s.submit(shortHangTimeout, "--max-restarts 0 rounds.py").exits(0)
	s.EqualValues(3, s.lastCheckpoint().Step)
}

// workersAreCountedAndSaved takes the arguments of spawner.py.
func (s *sandbox) workersAreCountedAndSaved(args string) {
	s.submit("--max-restarts 1 spawner.py", args).exits(0).says("worker 0 starts at 20", "worker 1 starts at 20")
	s.EqualValues(30, s.lastCheckpoint().Step)
}

func TestLongWorkersThatAScriptForksAreCountedAndSaved(t *testing.T) {
	parallelSandbox(t).workersAreCountedAndSaved("fork sdk")
}

func TestLongWorkersThatAScriptSpawnsAreCountedAndSaved(t *testing.T) {
	parallelSandbox(t).workersAreCountedAndSaved("spawn")
}

func TestLongAShardedStateIsSavedWhole(t *testing.T) {
	s := parallelSandbox(t)
	s.submit("--num-executors 2 shards.py").exits(0)
	s.submit("--resume --nproc-per-node 2 shards.py").exits(0).
		says("[rank 0] loaded [0.0, 1.0, 2.0, 3.0] [0.0]", "[rank 1] loaded [0.0, 1.0, 2.0, 3.0] [1.0]")
}

// saveGivesBackWhatTorchSaveDoes runs the SDK's property test with that Python.
func (s *sandbox) saveGivesBackWhatTorchSaveDoes(python string) {
	s.setenv("PYTHONPATH="+filepath.Join(root, "executor", "sdk"), "OMP_NUM_THREADS=1")
	s.exec(python, "-B", "-m", "unittest", "test_fidelity").exits(0).says("Ran 3 tests")
}

func TestSaveGivesBackWhatTorchSaveDoes(t *testing.T) {
	parallelSandbox(t).saveGivesBackWhatTorchSaveDoes("python")
}

func TestLongSaveGivesBackWhatTheOldestTorchSaveDoes(t *testing.T) {
	parallelSandbox(t).saveGivesBackWhatTorchSaveDoes(filepath.Join(root, ".tools", "oldest", "bin", "python"))
}

func TestACheckpointBlockWaitsForAnAsynchronousSave(t *testing.T) {
	s := parallelSandbox(t)
	s.sdkScript("", `
import threading
with torchwick.checkpoint() as folder:
    threading.Timer(0.3, (folder / "model").write_text, ["weights"]).start()
`).exits(0)
	s.Equal("weights", s.read(filepath.Join(s.lastCheckpoint().URI, "model")))
}

func TestLongAWindowThatRestartsBeforeItsFirstSaveLoadsItsParent(t *testing.T) {
	s := parallelSandbox(t)
	s.windowsJob("early.py", 2, 10)
	s.write("early.py", `
import glob, os, pathlib, sys, time, torchwick
hours, folder = torchwick.load() or [], pathlib.Path(os.environ["TORCHWICK_CHECKPOINT_DIR"])
if os.environ["TORCHWICK_START"] == "warm":
    (folder / "_SUCCESS").touch()
    while not glob.glob(os.environ["E2E_SANDBOX"] + "/*/early/runs/*/checkpoints/*T0001Z*"):
        time.sleep(0.02)
    os.kill(os.getpid(), 9)
torchwick.save(hours := [*hours, sys.argv[1]])
torchwick.report(auc=1)
print("has", *hours)
`)
	status, c := s.allWindows("early", 2)
	s.Equal(1, status.Restarts)
	c.says("has 00 01")
}

func TestLongRetentionThatCannotFinishDecidesNothing(t *testing.T) {
	s := sleepingSandbox(t)
	release := make(chan struct{})
	defer close(release)
	s.beforeWrites(`-c1 .*trash-`, func() { <-release })
	c := s.sdkScript("--set checkpoints.keep=1 --set recovery.store_timeout=6s", `
for step in range(1, 21):
    with torchwick.checkpoint(step=step) as folder:
        (folder / "model").write_text(str(step))
    torchwick.load_folder()
`)
	c.exits(0).says("retention has not finished")
	s.Len(s.checkpoints(), 2, "the one that cannot be removed, and the newest")
}
