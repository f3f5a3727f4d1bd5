package e2e

import (
	"path/filepath"
	"regexp"
	"testing"

	"torchwick/bridge/api"
)

// showsOnlyTheCause checks the last screen of a run whose rank 1 has raised: it has that rank's traceback, and none of
// the errors that its end has caused in the other ranks.
func (c *command) showsOnlyTheCause() {
	c.s.t.Helper()
	host := c.failsWith(api.FailException).Host
	c.s.NotEmpty(host)
	c.s.Contains(c.lastScreen(), "rank 1 on "+host+" raised ValueError: bad batch")
	c.s.Regexp(`File "train.py", line \d+, in bad_batch`, c.lastScreen())
	c.s.NotRegexp(`(?i)by peer|_torchwick`, c.output())
}

func TestARaiseIsShownWithoutItsEchoesAndNotRetriedForLong(t *testing.T) {
	s := parallelSandbox(t)
	c := s.submit("--nproc-per-node 3 train.py --fault raise:1:7")
	c.showsOnlyTheCause()
	c.says("start resume at 5")
	status := s.status()
	s.Equal(1, status.Restarts)
	s.EqualValues(7, status.Failure.Step)
	s.Equal(1, *status.Failure.Rank)
	s.start("status", "--exit-code").exits(1)
	s.run("logs", "--rank", "1").says("ValueError: bad batch")
}

func TestAnErrorBeforeTheFirstStepIsNotRetried(t *testing.T) {
	s := parallelSandbox(t)
	s.write("broken.py", "def f(:\n")
	c := s.submit(withoutTorch, "broken.py")
	failure := c.failsWith(api.FailException)
	s.Contains(failure.Message, "SyntaxError")
	c.says(`File "broken.py", line 1`, failure.Verdict)
	s.Zero(s.status().Restarts)
}

func TestANodeWithoutTorchIsNamed(t *testing.T) {
	s := parallelSandbox(t)
	s.exec("python", "-m", "venv", "--without-pip", filepath.Join(s.top, "bare")).exits(0)
	bare := "python.interpreter=" + filepath.Join(s.top, "bare/bin/python")
	failure := s.submit("--master spark://127.0.0.1:1 --set", bare, "train.py").failsWith(api.FailEnvironment)
	s.Contains(failure.Message, "has no torch")
	s.Contains(failure.Remedy, "Install torch on every node")
}

// weights finds the last line of train.py and saver.py, which has a hash of the model.
var weights = regexp.MustCompile(`done at \d+ with \w+`)

func TestARankThatDiesRestartsInPlaceFromTheLastWholeSave(t *testing.T) {
	s := racingSandbox(t)
	const job = "--nproc-per-node 2 train.py --steps 30"
	undisturbed := weights.FindString(s.submit(job).exits(0).says("gradients through shared memory").output())
	s.NotEmpty(undisturbed)
	s.Positive(s.status().StepTime().Exchange)
	s.EqualValues(30, s.lastCheckpoint().Step)

	c := s.submit(job, "--fault kill:1:7:0 --fault half-save:0:13:1 --fault bus:1:22:2").exits(0)
	c.says("start resume at 5", "start resume at 10", "start resume at 20", undisturbed)
	recovered := s.recoveredFrom(api.FailSignal, api.FailSignal, api.FailSignal)
	s.Contains(recovered[0].Message, "SIGKILL")
	c.says("shared memory is full")
	s.Equal(3, s.status().Restarts)
	s.run("checkpoints", "verify")
}
