//go:build full

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torchwick/bridge/api"
	"torchwick/bridge/measure"
)

// windowsJob writes a job with so many windows, each of one minute and with the same ids. The script gets the
// window's number and the further arguments. One `hourly` can then try many cases, and imports torch only once.
func (s *sandbox) windowsJob(script string, windows, rows int, args ...string) {
	job, err := json.Marshal(map[string]any{
		"name":   strings.TrimSuffix(script, ".py"),
		"script": script,
		"args":   append([]string{"{minute}"}, args...),
		"data":   map[string]any{"path": "../ids/{minute}"},
		"hourly": map[string]any{"start": "2026-03-01T00", "every": "1m", "wait": 0},
		"env":    map[string]string{"PARENT": "{parent_dir}"},
	})
	s.NoError(err)
	s.write("job.yaml", string(job))
	for minute := range windows {
		s.writePartition(fmt.Sprintf("../ids/%02d/part-0", minute), rows)
	}
}

// allWindows trains the windows of windowsJob, and checks that all are published.
func (s *sandbox) allWindows(name string, windows int, flags ...any) (api.Status, *command) {
	s.t.Helper()
	last := fmt.Sprintf("2026-03-01T00:%02d", windows-1)
	c := s.hourly("--to", last, "--name", name, words(flags...))
	status := c.gives(0, strings.TrimSpace(strings.Repeat("published ", windows)))
	c.says(fmt.Sprintf("%d windows: %[1]d published", windows))
	return status, c
}

// The loops of loops.py, by whether a restart can go on from their checkpoints.
var (
	resumedLoops = strings.Fields(`
		plain prefetch accumulates no_optimizer all_epochs from_saved_epoch from_next_epoch while_epochs
		with_evaluation with_a_peek two_optimizers plain_loader another_batch_size
		folder folder_from_saved_epoch folder_accumulates folder_with_a_log`)
	restartedLoops = strings.Fields(`
		hidden_epochs one_ahead one_ahead_no_optimizer thread in_memory workers workers_that_split
		saves_before_the_step averages_each_epoch unread
		folder_unread folder_log_and_unread folder_skips_by_itself folder_best_and_last folder_in_background
		folder_thread`)
)

func (s *sandbox) eachRowOnce(seed string, loops []string, flags string) (api.Status, *command) {
	s.windowsJob("loops.py", len(loops), 240, append([]string{seed}, loops...)...)
	status, c := s.allWindows("loops", len(loops), flags)
	s.Equal(len(loops), status.Restarts, "each window is killed once, and starting again is free")
	for _, loop := range loops {
		want := "started again"
		if slices.Contains(resumedLoops, loop) {
			want = "resumed"
		}
		s.Equal("{1.0: 240} "+want, s.read(filepath.Join(s.top, "result-"+loop)), loop)
	}
	return status, c
}

func TestEveryKindOfLoopTrainsEachRowOnceThroughARestart(t *testing.T) {
	s := parallelSandbox(t)
	loops := slices.Concat(resumedLoops, restartedLoops, []string{"accelerate"})
	status, c := s.eachRowOnce("1", loops, "")
	passesOf := func(loop string) []measure.Pass { return status.Windows[slices.Index(loops, loop)].Passes }
	s.Equal([]measure.Pass{{Name: "train", Rows: 720, Offered: 720}}, passesOf("plain"))
	s.Equal(measure.Pass{Name: "train", Number: 2, Rows: 240, Offered: 240}, passesOf("workers")[2])
	peek := measure.Pass{Name: "train", Number: 1, Rows: 10, Offered: 240, EndedEarly: true}
	s.Equal(peek, passesOf("with_a_peek")[0])
	c.says(
		"is read ahead of the training",
		"is read by another thread",
		"such as a DataLoader's worker",
		"is read through Accelerate",
		"save after the step",
		"written in the background",
		"ended without finishing the pass",
		"has not loaded the checkpoint",
		"passes over batches",
		"has loaded last.pt, which is not from its newest save",
		"comes back empty",
	)
}

// The long form of this test has every kind of loop.
func TestLongLoopsOnTwoExecutorsTrainEachRowOnceThroughARestart(t *testing.T) {
	loops := strings.Fields("plain from_saved_epoch folder hidden_epochs folder_unread")
	s := parallelSandbox(t)
	status, _ := s.eachRowOnce("2", loops, "--num-executors 2")
	s.Equal([]measure.Pass{{Name: "train", Rows: 720, Offered: 720}}, status.Windows[2].Passes)
}

func TestLongEveryKindOfLoopAtOtherSteps(t *testing.T) {
	plainLanes.enter(t)
	for seed, flags := range []string{"", "--nproc-per-node 2", "--num-executors 2"} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			parallelSandbox(t).eachRowOnce(fmt.Sprint(seed+10), slices.Concat(resumedLoops, restartedLoops), flags)
		})
	}
}

func TestLongARestartGivesTheMetricsOfAnUndisturbedRun(t *testing.T) {
	// verdicts.py scores its model in so many ways. It is left alone in the first round of them, and dies in the next.
	const ways = 6
	s := parallelSandbox(t)
	s.windowsJob("verdicts.py", 2*ways, 20)
	status, _ := s.allWindows("verdicts", 2*ways, "--set gate.metric=mse --set gate.max=0.5")
	s.Equal(ways, status.Restarts)
	for way, disturbed := range status.Windows[ways:] {
		s.Equal(status.Windows[way].Metrics, disturbed.Metrics, "way %d", way)
		s.Equal(status.Windows[way].Passes, disturbed.Passes, "way %d", way)
	}
	s.Equal(1, status.Causes[api.FailPosition], "only a training pass whose metric was never reported is repeated")
}

func TestLongAPassThatEndsEarlyIsStatedAndOneThatRaisedFails(t *testing.T) {
	s := parallelSandbox(t)
	s.windowsJob("short.py", 2, 100)
	s.write("short.py", `
import itertools, sys, torchwick
try:
    list(itertools.islice(torchwick.batches(10, "id" if sys.argv[1] == "00" else "idd"), 3))
except torchwick.DataError:
    sum(1 for _ in torchwick.batches(10))
torchwick.save(sys.argv[1])
torchwick.report(auc=1)
`)
	c := s.hourly("--to 2026-03-01T00:01 --nproc-per-node 2")
	c.gives(3, "published failed")
	c.says(
		"ended a pass early, and was handed only part of it (train: 60 of 100 rows)",
		"the script went on without those rows",
		"no column idd",
	)
	record := s.windowRecord("short", "20260301T0000Z")
	s.Equal([]measure.Pass{{Name: "train", Rows: 60, Offered: 100, EndedEarly: true}}, record.Passes)

	// Outside the chain, a script may find out in this way which columns there are.
	s.submit("-f job.yaml --window 2026-03-01T00:01").exits(0)
	s.Equal(measure.Pass{Name: "train", Number: 1, Rows: 100, Offered: 100}, s.status().Passes[1])
	s.run("status").says("train (call 2): 100 of 100 rows")

	s.NoError(os.Mkdir(filepath.Join(s.top, "ids", "_delta_log"), 0o700))
	s.hourly("--window 2026-03-01T00:01").exits(3).says("holds files of a Delta table", "use data.sql")
}
