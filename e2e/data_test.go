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

func TestBatchesAndIds(t *testing.T) {
	s := parallelSandbox(t)
	s.setenv("PYTHONPATH="+filepath.Join(root, "executor", "sdk"), "OMP_NUM_THREADS=1")
	s.exec("python", "-B", "-m", "unittest", "test_batches", "test_ids").exits(0).says("Ran 20 tests")
}

// writeUnevenTables writes the table "one", of a single file, and "many", of so many tiny or empty files and a large
// one, among junk.
func (s *sandbox) writeUnevenTables(files int) {
	s.exec("python", "-c", `
import os, sys, pyarrow as a, pyarrow.parquet as p
os.makedirs("../one"); os.makedirs("../many/_temporary")
p.write_table(a.table({"id": range(1001)}), "../one/part")
first = 0
for i in range(int(sys.argv[1])):
    rows = 20_000 if i == 77 else i % 3
    p.write_table(a.table({"id": a.array(range(first, first + rows), a.int64())}), f"../many/part-{i}")
    first += rows
for name in ".part-1.crc", "_temporary/part", "part._COPYING_":
    open("../many/" + name, "w").write("junk")
open("../many/000000_0", "w")
`, fmt.Sprint(files)).exits(0)
}

func TestLongEveryRowOnceThroughARestart(t *testing.T) {
	s := racingSandbox(t)
	s.writeUnevenTables(300)
	c := s.submit("--nproc-per-node 3 --set data.path=../many reader.py 512").exits(0).says("each once: True 20298")
	s.NotContains(c.output(), "plain processes")
	s.Equal(1, s.status().Restarts)
}

func TestLongEveryRowOfOneFileOrOfTenThousandOnceThroughARestart(t *testing.T) {
	s := parallelSandbox(t)
	s.writeUnevenTables(10_000)
	c := s.submit("--num-executors 3 --set data.path=../one --set checkpoints.route=driver reader.py 16")
	c.exits(0).says("each once: True 1001")
	s.NotContains(c.output(), "plain processes")
	s.submit("--nproc-per-node 3 --set data.path=../many reader.py 512").exits(0).says("each once: True 29997")
	s.Equal(1, s.status().Restarts)
}

func TestLongDataThatCannotBeTrainedOnIsNamed(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2)
	s.exec("python", "-c", `
import os, pyarrow as a, pyarrow.parquet as p
p.write_table(a.table({"id": ["1"]}), "../clicks/dt=2026-03-01/hour=00/part-1")
p.write_table(a.table({"id": [os.urandom(1 << 20) for _ in range(65)]}), "../clicks/dt=2026-03-01/hour=01/part-0")
`).exits(0)
	s.write("read.py", "import torchwick\nlist(torchwick.batches(4))")
	s.hourly("--window @0 --set command=[python,read.py]").exits(3).
		says("the column id is int64 in ", "hour=00/part-0, and string in ", "hour=00/part-1")
	s.Equal(api.FailInput, s.status().Failure.Kind)
	// Only a new lineage gets past a window that has failed.
	s.hourly("--window @1 --resume=none --set data.disk=64m").exits(3).
		says("data.disk allows 64 MiB", "Raise data.disk")
	s.submit("-f job.yaml --window 2026-03-01T07").exits(4).says("hour=07 has 0 rows")

	s.plan("02", `{"pause": true}`)
	c := s.hourly("--window @2 --resume=none").await("committed checkpoint")
	s.land("dt=2026-03-01/hour=02", "part-0", 2)
	s.signal(s.status().Executors[0].PID, syscall.SIGKILL)
	c.exits(3).says("hour=02/part-0 was replaced or removed")
	s.Equal(api.FailInput, s.status().Failure.Kind)
}

func TestTheNextWindowIsFetchedWhileThisOneTrains(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2)
	s.binary = racingBinary()
	s.plan("01", `{"pause": true}`)
	c := s.hourly("--to @2").await("01 starts")
	c.until("the rows of this window and the next, and no others", func() bool {
		held, _ := filepath.Glob(filepath.Join(s.tmp, "torchwick-*", "data", "*", "*.parquet"))
		return len(held) == 2 && strings.Contains(held[0], "T0100Z") && strings.Contains(held[1], "T0200Z")
	})
	agent := s.status().Executors[0].PID
	s.open()
	s.Equal(agent, c.gives(0, "published published published").Executors[0].PID)
}

func TestAWindowNeedsAStepOrAReportAndAFreshMetric(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2)
	const script = "script: steps.py\nargs: [\"{hour}\"]"
	s.write("job.yaml", strings.Replace(chainJob, `command: [python, chain.py, "{hour}"]`, script, 1))
	s.write("steps.py", `
import sys, torch, torchwick
optimizer, hour = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1), int(sys.argv[1])
if hour < 2:
    optimizer.step()
    torchwick.report(auc=0.7)
if hour == 1:
    optimizer.step()
torchwick.save({"hour": hour})
`)
	c := s.hourly("--to @2")
	c.gives(1, "published rejected failed")
	c.says("auc does not describe the final checkpoint", "no optimizer step and no report")
}

// Each window's driver is killed at a later write to the chain than the one before.
func TestADriverThatDiesAtAnyStepOfAWindowPublishesItOnce(t *testing.T) {
	const windows = 22
	s := chainSandbox(t)
	var want []string
	for hour := range windows {
		s.land(fmt.Sprintf("dt=2026-03-01/hour=%02d", hour), "part-0", 10)
		want = append(want, fmt.Sprintf("%02d", hour))
	}
	published := filepath.Join(s.store, "chain", "published")
	var writes, window, kills atomic.Int64
	s.beforeWrites(`/(trials|windows|published)|/publish-`, func() {
		// What a model server sees must be whole at every moment.
		versions, _ := filepath.Glob(filepath.Join(published, "*"))
		for _, version := range versions {
			_, err := os.Stat(filepath.Join(version, "lineage"))
			if err != nil {
				t.Error(err)
			}
		}
		finished, _ := filepath.Glob(filepath.Join(s.store, "chain", "windows", "*"))
		if window.Swap(int64(len(finished))) != int64(len(finished)) {
			writes.Store(0)
		}
		if writes.Add(1) == window.Load()+1 {
			for pid, argv := range s.processes() {
				if strings.Contains(argv, "torchwick-bin driver") && syscall.Kill(pid, syscall.SIGKILL) == nil {
					kills.Add(1)
				}
			}
		}
	})
	s.setenv("FAKESPARK_ATTEMPTS=99")
	s.hourly("--to @21").gives(0, strings.TrimSpace(strings.Repeat("published ", windows)))
	s.Equal(strings.Join(want, " "), s.lineage("published"))
	versions, _ := os.ReadDir(published)
	s.Len(versions, windows)
	s.Greater(kills.Load(), int64(12))
	s.Less(kills.Load(), int64(windows), "the last steps of a window were not reached")
}
