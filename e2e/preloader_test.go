//go:build full

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"testing"

	"torchwick/bridge/api"
)

type probed struct {
	Same    map[string]any
	Draws   []float64
	Threads int
}

func (c *command) probes() (all []probed) {
	for _, line := range regexp.MustCompile(`(?m)\{"same.*$`).FindAllString(c.stdout(), -1) {
		var p probed
		c.s.NoError(json.Unmarshal([]byte(line), &p))
		all = append(all, p)
	}
	return all
}

// rankIsAsPythonWouldRunIt compares what probe.py sees as a rank with what it sees under python itself. The program
// is how both are told to run it.
func (s *sandbox) rankIsAsPythonWouldRunIt(flags, program string) {
	args := []string{"a b", "007"}
	want := s.exec(words("python", program, args)...).exits(0).probes()[0]
	c := s.submit("--nproc-per-node 2 --executor-cores 2", flags, program, args).exits(0)
	s.NotContains(c.output(), "plain processes")
	s.Regexp(`(?s)\[rank 1\] last thread.*\[rank 1\] exit handler`, c.stdout())
	c.says("[rank 1] unclosed file", "[rank 1] unclosed C stream")
	ranks := c.probes()
	s.Len(ranks, 2)
	for _, got := range ranks {
		s.Equal(want.Same, got.Same)
		s.Equal(1, got.Threads)
	}
	for i := range want.Draws {
		s.NotEqual(ranks[0].Draws[i], ranks[1].Draws[i], "the ranks share random generator %d", i)
	}
}

func TestLongARankIsAsPythonWouldRunIt(t *testing.T) {
	parallelSandbox(t).rankIsAsPythonWouldRunIt("", "probe.py")
}

func TestLongAModuleAndAPlainProcessAreAsPythonWouldRunThem(t *testing.T) {
	s := parallelSandbox(t)
	s.rankIsAsPythonWouldRunIt("", "-m probe")
	s.rankIsAsPythonWouldRunIt(withoutTorch, "probe.py")
}

func TestARankExitsAsPythonWould(t *testing.T) {
	s := parallelSandbox(t)
	// Each attempt ends in another way. It steps first, as an exception before the first step is not retried.
	s.write("exit.py", `
import ctypes, os, sys, torch
torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1).step()
exec(sys.argv[1:][int(os.environ["TORCHELASTIC_RESTART_COUNT"])])
`)
	c := s.submit("--max-restarts 4 exit.py", []string{
		"sys.exit(7)",
		"raise KeyboardInterrupt",
		"ctypes.string_at(0)",
		"sys.excepthook = lambda *_: None; 1 / 0",
		"sys.exit('no data')",
	})
	c.failsWith(api.FailExit)
	s.Contains(c.lastScreen(), "no data\nrank 0 on")
	recovered := s.recoveredFrom(api.FailExit, api.FailException, api.FailSignal, api.FailException)
	for i, cause := range []string{"status 7", "KeyboardInterrupt", "SIGSEGV", "ZeroDivisionError"} {
		s.Contains(recovered[i].Message, cause)
	}
}

func (s *sandbox) survivesGloosTeardown(flags string) {
	c := s.submit("--nproc-per-node 2 --max-restarts 0 --set recovery.hang_timeout=90s", flags, "teardown.py")
	c.exits(0).says("[rank 0] done", "[rank 1] done")
}

func TestLongGloosTeardownNeitherHangsNorAbortsARank(t *testing.T) {
	parallelSandbox(t).survivesGloosTeardown("")
}

func TestLongGloosTeardownInPlainProcessesAndTheOldestTorch(t *testing.T) {
	s := parallelSandbox(t)
	s.survivesGloosTeardown(withoutTorch)
	s.survivesGloosTeardown(s.withOldest())
}

func TestLongAnUnsafeForkGivesWayToPlainProcesses(t *testing.T) {
	s := parallelSandbox(t)
	s.write("threaded.py", `
import threading, time
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
`)
	c := s.submit("--set python.preload=threaded train.py --until", s.gate())
	c.await("forking would be unsafe (an import has started 1 thread(s)), so ranks start as plain processes")
	s.listensOnLoopbackOnly(c.awaitTraining(0).Executors[0].Ranks[0].PID)
	s.open()
	c.exits(0)
}

func TestLongAPreloadedModuleBehavesAsAFreshlyImportedOne(t *testing.T) {
	s := parallelSandbox(t)
	s.write("main.py", "import early, os\nprint('sees', early.seen == eval(early.AGAIN))\n")
	for _, module := range []struct{ code, again, reason string }{
		{`import os; seen = os.environ.get("RANK", "0")`, `os.environ["RANK"]`, "reads RANK"},
		{`import sys; seen = sys.argv[1]`, `"word"`, "reads the script's arguments"},
		{
			`import random; random.seed(1); seen = 0.13436424411240122`,
			`__import__("random").random()`,
			"seeds or uses a random generator",
		},
	} {
		s.write("early.py", fmt.Sprintf("%s\nAGAIN = %q\n", module.code, module.again))
		s.submit("--set python.preload=early --nproc-per-node 2 main.py word").exits(0).
			says("importing early "+module.reason, "plain processes", "[rank 0] sees True", "[rank 1] sees True")
	}
	s.write("early.py", "import os, sys\nseen, AGAIN = (os.environ['TORCHWICK_RUN'], sys.argv[0]), 'early.seen'\n")
	s.NotContains(s.submit("--set python.preload=early main.py").exits(0).output(), "plain processes")
}
