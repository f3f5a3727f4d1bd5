//go:build full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// The rules of the failure policy are tested in bridge/gang. These tests give it real faults.

// savesOnSIGTERM counts to 300, and has the usual handler. It waits at 100 until it is signalled.
const savesOnSIGTERM = `
import signal
step, is_ended = torchwick.load() or 0, []
signal.signal(signal.SIGTERM, lambda *_: is_ended.append(True))
print("starts at", step)
while step < 300 and not is_ended:
    step += 1
    if step == 100:
        print("waits")
        while not is_ended:
            time.sleep(0.02)
torchwick.save(step, step=step)
`

func TestASIGTERMFromOutsideIsAPreemption(t *testing.T) {
	s := parallelSandbox(t)
	c := s.sdkScript("--max-restarts 0", savesOnSIGTERM).await("waits")
	status := c.awaitStatus("a rank", func(status api.Status) bool { return len(status.Executors[0].Ranks) > 0 })
	s.signal(status.Executors[0].Ranks[0].PID, syscall.SIGTERM)
	c.exits(0).says("starts at 100")
	s.recoveredFrom(api.FailPreempted)
	s.EqualValues(300, s.lastCheckpoint().Step)
}

func TestLongASIGTERMIsSeenInAScriptWithoutTheSDK(t *testing.T) {
	s := parallelSandbox(t)
	s.write("plain.py", `
import os, pathlib, signal, sys, time
file = pathlib.Path(os.environ["TORCHWICK_CHECKPOINT_DIR"], "model")
if file.exists():
    sys.exit(print("goes on from", file.read_text()))
signal.signal(signal.SIGTERM, lambda *_: (file.write_text("the handler's save"), sys.exit(0)))
print("waits")
time.sleep(600)
`)
	for _, flags := range []string{"", withoutTorch} {
		c := s.submit(flags, "--max-restarts 0 plain.py").await("waits")
		status := c.awaitStatus("a rank", func(status api.Status) bool { return len(status.Executors[0].Ranks) > 0 })
		s.signal(status.Executors[0].Ranks[0].PID, syscall.SIGTERM)
		c.exits(0).says("goes on from the handler's save")
	}
}

// onFirstContainerOf has the first container of an executor run these shell commands before its agent.
func (s *sandbox) onFirstContainerOf(executor int, commands string) {
	s.write("../container", fmt.Sprintf(`#!/bin/bash
if [ "$1" = %d ] && mkdir "$E2E_SANDBOX/had-container" 2>/dev/null; then %s; fi
shift
exec "$@"
`, executor, commands))
	s.setenv("FAKESPARK_WRAP=" + filepath.Join(s.top, "container") + " #")
}

func TestLongANodeWithoutTorchIsReplaced(t *testing.T) {
	plainLanes.enter(t)
	for name, executors := range map[string]string{"fixed": "2", "elastic": "1:2"} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("../broken/torch.py", "raise ImportError('libgomp.so.1: cannot open shared object file')")
			s.onFirstContainerOf(1, `export PYTHONPATH="$E2E_SANDBOX/broken"`)
			// An elastic gang does not wait for the replacement, so the training must.
			c := s.submit("--num-executors", executors, "train.py --until", s.gate()).await("of 2 ranks")
			s.open()
			c.exits(0).says("libgomp.so.1")
			s.Equal(api.ScopeNode, s.recoveredFrom(api.FailEnvironment)[0].Scope)

			s.setenv("PYTHONPATH=" + filepath.Join(s.top, "broken"))
			failure := s.submit("--num-executors", executors, "train.py").failsWith(api.FailEnvironment)
			s.Equal(api.ScopeJob, failure.Scope)
		})
	}
}

func TestLongANodeWithAFullDiskIsReplaced(t *testing.T) {
	s := parallelSandbox(t)
	s.sdkScript("--name job", `torchwick.save(os.urandom(8_000_000))`).exits(0)
	// The small disk hides the run's staged files, so it gets a link to them.
	s.write("../small", `#!/bin/sh -e
mount --bind "$TMPDIR" "$E2E_SANDBOX/had-container"
mount -t tmpfs -o size=4m none "$TMPDIR"
ln -s "$E2E_SANDBOX"/had-container/torchwick-submit-* "$TMPDIR"
exec "$@"`)
	s.onFirstContainerOf(1, `shift; exec unshare --mount --map-root-user "$E2E_SANDBOX/small" "$@"`)
	c := s.sdkScript("--name job --resume --num-executors 2", `print("has", len(torchwick.load()))`)
	c.exits(0).says("[rank 1] has 8000000", "no space left")
	s.Equal(api.ScopeNode, s.status().Recovered[0].Scope)
}

func TestLongRestartsCountOnlyWithinTheirWindow(t *testing.T) {
	s := parallelSandbox(t)
	s.write("flaky.sh", `sleep "$1"; [ "$TORCHELASTIC_RESTART_COUNT" = 3 ] || kill -9 $$`)
	s.submit("--max-restarts 1 --set recovery.restart_window=1s --no-python sh flaky.sh 1.5").exits(0)
	c := s.submit("--max-restarts 1 --set recovery.restart_window=1h --no-python sh flaky.sh 0")
	s.Contains(c.failsWith(api.FailSignal).Verdict, "within restart_window")
}

func TestLongTheMostFilesWithLongPathsAreCommitted(t *testing.T) {
	s := parallelSandbox(t)
	s.sdkScript("", `
with torchwick.checkpoint() as folder:
    deep = folder.joinpath(*["d" * 240] * 4)
    deep.mkdir(parents=True)
    for number in range(17_000):
        (deep / f"{number:0>100}").write_text("x")
`).exits(0)
	s.Empty(s.status().Recovered)
	s.sdkScript("--resume", `print("has", len(list(torchwick.load_folder().rglob("0*"))))`).exits(0).says("has 17000")
}

func TestLongAStoreErrorInATakeoverCostsNoAttempt(t *testing.T) {
	s := parallelSandbox(t)
	s.setenv("FAKESPARK_ATTEMPTS=2")
	var isTakingOver atomic.Bool
	away := make(chan struct{})
	// Where the job's folder was there is a file, so the new driver can neither read nor write.
	folder := filepath.Join(s.store, "idle")
	s.beforeWrites(".", func() {
		if isTakingOver.Swap(false) {
			_ = os.Rename(folder, folder+"-away")
			_ = os.WriteFile(folder, nil, 0o600)
			close(away)
		}
	})
	c := s.submit(withoutTorch, "idle.py")
	driver := c.awaitIdle(0).Driver.PID
	s.signal(driver, syscall.SIGSTOP)
	isTakingOver.Store(true)
	s.signal(driver, syscall.SIGKILL)
	<-away
	s.exec("sleep", "3").exits(0)
	s.NoError(os.Remove(folder))
	s.NoError(os.Rename(folder+"-away", folder))
	s.Equal(2, c.awaitIdle(1).Driver.Epoch)
	s.open()
	c.exits(0)
}

func TestLongAMissingBlockGivesWayToTheCheckpointBefore(t *testing.T) {
	s := hdfsSandbox(t)
	const size = 1_234_567
	s.sdkScript("--name job", fmt.Sprintf(`
for length in (%d - 1, %[1]d):
    with torchwick.checkpoint() as folder:
        (folder / "model").write_bytes(b"w" * length)
    print("has saved", length)
    while not os.path.exists(os.environ["E2E_SANDBOX"] + "/gate"):
        time.sleep(0.02)
`, size)).await("committed checkpoint").openAndSucceed()
	blocks, _ := filepath.Glob(sharedCluster(t).path("datanode*/current/*/current/finalized/*/*/*"))
	removed := 0
	for _, block := range blocks {
		info, err := os.Stat(block)
		if err == nil && info.Size() == size && !strings.HasSuffix(block, ".meta") {
			s.NoError(os.Remove(block))
			removed++
		}
	}
	s.Equal(2, removed)
	for _, route := range []string{"direct", "driver"} {
		flags := "--name job --resume --set checkpoints.route=" + route
		s.sdkScript(flags, `print("has", (torchwick.load_folder() / "model").stat().st_size)`).exits(0).
			says(fmt.Sprint("has ", size-1))
	}
}

func (c *command) openAndSucceed() {
	c.s.open()
	c.exits(0)
}
