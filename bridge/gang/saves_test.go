package gang_test

import (
	"fmt"
	"strings"
	"testing"

	"torchwick/bridge/api"
	"torchwick/bridge/gang"
	"torchwick/bridge/job"
	"torchwick/bridge/measure"
	"torchwick/bridge/protocol"
	"torchwick/bridge/training"
)

func (w *world) commitSaves(count int) {
	for range count {
		w.stepAll()
		w.agents[0].save()
		w.settle()
	}
}

func (w *world) log() string {
	var lines []string
	for _, effect := range w.effects {
		say, isSay := effect.(gang.Say)
		if isSay {
			lines = append(lines, say.Text)
		}
	}
	return strings.Join(lines, "\n")
}

func (w *world) checkpointID(number int) string {
	return training.CheckpointID(w.plan.Run, job.Gang, 0, "", number)
}

func (w *world) killRank() {
	w.agents[0].Ranks[0].Exit = &protocol.Exit{Signal: "SIGKILL"}
	w.settle()
}

func (w *world) exitCleanly() {
	for _, a := range w.agents {
		a.exitAll(&protocol.Exit{})
	}
	w.settle()
}

func TestEachRemovalIsAskedForOnceAndDecidesNothing(t *testing.T) {
	w := running(t, 1)
	w.commitSaves(50)
	w.Len(w.retiring, 48)

	pinned := w.stored[0]
	delete(w.retiring, pinned.ID)
	w.send(gang.Retired{Checkpoint: pinned, Kept: true})
	w.commitSaves(1)
	w.True(w.retiring[pinned.ID], "one that was kept has its turn again")
	w.exitCleanly()
	w.Equal(api.Succeeded, w.status().State)
}

func TestASaveThatIsCommittedAfterTheExitIsNotMadeAgain(t *testing.T) {
	w := running(t, 1)
	w.stepAll()
	w.agents[0].savesAtExit = true
	w.agents[0].save()
	w.exitCleanly()
	w.Equal(api.Succeeded, w.status().State)
	w.Len(w.stored, 1)
}

func TestAFailedPartDropsItsSaveAlone(t *testing.T) {
	w := running(t, 2)
	for _, spoiled := range []bool{true, false, true} {
		w.agents[0].saveShard()
		w.agents[1].saveShard()
		if spoiled {
			w.agents[1].spoil()
		}
		w.settle()
	}
	w.Equal(protocol.SaveID{Attempt: 1, Sharded: 2}, w.lastCommitted[0])
	w.Equal(2, strings.Count(w.log(), "a save is dropped: log still grows"))
	w.Empty(w.status().StoreError)
	w.exitCleanly()
	w.Equal("the ranks have exited, and their last save was dropped: log still grows", w.status().Failure.Message)
}

func TestAnUploadThatCanNeverBeCommittedGivesWay(t *testing.T) {
	w := running(t, 1)
	w.storeDown = true
	w.commitSaves(1)
	w.send(gang.CommitFailed{Err: fmt.Errorf("%w: model.pt", training.ErrUncommittable)})
	w.storeDown = false
	w.pass(1)
	w.commitSaves(1)
	w.Equal(2, w.lastCommitted[0].Snapshot)
	w.Empty(w.status().StoreError)
}

func TestARestartGoesBackToTheLastKnownPosition(t *testing.T) {
	w := running(t, 2)
	w.commitSaves(1)
	w.agents[0].unknown = "it is read ahead"
	w.commitSaves(5)
	w.False(w.retiring[w.checkpointID(1)], "retention has taken the one to go back to")
	w.killRank()
	w.Equal(w.checkpointID(1), w.agents[1].assignment.Checkpoint.ID)
	w.Contains(w.log(), "so the pass starts again from an earlier model: it is read ahead")
}

func TestARestartThatWouldLoseRowsStartsOverAtNoCost(t *testing.T) {
	w := running(t, 1)
	w.commitSaves(1)
	w.killRank()
	w.commitSaves(1)
	clear(w.newest)
	w.agents[0].exitAll(&protocol.Exit{})
	w.agents[0].Failure = &api.Failure{Kind: api.FailPosition, Message: "a pass is owed"}
	w.settle()
	w.Equal(protocol.StartCold, w.agents[0].assignment.Start)
	w.Equal(map[string]bool{w.checkpointID(2): true}, w.retiring)
	w.Equal(1, w.status().Restarts)
}

func TestPassesAddUpAcrossExecutorsAndAShortOneIsStated(t *testing.T) {
	w := running(t, 2)
	for _, a := range w.agents {
		a.Passes = []measure.Pass{
			{Name: "train", Rows: 5, Offered: 10},
			{Name: "train", Number: 1, Rows: 2, Offered: 10},
		}
	}
	w.settle()
	w.False(w.status().Passes[1].EndedEarly)
	w.exitCleanly()
	want := []measure.Pass{
		{Name: "train", Rows: 10, Offered: 10},
		{Name: "train", Number: 1, Rows: 4, Offered: 10, EndedEarly: true},
	}
	w.Equal(want, w.status().Passes)
	w.Contains(w.log(), "ended a pass early, and was handed only part of it (train (call 2): 4 of 10 rows)")

	successor := gang.New(w.plan, api.Status{}, w.stored, w.now)
	successor.Step(gang.Begin{}, w.now)
	w.Equal(want, successor.Status(w.now).Passes)
}
