//go:build full

package e2e

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"torchwick/bridge/serving"
)

const servingJob = `
name: chain
script: serving.py
args: ["{hour}"]
data: {path: "../clicks/dt={date}/hour={hour}"}
hourly: {start: 2026-03-01T00, wait: 0}
checkpoints: {incremental: true}
publish: {include: [model.*], incremental: true}
`

// awaitSwap waits until a follower with --json serves that version.
func (c *command) awaitSwap(version int) (event serving.Event) {
	c.until("a swap", func() bool {
		for line := range strings.Lines(c.stdout()) {
			event = serving.Event{}
			err := json.Unmarshal([]byte(line), &event)
			if err == nil && event.Kind == serving.Swapped && event.Version == version {
				return true
			}
		}
		return false
	})
	return event
}

func TestLongAServingHostFollowsPartialVersionsOnHDFS(t *testing.T) {
	s := hdfsSandbox(t)
	s.chainJob(0, 1, 2, 3)
	s.write("job.yaml", servingJob)
	served := filepath.Join(s.top, "served")
	follow := func() *command { return s.start("checkpoints", "get", "chain:published", served, "--follow", "--json") }
	serves := func(hours string) { s.exec(words("python server.py", served+"/current", hours)...).exits(0) }
	follower := follow().await("waiting")

	// The script loads the optimizer too, so each window shows that its parent is whole.
	s.hourly("--to @2").gives(0, "published published published")
	follower.awaitSwap(3)
	serves("0 1 2")
	s.Equal([]string{"_torchwick.json"}, s.listHDFS(s.store+"/chain/published/3"))
	s.signal(follower.process.Process.Pid, syscall.SIGKILL)
	<-follower.done

	follower = follow().await(`"current"`)
	s.run("checkpoints", "publish", "v1")
	follower.awaitSwap(4)
	serves("0")
	s.hourly("--window @3").gives(0, "published")
	swap := follower.awaitSwap(5)
	s.Less(swap.FetchedBytes, swap.Bytes/100)
	serves("0 3")

	s.run("checkpoints", "publish", "2026-03-01T03", "--set", "publish.include=model.*")
	follower.awaitSwap(6)
	const file = "/state-00000.safetensors"
	s.True(s.readHDFS(s.store+"/chain/published/6"+file) == s.read(served+"/current"+file))
	s.run("checkpoints", "get", "2026-03-01T03", "../only", "--only", "model.*")
	s.True(s.read(s.top+"/only"+file) == s.read(served+"/current"+file))
	s.start("checkpoints", "get", "v1", "../none", "--only", "optimizer.*").exits(2).says("the tensors model.*")
	s.run("checkpoints", "verify")
	s.signal(follower.process.Process.Pid, syscall.SIGTERM)
	follower.exits(143)
}

func TestAPublicationSurvivesItsExecutorAndItsDriver(t *testing.T) {
	s := chainSandbox(t, 0, 1)
	s.setenv("FAKESPARK_ATTEMPTS=2")
	var copies atomic.Int32
	held := make(chan struct{})
	release := make(chan struct{})
	s.beforeWrites(`/publish-\w+/lineage\n`, func() {
		// A copy removes the file and then creates it. This holds the first two copies at the removal.
		if copies.Add(1) <= 2 {
			held <- struct{}{}
			<-release
		}
	})
	defer close(release)
	c := s.hourly("--to @1")
	<-held
	first := s.status()
	s.signal(first.Executors[0].PID, syscall.SIGKILL)
	<-held
	c.await("executor 0 could not copy the model")
	s.signal(first.Driver.PID, syscall.SIGKILL)
	status := c.gives(0, "published published")
	s.Equal(2, status.Driver.Epoch)
	s.Equal(1, strings.Count(c.output(), "00 starts"), "the first window is trained once")
	s.Equal("00", s.lineage("v1"))
	s.Equal("00 01", s.lineage("v2"))
}
