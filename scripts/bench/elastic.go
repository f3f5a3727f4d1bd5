package main

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"torchwick/bridge/wait"
)

const (
	preemptions     = 3
	preemptionEvery = time.Minute
)

// elastic preempts one of four executors every minute, and gives its room back at once.
func elastic(b *bench) {
	b.startCluster()
	// The executors and the driver leave two of the cluster's cores free.
	const cores = "--master yarn --deploy-mode cluster --executor-cores 3 --conf spark.driver.cores=2 "
	const torchwick = "torchwick submit " + cores + "--executor-memory 1g --env OMP_NUM_THREADS=1 "
	const wrapper = "spark-submit " + cores + "--num-executors 4 --executor-memory 512m --conf spark.task.cpus=3 " +
		"--conf spark.executor.memoryOverhead=2g --conf spark.driver.memoryOverhead=1g "
	pauses := map[string]float64{}
	shares := map[string]float64{}
	for _, way := range []struct{ name, command string }{
		{"elastic", torchwick + "--num-executors 2:4"},
		{"fixed", torchwick + "--num-executors 4"},
		{"torchrun", wrapper + work("elastic_wrapper.py")},
	} {
		paused, share := b.underPreemption(strings.Fields(way.command))
		paused.print(way.name+", from the last step before a loss to the next", "s")
		fmt.Printf("%s, useful share of the granted executor time: %.1f%%\n", way.name, share)
		pauses[way.name] = paused.median()
		shares[way.name] = share
	}
	atMost("the pause, elastic / the better peer", pauses["elastic"]/min(pauses["fixed"], pauses["torchrun"]), 0.15)
	atLeast("elastic's useful share, in percent", shares["elastic"], 90)
}

func (b *bench) underPreemption(launcher []string) (paused sample, usefulPercent float64) {
	journal := must(os.CreateTemp(b.dir, "journal"))
	must(0, journal.Close())
	script := []string{work("elastic.py"), journal.Name()}
	argv := slices.Concat([]string{"env", "SPARK_LOCAL_IP=127.0.0.1"}, launcher, script)
	t := &training{journal: journal.Name(), process: b.start(argv...)}
	for !slices.ContainsFunc(t.steps(), func(s step) bool { return s.world == 4 }) {
		if t.ended() || !wait.Sleep(b.ctx, 100*time.Millisecond) {
			panic(t.output())
		}
	}
	id := b.runningApplication().ID
	defer t.stop()
	defer b.killApplication(id)
	defer b.killApplication(b.occupy(2))
	wait.Sleep(b.ctx, 5*time.Second)

	before := len(t.steps())
	var granted float64
	var losses []float64
	for range preemptions {
		executorSeconds, lostAt := b.preemptOnce(id)
		granted += executorSeconds
		losses = append(losses, lostAt)
	}
	steps := t.steps()[before:]
	for _, lostAt := range losses {
		// YARN counts a container as gone before it has ended it, so the old processes may still make a few steps.
		lastBefore := slices.IndexFunc(steps, func(s step) bool { return s.at > lostAt-1 })
		next := slices.IndexFunc(steps, func(s step) bool { return s.at > lostAt-1 && s.pid != steps[lastBefore].pid })
		if next > 0 {
			paused = append(paused, steps[next].at-steps[next-1].at)
		}
	}
	return paused, 100 * keptExecutorSeconds(steps) / granted
}

// preemptOnce lasts a minute. It adds up the time of the application's executors, as the ResourceManager counts them.
func (b *bench) preemptOnce(id string) (executorSeconds, lostAt float64) {
	urgent := b.occupy(3)
	began := time.Now()
	for last := began; time.Since(began) < preemptionEvery && wait.Sleep(b.ctx, 200*time.Millisecond); {
		var answer struct{ App application }
		b.askYARN(http.MethodGet, "apps/"+id, nil, &answer)
		executors := answer.App.RunningContainers - 1
		now := time.Now()
		executorSeconds += float64(executors) * now.Sub(last).Seconds()
		last = now
		if executors < 4 && lostAt == 0 {
			lostAt = float64(now.UnixMicro()) / 1e6
			b.killApplication(urgent)
		}
	}
	if lostAt == 0 {
		panic("YARN has preempted nothing")
	}
	return executorSeconds, lostAt
}

// keptExecutorSeconds values each step that was not made again at the median time of a step, for each of its executors.
func keptExecutorSeconds(steps []step) float64 {
	var durations sample
	worlds := map[int]int{}
	for i, s := range steps[1:] {
		if s.pid == steps[i].pid {
			durations = append(durations, s.at-steps[i].at)
		}
		worlds[s.number] = s.world
	}
	executorSteps := 0
	for number := steps[0].number + 1; number <= steps[len(steps)-1].number; number++ {
		executorSteps += worlds[number]
	}
	return float64(executorSteps) * durations.median()
}
