//go:build full

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// sparkSubmit runs a program of Spark's own, in local mode.
func (s *sandbox) sparkSubmit(args ...any) {
	home, err := compiledSparkHome()
	s.NoError(err)
	submit := []string{"env", "SPARK_HOME=" + home, filepath.Join(home, "bin", "spark-submit")}
	s.exec(words(submit, "--master local[2] --conf spark.ui.enabled=false", words(args...))...).exits(0)
}

// pausingExample is the hourly example, but its second window waits for the gate after its first save.
const pausingExample = `
import os, runpy, sys, time, torchwick
save = torchwick.save

def save_and_pause(*args, **options):
    save(*args, **options)
    first_attempt = os.environ["TORCHWICK_START"] == "warm"
    while first_attempt and "01" in sys.argv and not os.path.exists(os.environ["E2E_SANDBOX"] + "/gate"):
        time.sleep(0.1)

torchwick.save = save_and_pause
runpy.run_path("train_window.py", run_name="__main__")
`

// writeAllTables runs three programs in one JVM. Its arguments are their folders.
const writeAllTables = `
import runpy, sys
clicks, types, partitioned = sys.argv[1:]
for sys.argv in (
    ["../ctr/generate.py", clicks, "--hours", "4", "--poison", "2"],
    ["partition_by.py", "file://" + partitioned],
    ["spark_writes.py", "file://" + types],
):
    runpy.run_path(sys.argv[0], run_name="__main__")
`

func TestThePipelineOnYARNSurvivesItsDriver(t *testing.T) {
	s := clusterSandbox(t)
	for _, name := range []string{"hourly.yaml", "generate.py", "train.py", "train_window.py"} {
		s.write("../ctr/"+name, s.read(filepath.Join(root, "examples", "ctr", name)))
	}
	s.write("../ctr/pausing.py", pausingExample)
	clicks := freshHDFS(t)
	types := filepath.Join(s.top, "types")
	partitioned := filepath.Join(s.top, "partitioned")
	s.write("write_all.py", writeAllTables)
	s.sparkSubmit("write_all.py", clicks, types, partitioned)
	t.Run("the types of Spark", func(t *testing.T) { newSandbox(t).readsSparksTypes(types) })
	t.Run("the first job of the manual", func(t *testing.T) { newSandbox(t).trainsTheManualsFirstJob(partitioned) })

	hourly := words("hourly --json --to 2026-03-01T03 -f", filepath.Join(s.top, "ctr", "hourly.yaml"),
		"--set script="+filepath.Join(s.top, "ctr", "pausing.py"), "--num-executors 2 --nproc-per-node 1",
		"--set data.path="+clicks+"/dt={date}/hour={hour}")
	const states = "published published rejected published"

	c := s.start(words(hourly, s.onYARN("cluster"))...).await("window 20260301T0100Z: training")
	before := c.awaitStatus("a checkpoint in mid-window", func(status api.Status) bool {
		ofSecondWindow := func(c api.Checkpoint) bool { return c.Window == "20260301T0100Z" }
		return slices.ContainsFunc(status.Checkpoints, ofSecondWindow)
	})
	s.signal(s.ancestor(before.Driver.PID, "ApplicationMaster"), syscall.SIGKILL)
	disturbed := c.gives(5, states)
	c.says("resuming from its own checkpoint")
	s.Equal(before.Run, disturbed.Run)
	s.Equal(2, disturbed.Driver.Epoch)
	s.Equal(1, disturbed.Restarts)
	s.NotContains(s.processes(), before.Executors[0].Ranks[0].PID)
	s.Contains(disturbed.Windows[1].Metrics, "baseline_auc", "a report from before the restart")
	s.Contains(disturbed.Windows[2].Reason, "below gate.min")
	s.Contains(s.endedInYARN("FAILED").Diagnostics, "rejected")
	s.Contains(s.listHDFS(s.store+"/ctr-hourly/published/3"), "state-00000.safetensors")
	s.run("checkpoints", "verify")

	calm := hdfsSandbox(t)
	calm.binary = shippedBinary()
	calm.open()
	undisturbed := calm.start(words(hourly, "--master local --num-executors 1 --nproc-per-node 2")...).gives(5, states)
	s.Equal(undisturbed.Windows[3].Metrics, disturbed.Windows[3].Metrics)
	published := func(s *sandbox) string {
		s.run("checkpoints", "get", "published", "model")
		return s.read(filepath.Join(s.dir, "model", "state-00000.safetensors"))
	}
	s.True(published(s) == published(calm), "the weights differ")
}

func (s *sandbox) readsSparksTypes(table string) {
	s.write("show.py", `
import torchwick
for batch in torchwick.batches(1, fill={"text": "?", "country": "none"}):
    print(*(v if isinstance(v, list) else (v[0] if isinstance(v, tuple) else v).tolist() for v in batch.values()))
`)
	s.submit("--set", "data.path="+table, "show.py").exits(0).says(
		"[0] [0, 1] ['模0'] [0.0] [1772359200000001] [0] ['a/b']",
		"[1] [1, 2] ['?'] [0.25] [1772359200000002] [1] ['a/b']",
		"[2] [2, 3] ['模2'] [0.5] [1772359200000003] [2] ['none']")
}

// trainsTheManualsFirstJob takes the first block of docs/hourly.md. The table's partitions have no marker of their own.
func (s *sandbox) trainsTheManualsFirstJob(table string) {
	job := strings.Split(s.read(filepath.Join(root, "docs", "hourly.md")), "```")[1]
	s.write("job.yaml", strings.NewReplacer("yaml\n", "", "hdfs:///clicks", table).Replace(job))
	s.write("train.py", `
import torchwick
seen = (torchwick.load() or []) + [int(i) for batch in torchwick.batches(100) for i in batch["id"]]
print("has seen", len(seen), "rows, and", len(set(seen)), "differ")
torchwick.save(seen)
torchwick.report(auc=0.7)
`)
	young := s.hourly("--to @2 --set hourly.wait=0 --set hourly.on_missing=skip")
	young.gives(4, "missing")
	young.says("hourly.settle is 5m")
	s.exec("find", table, "-exec", "touch", "--date", "6 minutes ago", "{}", "+").exits(0)
	c := s.hourly("--to @2")
	c.gives(0, "published published published")
	c.says("has seen 3000 rows, and 3000 differ")
	s.submit("-f job.yaml --window 2026-03-01T00 --set hourly.every=2h").exits(0).
		says("has seen 2000 rows, and 2000 differ")
}

func TestAQueryOnYARN(t *testing.T) {
	s := clusterSandbox(t)
	s.land("dt=2026-03-01/hour=00", "part-0", 10)
	s.land("dt=2026-03-01/hour=01", "part-0", 11)
	table := freshHDFS(t)
	s.copyToHDFS(filepath.Join(s.top, "clicks"), table)
	s.trainsOnAQuery("parquet.`"+table+"`", table, nil)
}

func TestLongAQueryOfAHiveTableOnYARN(t *testing.T) {
	s := clusterSandbox(t)
	warehouse := freshHDFS(t)
	derby := "jdbc:derby:" + filepath.Join(s.top, "metastore") + ";create=true"
	metastore := words("--conf spark.sql.warehouse.dir="+warehouse,
		"--conf spark.hadoop.javax.jdo.option.ConnectionURL="+derby)
	s.write("hive.py", `
from pyspark.sql import SparkSession
spark = SparkSession.builder.enableHiveSupport().getOrCreate()
spark.sql("CREATE TABLE clicks (id bigint) PARTITIONED BY (dt string, hour string) STORED AS ORC")
for hour in range(2):
    spark.sql(f"INSERT INTO clicks PARTITION (dt='2026-03-01', hour='0{hour}') SELECT id FROM range({10 + hour})")
`)
	s.sparkSubmit(metastore, "hive.py")
	s.trainsOnAQuery("clicks", warehouse+"/clicks", metastore)
}

// trainsOnAQuery runs data.sql on YARN, over the table that has its files in the folder. The run is interrupted in its
// second window.
func (s *sandbox) trainsOnAQuery(table, folder string, metastore []string) {
	s.write("job.yaml", `
name: chain
command: [python, chain.py, "{hour}"]
data: {sql: "SELECT c.id FROM `+table+` c JOIN range(100) r ON c.id = r.id WHERE dt = '{date}' AND hour = '{hour}'
  AND length('${word}') = 7;"}
hourly: {start: 2026-03-01T00, marker: "`+folder+`/dt={date}/hour={hour}", wait: 0}
`)
	s.plan("01", `{"pause": true}`)
	c := s.hourly(s.onYARN("cluster"), metastore, "--to @1").await("01 starts warm with 11 rows")
	c.awaitStatus("a checkpoint", func(status api.Status) bool { return len(status.Checkpoints) == 2 })
	s.signal(c.process.Process.Pid, syscall.SIGINT)
	c.gives(130, "published failed")
	s.endedInYARN("KILLED")
	s.open()

	// The stand-in runs no query, so it can train only on the result that was written.
	restore := s.withStandIn()
	s.hourly("--to @1 --master local").gives(0, "published published")
	restore()
	s.Equal("00 01", s.lineage("published"))
	s.NotContains(strings.Join(s.walkHDFS(s.store+"/chain/trials"), " "), "rows-")
}

func TestLongAQueryThatFailsIsNamed(t *testing.T) {
	s := sparkSandbox(t)
	query := []string{"--set", "data.sql=SELECT id FROM clicks WHERE dt = '{date}'"}
	s.submit(query, "--window 2026-03-01T00 --no-python true").exits(3).
		says("the query for window 20260301T0000Z failed", "TABLE_OR_VIEW_NOT_FOUND")
	s.Equal(api.FailInput, s.status().Failure.Kind)
}

func TestLongOneHourlyAtATimeOnSpark(t *testing.T) {
	sparkSandbox(t).oneHourlyAtATime("SparkSubmit", "shim.py")
}
