package gang_test

import (
	"slices"
	"testing"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/gang"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

func (a *agent) lackTorch() {
	a.State = protocol.AgentStarting
	a.Failure = &api.Failure{Kind: api.FailEnvironment, Message: "no torch"}
}

// avoided is the hosts that the cluster was last asked to avoid.
func (w *world) avoided() []string {
	for _, effect := range slices.Backward(w.effects) {
		avoid, isAvoid := effect.(gang.Avoid)
		if isAvoid {
			return avoid.Hosts
		}
	}
	return nil
}

func TestOneNodeWithoutTorchIsReplacedAndAllEndTheRun(t *testing.T) {
	w := newWorld(t, newPlan(2, job.Gang))
	w.agents[0].State = protocol.AgentStarting
	w.agents[1].lackTorch()
	w.pass(5)
	w.Empty(w.status().Recovered, "it is too early to tell")
	w.agents[0].State = protocol.AgentIdle
	w.pass(1)
	w.Equal(api.ScopeNode, w.status().Recovered[0].Scope)
	w.Equal([]string{"host1"}, w.avoided())
	w.spawn(1)
	w.agents[1].Host = "host2"
	w.settle()
	w.True(w.agents[1].isTraining())

	for _, least := range []int{0, 1} {
		plan := newPlan(2, job.Gang)
		plan.MinExecutors = least
		w = newWorld(t, plan)
		w.agents[0].lackTorch()
		w.agents[1].lackTorch()
		w.pass(1)
		w.Equal(api.ScopeJob, w.status().Failure.Scope)
	}
}

func TestAFullDiskIsANodesFaultUnlessAllAreFull(t *testing.T) {
	for _, areAllFull := range []bool{false, true} {
		w := running(t, 2)
		w.agents[0].DiskFull = areAllFull
		w.agents[1].DiskFull = true
		w.agents[1].Failure = &api.Failure{Kind: api.FailInput, Message: "no space left on device"}
		w.pass(2)
		w.Equal(areAllFull, w.run.Ended())
		w.Equal(!areAllFull, slices.Contains(w.avoided(), "host1"))
	}
}

func TestABadHostIsAvoidedEachTimeThatItFails(t *testing.T) {
	plan := newPlan(2, job.Gang)
	plan.Recovery.MaxRestarts = 100
	plan.Recovery.StartTimeout = seconds(600)
	w := newWorld(t, plan)
	w.settle()
	w.remove(1, "lost")
	for range 3 {
		w.Empty(w.avoided())
		w.remove(1, "lost")
		w.Equal([]string{"host1"}, w.avoided())
		// No other host has room.
		w.pass(61)
		w.spawn(1)
		w.settle()
		w.True(w.agents[1].isTraining())
	}
}

func TestAHostIsForgivenInTime(t *testing.T) {
	plan := newPlan(2, job.Gang)
	plan.Recovery.HangTimeout = seconds(0)
	w := newWorld(t, plan)
	w.settle()
	w.remove(1, "lost")
	w.remove(1, "lost")
	w.spawn(1)
	w.agents[1].Host = "host2"
	w.settle()
	w.NotEmpty(w.avoided())
	w.now = w.now.Add(time.Hour)
	w.pass(1)
	w.Empty(w.avoided())
}

func TestAnExitAfterASIGTERMFromOutsideIsAPreemption(t *testing.T) {
	w := running(t, 2)
	w.pass(3, w.stepAll)
	for _, a := range w.agents {
		a.Ranks[0].Terminated = true
		a.exitAll(&protocol.Exit{})
	}
	w.pass(1)
	status := w.status()
	w.Equal(map[api.FailureKind]int{api.FailPreempted: 1}, status.Causes)
	w.False(status.Checkpoints[0].Final)
	w.Equal(status.Checkpoints[0].ID, w.agents[0].assignment.Checkpoint.ID)
	w.True(w.agents[0].isTraining())
}
