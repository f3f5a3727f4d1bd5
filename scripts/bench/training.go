package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"torchwick/bridge/api"
	"torchwick/bridge/wait"
	"torchwick/executor/proc"
)

type step struct {
	pid, number int
	at          float64
	// world is zero in a journal that does not note it.
	world int
}

// training is examples/ctr on two ranks, without end.
type training struct {
	*process
	journal string
}

// train returns after the first step.
func (b *bench) train(launcher []string, out string, saveEvery int) *training {
	journal := must(os.CreateTemp(b.dir, "journal"))
	must(0, journal.Close())
	script := []string{
		work("journal.py"), journal.Name(), must(filepath.Abs("examples/ctr/train.py")),
		"--out", out, "--steps", "1000000000", "--save-every", strconv.Itoa(saveEvery),
	}
	argv := slices.Concat([]string{"env", "SPARK_LOCAL_IP=127.0.0.1"}, launcher, script)
	t := &training{journal: journal.Name(), process: b.start(argv...)}
	for len(t.steps()) == 0 {
		if t.ended() || !wait.Sleep(b.ctx, 100*time.Millisecond) {
			panic(t.output())
		}
	}
	return t
}

func (t *training) steps() (steps []step) {
	for line := range strings.Lines(string(must(os.ReadFile(t.journal)))) {
		var s step
		n, _ := fmt.Sscanln(line, &s.pid, &s.number, &s.at, &s.world)
		if n >= 3 {
			steps = append(steps, s)
		}
	}
	return steps
}

func (b *bench) torchwick() []string {
	return []string{"torchwick", "submit", "--store", b.path("store"), "--nproc-per-node", "2", "--executor-cores", "2"}
}

// supervision measures steps a second beside bare torchrun, and an agent whose ranks sleep.
func supervision(b *bench) {
	rate := func(launcher []string, out string) float64 {
		t := b.train(launcher, out, 1<<30)
		wait.Sleep(b.ctx, 15*time.Second)
		steps := t.steps()
		t.stop()
		steps = steps[len(steps)/3:]
		return float64(len(steps)-1) / (steps[len(steps)-1].at - steps[0].at)
	}
	// The faster exchange of gradients would hide the cost.
	withGloo := append(b.torchwick(), "--set", "python.fast_reduce=false")
	var ours, supervised, bare sample
	for range 5 {
		ours = append(ours, rate(b.torchwick(), "{checkpoint_dir}"))
		supervised = append(supervised, rate(withGloo, "{checkpoint_dir}"))
		bare = append(bare, rate(torchrun(2), b.path("bare")))
	}
	ours.print("torchwick on local Spark", "steps/s")
	supervised.print("the same without python.fast_reduce", "steps/s")
	bare.print("bare torchrun", "steps/s")
	atLeast("torchwick / torchrun", ours.median()/bare.median(), 0.98)
	atLeast("the same without python.fast_reduce", supervised.median()/bare.median(), 0.98)

	idle := append(b.torchwick(), "--name", "idle", "--no-python", "sh", "-c", "echo asleep; sleep 600")
	b.start(idle...).await(b, "[rank 1] asleep")
	var status api.Status
	printed := b.start("torchwick", "status", "--json", "--name", "idle", "--store", b.path("store")).succeeds()
	must(0, json.Unmarshal([]byte(printed), &status))
	agent := must(procfs.NewProc(status.Executors[0].PID))
	before := must(agent.Stat()).CPUTime()
	wait.Sleep(b.ctx, 30*time.Second)
	atMost("an idle agent's share of a core, in percent", 100*(must(agent.Stat()).CPUTime()-before)/30, 1)
	atMost("its memory, in MB", float64(must(agent.Stat()).ResidentMemory())/1e6, 40)
}

// useful measures how much of the time goes on steps that are kept, with a rank killed every 30 s.
func useful(b *bench) {
	wrapper := []string{
		"spark-submit", "--master", "local[2,100]", "--conf", "spark.ui.enabled=false", work("wrapper.py"), "python",
	}
	ours, best := b.usefulShare(b.torchwick(), "{checkpoint_dir}", 100), 0.0
	fmt.Printf("torchwick, saving every 100 steps: %.1f%%\n", ours)
	for _, saveEvery := range []int{25, 100, 400} {
		share := b.usefulShare(wrapper, b.path(fmt.Sprint("wrapper", saveEvery)), saveEvery)
		fmt.Printf("the wrapper, saving every %d steps: %.1f%%\n", saveEvery, share)
		best = max(best, share)
	}
	atLeast("torchwick's useful share, in percent", ours, 90)
	fmt.Printf("torchwick / the wrapper at its best: %.2f\n", ours/best)
}

// usefulShare values each kept step at the mean time of those that neither save nor start.
func (b *bench) usefulShare(launcher []string, out string, saveEvery int) float64 {
	const kills, period = 3, 30 * time.Second
	t := b.train(launcher, out, saveEvery)
	began := time.Now()
	for kill := range kills {
		wait.Sleep(b.ctx, time.Until(began.Add(period/2+time.Duration(kill)*period)))
		// A process that has not just stepped may be gone, and its id another's.
		steps := t.steps()
		if float64(time.Now().Unix())-steps[len(steps)-1].at < 1 {
			must(0, syscall.Kill(steps[len(steps)-1].pid, syscall.SIGKILL))
		}
	}
	wait.Sleep(b.ctx, time.Until(began.Add(kills*period)))
	steps, ended := t.steps(), float64(time.Now().UnixMicro())/1e6
	t.stopAll()
	var plain, count float64
	for i, s := range steps[1:] {
		before := steps[i]
		if before.pid == s.pid && before.number%saveEvery != 0 {
			plain, count = plain+s.at-before.at, count+1
		}
	}
	return 100 * float64(steps[len(steps)-1].number) * plain / count / (ended - steps[0].at)
}

// stopAll also ends what the wrapper leaves running.
func (t *training) stopAll() {
	below := proc.Descendants()
	t.stop()
	for _, process := range below {
		now, err := proc.Stat(process.PID)
		if err == nil && now.Starttime == process.Starttime {
			_ = syscall.Kill(process.PID, syscall.SIGKILL)
		}
	}
}
