//go:build full

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kballard/go-shellquote"

	"torchwick/bridge/api"
)

func TestPrometheusScrapesTheDriverAndServe(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2)
	s.withDevices()
	tool := func(name string) string { return filepath.Join(root, ".tools", "prometheus", name) }
	s.plan("01", `{"report": {"auc": 0.1}}`)
	s.plan("02", `{"pause": true}`)
	c := s.hourly("--to @02 --set resources.gpus=1").await("02 starts warm").await("-w20260301T0200Z-c")
	s.signal(s.status().Executors[0].Ranks[0].PID, syscall.SIGKILL)
	c.await("02 starts resume")
	status := s.status()
	_, address := s.serve()

	var read struct{ Token string }
	tokenFile := filepath.Join(s.store, "chain", "runs", status.Run, "read-token.json")
	s.NoError(json.Unmarshal([]byte(s.read(tokenFile)), &read))
	s.write("driver.pem", status.Driver.Certificate)
	driver := strings.TrimPrefix(status.Driver.URL, "https://")
	toDriver := fmt.Sprintf("--cacert driver.pem --connect-to ::%s --oauth2-bearer %s", driver, read.Token)
	for _, source := range []string{address + "metrics", toDriver + " https://torchwick-driver/metrics"} {
		check := fmt.Sprintf("curl --fail --silent --noproxy '*' %s | %s check metrics", source, tool("promtool"))
		s.exec("bash", "-o", "pipefail", "-c", check).exits(0)
	}

	s.write("prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - {job_name: serve, static_configs: [{targets: [%q]}]}
  - job_name: driver
    scheme: https
    authorization: {credentials: %s}
    tls_config: {ca_file: driver.pem, server_name: torchwick-driver}
    static_configs: [{targets: [%q]}]
`, filepath.Join(root, "examples", "monitoring", "alerts.yml"), strings.Split(address, "/")[2], read.Token, driver))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	s.NoError(err)
	s.NoError(free.Close())
	prometheus := s.exec(tool("prometheus"),
		"--config.file=prometheus.yml", "--storage.tsdb.path=series", "--web.listen-address", free.Addr().String())
	for _, query := range []string{
		`torchwick_restarts_total{cause="signal"} == 1`,
		`torchwick_published_age_seconds > 0`,
		`torchwick_published_version == 1`,
		`torchwick_step`,
		`torchwick_heartbeat_age_seconds`,
		`torchwick_memory_bytes > 1e6`,
		`torchwick_device_temperature_celsius{device="0"} == 60`,
		`torchwick_checkpoint_bytes > 0`,
		`torchwick_checkpoint_duration_seconds > 0`,
		`torchwick_checkpoint_age_seconds > 0`,
		`ALERTS{alertname="TorchwickModelRejected", name="chain", alertstate="firing"}`,
	} {
		prometheus.until(query, func() bool {
			_, answer := s.get("http://" + free.Addr().String() + "/api/v1/query?query=" + url.QueryEscape(query))
			return strings.Contains(answer, `"job":"serve"`) && strings.Contains(answer, `"job":"driver"`)
		})
	}
	s.open()
	c.exits(5)
}

func TestLongWatchingARunItsStacksAndItsSlowRank(t *testing.T) {
	s := racingSandbox(t)
	onTerminal := func(args ...any) *command {
		line := shellquote.Join(append([]string{s.binary, "--store", s.store}, words(args...)...)...)
		return s.exec("env", "TERM=xterm", "SHELL=/bin/sh",
			"script", "--quiet", "--return", "--command", "exec "+line, "/dev/null")
	}
	c := onTerminal("submit --nproc-per-node 2 train.py --fault slow:1:3 --until", s.gate())
	before := c.awaitTraining(0)
	live := onTerminal("status --watch")
	plain := s.start("status", "--watch").await("train running | step ")
	for _, view := range []*command{c, live} {
		view.await("useful    [").await("A\x1b[J").await("executor 0 on ")
	}
	var stacks []api.Stack
	s.run("status", "--stacks", "--json").decode(&stacks)
	s.Regexp(`(?s)rank 0.*File "train.py", line|rank 1.*rank 0.*File "train.py", line`, fmt.Sprint(stacks))
	s.run("status", "--stacks").says("rank 1", "train.py")
	c.awaitStatus("further steps", func(status api.Status) bool {
		return status.Step() > before.Step()+5 && status.First().Rate > 0
	})
	c.await(" is slow: it works ").awaitStatus("the slow rank's flag", func(status api.Status) bool {
		ranks := status.Executors[0].Ranks
		return !ranks[0].Slow && ranks[1].Slow
	})
	s.open()
	c.exits(0)
	s.Zero(s.status().Restarts)
	s.NotContains(c.output()[strings.LastIndex(c.output(), "\x1b[J"):], "useful    [")
	live.exits(0).says("% useful: queue")
	s.NotContains(plain.exits(0).says("train succeeded").output(), "\x1b")

	complete := func(args ...string) *command {
		return s.exec(append([]string{s.binary, "__complete"}, args...)...).exits(0)
	}
	complete("logs", "--store", s.store, "").says(before.Run)
	complete("status", "--store", s.store, "--name", "").says("train")
	complete("submit", "--set", "").says("recovery.hang_timeout=")
	s.exec("bash", "-ec", `source <("$0" completion bash); complete -p torchwick`, s.binary).exits(0)
}
