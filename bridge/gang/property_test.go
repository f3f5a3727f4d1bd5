package gang_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"torchwick/bridge/api"
	"torchwick/bridge/gang"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// TestAnyOrderOfEvents checks the invariants in world.send, that success is never false, and that every run ends.
func TestAnyOrderOfEvents(t *testing.T) {
	defaults := map[string]string{"rapid.checks": "300", "rapid.seed": "1", "rapid.nofailfile": "true"}
	for name, value := range defaults {
		f := flag.Lookup(name)
		if f.Value.String() == f.DefValue {
			require.NoError(t, flag.Set(name, value))
		}
	}
	results := map[api.State]int{}
	rapid.Check(t, func(t *rapid.T) {
		executors := rapid.IntRange(1, 3).Draw(t, "executors")
		mode := rapid.SampledFrom([]job.Mode{job.Gang, job.Independent}).Draw(t, "mode")
		plan := newPlan(executors, mode)
		if mode == job.Gang {
			plan.MinExecutors = rapid.IntRange(0, executors-1).Draw(t, "min")
		}
		w := newWorld(t, plan)
		sharded := rapid.Bool().Draw(t, "sharded")
		var network []protocol.Report
		for _, dice := range rapid.SliceOfN(rapid.Uint32(), 20, 120).Draw(t, "events") {
			dice = dice * 2654435761 >> 4 // rapid favours small numbers.
			a := w.agents[int(dice/100)%len(w.agents)]
			kind := dice % 100
			switch {
			case kind < 15 && !a.silent:
				network = append(network, a.report())
			case kind < 35 && len(network) > 0:
				// Any report that was ever sent may arrive now: late, again, or never.
				w.send(gang.Reported{Report: network[len(network)-1-int(dice/1000)%min(6, len(network))]})
			case kind < 50 && !a.silent:
				a.obey(w.run.Assignment(a.AgentID))
			case kind < 60:
				w.settle()
			case kind == 60:
				a.spoil()
			case kind == 61 && a.assignment.GroupRank == 0:
				a.unknown = []string{"", "read ahead"}[dice/1000%2]
			case kind < 72 && sharded:
				a.step()
				a.saveShard()
			case kind < 72:
				a.step()
				a.save()
			case kind < 80:
				w.finishCommit(dice/100%3 > 0)
			case kind < 87:
				w.now = w.now.Add(time.Duration(dice/100%5000) * time.Millisecond)
				w.send(gang.Tick{})
			case kind == 87 && a.isTraining():
				a.Ranks[0].Terminated = true
				a.exitAll(&protocol.Exit{})
			case kind < 91:
				a.exitAll(&protocol.Exit{})
			case kind < 95 && a.State == protocol.AgentRunning && a.Ranks[0].Exit == nil:
				stderr := []string{"oops", "gloo: Connection closed by peer"}[dice/1000%2]
				a.Ranks[0].Exit = &protocol.Exit{Code: 1, StderrTail: stderr}
			case kind == 95 && dice/1000%2 == 0:
				a.Evicted = true
			case kind == 95:
				a.silent = true
			case kind == 96 && dice/10000%2 == 0:
				w.sayFarewell(a)
			case kind == 96:
				a.silent = true
				w.send(removal(a.SparkExecutor, []string{"lost", "preempted"}[dice/1000%2]))
			case kind == 97 || kind == 98:
				w.spawn(a.Executor)
			case kind == 99 && dice/1000%4 == 0:
				w.send(gang.Kill{})
			}
		}
		// From here on the cluster is in one of four conditions, for good.
		conditions := []string{"healthy", "store down", "no containers", "hung"}
		condition := rapid.SampledFrom(conditions).Draw(t, "condition")
		w.storeDown = condition == "store down"
		for elapsed := 0; !w.run.Ended(); elapsed += 5 {
			w.Less(elapsed, 600, "the run does not end: %+v", w.status())
			for executor, a := range w.agents {
				needed := w.run.Assignment(a.AgentID).Action != protocol.ActionExit
				if a.silent && needed && condition != "no containers" {
					w.spawn(executor)
				} else if condition != "hung" {
					a.exitAll(&protocol.Exit{})
				}
			}
			w.now = w.now.Add(4 * time.Second)
			w.pass(1)
		}
		status := w.status()
		results[status.State]++
		for activity, seconds := range status.Timeline.Seconds {
			w.GreaterOrEqual(seconds, -1e-6, activity)
		}
		for index, group := range status.Groups {
			w.LessOrEqual(group.Restarts, w.plan.Recovery.MaxRestarts)
			w.Equal(group.State == api.Failed, group.Failure != nil)
			committedItsLast := slices.ContainsFunc(status.Checkpoints, func(c api.Checkpoint) bool {
				return c.Group == index && c.Final
			})
			lead := w.agents[index]
			if plan.IsElastic() {
				lead = w.lead()
			}
			last := lead.Saves.LastPart
			if !last.IsZero() {
				committedItsLast = !last.After(w.lastCommitted[index])
			}
			blamesStore := group.Failure != nil && group.Failure.Kind == api.FailStore
			w.False(blamesStore && !w.storeDown, "a save is awaited that cannot come")
			// An agent that came after the end knows nothing of the last save.
			cameLate := sharded && lead.State != protocol.AgentFinished
			wasTerminated := len(lead.Ranks) > 0 && lead.Ranks[0].Terminated && lead.State == protocol.AgentFinished
			w.False(group.State == api.Succeeded && wasTerminated, "success after a SIGTERM")
			w.True(group.State != api.Succeeded || committedItsLast || cameLate, "success without the last commit")
		}
	})
	require.Len(t, results, 3, "the events must reach every result: %v", results)
}
