package main

import (
	"fmt"
	"path/filepath"
)

// inSession runs work/session.py, which measures torchwick and PySpark's own way in turn.
func (b *bench) inSession(master, workload string) map[string]sample {
	sdk := "PYTHONPATH=" + must(filepath.Abs(filepath.Join("executor", "sdk")))
	return measured(b.start("env", sdk, "SPARK_LOCAL_IP=127.0.0.1", "spark-submit", "--master", master,
		"--driver-memory", "3g", "--conf", "spark.ui.enabled=false", work("session.py"), workload, b.dir).succeeds())
}

// compare prints both ways' figures, and returns their ratio.
func compare(figures map[string]sample, name, peer, unit string) float64 {
	figures["torchwick-"+name].print(name+", torchwick", unit)
	figures["peer-"+name].print(name+", "+peer, unit)
	return figures["torchwick-"+name].median() / figures["peer-"+name].median()
}

func fit(b *bench) {
	figures := b.inSession("local[2]", "fit")
	for _, size := range []struct {
		rows   int
		target float64
	}{{400_000, 0.4}, {10_000_000, 0.15}} {
		ratio := compare(figures, fmt.Sprint(size.rows, "-rows"), "_train_on_dataframe", "s")
		atMost("fit / _train_on_dataframe", ratio, size.target)
	}
}

func predict(b *bench) {
	const peer = "predict_batch_udf"
	figures := b.inSession("local[2]", "predict")
	atLeast("its speed on numbers / "+peer, 1/compare(figures, "numbers", peer, "s"), 1)
	figures["limit-numbers"].print("numbers, only passed to Python and back", "s")
	atLeast("its speed with lists / "+peer, 1/compare(figures, "lists", peer, "s"), 2)
	figures["limit-lists"].print("lists, only passed to Python and back", "s")
	atMost("its workers' memory / "+peer, compare(b.inSession("local[4]", "memory"), "memory", peer, "MiB"), 0.4)
}
