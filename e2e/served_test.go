//go:build full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWeightsThatAreNotFiniteAreRejected(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2, 3, 4, 5, 6, 7)
	ways := []string{"sound", "diverges", "overflows", "worker", "sdk", "searches", "keeps-best"}
	s.write("pick.py", fmt.Sprintf(`
import runpy, sys
sys.argv[1] = %q.split()[int(sys.argv[1]) %% 7]
runpy.run_path("diverge.py", run_name="__main__")
`, strings.Join(ways, " ")))
	s.write("job.yaml", `
name: chain
script: pick.py
args: ["{hour}"]
data: {path: "../clicks/dt={date}/hour={hour}"}
hourly: {start: 2026-03-01T00}
`)
	c := s.hourly("--to @6")
	status := c.gives(5, "published rejected rejected rejected rejected published published")
	s.Contains(status.Windows[1].Reason, "rank 0 has NaN in a parameter of SGD with the shape [1, 1]")
	s.Contains(status.Windows[2].Reason, "an infinity")
	s.Contains(status.Windows[4].Reason, "state-00000.safetensors")
	s.Equal(status.Windows[0].Checkpoint, status.Windows[5].Parent)
	c.says("gate.allow_nan")
	s.NotContains(c.output(), "read no file")
	s.hourly("--window @4 --force --set gate.allow_nan=yes").gives(0, "unpublished")
}

func TestLongAParentThatIsNeverLoadedIsWarnedOf(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2, 3, 4)
	s.plan("01", `{"forget": true}`)
	c := s.hourly("--to @2")
	status := c.gives(0, "published published published")
	c.says("warning: window 20260301T0100Z: the script read no file of its parent " + status.Windows[0].Checkpoint)
	s.run("status").says("warning: the script read no file")
	s.Empty(status.Windows[0].Warnings)
	s.Empty(status.Windows[2].Warnings)
	c = s.hourly("--from @0 --to @3")
	s.NotEmpty(c.gives(0, "published published published published").Windows[1].Warnings)
	s.NotContains(c.output(), "warning: window", "a call warns only of its own windows")

	s.write("state.py", `
import sys, torch, torchwick
next(iter(torchwick.batches(100)))
if sys.argv[1] == "01":
    assert torchwick.load()["w"].shape == (3,)
for _ in torchwick.batches(100): pass
torchwick.save({"w": torch.rand(3)})
torchwick.report(auc=0.7)
`)
	edits := strings.NewReplacer("name: chain", "name: state", `command: [python, chain.py, "{hour}"]`, `
script: state.py
args: ["{hour}"]`)
	s.write("job.yaml", edits.Replace(chainJob))
	status = s.hourly("--to @2").gives(0, "published published published")
	s.Empty(status.Windows[1].Warnings)
	s.Len(status.Windows[2].Warnings, 1)
}

func TestLongRowsThatWereFetchedAheadAndThenRewrittenAreFetchedAgain(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2)
	s.plan("00", `{"pause": true}`)
	c := s.hourly("--to @2").await("00 starts cold")
	// The executor's cache has one file for each of the two windows.
	c.until("the next window's rows", func() bool {
		cached := s.exec("find", s.top, "-regex", ".*/cache/[0-9]+", "-type", "f", "-not", "-empty").stdout()
		return strings.Count(cached, "\n") == 2
	})
	s.land("dt=2026-03-01/hour=01", "part-1", 10)
	s.NoError(os.Remove(filepath.Join(s.top, "clicks/dt=2026-03-01/hour=02/_SUCCESS")))
	s.open()
	c.gives(4, "published published missing")
	c.says("01 starts warm with 20 rows")
}

func TestPublishedVersionsAreVerifiedAndNeverSilentlyLost(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2)
	s.hourly("--to @1").gives(0, "published published")
	published := filepath.Join(s.store, "chain", "published")
	s.NoError(os.WriteFile(filepath.Join(published, "1", "lineage"), []byte(" 99"), 0o600))
	s.start("checkpoints", "verify").exits(3).says("chain/published/1  FAILED", "chain/published/2  ok")

	s.NoError(os.RemoveAll(published))
	s.start("checkpoints", "verify").exits(3).says("version 2 was published, and is gone")
	s.hourly("--window @2").exits(3).says("`checkpoints publish 20260301T0100Z`")
	s.run("checkpoints", "publish", "20260301T0100Z").says("as version 3")
	s.hourly("--window @2").gives(0, "published")
	s.Equal("00 01 02", s.lineage("published"))
	s.run("checkpoints", "verify")
}
