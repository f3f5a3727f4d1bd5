package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// waiter is a command that saves once, and then waits for the sandbox's gate.
const waiter = `echo "waiting on $MASTER_PORT"
echo saved > "$TORCHWICK_CHECKPOINT_DIR/model"; touch "$TORCHWICK_CHECKPOINT_DIR/_SUCCESS"
until [ -e "$E2E_SANDBOX/gate" ]; do sleep 0.2; done; echo opened`

func (s *sandbox) submitWaiter(flags ...any) *command {
	s.write("wait.sh", waiter)
	return s.submit(words(flags...), "--no-python sh wait.sh")
}

func TestCommandsDuringARun(t *testing.T) {
	s := racingSandbox(t)
	c := s.submitWaiter("--json").await("committed checkpoint")
	follower := s.start("logs", "--follow").await("[rank 0] waiting")
	s.run("runs").says("running")
	s.run("logs", "--rank", "0").says("waiting")
	s.Contains(s.processes(), s.status().Executors[0].Ranks[0].PID)
	result := s.start("status", "--exit-code")

	s.run("kill").says("killed")
	follower.exits(143)
	result.exits(143)
	var status api.Status
	c.exits(143).decode(&status)
	s.Equal(api.Killed, status.State)
	s.Len(s.checkpoints(), 1)
}

func TestSignalsStopTheRun(t *testing.T) {
	s := parallelSandbox(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		c := s.submitWaiter().await("waiting")
		s.signal(c.process.Process.Pid, signal)
		c.exits(128 + int(signal))
		s.Equal(api.Killed, s.status().State)
		s.nothingSurvives()
	}
}

func TestADetachedRunGoesOn(t *testing.T) {
	s := parallelSandbox(t)
	run := strings.TrimSpace(s.submitWaiter("--detach").exits(0).stdout())
	follower := s.start("logs", "--follow", run).await("waiting")
	s.open()
	follower.exits(0).says("opened")
}

func TestLongJobsThatAskForOnePortAllFinish(t *testing.T) {
	s := parallelSandbox(t)
	const port = "--master-port 23456"
	commands := []*command{
		s.submit(port, "--nproc-per-node 2 train.py --until", s.gate()),
		newSandbox(t).submit(port, withoutTorch, "--nproc-per-node 2 idle.py"),
		// A command binds the port itself, and later: it must be kept off the others' ports too.
		newSandbox(t).submitWaiter(port),
	}
	ports := map[string]bool{}
	for _, c := range commands {
		c.await("committed checkpoint")
		ports[regexp.MustCompile(`master localhost:(\d+)`).FindStringSubmatch(c.output())[1]] = true
	}
	s.Len(ports, 3)
	s.Contains(ports, "23456")
	s.listensOnLoopbackOnly(s.status().Executors[0].Ranks[0].PID)
	for _, c := range commands {
		c.s.open()
		c.exits(0)
	}
}

func (s *sandbox) listensOnLoopbackOnly(pid int) {
	process, err := procfs.NewProc(pid)
	s.NoError(err)
	targets, err := process.FileDescriptorTargets()
	s.NoError(err)
	system, err := procfs.NewDefaultFS()
	s.NoError(err)
	v4, _ := system.NetTCP()  //nolint:staticcheck // Netlink would be more code for the same.
	v6, _ := system.NetTCP6() //nolint:staticcheck // As above.
	var addresses []net.IP
	for _, socket := range append(v4, v6...) {
		const listening = 10
		if socket.St == listening && slices.Contains(targets, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			addresses = append(addresses, socket.LocalAddr)
			s.True(socket.LocalAddr.IsLoopback(), "it listens on %v", socket.LocalAddr)
		}
	}
	s.NotEmpty(addresses)
}

func TestTheAPINeedsTheRightToken(t *testing.T) {
	s := racingSandbox(t)
	c := s.submitWaiter().await("committed checkpoint")
	status := s.status()
	folder := filepath.Join(s.store, status.Name, "runs", status.Run)
	token := func(role string) string {
		var record struct{ Token string }
		s.NoError(json.Unmarshal([]byte(s.read(filepath.Join(folder, role+"-token.json"))), &record))
		return record.Token
	}
	read := token("read")
	control := token("control")
	info, err := os.Stat(filepath.Join(folder, "control-token.json"))
	s.NoError(err)
	s.EqualValues(0o600, info.Mode().Perm())

	// This is the curl command of docs/api.md.
	s.write("driver.pem", status.Driver.Certificate)
	curl := func(method, path, token string) string {
		return s.exec("curl", "--silent", "--noproxy", "*", "--cacert", "driver.pem",
			"--write-out", "\n%{http_code}", "--request", method,
			"--connect-to", "::"+strings.TrimPrefix(status.Driver.URL, "https://"),
			"--header", "Authorization: Bearer "+token, "https://torchwick-driver"+path).exits(0).stdout()
	}
	for _, route := range [][2]string{
		{"GET", protocol.PathStatus},
		{"GET", protocol.PathLogs},
		{"POST", protocol.PathKill},
		{"GET", protocol.PathAgentConfig},
		{"POST", protocol.PathReport},
		{"GET", protocol.PathAssignment},
		{"POST", protocol.PathAgentLogs},
		{"PUT", protocol.PathUpload},
		{"GET", protocol.PathDownload},
		{"GET", protocol.PathHistory},
		{"GET", protocol.PathMetrics},
		{"POST", protocol.PathStacks},
		{"GET", protocol.PathInputs},
		{"GET", protocol.PathSource},
	} {
		s.Regexp("401$", curl(route[0], route[1], ""))
		s.Regexp("401$", curl(route[0], route[1], "wrong"))
		if strings.Contains(route[1], "agent") {
			s.Regexp("403$", curl(route[0], route[1], control))
			s.Regexp("403$", curl(route[0], route[1], read))
		}
	}
	s.Regexp("403$", curl("POST", protocol.PathKill, read))
	s.Contains(curl("GET", protocol.PathStatus, read), `"state":"running"`)
	s.Contains(curl("GET", protocol.PathLogs, read), " 0 0 out waiting on ")
	s.Regexp("400$", curl("GET", protocol.PathLogs+"?from=x", read))
	for pid, argv := range s.processes() {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		s.NotContains(argv+string(environment), control)
	}
	s.Regexp("202$", curl("POST", protocol.PathKill, control))
	s.NotContains(c.exits(143).output(), control)
}

func TestARunWhoseDriverVanishedIsLost(t *testing.T) {
	s := sleepingSandbox(t)
	c := s.submitWaiter(quickLoss).await("committed checkpoint")
	s.signal(c.process.Process.Pid, syscall.SIGKILL)
	s.start("status", "--exit-code").exits(3)
	s.Equal(api.Lost, s.status().State)
	s.run("kill")
	s.Equal(api.Killed, s.status().State)
	// A submit that is killed leaves its stage to the next one.
	stages, _ := filepath.Glob(filepath.Join(s.tmp, "torchwick-submit-*"))
	s.Len(stages, 1)
	s.exec("touch", "--date", "yesterday", stages[0]).exits(0)
	s.submit("--no-python true").exits(0)
}

func TestCheckpointsTravelThroughTheDriver(t *testing.T) {
	s := racingSandbox(t)
	// Larger than any other request may be.
	s.write("big.sh", `cd "$TORCHWICK_CHECKPOINT_DIR"
cat *.bin | cksum
head -c 40000000 /dev/urandom > '模型 #1?.bin'
cat *.bin | cksum`)
	first := s.submit("--set checkpoints.route=driver --no-python sh big.sh").exits(0)
	s.Equal(job.RouteDriver, s.status().Executors[0].Route)
	second := s.submit("--set checkpoints.route=driver --resume --no-python sh big.sh").exits(0)
	s.Equal(strings.Split(first.stdout(), "\n")[1], strings.Split(second.stdout(), "\n")[0])
	s.run("checkpoints", "verify")
}

func TestNoSuccessWithoutTheLastCommit(t *testing.T) {
	s := parallelSandbox(t)
	s.write("save.sh", `rmdir "$1"/save/runs/*/checkpoints; echo saved > "$TORCHWICK_CHECKPOINT_DIR/model"`)
	c := s.submit("--set recovery.store_timeout=2s --no-python sh save.sh", []string{s.store})
	s.Contains(c.failsWith(api.FailStore).Message, "the last checkpoint")
}

func TestRetentionSparesACheckpointThatARunStartsFrom(t *testing.T) {
	s := parallelSandbox(t)
	s.write("twice.sh", waiter+`; echo again > "$TORCHWICK_CHECKPOINT_DIR/model"`)
	first := s.submit("--name a --set checkpoints.keep=1 --no-python sh twice.sh")
	first.await("committed checkpoint")
	second := s.submit("--name b --resume=a:latest --no-python sleep 600").await("training with")
	s.open()
	first.exits(0)
	s.Len(s.checkpoints("--name", "a"), 2)
	s.run("kill", "--name", "b")
	second.exits(143)
	pins, _ := filepath.Glob(filepath.Join(s.store, "a", "pins", "*"))
	s.Empty(pins)
}
