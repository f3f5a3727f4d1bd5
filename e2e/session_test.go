//go:build full

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torchwick/bridge/api"
)

// inSession runs tests of test_session.py, by parts of their names, in one application with these options.
func (s *sandbox) inSession(options any, tests ...string) *command {
	site := s.installPackage(shippedBinary())
	argv := words([]string{"sh", "-c", `exec "$SPARK_HOME"/bin/spark-submit "$@"`, "-"}, options)
	argv = words(argv, "test_session.py", []string{site, s.store}, tests)
	return s.execWithin(4*waitLimit, argv...)
}

const localSession = "--master local[2] --conf spark.ui.enabled=false"

func TestFitAndPredictInALocalSession(t *testing.T) {
	s := sparkSandbox(t)
	s.inSession(localSession, "from_rows_to_scores", "a_failure", "mistakes").exits(0)
	s.job = words("--name ctr")
	s.recoveredFrom(api.FailExecutorLost)
	s.run("logs", "--name", "divides").says("ZeroDivisionError")
	s.run("runs").says("ctr", "divides")
	left, _ := filepath.Glob(filepath.Join(s.store, "*", "runs", "*", "*"))
	s.NotRegexp("/queries|/returned-", strings.Join(left, " "))
}

func TestLongAllOfFitAndPredictInALocalSession(t *testing.T) {
	s := sparkSandbox(t)
	s.inSession(localSession).exits(0).says("these have no effect: spark.master, spark.queue")
	s.Equal(api.Killed, s.status("--name", "waits").State)
}

// sessionOnYARN is the options for executors of two cores, with room for the ranks.
func (s *sandbox) sessionOnYARN(mode string) []string {
	return words(s.onYARN(mode), "--executor-cores 2 --conf spark.executor.memoryOverhead=2g")
}

func TestLongFitAndPredictOnYARNWithDynamicAllocation(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	const prefix = " --conf spark.dynamicAllocation."
	dynamic := prefix + "enabled=true" + prefix + "shuffleTracking.enabled=true" + prefix + "maxExecutors=2"
	tests := []string{"from_rows_to_scores", "two_ranks", "mistakes", "an_interrupt", "of_its_own"}
	s.inSession(words(s.sessionOnYARN("client"), dynamic), tests...).exits(0)
}

// In cluster mode the program has only the application's tokens, and no ticket.
func TestLongFitAndPredictInClusterModeUnderKerberos(t *testing.T) {
	s := secureSandbox(t, secureCluster(t))
	// spark-submit would split the working folder's name at its comma.
	module := filepath.Join(s.top, "session_model.py")
	s.NoError(os.Rename(filepath.Join(s.dir, "session_model.py"), module))
	options := words(s.sessionOnYARN("cluster"), "--num-executors 1 --py-files", module)
	s.inSession(options, "two_ranks").exits(0)
	s.True(s.status().InSession)
}

// withNotebookTools gives the sandbox's Python Jupyter, and the client of Spark Connect.
func (s *sandbox) withNotebookTools() {
	tools, _ := filepath.Glob(filepath.Join(root, ".tools", "notebook", "lib", "*", "site-packages"))
	s.NotEmpty(tools, "run scripts/setup notebook")
	s.setenv("PYTHONPATH=" + s.installPackage(shippedBinary()) + ":" + tools[0])
}

func TestLongTheNotebookGoesFromATableToScores(t *testing.T) {
	s := sparkSandbox(t)
	s.withNotebookTools()
	s.setenv("HOME="+s.top, "PYSPARK_SUBMIT_ARGS=--conf spark.ui.enabled=false pyspark-shell")
	s.exec("python", "-c", `
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
nbclient.execute(notebook)
print(*(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ())))
`, filepath.Join(root, "examples", "notebook", "ctr.ipynb")).exits(0).
		says("[rank 0] epoch 2", "torchwick: committed checkpoint", "AUC on the held-out rows: 0.8")
}

const overConnect = `
import sys, torchwick
from pyspark.sql import SparkSession
from torchwick.spark import UsageError, fit, predict
builder = SparkSession.builder.remote("local[2]").config("spark.ui.enabled", "false")
spark = builder.config("spark.connect.grpc.binding.address", "127.0.0.1").getOrCreate()
def total():
    found = sum(int(batch["id"].sum()) for batch in torchwick.batches(10))
    torchwick.save(found)
    return found
try:
    fit(total, spark.range(100), store=sys.argv[1])
except UsageError as error:
    print(error)
run = fit(total, spark.range(100), store=sys.argv[1], own_application=True)
scorer = lambda state: lambda batch: {"sum": batch["id"] + state}
print(run.result, predict(scorer, spark.range(2), model=run.checkpoint, returns="sum long").collect())
spark.stop()
`

func TestLongFitAndPredictOverSparkConnect(t *testing.T) {
	s := sparkSandbox(t)
	s.withNotebookTools()
	// With this, the server takes any free port.
	s.setenv("SPARK_TESTING=1")
	s.write("connect.py", overConnect)
	s.exec("python", "connect.py", s.store).exits(0).
		says("Spark Connect cannot run", "4950 [Row(id=0, sum=4950), Row(id=1, sum=4951)]")
}

func TestLongPipBuildsTheCommandFromAGitURL(t *testing.T) {
	s := parallelSandbox(t)
	clone, site := filepath.Join(s.top, "clone"), filepath.Join(s.top, "site")
	const commit = `git -C "$0" ls-files -z | tar -c -C "$0" --null -T - | tar -x --one-top-level="$1"
cd "$1"; git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm all`
	s.exec("sh", "-ec", commit, root, clone).exits(0)
	s.exec(words("env XDG_CACHE_HOME="+os.Getenv("XDG_CACHE_HOME"), pipInstallInto, site, "git+file://"+clone)...).
		exits(0)
	s.FileExists(filepath.Join(site, "torchwick", "spark", "ml.py"))
	s.Regexp(`^torchwick \d+\.\d+\.\d+`, s.exec(filepath.Join(site, "bin", "torchwick"), "version").exits(0).stdout())
}
