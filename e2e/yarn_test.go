//go:build full

package e2e

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/store/locate"
)

// An application on YARN costs tens of seconds, so each one here is put to several uses.

var applicationID = regexp.MustCompile(`application_\d+_\d+`)

func TestLongTheExampleInYARNClusterMode(t *testing.T) {
	s := clusterSandbox(t)
	s.store = freshHDFS(t)
	c := s.submit(example(), s.onYARN("cluster")).exits(0).says("master localhost:")
	c.lossFell()
	s.torchLoads(c.leftItsModelInHDFS(), 300)
	s.run("logs", "--rank", "0").says("step 300 loss")
}

// leftItsModelInHDFS checks a run that has succeeded in YARN's cluster mode, and returns a copy of its model.pt.
func (c *command) leftItsModelInHDFS() string {
	s := c.s
	c.says("queued in YARN")
	status := s.status()
	s.Equal([]string{status.ApplicationID}, slices.Compact(applicationID.FindAllString(c.output(), -1)))
	s.Equal(job.RouteDirect, status.Executors[0].Route)
	s.endedInYARN("SUCCEEDED")

	readByHadoop := s.readHDFS(status.Checkpoints[len(status.Checkpoints)-1].URI + "/model.pt")
	s.run("checkpoints", "get", "latest", "fetched")
	fetched := filepath.Join(s.dir, "fetched", "model.pt")
	s.Equal(readByHadoop, s.read(fetched))
	s.run("checkpoints", "verify")
	s.run("runs").says("succeeded")

	s.setenv("HADOOP_USER_NAME=mallory")
	s.submit("--name other --no-python true").exits(3).says("permission denied", "Have it opened to the user mallory")
	s.submit("--name", status.Name, "--no-python true").exits(3).says("belongs to")
	s.unsetenv("HADOOP_USER_NAME")
	return fetched
}

// withDevicesOnYARN is the flags for two executors with two devices each, whose vendors' tools are stand-ins.
func (s *sandbox) withDevicesOnYARN(kind string) []string {
	tools := []string{"--conf", "spark.executorEnv.PATH=" + s.withDevices()}
	return words(s.onYARN("cluster"), tools, "--num-executors 2 --set resources."+kind+"=2")
}

// yarnGranted checks that the newest run had a container with the resource.
func (s *sandbox) yarnGranted(resource string) {
	s.t.Helper()
	container := strings.Replace(s.status().ApplicationID, "application", "container", 1)
	granted := regexp.MustCompile(`Assigned container ` + container + `\S+ of capacity <[^>]*` + resource)
	log := s.read(sharedCluster(s.t).path("logs", "resourcemanager.log"))
	s.True(granted.MatchString(log), "YARN granted no %s", resource)
}

func TestLongARaiseOnYARNsGPUsFailsTheApplicationOnce(t *testing.T) {
	s := clusterSandbox(t)
	s.write("show_and_train.py", `
import os, runpy
os.system("sh show.sh")
assert "/appcache/" in os.environ["HOME"], "YARN's /home/ is no home"
os.makedirs(os.path.expanduser("~/.cache/torch"), exist_ok=True)
runpy.run_path("train.py", run_name="__main__")
`)
	c := s.submit(s.withDevicesOnYARN("gpus"), "--max-restarts 0 show_and_train.py --fault raise:1:end")
	c.showsOnlyTheCause()
	s.Equal([]string{"0,2", "0,2", "1,3", "1,3"}, c.devicesSeen())
	s.yarnGranted("yarn.io/gpu: 2")

	status := s.status()
	s.Equal(api.FailException, status.Failure.Kind)
	for _, saved := range s.checkpoints() {
		s.Less(saved.Step, int64(20), "what the failed run left was committed")
	}
	s.Contains(s.endedInYARN("FAILED").Diagnostics, status.Failure.Message)
	s.Len(s.yarnAttempts(status.ApplicationID), 1)
	s.Equal(1, status.Driver.Epoch)
	s.poll("the removal of Spark's staging folder", func() bool {
		return !slices.Contains(s.listHDFS("/user/"+locate.LocalUser()+"/.sparkStaging"), status.ApplicationID)
	})
}

func TestLongADetachedRunOnYARNsNPUsIsFollowedAndKilled(t *testing.T) {
	s := clusterSandbox(t)
	s.write("wait.sh", "sh show.sh; echo waiting; sleep 600")
	s.submit(s.withDevicesOnYARN("npus"), "--detach --no-python sh wait.sh").exits(0)
	follower := s.start("logs", "--follow")
	follower.until("four ranks", func() bool { return strings.Count(follower.stdout(), "] waiting") == 4 })
	s.Equal([]string{"0,2", "0,2", "4,5", "4,5"}, follower.devicesSeen())
	s.Equal(4, strings.Count(follower.stdout(), "rank_id"))
	s.yarnGranted("npu: 2")

	s.run("kill")
	follower.exits(143)
	s.endedInYARN("KILLED")
	s.nothingSurvives()
}

// withStandIn has the sandbox's commands use the stand-in for Spark, until the function is called.
func (s *sandbox) withStandIn() (restore func()) {
	before := slices.Clone(s.env)
	s.setenv("SPARK_HOME=" + fakeSparkHome())
	return func() { s.env = before }
}

func TestLongAResumeThroughTheDriverInYARNClientMode(t *testing.T) {
	s := clusterSandbox(t)
	s.write("count.py", `
import os, time, torchwick
loaded = torchwick.load_folder()
step = int((loaded / "step").read_text()) if loaded else 0
print("start", os.environ["TORCHWICK_START"], "at", step)
while loaded or step < 3:
    step += 1
    with torchwick.checkpoint(step=step) as folder:
        (folder / "step").write_text(str(step))
    time.sleep(0.3)
`)
	const count = "--set checkpoints.route=driver --set checkpoints.keep=2 --no-python python count.py"
	restore := s.withStandIn()
	s.submit("--master local", count).exits(0)
	restore()
	first := s.status().Run

	c := s.submit(s.onYARN("client"), "--resume", count).await("start warm at 3")
	status := c.awaitStatus("three commits", func(status api.Status) bool {
		return status.Run != first && slices.ContainsFunc(status.Checkpoints, func(c api.Checkpoint) bool {
			return c.Number >= 3
		})
	})
	s.Equal(job.RouteDriver, status.Executors[0].Route)
	s.signal(c.process.Process.Pid, syscall.SIGTERM)
	c.exits(143)
	s.Equal("FINISHED", s.endedApplication(status.ApplicationID).State)
	s.Len(s.status().Checkpoints, 2)
	s.run("checkpoints", "verify")
}

func TestLongTheDoctorOnYARN(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	report := s.doctor(0, "--cluster --num-executors 2", example(), s.onYARN("cluster"), "--executor-memory 2g")
	s.Contains(findings(report, "ok", "all-reduce"), "4 ranks got the sum 6")
	s.Positive(report.AllReduce.BytesPerSecond)
	s.Equal(job.RouteDirect, report.Executors[1].Route)
	s.Contains(findings(report, "ok", "java"), "Java 17")
	s.Contains(findings(report, "ok", "spark"), "Spark 4.1")
	s.setenv("HADOOP_USER_NAME=mallory")
	s.Contains(findings(s.doctor(3, "--master yarn"), "error", "store"), "permission denied")
}

func TestLongWaitingForAFullCluster(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	onYARN := s.onYARN("cluster")
	s.submitWaiter(onYARN, "--queue nowhere").exits(3).says("unknown queue: nowhere")
	s.Equal(api.FailSpark, s.status().Failure.Kind)

	// One such executor fits on each node, and none beside the driver.
	s.submitWaiter(onYARN, "--num-executors 2 --executor-cores 8 --set recovery.start_timeout=90s").
		exits(3).says("only 1 of 2 executors came")
	s.Equal(api.FailStartTimeout, s.status().Failure.Kind)
	s.nothingSurvives()
	s.endedInYARN("FAILED")

	// A driver this large waits for as long as another runs in its queue.
	blocker := s.submitWaiter(onYARN, "--name blocker --executor-cores 7 --executor-memory 6g")
	blocker.await("[rank 0] waiting")
	queued := s.submitWaiter(onYARN, "--name queued --conf spark.driver.memory=7g")
	id := applicationID.FindString(queued.await("queued in YARN").output())
	s.signal(queued.process.Process.Pid, syscall.SIGINT)
	queued.exits(130)
	s.Equal("KILLED", s.endedApplication(id).FinalStatus)
	s.Equal(api.Killed, s.status("--name", "queued").State)
	s.open()
	blocker.exits(0)
}
