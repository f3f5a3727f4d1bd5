//go:build full

package e2e

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/protocol"
	"torchwick/yarn/cache"
)

// venv makes one that finds torch in the project's Python, and has a package of its own.
func (s *sandbox) venv(name string) string {
	dir := filepath.Join(s.top, name)
	s.exec("python", "-m", "venv", "--without-pip", "--system-site-packages", dir).exits(0)
	packages, _ := filepath.Glob(filepath.Join(dir, "lib", "*", "site-packages"))
	s.NoError(os.WriteFile(filepath.Join(packages[0], "shipped.py"), nil, 0o600))
	return dir
}

func TestLongAnEnvironmentIsUploadedOnceAndKeptOnTheNodes(t *testing.T) {
	reserveCluster(t)
	s := clusterSandbox(t)
	s.exec("python", "-m", "venv", "--without-pip", filepath.Join(s.top, "bare")).exits(0)
	// This site has neither Spark nor torch on its nodes.
	s.write("../conf/spark-defaults.conf", "spark.yarn.populateHadoopClasspath false\nspark.ui.enabled false\n")
	s.setenv("PYSPARK_PYTHON=" + filepath.Join(s.top, "bare", "bin", "python"))
	s.unsetenv("PYSPARK_ARCHIVES_PATH")
	s.write("where.py", "import os, shipped, torch\nprint('in', os.path.realpath(shipped.__file__))\n")
	// An executor of this size has a node to itself, and the driver has the other.
	job := words(s.onYARN("cluster"), "--executor-cores 8 --set cache="+freshHDFS(t),
		"--set python.env="+s.venv("env"), "where.py")
	s.submit(job).exits(0).
		says("uploading the Python environment [", "uploading Spark's jars [", "uploading torchwick [", "/usercache/")
	nodeCache := sharedCluster(t).path("nodemanager?", "local", "usercache", "*", "filecache")
	held, _ := filepath.Glob(filepath.Join(nodeCache, "*", "python-env.tar"))
	second := s.submit(job).exits(0)
	s.NotContains(second.output(), "uploading")
	used := func(folder string) bool { return strings.Contains(second.stdout(), folder) }
	s.True(slices.ContainsFunc(held, used), "the node's cache was not hit")
	s.NotRegexp(`Uploading resource \S*(torchwick-bin|\.tar |__spark_libs__)`, s.sparkLog())
}

func TestTheCacheIsSafeAndCanBePruned(t *testing.T) {
	s := hdfsSandbox(t)
	s.binary = shippedBinary()
	shared := freshHDFS(t)
	job := words("--master yarn --set cache="+shared+" --set", "python.env="+s.venv("env"), "--no-python true")
	entries := func(command ...string) (all []cache.Entry) {
		s.run(append([]string{"--json", "--set", "cache=" + shared, "cache"}, command...)...).decode(&all)
		return all
	}
	// The stand-in for Spark ships no environment, so these end once the uploads are done.
	for _, c := range []*command{s.submit("--name a", job), s.submit("--name b", job)} {
		s.NotContains(c.exits(3).says("has no bin/python").output(), "cannot be used")
	}
	s.Len(entries("ls"), 2)
	s.write("../env/new", "content")
	s.submit(job).exits(3).says("uploading the Python environment")
	s.Len(entries("ls"), 3)

	s.askHDFS(http.MethodPut, shared, "SETPERMISSION&permission=777", nil)
	s.submit(job).exits(3).says("others could plant code there")
	s.Empty(entries("prune"))
	s.Len(entries("prune", "--days", "0"), 3)
	s.Empty(entries("ls"))
}

func TestLongAnArchiveWhosePythonIsNotOnTheNodes(t *testing.T) {
	s := sparkSandbox(t)
	python := filepath.Join(s.venv("env"), "bin", "python")
	s.NoError(os.Remove(python))
	s.NoError(os.Symlink("/opt/gateway/python3.11", python))
	s.exec("tar", "-czf", "../my env.tgz", "-C", s.top, "env").exits(0)
	s.submit([]string{"--set", "python.env=../my env.tgz"}, "--linux-binary", s.binary, "train.py").exits(3).
		says("for Linux on ", "is a link to /opt/gateway/python3.11, which this node does not have",
			"ship a conda environment")
	s.Equal(api.FailEnvironment, s.status().Failure.Kind)
	s.submit("--linux-binary train.py train.py").exits(2).says("is no Linux program")
	s.submit("--linux-binary /bin/sh train.py").exits(2).says("is not torchwick")
}

// startPackage makes a package for two windows that have ended, and submits the later one, whose marker comes late. It
// returns the first window's start, and the run's status once it has a checkpoint. The script then waits for the gate.
func (s *sandbox) startPackage() (c *command, start time.Time, status api.Status) {
	s.chainJob()
	start = time.Now().UTC().Truncate(time.Hour).Add(-2 * time.Hour)
	s.land(start.Format("dt=2006-01-02/hour=15"), "part-0", 10)
	s.write("../conf/spark-defaults.conf", s.read(filepath.Join(s.top, "conf", "spark-defaults.conf"))+
		"spark.dynamicAllocation.enabled true\nspark.speculation true\n"+
		"spark.authenticate true\nspark.ui.enabled true\n")
	schedule := "--set hourly.wait=3h --set hourly.start=" + start.Format("2006010215")
	s.run(words("package -f job.yaml -o ../package", schedule, s.onYARN("cluster"))...)
	plan := s.read(filepath.Join(s.top, "package", "torchwick-plan.json"))
	s.Contains(plan, `"run":""`)

	s.plan(start.Add(time.Hour).Format("15"), `{"pause": true}`)
	c = s.exec("../package/submit.sh", "--window", start.Add(time.Hour).Format(time.RFC3339))
	c.await("state: RUNNING")
	c.until("the wait for the marker", func() bool {
		time.Sleep(300 * time.Millisecond)
		looked := s.start("status", "--json", "--name", "chain")
		<-looked.done
		return json.Unmarshal([]byte(looked.stdout()), &status) == nil && strings.Contains(status.Waiting, "_SUCCESS")
	})
	s.noSecretIn(status)
	s.NotContains(strings.Join(slices.Collect(maps.Values(s.processes())), " "), executorJVM)
	s.land(start.Add(time.Hour).Format("dt=2006-01-02/hour=15"), "part-0", 10)
	s.poll("a checkpoint", func() bool { return len(s.status().Checkpoints) > 0 })
	s.noSecretIn(s.status())
	return c, start, status
}

func TestLongAPackageUnderAPlainSparkSubmit(t *testing.T) {
	s := clusterSandbox(t)
	c, start, _ := s.startPackage()
	s.open()
	c.exits(0)
	s.endedInYARN("SUCCEEDED")
	s.Equal(start.Add(time.Hour).Format("15"), s.lineage("published"))
}

func TestLongAPackageSurvivesItsDriverAndRunsAgainInClientMode(t *testing.T) {
	s := clusterSandbox(t)
	c, start, status := s.startPackage()
	first := start.Format("15")
	second := start.Add(time.Hour).Format("15")
	s.signal(s.ancestor(status.Driver.PID, "ApplicationMaster"), syscall.SIGKILL)
	s.open()
	c.exits(0)
	s.Equal(status.Run, s.status().Run, "YARN's next attempt continued the run")
	s.Equal(2, s.status().Driver.Epoch)
	s.endedInYARN("SUCCEEDED")
	s.Equal(second, s.lineage("published"))

	// The same package again, as a scheduler calls it, and in client mode.
	s.plan(first, `{"exit": 9}`)
	s.write("operator.py", `
import json, os, sys
os.chdir("../package")
a = json.load(open("arguments.json"))
conf = [word for pair in a["conf"].items() for word in ("--conf", "=".join(pair))]
options = ["--master", a["master"], *conf, "--files", ",".join(a["files"])]
os.execvp("spark-submit", ["spark-submit", *options, a["application"], *a["application_args"], sys.argv[1]])
`)
	s.exec("python", "-I", "operator.py", start.Format("2006010215")).exits(1).
		says("[rank 0] "+first+" starts", "exited with status 9")
	s.Equal(api.FailExit, s.status().Failure.Kind)
}

var (
	tokenShape = regexp.MustCompile(`\b[A-Z2-7]{26}\b`)
	// textFile matches launch scripts, settings and logs.
	textFile = regexp.MustCompile(`(\.sh|\.json|\.properties|\.log|stdout|stderr)$`)
)

// noSecretIn tries on the driver whatever has a token's shape in a place that others can read.
func (s *sandbox) noSecretIn(status api.Status) {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	get := func(url, token string) (int, string) {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		s.NoError(err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := client.Do(request)
		s.NoError(err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
	_, sparkUI := get(status.Driver.SparkUI+"/api/v1/applications/"+status.ApplicationID+"/1/environment", "")
	s.Contains(sparkUI, "spark.authenticate")
	texts := []string{sparkUI}
	read := func(path string) {
		content, _ := os.ReadFile(path)
		texts = append(texts, string(content))
	}
	for pid := range s.processes() {
		read(filepath.Join("/proc", strconv.Itoa(pid), "cmdline"))
		read(filepath.Join("/proc", strconv.Itoa(pid), "environ"))
	}
	for _, dir := range []string{string(sharedCluster(s.t)), filepath.Join(s.top, "package")} {
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			if textFile.MatchString(path) {
				read(path)
			}
			return nil
		})
	}
	exposed := strings.Join(texts, "\n")
	s.True(strings.Contains(exposed, "Launching container"), "the launch scripts were read")
	runFolder := s.store + "/" + status.Name + "/runs/" + status.Run
	control := tokenShape.FindString(s.readHDFS(runFolder + "/control-token.json"))
	code, _ := get(status.Driver.URL+protocol.PathStatus, control)
	s.Equal(http.StatusOK, code)
	for _, candidate := range slices.Compact(slices.Sorted(slices.Values(tokenShape.FindAllString(exposed, -1)))) {
		code, _ := get(status.Driver.URL+protocol.PathStatus, candidate)
		s.Equal(http.StatusUnauthorized, code)
	}
}
