//go:build full

package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"torchwick/bridge/api"
)

func TestLongBothWaysOfExchangingGiveOneModelAndSayWhereTheTimeGoes(t *testing.T) {
	s := parallelSandbox(t)
	sums := map[string]bool{}
	for setting, path := range map[string]string{
		"true":  "DDP exchanges gradients through shared memory",
		"false": "in torch's own way: python.fast_reduce is false",
	} {
		c := s.submit("--num-executors 2 --nproc-per-node 2 --set python.fast_reduce="+setting, "paced.py")
		c.exits(0).says(path)
		for _, sum := range regexp.MustCompile(`add up to \S+`).FindAllString(c.output(), -1) {
			sums[sum] = true
		}
		// A sleep is never shorter than it was asked to be, so these hold on any machine.
		ranks := s.status().Executors[0].Ranks
		s.GreaterOrEqual(ranks[0].StepTime.Data, 0.03)
		s.GreaterOrEqual(ranks[1].StepTime.Compute, 0.05)
		s.Greater(ranks[0].StepTime.Exchange, ranks[1].StepTime.Exchange, "rank 0 waits for rank 1")
		s.run("status").says("% waiting for data")
	}
	s.Len(sums, 1)
}

func TestLongGradientsAreThoseOfGlooOnTheOldestTorchAndWithMoreCases(t *testing.T) {
	s := parallelSandbox(t)
	launch := filepath.Join(root, "executor", "launch")
	path := []string{launch + "/python", launch + "/testdata", filepath.Join(root, "executor", "sdk")}
	s.setenv("PYTHONPATH="+strings.Join(path, ":"), "CASES=24", "SEED="+time.Now().Format("20060102"))
	for _, tools := range []string{"oldest", "runtime"} {
		python := filepath.Join(root, ".tools", tools, "bin", "python")
		s.exec(python, "-B", "-m", "unittest", "test_reduce").exits(0).says("Ran 17 tests")
	}
}

func TestLongTorchRecTrainsOnYARNAndResumesOnFewerRanks(t *testing.T) {
	s := clusterSandbox(t)
	s.store = freshHDFS(t)
	examples := filepath.Join(root, "examples")
	events := filepath.Join(s.top, "events")
	s.runPython([]string{"-B", filepath.Join(examples, "recommender", "generate.py"), events}, "--hours 2").exits(0)
	train := func(hour, flags string) api.Status {
		data := "data.path=file://" + events + "/dt=2026-03-01/hour=" + hour
		s.submit([]string{"-f", filepath.Join(examples, "torchrec", "job.yaml"), "--set", data},
			[]string{"--set", "python.interpreter=" + filepath.Join(root, ".tools", "torchrec", "bin", "python")},
			s.onYARN("client"), "--executor-memory 2g --nproc-per-node 1", flags).exits(0)
		return s.status()
	}
	first := train("00", "--num-executors 2")
	s.EqualValues(40, first.Step(), "10,000 rows on each rank make 40 steps, however many optimizers there are")
	s.Contains(first.Passes[0].String(), "20000 of 20000 rows")
	s.Less(float64(first.First().Metrics["loss"]), 5.0, "chance gives 5.5")

	second := train("01", "--num-executors 1 --resume")
	s.EqualValues(40+79, second.Step())
	s.EqualValues(40+79, second.Checkpoints[len(second.Checkpoints)-1].Step)
}
