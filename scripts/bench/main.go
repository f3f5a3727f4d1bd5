// Command bench measures torchwick beside its peers, in one run. docs/performance.md has the figures.
//
//	make bench [BENCH=NAME...]
package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

var benchmarks = map[string]func(*bench){
	"recovery":          recovery,
	"checkpoint":        checkpoint,
	"save-cost":         saveCost,
	"incremental":       incremental,
	"incremental-dense": incrementalDense,
	"incremental-store": incrementalStore,
	"backfill":          backfill,
	"sharded":           sharded,
	"large-tensor":      largeTensor,
	"elastic":           elastic,
	"kerberos":          kerberos,
	"fit":               fit,
	"predict":           predict,
	"hash":              hashing,
	"follow":            follow,
	"batches":           batches,
	"environment":       environment,
	"start":             start,
	"start-yarn":        startOnYARN,
	"stream-start":      streamStart,
	"stream-bytes":      streamBytes,
	"stream-rate":       streamRate,
	"supervision":       supervision,
	"reduce":            reduce,
	"allocator":         allocator,
	"useful":            useful,
	"scale":             scale,
	"year":              year,
	gpuBenchmark:        checkpointGPU,
}

// gpuBenchmark runs only when it is named.
const gpuBenchmark = "checkpoint-gpu"

func main() {
	log.SetFlags(0)
	names, known := os.Args[1:], slices.Sorted(maps.Keys(benchmarks))
	if len(names) == 0 {
		names = slices.DeleteFunc(slices.Clone(known), func(name string) bool { return name == gpuBenchmark })
	}
	for _, name := range names {
		if benchmarks[name] == nil {
			log.Fatalf("bench: there is no benchmark %q: choose from %v", name, known)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	for _, name := range names {
		fmt.Printf("\n== %s\n", name)
		run(ctx, benchmarks[name])
	}
}

func run(ctx context.Context, benchmark func(*bench)) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	b := &bench{ctx: ctx, dir: must(os.MkdirTemp("", "torchwick-bench-"))}
	defer os.RemoveAll(b.dir)
	defer b.tearDown()
	benchmark(b)
}

// must panics, so that a failed benchmark still stops what it started.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
