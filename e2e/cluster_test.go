//go:build full

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// cluster is a development cluster's folder.
type cluster string

func (c cluster) path(parts ...string) string {
	return filepath.Join(string(c), filepath.Join(parts...))
}

func (c cluster) command(env []string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*waitLimit)
	defer cancel()
	command := exec.CommandContext(ctx, filepath.Join(root, "scripts", "devcluster"), args...)
	command.Env = slices.Concat(os.Environ(), env, []string{"DEVCLUSTER_DIR=" + string(c)})
	output, err := command.CombinedOutput()
	return string(output), err
}

// run runs one of devcluster's commands, which must succeed.
func (c cluster) run(t *testing.T, args ...string) string {
	t.Helper()
	output, err := c.command(nil, args...)
	require.NoError(t, err, output)
	return output
}

var startSharedCluster = sync.OnceValues(func() (cluster, error) {
	c := cluster(filepath.Join(built, "cluster"))
	tearDown.Store(c, func() {
		output, err := c.command(nil, "down")
		if err != nil {
			log.Printf("devcluster down: %v\n%s", err, output)
		}
	})
	output, err := c.command(nil, "up", "--ha")
	if err != nil {
		return c, fmt.Errorf("devcluster up: %w\n%s", err, output)
	}
	// This is for the tests that open a store in this process. Every sandbox has a value of its own.
	return c, os.Setenv("HADOOP_CONF_DIR", c.path("conf"))
})

// sharedCluster is the cluster of all tests but those of Kerberos. Another test may be using it too, so a test's
// application must fit on one node: a driver, and two executors with --executor-memory 1g.
func sharedCluster(t *testing.T) cluster {
	t.Helper()
	clusterLanes.enter(t)
	require.Same(t, clusterLanes, heldLanes(t), "ask for the cluster before any other sandbox")
	c, err := startSharedCluster()
	require.NoError(t, err)
	return c
}

// ownCluster is a small cluster with these flags, for one test. env has settings for devcluster.
func ownCluster(t *testing.T, flags string, env ...string) cluster {
	jvmLanes.enter(t)
	return startCluster(t, flags, env...)
}

// startCluster is ownCluster for a test that takes no lane, and so runs alone.
func startCluster(t *testing.T, flags string, env ...string) cluster {
	c := cluster(filepath.Join(built, t.Name()))
	t.Cleanup(func() { c.run(t, "down") })
	output, err := c.command(env, words("up --small", flags)...)
	require.NoError(t, err, output)
	return c
}

// reserveCluster keeps other tests off the shared cluster. A test that fills it or disturbs a daemon calls this first.
func reserveCluster(t *testing.T) { clusterLanes.take(t, 2) }

// hadoop runs one of Hadoop's own clients. That starts a JVM, so use it only for what REST cannot do.
func hadoop(t *testing.T, args ...string) {
	t.Helper()
	sharedCluster(t).run(t, args...)
}

// clusterSandbox has real Spark on the shared cluster, and a store in HDFS.
func clusterSandbox(t *testing.T) *sandbox {
	c := sharedCluster(t)
	s := sparkSandbox(t)
	s.useCluster(c)
	s.store = freshHDFS(t) + "/模型 a,b"
	return s
}

// hdfsSandbox has a store in HDFS, and the stand-in for Spark.
func hdfsSandbox(t *testing.T) *sandbox {
	c := sharedCluster(t)
	s := newSandbox(t)
	s.setenv("HADOOP_CONF_DIR=" + c.path("conf"))
	s.store = freshHDFS(t)
	return s
}

// freshHDFS names a folder that does not exist yet, so that a test can be repeated on the same cluster.
func freshHDFS(t *testing.T) string { return "hdfs:///" + t.Name() + "-" + rand.Text()[:8] }

// useCluster gives the sandbox the environment that `devcluster env` prints, and a copy of its Spark settings.
func (s *sandbox) useCluster(c cluster) {
	s.env = s.clusterEnv(c)
	s.ensureClassArchive()
	s.configureSpark(s.read(c.path("conf", "spark-defaults.conf")), c.path("conf"))
}

func (s *sandbox) clusterEnv(c cluster) []string {
	// Not through s.exec, which would print the whole environment when a test fails.
	shell := exec.Command("bash", "-c", c.run(s.t, "env")+"env -0")
	shell.Env = s.env
	env, err := shell.Output()
	s.NoError(err)
	return strings.Split(strings.TrimSuffix(string(env), "\x00"), "\x00")
}

func (s *sandbox) unsetenv(name string) {
	s.env = slices.DeleteFunc(s.env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}

// onYARN is the flags for a deploy mode. They also mark the containers as the sandbox's.
func (s *sandbox) onYARN(mode string) []string {
	flags := words("--master yarn --executor-memory 1g --deploy-mode", mode)
	for _, prefix := range []string{"spark.executorEnv.", "spark.yarn.appMasterEnv."} {
		flags = append(flags, "--conf", prefix+"E2E_SANDBOX="+s.top, "--conf", prefix+"TMPDIR="+s.tmp)
	}
	return flags
}

// killDaemon kills one of the shared cluster's daemons until the test ends.
func (s *sandbox) killDaemon(name string) {
	s.killDaemonOf(sharedCluster(s.t), name)
	s.t.Cleanup(s.restartDaemons)
}

// restartDaemons starts those of the shared cluster that have died, and waits until the next test can use them.
func (s *sandbox) restartDaemons() {
	hadoop(s.t, "up")
	s.awaitDataNodes()
}

func (s *sandbox) daemonPID(c cluster, name string) int {
	pid, err := strconv.Atoi(strings.TrimSpace(s.read(c.path("pids", name))))
	s.NoError(err)
	return pid
}

func (s *sandbox) killDaemonOf(c cluster, name string) {
	pid := s.daemonPID(c, name)
	s.NoError(syscall.Kill(pid, syscall.SIGKILL))
	s.Eventually(func() bool {
		commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return len(commandLine) == 0
	}, waitLimit, 10*time.Millisecond)
}
