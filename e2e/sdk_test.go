package e2e

import (
	"math"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// snippet is the first block of Python under a heading of the docs.
func (s *sandbox) snippet(page, heading string) string {
	block := regexp.MustCompile("(?s)## " + heading + ".*?```python\n(.*?)```")
	return block.FindStringSubmatch(s.read(filepath.Join(root, "docs", page)))[1]
}

func TestLongSaveTakesWhatTorchSaveTakes(t *testing.T) {
	s := parallelSandbox(t)
	c := s.submit("--nproc-per-node 2 zoo.py save").exits(0)
	s.Equal(4, strings.Count(c.stdout(), "the zoo is whole"))
	last := s.lastCheckpoint()
	s.EqualValues(7, last.Step)

	s.write("plain.py", `
import sys, zoo
from zoo import Point, Tagged
sys.modules["torchwick"], folder = None, sys.argv[1]
`+s.snippet("sdk.md", "Opening a checkpoint without torchwick")+`
assert "model.0.weight" in tensors
zoo.check_all(state)
`)
	s.exec("python", "plain.py", last.URI).exits(0).says("the zoo is whole")
}

func TestASaveSurvivesItsRankAndTheWeightsAreBitIdentical(t *testing.T) {
	s := racingSandbox(t)
	undisturbed := weights.FindString(s.submit("--nproc-per-node 2 saver.py").exits(0).output())
	s.NotEmpty(undisturbed)
	c := s.submit("--nproc-per-node 2 saver.py --ballast 16 --die 0:5 --die 1:10").exits(0)
	c.says("start resume at 5 ", "start resume at 10 ", undisturbed)
	s.EqualValues(20, s.lastCheckpoint().Step)
	metrics := s.status().Executors[0].Ranks[0].Metrics
	s.EqualValues(20, metrics["step"])
	s.True(math.IsNaN(float64(metrics["odd"])))
	s.run("status").says("odd=NaN step=20")
}

// sdkScript submits a script that needs no torch.
func (s *sandbox) sdkScript(flags any, code string) *command {
	s.write("script.py", "import glob, os, pathlib, sys, time, torchwick\nrank = int(os.environ['RANK'])\n"+code)
	return s.submit(flags, "--no-python python script.py", []string{s.store})
}

func TestARestartInPlaceDoesNotReadTheStore(t *testing.T) {
	s := parallelSandbox(t)
	s.sdkScript("", `
folder = torchwick.load_folder()
if folder:
    sys.exit(print("loaded", (folder / "model").read_text()))
with torchwick.checkpoint() as folder:
    (folder / "model").write_text("weights")
while not (stored := glob.glob(sys.argv[1] + "/*/runs/*/checkpoints/*/model")):
    time.sleep(0.02)
os.remove(stored[0])
os.kill(os.getpid(), 9)
`).exits(0).says("loaded weights")
}

func TestAShardedSaveNeedsEveryRank(t *testing.T) {
	s := racingSandbox(t)
	c := s.sdkScript("--num-executors 2 --nproc-per-node 2", `
for step in range(1, 9):
    try:
        with torchwick.checkpoint(step=step) as folder:
            (folder / f"part-{rank}").write_text(str(step))
            if rank == 3 and step > 1:
                raise OSError
    except OSError:
        pass
`)
	s.Contains(c.failsWith(api.FailCheckpoint).Message, "sharded save 8")
	s.Len(s.checkpoints(), 1)
	for _, part := range []string{"part-0", "part-1", "part-2", "part-3"} {
		s.Equal("1", s.read(filepath.Join(s.lastCheckpoint().URI, part)))
	}
}

func TestFilesThatAreLeftInTheFolderJoinTheLastSave(t *testing.T) {
	s := parallelSandbox(t)
	s.sdkScript("--num-executors 2", `
with torchwick.checkpoint(step=4) as folder:
    (folder / f"part-{rank}").write_text("shard")
    (folder / "same").write_text("on all")
    (folder / "own").write_text(f"of {rank}")
if rank == 0:
    pathlib.Path(os.environ["TORCHWICK_CHECKPOINT_DIR"], "export.onnx").write_text("graph")
`).exits(0)
	last := s.lastCheckpoint()
	s.EqualValues(4, last.Step)
	for name, want := range map[string]string{
		"part-0":           "shard",
		"part-1":           "shard",
		"same":             "on all",
		"own":              "of 0",
		"_executors/1/own": "of 1",
		"export.onnx":      "graph",
	} {
		s.Equal(want, s.read(filepath.Join(last.URI, name)))
	}
	s.run("checkpoints", "verify")
	s.sdkScript("--num-executors 2 --resume", `print((torchwick.load_folder() / "own").read_text())`).exits(0).
		says("[rank 0] of 0", "[rank 1] of 1")
}

func TestInputsAreFetchedOnceForEachExecutor(t *testing.T) {
	s := racingSandbox(t)
	s.write("../dicts/词 表.bin", "words")
	s.write("../dicts/deep/more", "deeper")
	s.write("job.yaml", `
name: job
command: [sh, -c, 'echo $(cat "$1" "$DICTS/deep/more") $(stat -c "%a %i" "$1")', sh, "{input.vocab}"]
env: {DICTS: "{input.dicts}"}
inputs: {vocab: ../dicts/词 表.bin, dicts: ../dicts}
nproc_per_node: 2
`)
	for _, route := range []string{"direct", "driver"} {
		c := s.submit("-f job.yaml --set checkpoints.route=" + route).exits(0)
		lines := regexp.MustCompile(`wordsdeeper 444 \d+`).FindAllString(c.stdout(), -1)
		s.Len(lines, 2)
		s.Equal(lines[0], lines[1])
	}
	s.submit("-f job.yaml --set inputs.vocab=../nowhere").exits(2).says("inputs.vocab", "nowhere")
	s.submit("-f job.yaml --env A={input.vocb}").exits(2).says("the nearest valid one is {input.vocab}")

	// The replacement of an agent must not train on another file than its peers.
	c := s.submitWaiter("-f job.yaml").await("committed checkpoint")
	s.write("../dicts/词 表.bin", "other words")
	s.signal(s.status().Executors[0].PID, syscall.SIGKILL)
	s.Contains(c.failsWith(api.FailInput).Message, "词 表.bin was replaced or removed")
}
