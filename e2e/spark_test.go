//go:build full

package e2e

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// sparkSandbox uses the real spark-submit.
func sparkSandbox(t *testing.T) *sandbox {
	jvmLanes.enter(t)
	s := newSandbox(t)
	s.binary = shippedBinary()
	home, err := compiledSparkHome()
	s.NoError(err)
	s.setenv("SPARK_HOME="+home, "JAVA_HOME="+os.Getenv("JAVA_HOME"), "SPARK_LOCAL_IP=127.0.0.1")
	s.configureSpark("", "")
	return s
}

// sparkLog is what spark-submit has printed for the newest run.
func (s *sandbox) sparkLog() string {
	return s.read(filepath.Join(s.top, "torchwick", "spark-logs", s.status().Run+".log"))
}

func example() []string { return []string{"-f", filepath.Join(root, "examples", "ctr", "job.yaml")} }

func (c *command) lossFell() {
	losses := regexp.MustCompile(`\[rank 0\] step \d+ loss ([\d.]+)`).FindAllStringSubmatch(c.stdout(), -1)
	c.s.NotEmpty(losses)
	first, _ := strconv.ParseFloat(losses[0][1], 64)
	last, _ := strconv.ParseFloat(losses[len(losses)-1][1], 64)
	c.s.Less(last, 0.7*first)
}

func (s *sandbox) torchLoads(file string, step int) {
	const load = "import sys, torch; state = torch.load(sys.argv[1]); print(state['step'], sorted(state))"
	s.exec("python", "-c", load, file).exits(0).says(fmt.Sprint(step, " ['model', 'optimizer', 'step']"))
}

func TestLongTheExampleLearns(t *testing.T) {
	s := parallelSandbox(t)
	s.submit(example()).exits(0).lossFell()
	s.EqualValues(300, s.lastCheckpoint().Step)
}

func TestLongTheExampleOnLocalSpark(t *testing.T) {
	s := sparkSandbox(t)
	c := s.submit(example()).exits(0)
	c.lossFell()
	for line := range strings.Lines(c.output()) {
		s.Regexp(`^(torchwick: |\[rank \d\] )`, line)
	}
	status := s.status()
	s.Contains(s.sparkLog(), "INFO SparkContext")
	s.torchLoads(filepath.Join(status.Checkpoints[len(status.Checkpoints)-1].URI, "model.pt"), 300)
}

func TestLongARaiseOnLocalSpark(t *testing.T) {
	sparkSandbox(t).submit("--nproc-per-node 2 train.py --fault raise:1:end").showsOnlyTheCause()
}

func TestLongAnInterruptAndAMissingPythonOnLocalSpark(t *testing.T) {
	s := sparkSandbox(t)
	s.NoError(os.WriteFile(filepath.Join(s.top, "extra.txt"), []byte("passed through\n"), 0o600))
	s.write("wait.sh", "cat extra.txt; "+waiter)
	c := s.submit("--verbose --files ../extra.txt --no-python sh wait.sh")
	c.await("[rank 0] waiting").says("passed through", "INFO SparkContext")
	s.signal(c.process.Process.Pid, syscall.SIGINT)
	c.exits(130)
	s.nothingSurvives()

	s.submit("--conf spark.pyspark.python=/no/python --no-python true").exits(3)
	failure := s.status("--name", "true").Failure
	s.Equal(api.FailSpark, failure.Kind)
	s.Contains(failure.Message, "/no/python")
}

func TestLongKillingSparksProcessesLeavesNothing(t *testing.T) {
	s := sparkSandbox(t)
	c := s.submit(withoutTorch, "--nproc-per-node 2 idle.py stubborn")
	status := c.awaitIdle(0)
	stubborn := status.Executors[0].Ranks[1].PID
	itsChildren := s.processes()
	maps.DeleteFunc(itsChildren, func(_ int, argv string) bool { return !strings.Contains(argv, "sleep 600") })
	s.NotEmpty(itsChildren)
	s.signal(s.ancestor(status.Executors[0].PID, "pyspark.daemon"), syscall.SIGKILL)
	status = c.awaitIdle(1)
	s.NotContains(s.processes(), stubborn)
	for pid := range itsChildren {
		s.NotContains(s.processes(), pid)
	}

	s.signal(s.ancestor(status.Executors[0].PID, "SparkSubmit"), syscall.SIGKILL)
	c.exits(3)
	s.Equal(api.FailDriverLost, s.status().Failure.Kind)
}

// runsIndependentlyOnStandaloneSpark starts Spark's own master and a worker, and runs the job on two executors there.
func (s *sandbox) runsIndependentlyOnStandaloneSpark(job string) *command {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	s.NoError(err)
	port := probe.Addr().(*net.TCPAddr).Port
	master := "spark://" + probe.Addr().String()
	s.NoError(probe.Close())
	s.setenv("SPARK_SCALA_VERSION=2.13", "SPARK_MASTER_OPTS=-Dspark.master.rest.enabled=false")
	startDaemon := func(class string, args ...any) *command {
		sparkClass := []string{filepath.Join(os.Getenv("SPARK_HOME"), "bin", "spark-class")}
		argv := words(sparkClass, "org.apache.spark.deploy."+class, "--host 127.0.0.1 --webui-port 0", words(args...))
		return s.exec(argv...)
	}
	startDaemon("master.Master", "--port", port).await("elected leader")
	startDaemon("worker.Worker", "--cores 8 --memory 4g --work-dir", filepath.Join(s.top, "work"), master).
		await("Successfully registered")

	return s.runsIndependently("--master", master, "--conf spark.ui.enabled=false", job)
}

func (s *sandbox) runsIndependently(job ...any) *command {
	c := s.submit("--set mode=independent --num-executors 2 --nproc-per-node 2", words(job...)).exits(0)
	s.Equal(2, strings.Count(c.output(), "master localhost:"))
	return c
}

func TestIndependentExecutorsSaveOnceEach(t *testing.T) {
	s := parallelSandbox(t)
	s.open()
	s.runsIndependently(withoutTorch, "idle.py").savedOnceOnEachExecutor()
}

func TestLongIndependentExecutorsOnStandaloneSpark(t *testing.T) {
	s := sparkSandbox(t)
	s.open()
	s.runsIndependentlyOnStandaloneSpark(withoutTorch + " idle.py").savedOnceOnEachExecutor()
}

func (c *command) savedOnceOnEachExecutor() {
	s := c.s
	c.says("[executor 0 rank 1] start cold at 0 of 2 ranks", "[executor 1 rank 1] start cold at 0 of 2 ranks")
	for executor := range 2 {
		saved := s.checkpoints("--executor", strconv.Itoa(executor))
		s.Len(saved, 1)
		s.Equal(executor, saved[0].Group)
		s.EqualValues(len("weights"), saved[0].Bytes)
	}
}

func TestLongIndependentExecutorsTrainOnStandaloneSpark(t *testing.T) {
	s := sparkSandbox(t)
	s.runsIndependentlyOnStandaloneSpark("train.py")
	for _, executor := range []string{"0", "1"} {
		all := s.checkpoints("--executor", executor)
		s.EqualValues(20, all[len(all)-1].Step)
	}
}
