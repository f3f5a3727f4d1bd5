package main

import (
	"fmt"
	"slices"
	"strconv"
)

const (
	// secondsEach is how long work/reduce.py measures each model in a round.
	secondsEach = "2.5"
	// hugePages is the setting that the agent gives its ranks.
	hugePages = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
)

// underTorchrun is the command for work/reduce.py, with these variables.
func underTorchrun(ranks int, env ...string) []string {
	return slices.Concat([]string{"env", "OMP_NUM_THREADS=1"}, env, torchrun(ranks), []string{work("reduce.py")})
}

// inTurn runs the commands one after another, for so many rounds, and gathers what each has measured.
func (b *bench) inTurn(rounds int, commands ...[]string) (figures []map[string]sample) {
	outputs := make([]string, len(commands))
	for range rounds {
		for i, command := range commands {
			outputs[i] += b.start(command...).succeeds()
		}
	}
	for _, output := range outputs {
		figures = append(figures, measured(output))
	}
	return figures
}

// reduce compares DDP's steps a second with torchrun's, and with the limit: the same ranks with no exchange at all.
func reduce(b *bench) {
	targets := map[string]float64{"dense": 1.6, "sparse": 1.8, "wide": 1.1}
	for _, executors := range []int{1, 2} {
		fmt.Printf("Executors of two ranks: %d\n", executors)
		ours := slices.Concat([]string{"env", "SPARK_LOCAL_IP=127.0.0.1"}, b.torchwick(),
			[]string{"--num-executors", strconv.Itoa(executors), work("reduce.py"), secondsEach})
		figures := b.inTurn(7-2*executors, ours, append(underTorchrun(2*executors), secondsEach),
			append(underTorchrun(2*executors, hugePages), "--no-exchange", secondsEach))
		for _, model := range []string{"dense", "sparse", "wide", "penalty", "tiny"} {
			figures[0][model].print(model+", torchwick", "steps/s")
			figures[1][model].print(model+", torchrun", "steps/s")
			figures[2][model].print(model+", no exchange", "steps/s")
			target := 0.98
			if executors == 1 {
				target = max(target, targets[model])
			}
			peer := figures[1][model].median()
			atLeast(fmt.Sprintf("torchwick / torchrun, with a limit of %.2f", figures[2][model].median()/peer),
				figures[0][model].median()/peer, target)
		}
	}
}

// allocator measures what settings of malloc, huge pages and pinning do for two ranks that exchange nothing.
func allocator(b *bench) {
	settings := []struct {
		name    string
		command []string
	}{
		{"the defaults", underTorchrun(2)},
		{"glibc's huge pages", underTorchrun(2, hugePages)},
		{"torch's huge pages", underTorchrun(2, "THP_MEM_ALLOC_ENABLE=1")},
		{"malloc keeps freed memory", underTorchrun(2, "MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=4000000000")},
		{"each rank pinned to a core", append(underTorchrun(2), "--pin")},
	}
	var commands [][]string
	for _, setting := range settings {
		commands = append(commands, append(setting.command, "--no-exchange", "1.5", "dense", "sparse"))
	}
	for i, figures := range b.inTurn(3, commands...) {
		figures["dense"].print(settings[i].name+", dense", "steps/s")
		figures["sparse"].print(settings[i].name+", sparse", "steps/s")
		figures["memory"].print(settings[i].name+", a rank's peak", "MiB")
	}
}
