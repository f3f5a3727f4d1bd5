package saves

import (
	"strconv"
	"testing"
)

func TestAnExecutorThatHasTrainedOnGivesItsFolderAsItWasAtTheSave(t *testing.T) {
	g := newGang(t, 2)
	second := g.executors[1]
	for step := 1; step <= 4; step++ {
		second.step(0, 1)
		second.write("random", strconv.Itoa(step))
	}
	g.lead().step(0, 1)
	g.lead().step(0, 1)
	g.lead().write("model", "2")
	g.lead().step(0, 1)
	g.awaitCommits(1)
	g.Equal([]files{{"model": "2", "_executors/1/random": "2"}}, g.checkpoints())
}

func TestASaveIsNotCommittedWithoutAnExecutorThatHasYetToWrite(t *testing.T) {
	g := newGang(t, 2)
	g.step()
	g.lead().write("model", "1")
	g.executors[1].write("random", "1")
	g.step()
	g.awaitCommits(1)
	g.lead().write("model", "2")
	g.lead().step(0, 1)
	g.crash()
	g.Equal(files{"model": "1", "random": "1"}, g.read(g.executors[1].dir))
}

func TestAnExecutorsFilesStayInEveryLaterCheckpoint(t *testing.T) {
	g := newGang(t, 2)
	g.executors[1].write("vocabulary", "words")
	for _, model := range []string{"1", "2"} {
		g.step()
		g.lead().write("model", model)
		g.step()
		g.crash()
		g.Equal(files{"model": model, "_executors/1/vocabulary": "words"}, g.newest())
	}
}

func TestTheLeadsMarkerEndsTheSaveOnEveryExecutorWithoutAStep(t *testing.T) {
	t.Parallel()
	g := newGang(t, 3)
	for i, save := range []string{"1", "2"} {
		g.executors[1].write("shard-1", save)
		g.lead().write("shard-0", save)
		g.lead().write("_SUCCESS", save)
		g.awaitCommits(i + 1)
		g.Equal(files{"shard-0": save, "_SUCCESS": save, "_executors/1/shard-1": save}, g.newest())
	}
}

func TestEveryExecutorGetsTheNewestShardsOfADistributedCheckpoint(t *testing.T) {
	g := newGang(t, 2)
	for _, save := range []string{"1", "2"} {
		g.step()
		g.executors[1].write("dcp/__1_0.distcp", save)
		g.lead().write("dcp/__0_0.distcp", save)
		g.lead().write("dcp/.metadata", save)
		g.step()
		g.crash()
		want := files{"dcp/__0_0.distcp": save, "dcp/__1_0.distcp": save, "dcp/.metadata": save}
		g.Equal(want, g.newest())
		g.Equal(want, g.read(g.lead().dir))
		g.Equal(want, g.read(g.executors[1].dir))
	}
}
