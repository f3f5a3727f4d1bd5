package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"torchwick/bridge/pipeline"
)

func withSDK(argv ...string) []string {
	return append([]string{
		"env", "OMP_NUM_THREADS=1", "SPARK_LOCAL_IP=127.0.0.1", "PYTHONPATH=" + must(filepath.Abs("executor/sdk")),
	}, argv...)
}

// backfill measures one `hourly` over 24 small windows, beside 24 submits of the torchrun wrapper.
func backfill(b *bench) {
	const windows = 24
	hour := func(window int) string { return b.path(fmt.Sprintf("clicks/%02d", window)) }
	for window := range windows {
		b.start(withSDK("python", work("rows.py"), "write", hour(window)+"/part-0",
			fmt.Sprint(10_000+window))...).succeeds()
	}
	var wrapper sample
	submitWrappers := func(from, to int) {
		for window := from; window < to; window++ {
			argv := withSDK("TORCHWICK_DATA="+hour(window), "TORCHWICK_CHECKPOINT_DIR="+b.path("wrapper"),
				"spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false", work("wrapper.py"),
				"python", work("window.py"))
			wrapper = append(wrapper, seconds(func() { b.start(argv...).succeeds() }))
		}
	}
	submitWrappers(0, windows/2)
	var output string
	ours := seconds(func() {
		output = b.start("torchwick", "hourly", "--name", "job", "--store", b.path("store"), "--nproc-per-node", "2",
			"--to", "2026-03-01T23",
			"--set", "script="+work("window.py"), "--set", "data.path="+b.path("clicks/{hour}"),
			"--set", "hourly.start=2026-03-01T00", "--set", "hourly.marker=none").succeeds()
	})
	submitWrappers(windows/2, windows)

	var overhead sample
	var previous pipeline.Result
	for i, record := range must(filepath.Glob(b.path("store/job/windows/*"))) {
		var result pipeline.Result
		must(0, json.Unmarshal(must(os.ReadFile(record)), &result))
		if i > 0 {
			overhead = append(overhead,
				result.Finished.Sub(previous.Finished).Seconds()-measured(output)["training"][i])
		}
		previous = result
	}
	total := 0.0
	for _, took := range wrapper {
		total += took
	}
	wrapper.print("one submit of the wrapper", "s")
	fmt.Printf("24 windows: torchwick %.1f s, the wrapper %.1f s\n", ours, total)
	overhead.print("a window's time, less its training loop", "s")
	atLeast("the wrapper / torchwick", total/ours, 8)
	atMost("overhead of a window, in seconds", overhead.median(), 1)
}

// batches measures the SDK's reader beside pyarrow's, on one core and the same local files.
func batches(b *bench) {
	for folder, rows := range map[string]string{"small": "1000000", "large": "10000000"} {
		b.start(withSDK("python", work("rows.py"), "write", b.path(folder+"/part-0"), rows)...).succeeds()
	}
	read := func(folder string, ways ...string) map[string]sample {
		argv := append([]string{"python", work("rows.py"), b.path(folder)}, ways...)
		return measured(b.start(withSDK(argv...)...).succeeds())
	}
	speed := read("large", slices.Repeat([]string{"batches", "pyarrow", "shuffled", "table"}, 5)...)
	for _, row := range [][2]string{
		{"batches", "torchwick.batches(1024)"}, {"shuffled", "the same, shuffled"},
		{"pyarrow", "pyarrow's iter_batches(1024)"}, {"table", "pyarrow's read of the whole file"},
	} {
		speed[row[0]].print(row[1], "M rows/s")
	}
	atLeast("batches / the faster of pyarrow's",
		speed["batches"].median()/max(speed["pyarrow"].median(), speed["table"].median()), 0.9)
	small, large := read("small", "shuffled")["memory"][0], read("large", "shuffled")["memory"][0]
	fmt.Printf("peak memory: %.0f MB at 1 million rows, %.0f MB at 10 million\n", small, large)
	atMost("memory at ten times the rows", large/small, 1.1)
}

// hashing measures batches(hash=) beside a Python loop over the strings that batches gives without it.
func hashing(b *bench) {
	b.start(withSDK("python", work("rows.py"), "write-ids", b.path("ids/part-0"), "5000000")...).succeeds()
	ways := []string{"hash", "loop", "decode"}
	argv := append([]string{"python", work("rows.py"), b.path("ids")}, slices.Repeat(ways, 5)...)
	speed := measured(b.start(withSDK(argv...)...).succeeds())
	speed["hash"].print("batches(1024, hash=...)", "M rows/s")
	speed["loop"].print("batches(1024), and zlib.crc32 of each string", "M rows/s")
	speed["decode"].print("pyarrow's decoding alone, which both include", "M rows/s")
	fmt.Printf("hash / the loop, with the decoding: %.2f\n", speed["hash"].median()/speed["loop"].median())
	beyondDecoding := func(way string) float64 { return 1/speed[way].median() - 1/speed["decode"].median() }
	atLeast("hash / the loop, without it", beyondDecoding("loop")/beyondDecoding("hash"), 5)
}
