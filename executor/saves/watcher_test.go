package saves

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
)

// fixture is one executor with no driver, whose snapshots are read as soon as they are ready.
type fixture struct {
	*testExecutor
	*require.Assertions
	watcher *Watcher
	taken   []files
	saves   []protocol.Save
}

func newFixture(t *testing.T, notify bool) *fixture {
	top, err := os.MkdirTemp("", "watcher")
	require.NoError(t, err)
	g := &testGang{Assertions: require.New(t), t: t}
	e := &testExecutor{gang: g, dir: filepath.Join(top, "checkpoint"), notifier: &Notifier{fd: -1}}
	g.NoError(os.Mkdir(e.dir, 0o700))
	if notify {
		e.notifier = NewNotifier(e.dir)
	}
	e.pipeline = newTestPipeline(Config{Spool: top, Changed: func() {}, Note: g.note})
	g.NoError(e.prepare(t.Context(), protocol.Assignment{Attempt: 1}))
	t.Cleanup(func() {
		e.attempt.Watcher.Close()
		e.attempt.End()
		_ = os.RemoveAll(top)
		if notify {
			go e.notifier.File.Close()
		}
	})
	return &fixture{testExecutor: e, Assertions: g.Assertions, watcher: e.attempt.Watcher}
}

// snapshots lets the watcher look, as its poll would, and returns all that it has taken.
func (f *fixture) snapshots() []files {
	w := f.watcher
	p := f.pipeline
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.refresh()
		w.takeIfOver()
	}
	w.copier.copies.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.parts {
		if s.Phase == protocol.SaveReady {
			f.taken = append(f.taken, f.gang.read(s.snapshot.dir))
			f.saves = append(f.saves, s.Save)
			p.drop(s, protocol.SaveSuperseded, "")
		}
	}
	return f.taken
}

// listed takes the lock, since the poll may be listing the folder.
func (f *fixture) listed() []format.File {
	f.watcher.mu.Lock()
	defer f.watcher.mu.Unlock()
	return f.watcher.current.files()
}

// finish takes the final save too, if the last snapshot does not have it all.
func (f *fixture) finish() error {
	f.snapshots()
	err := f.attempt.Settle(f.gang.t.Context(), 0)
	if err != nil {
		return err
	}
	if f.watcher.copier.last.version != f.watcher.version {
		f.NoError(f.attempt.SaveFinal(f.gang.t.Context(), 0))
	}
	f.snapshots()
	return nil
}

// play runs events such as "step0", "write1" and "exit0" in their order. The watcher looks after each.
func (f *fixture) play(events string) {
	for event := range strings.FieldsSeq(events) {
		rank := int(event[len(event)-1] - '0')
		switch event[:len(event)-1] {
		case "step":
			f.step(rank)
		case "write":
			f.write(fmt.Sprint("part", rank), fmt.Sprint(f.counters.Steps(rank)))
		case "exit":
			f.watcher.Exited(f.ranks[rank])
		}
		f.snapshots()
	}
}

func TestASaveIsOverOnlyWhenEveryRankHasStepped(t *testing.T) {
	for _, notify := range []bool{true, false} {
		f := newFixture(t, notify)
		f.step(0)
		f.write("a", "1")
		f.step(1)
		f.Empty(f.snapshots(), "rank 0 may be between two files")
		f.write("sub/b", "1")
		f.step(0, 1)
		f.step(0, 1)
		f.NoError(f.finish())
		f.Equal([]files{{"a": "1", "sub/b": "1"}}, f.taken)
		f.EqualValues(1, f.saves[0].Steps)
	}
}

func TestASaveHasItsOwnStepWhicheverRankIsLate(t *testing.T) {
	for events, want := range map[string][]int64{
		"step0 step1 write0 exit0 exit1":                                 {1},
		"step0 write0 step1 exit0 exit1":                                 {1},
		"step0 write0 exit0 step1 exit1":                                 {1},
		"step0 write0 step1 step0 step1":                                 {1},
		"step0 step1 write0 step0 step0 step0 step1":                     {1},
		"step0 step0 write0 step1 exit0 step1 exit1":                     {2},
		"step0 step1 write0 step0 exit0 exit1":                           {1},
		"step0 step0 step0 exit0 step1 write1 step1 write1 step1":        {1, 2},
		"step0 write0 step1 step0 step1 write0 step0 write0 step1 exit0": {1, 3},
	} {
		t.Run(events, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, true)
			f.play(events)
			f.NoError(f.finish())
			var steps []int64
			for _, save := range f.saves {
				steps = append(steps, save.Steps)
			}
			f.Equal(want, steps)
		})
	}
}

func TestARankThatCatchesUpMayHaveItsOwnFileYetToWrite(t *testing.T) {
	for _, late := range []string{"step1 exit0", "exit0 step1"} {
		f := newFixture(t, true)
		f.play("step0 step1 write0 write1 step0 step1 step0 write0 " + late)
		f.Equal([]files{{"part0": "1", "part1": "1"}}, f.snapshots())
		f.play("write1 exit1")
		f.NoError(f.finish())
		f.Equal(files{"part0": "3", "part1": "3"}, f.taken[1])
	}
}

func TestTheSaveOfARankThatHasExitedIsOverOnceAnotherTrainsOn(t *testing.T) {
	f := newFixture(t, true)
	f.play("step0 write0 exit0 step1")
	f.Empty(f.snapshots())
	// A rank tells of only one step after a change, so this one shows only in its counter.
	f.counters.own[1].Add(1)
	f.Len(f.snapshots(), 1)
}

func TestAFurtherOptimizerDoesNotEndASave(t *testing.T) {
	f := newFixture(t, true)
	f.play("step0 step1")
	f.write("generator", "1")
	for _, rank := range f.ranks {
		f.EqualValues(askAgain, f.watcher.Stepped(rank, Step{InRound: true}))
	}
	f.Empty(f.snapshots())
	f.write("critic", "1")
	f.step(0, 1)
	f.Equal([]files{{"generator": "1", "critic": "1"}}, f.snapshots())
}

func TestARanksWorkersStepForItAndOneThatIsGoneMayHaveDiedInASave(t *testing.T) {
	f := newFixture(t, true)
	f.play("exit1")
	first := f.watcher.Worker(0, 0)
	second := f.watcher.Worker(0, 0)
	stepAll := func(workers ...*Stepper) {
		for _, worker := range workers {
			f.watcher.Stepped(worker, Step{})
		}
	}
	stepAll(first, second)
	f.write("model", "1")
	stepAll(first, second)
	f.write("model", "half of 2")
	f.watcher.Left(first)
	stepAll(second)
	f.Equal([]files{{"model": "1"}}, f.snapshots())
	f.watcher.Left(second)
	stepAll(f.watcher.Worker(0, 0))
	f.EqualValues(4, f.counters.Steps(0), "later workers count on")
}

func TestASnapshotOutlastsAnImmediateOverwrite(t *testing.T) {
	f := newFixture(t, true)
	for _, letter := range []byte("abc") {
		f.write("model", string(bytes.Repeat([]byte{letter}, 16<<20)))
		f.step(0, 1)
	}
	f.Len(f.snapshots(), 3)
	for i, letter := range []string{"a", "b", "c"} {
		f.Equal(16<<20, strings.Count(f.taken[i]["model"], letter))
	}
}

func TestAnOpenFileHoldsTheSnapshotBack(t *testing.T) {
	f := newFixture(t, true)
	file, err := os.Create(filepath.Join(f.dir, "model"))
	f.NoError(err)
	f.step(0, 1)
	f.Empty(f.snapshots())
	f.ErrorContains(f.finish(), "model is still open for writing")
	f.NoError(file.Close())
	f.NoError(f.finish())
	f.Len(f.taken, 1)
}

func TestAMarkerEndsASaveOnlyIfItIsNewAndLast(t *testing.T) {
	f := newFixture(t, true)
	f.write("a", "1")
	f.write("_SUCCESS", "")
	f.watcher.Close()
	f.Len(f.snapshots(), 1)

	f = newFixture(t, true)
	f.watcher.mu.Lock() // The agent is slow to look, and the next save has begun.
	f.write("a", "1")
	f.write("_SUCCESS", "")
	f.write("a", "half of 2")
	f.watcher.mu.Unlock()
	f.watcher.Close()
	f.Empty(f.snapshots())
}

// touch gives a file a new time without opening it.
func (f *fixture) touch(name string) {
	// File times are coarse.
	time.Sleep(2 * clockSlack)
	f.NoError(unix.Utimes(filepath.Join(f.dir, name), nil))
}

func TestTheSecondWriterOfAFileEndsTheSaveByTouchingTheMarker(t *testing.T) {
	f := newFixture(t, true)
	second, err := os.Create(filepath.Join(f.dir, "model"))
	f.NoError(err)
	f.write("model", "first")
	f.write("_SUCCESS", "")
	f.Empty(f.snapshots())
	_, err = second.WriteString("second")
	f.NoError(errors.Join(err, second.Close()))
	f.Empty(f.snapshots())
	f.touch("_SUCCESS")
	f.Equal([]files{{"model": "second", "_SUCCESS": ""}}, f.snapshots())

	f.write("model", "half of the next")
	time.Sleep(2 * clockSlack)
	f.NoError(os.Chmod(filepath.Join(f.dir, "_SUCCESS"), 0o644))
	f.Len(f.snapshots(), 1, "a new mode is no new marker")
}

func TestAMarkerThatIsClosedAfterItsSnapshotIsNoFurtherSave(t *testing.T) {
	for name, finish := range map[string]func(*fixture){
		"closed": func(f *fixture) {
			marker, err := os.OpenFile(filepath.Join(f.dir, "_SUCCESS"), os.O_WRONLY, 0)
			f.NoError(err)
			f.NoError(marker.Close())
		},
		"touched": func(f *fixture) { f.touch("_SUCCESS") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, true)
			f.write("model", "1")
			// This is the first half of an open that creates the file.
			f.NoError(unix.Mknod(filepath.Join(f.dir, "_SUCCESS"), unix.S_IFREG|0o600, 0))
			f.Len(f.snapshots(), 1)
			finish(f)
			f.NoError(f.finish())
			f.Len(f.taken, 1)
		})
	}
}

func TestAMarkerThatHasBeenShownIsWaitedFor(t *testing.T) {
	for _, marker := range []string{"_SUCCESS", ".metadata"} {
		f := newFixture(t, true)
		f.write("1/model", "1")
		f.write("1/"+marker, "")
		f.snapshots()
		f.write("latest", "1")
		f.step(0, 1)
		f.Equal("1", f.snapshots()[len(f.taken)-1]["latest"], "what follows the marker at once belongs to the save")

		before := len(f.taken)
		f.write("2/model", "2")
		f.step(0, 1)
		f.step(0, 1)
		f.Len(f.snapshots(), before)
		f.write("2/"+marker, "")
		f.step(0, 1)
		f.Len(f.snapshots(), before+1)

		f.write("3/model", "3")
		f.step(0, 1)
		f.watcher.Close()
		f.Contains(f.gang.said(), "are not committed: the script ends its saves with a "+marker)
	}
}

func TestTheFirstDistributedCheckpointWaitsForItsMetadata(t *testing.T) {
	f := newFixture(t, true)
	f.write("__0_0.distcp", "1")
	f.step(0, 1)
	f.Empty(f.snapshots())
	f.ErrorContains(f.finish(), "__0_0.distcp has no new .metadata")
}

func TestAnEmptyFolderOrADeletionIsNoSave(t *testing.T) {
	f := newFixture(t, true)
	f.write("1/model", "1")
	f.write("1/optimizer", "1")
	f.step(0, 1)
	f.NoError(os.Mkdir(filepath.Join(f.dir, "2"), 0o700))
	f.NoError(os.Remove(filepath.Join(f.dir, "1", "model")))
	f.step(0, 1)
	f.Len(f.snapshots(), 1)
}

// thread runs functions on one thread of this process, whose writes the kernel counts apart.
type thread struct {
	id   int
	work chan func()
}

func newThread(t *testing.T) *thread {
	th := &thread{work: make(chan func())}
	go func() {
		runtime.LockOSThread()
		for do := range th.work {
			do()
		}
	}()
	t.Cleanup(func() { close(th.work) })
	th.do(func() { th.id = unix.Gettid() })
	return th
}

func (th *thread) do(work func()) {
	done := make(chan struct{})
	th.work <- func() {
		defer close(done)
		work()
	}
	<-done
}

// alone makes this process the only rank, with its stepping thread. It returns the function that steps.
func (f *fixture) alone(stepping *thread) func(busy ...Thread) {
	f.play("exit1")
	rank := f.watcher.Rank(0, os.Getpid())
	step := func(busy ...Thread) {
		f.watcher.Stepped(rank, Step{Thread: stepping.id, Busy: busy})
		f.counters.own[0].Add(1)
	}
	step()
	return step
}

var model = strings.Repeat("weights ", 1<<17)

func TestAThreadThatSavesIsWaitedForAndOneThatLogsIsNot(t *testing.T) {
	f := newFixture(t, true)
	stepping := newThread(t)
	other := newThread(t)
	step := f.alone(stepping)
	busy := Thread{ID: other.id, Name: "saver"}
	other.do(func() { f.write("model", model) })
	step(busy)
	step(busy)
	f.Empty(f.snapshots())
	other.do(func() { f.write("optimizer", model) })
	step()
	f.Len(f.snapshots(), 1)
	f.Len(f.taken[0], 2)
	f.True(f.saves[0].Background)

	stepping.do(func() { f.write("model", model+"2") })
	step(busy)
	f.Len(f.snapshots(), 2)
	f.False(f.saves[1].Background)

	other.do(func() { f.write("model", model+"3") })
	f.watcher.Exiting(f.ranks[0], []Thread{busy})
	f.ErrorContains(f.finish(), `the thread "saver" was still saving`)
}

func TestAThreadThatDiesWithItsRankHasNotFinished(t *testing.T) {
	f := newFixture(t, true)
	other := newThread(t)
	step := f.alone(newThread(t))
	other.do(func() { f.write("model", model) })
	// No thread has this id, as after a kill.
	step(Thread{ID: 1 << 30, Name: "saver"})
	f.watcher.Close()
	f.Empty(f.snapshots())
	f.Contains(f.gang.said(), `the thread "saver" may still be saving`)
}

func TestAProcessThatSavesIsWaitedFor(t *testing.T) {
	f := newFixture(t, true)
	step := f.alone(newThread(t))
	saver := exec.Command("bash", "-c", `printf %8000000s x >model; echo written; read -r; printf x >optimizer`)
	saver.Dir = f.dir
	goOn, err := saver.StdinPipe()
	f.NoError(err)
	written, err := saver.StdoutPipe()
	f.NoError(err)
	f.NoError(saver.Start())
	_, err = written.Read(make([]byte, 8))
	f.NoError(err)
	step()
	step()
	f.Empty(f.snapshots())
	f.NoError(goOn.Close())
	f.NoError(saver.Wait())
	step()
	f.Len(f.snapshots(), 1)
	f.Len(f.taken[0], 2)
}

func TestNothingIsTakenFromRanksThatAreBeingStopped(t *testing.T) {
	f := newFixture(t, true)
	f.watcher.Close()
	f.write("a", "1")
	f.write("_SUCCESS", "")
	f.step(0, 1)
	f.Empty(f.snapshots())
}

func TestLinksAreKeptOrFollowedAndWhatIsLeftOutIsNamed(t *testing.T) {
	f := newFixture(t, true)
	outside := t.TempDir()
	f.gang.writeIn(outside, "vocab", "words")
	f.gang.writeIn(outside, "step-30/model", "weights")
	f.NoError(os.Remove(f.dir))
	f.write("step-1/model", "1")
	f.NoError(os.Mkdir(filepath.Join(f.dir, "empty"), 0o700))
	f.NoError(syscall.Mkfifo(filepath.Join(f.dir, "pipe"), 0o600))
	for link, target := range map[string]string{
		f.dir + "/latest":          f.dir + "/step-1",
		f.dir + "/vocab":           outside + "/vocab",
		f.dir + "/best":            outside + "/step-30",
		f.dir + "/broken":          outside + "/gone",
		outside + "/step-30/vocab": "../vocab",
		outside + "/step-30/loop":  ".",
	} {
		f.NoError(os.Symlink(target, link))
	}
	f.step(0, 1)
	f.Subset(f.listed(), []format.File{{Path: "empty", Folder: true}, {Path: "latest", Link: "step-1"}})
	want := files{"step-1/model": "1", "vocab": "words", "best/model": "weights", "best/vocab": "words"}
	f.Equal([]files{want}, f.snapshots())
	for _, name := range []string{"best/loop", "broken", "pipe"} {
		f.Equal(1, strings.Count(f.gang.said(), name+" is left out of the checkpoint"))
	}
}

func TestThePositionIsThatOfTheNewestModelAndMustBeTheOneLoaded(t *testing.T) {
	g := newGang(t, 1)
	lead := g.lead()
	var batches int64
	train := func(name, content string) {
		batches++
		lead.position.Store(&format.Position{Record: []byte("{}"), Trained: []int64{batches}, Begun: true})
		if name != "" {
			lead.write(name, content)
		}
		g.step()
	}
	train("", "")
	train("last.pt", model)
	train("best.pt", model)
	train("metrics.json", "{}")
	g.crash()
	start := lead.attempt.config.Start
	g.Equal([]int64{3}, start.Position.Trained)
	g.Contains(lead.attempt.CheckLoaded(0), "has not loaded the checkpoint")
	for name, want := range map[string]string{
		"best.pt": "",
		"last.pt": "the script has loaded last.pt, which is not from its newest save",
	} {
		g.crash()
		for _, read := range []string{"metrics.json", name} {
			_, err := os.ReadFile(filepath.Join(lead.dir, read))
			g.NoError(err)
		}
		g.Equal(want, lead.attempt.CheckLoaded(int64(len(model))))
		g.Contains(lead.attempt.CheckLoaded(3*int64(len(model))), "has not loaded")
	}
}
