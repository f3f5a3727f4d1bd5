package gang_test

import (
	"slices"
	"testing"

	"torchwick/bridge/api"
	"torchwick/bridge/gang"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// elastic may have 2 to 4 executors, of which so many have come.
func elastic(t *testing.T, present int) *world {
	plan := newPlan(4, job.Gang)
	plan.MinExecutors = 2
	w := newWorld(t, plan)
	for _, a := range w.agents[present:] {
		a.silent = true
	}
	w.pass(6)
	return w
}

// lead is the agent that was last told to have the first ranks.
func (w *world) lead() *agent {
	lead := w.agents[0]
	for _, a := range w.agents {
		if len(a.Ranks) > 0 && a.Ranks[0].Rank == 0 && (a.Attempt > lead.Attempt || len(lead.Ranks) == 0) {
			lead = a
		}
	}
	return lead
}

func (w *world) sayFarewell(a *agent) {
	a.silent = true
	w.send(gang.Reported{Report: protocol.Report{AgentID: a.AgentID, Leaving: true}})
}

// sizes lists how many executors the gang has trained on.
func (w *world) sizes() (sizes []int) {
	for _, size := range w.status().WorldSizes {
		sizes = append(sizes, size.Executors)
	}
	return sizes
}

func (w *world) saveShards() {
	for _, a := range w.agents {
		if !a.silent {
			a.saveShard()
		}
	}
	w.settle()
}

func TestAnElasticGangStartsOnceNoMoreExecutorsCome(t *testing.T) {
	w := elastic(t, 1)
	w.pass(20)
	w.Equal("1 of at least 2 executors came", w.status().Waiting)
	w.spawn(1)
	w.pass(3)
	w.spawn(3)
	w.pass(3)
	w.Empty(w.sizes())
	w.pass(3)
	w.Equal([]int{3}, w.sizes())
	w.Equal(2, w.agents[3].assignment.GroupRank)

	w = elastic(t, 1)
	w.pass(60)
	w.Equal(api.FailStartTimeout, w.status().Failure.Kind)
}

func TestSurvivorsGoOnAtOnceWhicheverExecutorGoes(t *testing.T) {
	for gone := range 4 {
		w := elastic(t, 4)
		w.pass(3, w.stepAll)
		w.saveShards()
		w.sayFarewell(w.agents[gone])
		w.settle()
		w.Equal([]int{4, 3}, w.sizes())
		w.True(w.lead().isTraining())
		status := w.status()
		w.EqualValues(3, status.World().Step)

		w.send(removal(w.agents[gone].SparkExecutor, "preempted"))
		w.Equal(map[api.FailureKind]int{api.FailPreempted: 1}, w.status().Causes)
		w.Zero(w.status().Restarts)
	}
}

func TestBelowItsMinimumAGangWaitsAndALossCounts(t *testing.T) {
	w := elastic(t, 2)
	w.agents[0].silent = true
	w.send(removal(w.agents[0].SparkExecutor, "lost"))
	w.pass(20)
	w.False(w.agents[1].isTraining())
	w.Equal(1, w.status().Restarts)
	w.spawn(2)
	w.pass(6)
	w.True(w.agents[1].isTraining())
	w.Equal(0, w.agents[1].assignment.GroupRank, "a survivor leads")
}

func TestAGangGrowsAtASaveAndLosesNoStep(t *testing.T) {
	w := elastic(t, 2)
	w.pass(2, w.stepAll)
	w.spawn(2)
	w.pass(10, w.stepAll)
	w.Equal([]int{2}, w.sizes())
	w.Equal("spare", w.status().Executors[2].State)

	w.storeDown = true
	w.saveShards()
	w.storeDown = false
	w.pass(5, w.stepAll)
	w.saveShards()
	w.pass(2, w.stepAll)
	w.Equal([]int{2, 3}, w.sizes())
	status := w.status()
	w.Equal(status.Checkpoints[len(status.Checkpoints)-1].Step, status.World().Step)
	w.Zero(status.Timeline.Seconds[api.InLostWork])
	w.Empty(status.Causes)
}

func TestAGangGrowsOnlyOnceThatPays(t *testing.T) {
	w := elastic(t, 3)
	// The start takes 10 seconds, so a restart costs three executors 30 of theirs.
	w.pass(9)
	w.spawn(3)
	for range 25 {
		w.pass(1, w.stepAll)
		w.saveShards()
	}
	w.Equal([]int{3}, w.sizes())
	w.pass(12, w.stepAll)
	w.saveShards()
	w.Equal([]int{3, 4}, w.sizes())
}

func TestRanksGoOnIfTheirSaveCannotBeGrownFrom(t *testing.T) {
	w := elastic(t, 2)
	w.spawn(2)
	w.pass(10, w.stepAll)
	w.agents[0].unknown = "read ahead"
	w.saveShards()
	w.pass(1)
	w.Equal([]int{2}, w.sizes())
	w.True(w.agents[0].isTraining())
}

func TestStateOfAFixedSizeIsRefusedAtItsFirstCheckpoint(t *testing.T) {
	w := elastic(t, 2)
	w.whyFixed = "it holds a state for each rank"
	w.pass(1, w.stepAll)
	w.saveShards()
	status := w.status()
	w.Equal(api.FailCheckpoint, status.Failure.Kind)
	w.Contains(status.Failure.Message, w.whyFixed)
	w.Len(status.Checkpoints, 1)
}

func TestAKillForMemoryCostsARestartThoughTheGangHasGoneOn(t *testing.T) {
	w := elastic(t, 4)
	for restarts := range w.plan.Recovery.MaxRestarts + 1 {
		w.Equal(restarts, w.status().Restarts)
		victim := w.lead()
		w.sayFarewell(victim)
		w.settle()
		w.remove(victim.Executor, "killed for its memory")
		w.pass(6)
	}
	w.Equal(api.FailOutOfMemory, w.status().Failure.Kind)
}

func TestASpareThatCannotTrainIsReplacedAtNoCost(t *testing.T) {
	w := elastic(t, 2)
	w.spawn(2)
	spare := w.agents[2]
	spare.State = protocol.AgentStarting
	spare.Failure = &api.Failure{Kind: api.FailEnvironment, Message: "no torch"}
	w.settle()
	w.True(slices.Contains(w.effects, gang.Effect(gang.Replace{SparkExecutor: spare.SparkExecutor})))
	w.Equal(1, w.agents[0].Attempt)
	w.Zero(w.status().Restarts)
}
