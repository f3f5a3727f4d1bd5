//go:build full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// elasticRows is enough for resizes.py to outlast a test's faults.
const elasticRows = 7200

// elasticSandbox has a table for resizes.py. The executors with these numbers get no container until they are granted.
func elasticSandbox(t *testing.T, withheld ...int) *sandbox {
	s := parallelSandbox(t)
	s.setenv("FAKESPARK_WITHHELD=" + filepath.Join(s.top, "withheld-#"))
	s.writePartition("../ids/part-0", elasticRows)
	for _, executor := range withheld {
		s.withhold(executor)
	}
	return s
}

func (s *sandbox) withhold(executor int) { s.write(fmt.Sprint("../withheld-", executor), "") }

func (s *sandbox) grant(executor int) {
	s.NoError(os.Remove(filepath.Join(s.top, fmt.Sprint("withheld-", executor))))
}

// takeAway ends an executor's container as a NodeManager does, and grants no other in its place.
func (s *sandbox) takeAway(executor api.ExecutorStatus) {
	s.withhold(executor.Index)
	s.signal(executor.PID, syscall.SIGTERM)
}

// awaitWorld waits until the gang has so many executors, and has committed a save at that size.
func (c *command) awaitWorld(executors int) api.Status {
	c.s.t.Helper()
	return c.awaitStatus(fmt.Sprint("a gang of ", executors), func(status api.Status) bool {
		world := status.World()
		isSince := func(saved api.Checkpoint) bool { return saved.Step > world.Step }
		return world.Executors == executors && slices.ContainsFunc(status.Checkpoints, isSince)
	})
}

// trainedEachRowOnce opens the gate, and checks what resizes.py says at its end.
func (c *command) trainedEachRowOnce(worlds string) api.Status {
	c.s.t.Helper()
	c.s.open()
	c.exits(0).says(fmt.Sprintf("rows by times trained: {1: %d}, step sizes: {24}, worlds: %s", elasticRows, worlds))
	status := c.s.status()
	c.s.EqualValues(elasticRows, status.Passes[0].Rows)
	return status
}

func resizes(flags string, options ...string) []string {
	return words("--name resizes --set data.path=../ids", flags, "resizes.py", elasticRows, options)
}

func TestAnElasticGangLosesItsLeadAndGrows(t *testing.T) {
	s := elasticSandbox(t, 2)
	c := s.submit(resizes("--num-executors 1:3 --max-restarts 0"))
	status := c.awaitWorld(2)
	s.takeAway(status.Executors[0])
	s.Equal(status.Executors[1].PID, c.awaitWorld(1).Executors[1].PID)
	s.grant(2)
	c.awaitWorld(2)
	status = c.trainedEachRowOnce("[2, 1, 2]")
	s.Zero(status.Restarts)
	s.Len(status.WorldSizes, 3)
	c.says("going on with 1 executor (at no cost to the budget)", "growing to 2 executors")
	s.run("status").says("1 rank on 1 executor from step")
}

func TestLongEveryWayOfSavingSurvivesResizes(t *testing.T) {
	plainLanes.enter(t)
	for name, job := range map[string][]string{
		"sharded":     resizes("", "sharded"),
		"incremental": resizes("--set checkpoints.incremental=true", "sharded"),
		"folder":      resizes("", "folder"),
		"streamed":    resizes("--set data.stream=true --set checkpoints.route=driver"),
	} {
		t.Run(name, func(t *testing.T) {
			s := elasticSandbox(t, 2)
			c := s.submit("--num-executors 1:3 --max-restarts 0", job)
			s.takeAway(c.awaitWorld(2).Executors[0])
			c.awaitWorld(1)
			s.grant(0)
			s.grant(2)
			c.awaitWorld(3)
			c.trainedEachRowOnce("[2, 1, 3]")
		})
	}
}

func TestLongAnElasticGangUnderMPI(t *testing.T) {
	s := elasticSandbox(t)
	c := s.submit(s.withOldest(), "--set launcher=mpi --num-executors 1:2 --nproc-per-node 2", withoutTorch, "idle.py")
	status := c.awaitIdle(0)
	s.takeAway(status.Executors[0])
	c.await("[rank 1] start resume at 0 of 2 ranks")
	s.open()
	c.exits(0)
	s.Zero(s.status().Restarts)
}

func TestLongBelowItsMinimumAGangWaitsAndAnotherRunResumesAtAnySize(t *testing.T) {
	s := elasticSandbox(t, 2)
	c := s.submit(resizes("--num-executors 2:3"))
	s.takeAway(c.awaitWorld(2).Executors[1])
	c.await("restarting (1 of 3)")
	s.grant(2)
	c.awaitStatus("training on the third executor", func(status api.Status) bool {
		return len(status.Executors[2].Ranks) > 0
	})
	s.run("kill")
	c.exits(143)
	s.submit(resizes("--resume --nproc-per-node 3")).trainedEachRowOnce("[2, 3]")
}

func TestLongStateThatCannotBeResizedIsRefusedAtItsFirstSave(t *testing.T) {
	s := elasticSandbox(t)
	failure := s.submit(resizes("--num-executors 1:2", "per_rank")).failsWith(api.FailCheckpoint)
	s.Contains(failure.Message, "per_rank")
	s.submit(resizes("--resume --num-executors 2", "per_rank")).trainedEachRowOnce("[2]")
}

func TestLongAnElasticChainWithALookback(t *testing.T) {
	s := elasticSandbox(t)
	s.write("job.yaml", fmt.Sprintf(`
name: resizes
script: resizes.py
args: [%d]
executors: {min: 1, max: 3}
data: {path: "../hours/{hour}", lookback: 2h}
hourly: {start: 2026-03-01T01, wait: 0}
`, elasticRows))
	for hour := range 3 {
		s.writePartition(fmt.Sprintf("../hours/%02d/part-0", hour), elasticRows)
	}
	c := s.hourly("--to @02")
	s.takeAway(c.awaitWorld(3).Executors[1])
	c.awaitWorld(2)
	s.open()
	c.gives(0, "published published")
	c.says(fmt.Sprintf("rows by times trained: {4: %d}, step sizes: {24}, worlds: [3, 2]", elasticRows))
}
