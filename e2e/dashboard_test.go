//go:build full

package e2e

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/measure"
)

// TestLongTheDashboard takes one browser through all the scenes, since starting it is much of the cost.
func TestLongTheDashboard(t *testing.T) {
	s := sleepingSandbox(t)
	s.write("../token", "\ufeff"+serveToken+"\r\n")
	server, address := s.serve("--token-file", "../token")
	b := s.browse(address).shows("h2", "needs its token")
	b.do(chromedp.SendKeys("#token", serveToken+"\r"))
	b.prefer("dark")
	b.prefer("light")

	seeAStoreWithoutJobs(b)
	seeALiveLog(b)
	seeALongLog(b)
	seeMetricsAndAFailure(b)
	seeAVanishedDriver(b)
	seeDamagedAndMissingRecords(b)
	seeAChain(b)
	seeTheWorstJobFirst(b)

	b.eval(`scrollTo(0, 500)`)
	s.signal(server.process.Process.Pid, syscall.SIGTERM)
	server.exits(0)
	b.shows("#trouble", "may be out of date").until(`scrollY >= 500 && trouble.getBoundingClientRect().top === 0`)
}

func seeAStoreWithoutJobs(b browser) {
	b.shows("h2", b.store+" does not exist").lacks("main", "No jobs yet")
	b.NoError(os.Mkdir(b.store, 0o700))
	b.visit("#/?again").shows("h2", "No jobs yet")
}

// shownNumbers lists the numbers of the lines "line N" in the page's log.
const shownNumbers = `[...document.querySelectorAll(".log div")]
	.map(node => parseInt(node.textContent.match(/ line (\d+)$/)?.[1])).filter(n => n >= 0)`

func numberedLines(count int) []string {
	lines := make([]string, count)
	for i := range lines {
		lines[i] = fmt.Sprint("line ", i)
	}
	return lines
}

func seeALiveLog(b browser) {
	run := b.storeJob("live").addRun(api.Running, time.Now().Add(-time.Minute))
	run.print("\x1b[1;31mred\x1b[0m alert\x1b[K\x0f "+markup, strings.Repeat("x", 5000)+" the end")
	b.visit(run.address()).shows(".log", "red alert "+markup).shows(".log .red", "red").counts("main img", 0)
	b.lacks(".log", "\x1b", "\x0f", "the end").shows(".cut", "912 B cut").click(".cut").shows(".log", "x the end")

	// A refresh must leave the focus, the scrolling and the selection alone, and still tell the news.
	b.eval(`document.querySelector(".log").focus(); scrollTo(0, 90)`)
	b.eval(`getSelection().selectAllChildren(document.querySelector("h1"))`)
	run.print(numberedLines(3000)...)
	run.edit(func(status *api.Status) { status.State = api.Succeeded })
	b.shows("main .row", "succeeded").until(`%s.length === 3000 && %[1]s.every((n, i) => n === i)`, shownNumbers)
	b.until(`String(getSelection()) === "live" && document.activeElement.matches(".log") && scrollY === 90`)

	b.do(chromedp.SendKeys("#search", "RED ALERT")).counts(".log div", 1)
	b.do(chromedp.SendKeys("#rank", "0")).until(`location.hash.endsWith("?q=RED+ALERT&rank=0")`)
	b.do(chromedp.Reload()).counts(".log div", 1).until(`search.value === "RED ALERT" && rank.value === "0"`)
}

func seeALongLog(b browser) {
	run := b.storeJob("live").addRun(api.Succeeded, time.Now().Add(-time.Hour))
	run.print(numberedLines(2200)...)
	b.visit(run.address()+"?rank=1&q=line").shows(".edge", "Earlier matches are not shown").counts(".log div", 1000)
	b.click("#earlier").until(`%s.length === 1100 && %[1]s.every((n, i) => n === 2 * i + 1)`, shownNumbers)
	b.counts(".edge:not([hidden])", 0)

	// A part of the log is gone. The page and `logs` must both say so, although no line passes their filter.
	run.logEnd += 3 << 20
	run.print("after the gap")
	run.edit(func(status *api.Status) { status.Driver = &api.DriverStatus{} })
	b.visit(run.address()+"?rank=7").shows(".log .note", "3.0 MiB of output are left out")
	var lines []struct{ Stream api.Stream }
	b.run("logs", run.record.ID, "--json", "--rank", "7").decode(&lines)
	b.Len(lines, 1)
	b.Equal(api.Note, lines[0].Stream)
}

func seeMetricsAndAFailure(b browser) {
	const remedy = "Mend train.py, line 30, and continue with `submit --resume=latest`."
	failure := api.Failure{Kind: api.FailException, Message: "rank 0 raised", Origin: "KeyError at train.py:30"}
	run := b.storeJob("ranker").addRun(api.Failed, time.Now().Add(-time.Hour), func(status *api.Status) {
		status.Recovered = []api.Failure{{Kind: api.FailSignal, Message: "rank 1 was killed"}, failure}
		status.Executors = []api.ExecutorStatus{{Ranks: []api.RankStatus{
			{StepTime: api.StepTime{Data: 0.002, Compute: 0.012, Exchange: 0.006}},
			{Rank: 1, StepTime: api.StepTime{Data: 0.002, Compute: 0.016, Exchange: 0.002}},
		}}}
		status.Failure = &failure
		status.Failure.Remedy = remedy
		status.Failure.Detail = "  File \"train.py\", line 30, in \x1b[35m<module>\x1b[0m " + strings.Repeat("x", 200)
		uri := "hdfs://nameservice/models/ranker/runs/" + status.Run + "/checkpoints/" + status.Run + "-c1"
		status.Checkpoints = []api.Checkpoint{{ID: status.Run + "-c1", URI: uri, Committed: status.Updated}}
	})
	values := map[string][]float64{"loss": {0.9, 0.7, math.NaN(), 0.5, 0.4}}
	for i := range 13 {
		values[fmt.Sprint("clicks_", i)] = []float64{1_234_567_000, 1_234_567_400, 1_234_567_900}
	}
	run.report(values)
	b.visit(run.address()).counts(".plot canvas", 14).shows(".plot:first-child", "loss", "NaN at step 2")
	b.shows(".cause", "not finite", "What to do: Mend train.py, line 30", "in <module>")
	b.shows(".cause code", "submit --resume=latest").shows("main", "Survived at step 0: rank 1 was killed")
	b.lacks("main", "Survived at step 0: rank 0")
	b.shows(".step-time", "A step takes 20 ms: 10% waiting for data, 70% computing, 20% exchanging gradients.")
	b.until(`[...document.querySelectorAll(".plot")].every(({plot: {chart}}) => {
		chart.ctx.font = chart.axes[1].font[0]
		const labels = chart.axes[1].values(chart, chart.axes[1]._splits)
		const fits = label => chart.ctx.measureText(label).width < chart.bbox.left
		return labels.length === new Set(labels).size && labels.every(fits)
	})`)
	b.fits("failed")

	// An older release has stored no remedy.
	run.edit(func(status *api.Status) { status.Failure.Remedy = "" })
	b.shows(".cause code", failure.Origin, "submit --resume="+run.record.ID)
}

func seeAVanishedDriver(b browser) {
	driver := httptest.NewServer(nil)
	driver.Close()
	run := b.storeJob("orphan").addRun(api.Running, time.Now().Add(-2*time.Minute), func(status *api.Status) {
		status.Driver = &api.DriverStatus{Endpoint: api.Endpoint{URL: driver.URL}}
	})
	run.put(run.record.Path("read-token.json"), []byte(`{"format": 1, "token": "none"}`))
	b.visit(run.address()).shows(".cause", "The driver does not answer")
	b.shows(".executor", "unknown").lacks(".executor", "running", "heartbeat").until(`dump.hidden`)
	run.edit(func(status *api.Status) { status.Expires = status.Updated })
	b.shows(".cause", "The driver has vanished").lacks("main", "running").until(`dump.hidden`)
}

func seeDamagedAndMissingRecords(b browser) {
	damaged := b.storeJob("damaged")
	var run *storedRun
	for i, content := range []string{`{"format": 1}`, `{"format": 1, "run": "2026`} {
		run = damaged.addRun(api.Succeeded, time.Now().Add(time.Duration(i-5)*time.Minute))
		run.put(run.record.Path("status.json"), []byte(content))
	}
	run.print("its last words")
	b.visit("#/damaged").counts("#runs .unreadable", 2).lacks("main", "days", "lost", "vanished")
	b.visit(run.address()).shows(".cause", "status cannot be read")
	b.shows(".log", "its last words").lacks("main", "days")

	b.NoError(os.RemoveAll(filepath.Join(b.store, run.record.Folder())))
	b.shows(".empty", "Not found", "may have been pruned", "The runs of damaged").lacks("main", "does not exist")
	b.visit("#/nothing").shows(".empty", `There is no job named "nothing"`, "All jobs")
}

func seeAChain(b browser) {
	ctr := b.storeJob("ctr")
	checks := []job.Check{{Metric: "auc", Min: new(0.1)}, {Metric: "log_loss", Max: new(0.5)}}
	gate := job.NewGate(checks[0])
	gate.Checks = checks
	first := time.Now().Truncate(time.Hour).Add(-80 * time.Hour).UTC()
	for hour := range 80 {
		window := api.WindowStatus{Window: first.Add(time.Duration(hour) * time.Hour), State: format.WindowPublished}
		window.Metrics = measure.Metrics{"auc": measure.Number(7000+hour) / 1e4, "log_loss": 0.4}
		switch hour {
		case 70:
			window.State = format.WindowRejected
			window.Reason = "auc is 0.05, below gate.min (0.1)"
			window.Metrics["auc"] = 0.05
		case 71:
			window = api.WindowStatus{Window: window.Window, State: format.WindowSkipped, Reason: markup}
			window.SkippedBy = "ada"
		}
		run := ctr.addWindow(window, gate)
		if hour == 60 {
			b.NoError(os.RemoveAll(filepath.Join(b.store, run.record.Folder())))
		}
	}
	late := fmt.Sprintf(`{"format": 1, "late": [{"window": %q, "added_files": 2}]}`,
		first.Add(75*time.Hour).Format(time.RFC3339))
	ctr.put(ctr.job.Path("late.json"), []byte(late))
	ctr.rollBack(75)
	ctr.addRun(api.Succeeded, time.Now().Add(time.Second))
	served := first.Add(76 * time.Hour).Format("2006-01-02 15:04 UTC")
	b.visit("#/ctr").shows(".figures", "v79", "a rollback to v75", served)
	b.shows(".plot:first-child", "auc", "min 0.1", "0.7076 for the served model")
	b.shows(".plot:last-child", "log_loss", "gate: max 0.5")
	// The line has only the served lineage's models, and the axis fits it.
	b.until(`(({data: [, ys], scales: {y}}) => Math.min(...ys.filter(Boolean)) > 0.7 && Math.max(...ys) === 0.7076 &&
		y.min > 0.69)(document.querySelector(".plot").plot.chart)`)
	b.shows("#windows", "rolled back", "below gate.min", "Skipped by ada: "+markup, "pruned").counts("main img", 0)
	b.shows("#versions tbody tr", "served", "rollback to v75").shows("#lineage", "1 gap", "(2 windows)")
	b.shows("#windows", "2 files added").shows(".cause", "has late data").fits("job")

	b.counts("#runs tbody tr", 50).eval(`window.link = document.querySelector("#runs a"); link.focus()`)
	b.eval(`document.querySelector("#runs .scroll").scrollTop = 10`)
	newest := ctr.addRun(api.Succeeded, time.Now().Add(2*time.Second))
	b.shows("#runs", newest.record.ID).until(`document.activeElement === link && link.text !== %q`, newest.record.ID)
	b.until(`document.querySelector("#runs .scroll").scrollTop >= 10`)
	for list, rest := range map[string]int{"#runs": 31, "#windows": 8, "#versions": 29} {
		b.click(list+" button:last-child").counts(list+" tbody tr", rest)
	}
	b.eval(`scrollTo(0, 300)`).until(`history.state?.scrollY === 300`)
	b.do(chromedp.Reload()).counts("#runs tbody tr", 31).shows("#versions", "v1").until(`scrollY === 300`)
}

func seeTheWorstJobFirst(b browser) {
	for name, age := range map[string]time.Duration{"a-fresh": time.Hour, "z-stale": 73 * time.Hour} {
		start := time.Now().Truncate(time.Hour).Add(-age).UTC()
		window := api.WindowStatus{Window: start, State: format.WindowPublished, Metrics: measure.Metrics{"auc": 0.8}}
		b.storeJob(name).addWindow(window, nil)
	}
	b.visit("#/").shows(".cause", "The served model is stale", "3 days")
	const order = "damaged,orphan,ranker,z-stale"
	b.until(`String([...document.querySelectorAll("h1")].map(node => node.innerText)).startsWith(%q)`, order)
	// The jobs without a gate have one plot each, and ctr has one for each check.
	b.shows(".plot", "0.8 for the served model").counts(".plot", 4).fits("jobs")
}

func (s *sandbox) get(address string, headers ...string) (int, string) {
	request, err := http.NewRequest(http.MethodGet, address, nil)
	s.NoError(err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func TestServeNeedsATokenBeyondLoopback(t *testing.T) {
	s := parallelSandbox(t)
	s.start("serve", "--listen", ":0").exits(2).says("it needs a token")
	status := func(address string, headers ...string) int {
		code, _ := s.get(address, headers...)
		return code
	}
	_, open := s.serve()
	s.Equal(200, status(open+"api/jobs"))
	s.Equal(403, status(open+"api/jobs", "Host", "rebound.example"))
	s.Equal(404, status(open+"api/jobs/none/runs/x"))
	s.setenv("TORCHWICK_TOKEN=" + serveToken)
	_, guarded := s.serve()
	routes := []string{"api/jobs", "api/jobs/a", "api/jobs/a/runs/b", "api/jobs/a/runs/b/logs", "metrics"}
	for _, route := range routes {
		s.Equal(401, status(guarded+route))
		s.Equal(401, status(guarded+route, "Authorization", "Bearer wrong"))
	}
	s.Equal(200, status(guarded+"metrics", "Authorization", "Bearer "+serveToken))
}

func TestTheWebhookHearsOfEachFailureOnce(t *testing.T) {
	s := chainSandbox(t, 0, 1, 2)
	var mu sync.Mutex
	var heard []string
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		heard = append(heard, string(body))
	}))
	hook := "--set webhook=" + receiver.URL + "/secret"
	s.plan("01", `{"report": {"auc": 0.1}}`)
	s.hourly(hook, "--to @02").gives(5, "published rejected published")
	s.hourly(hook, "--window @01").gives(5, "rejected")
	s.hourly(hook, "--window @03").gives(4, "missing")
	s.submit(hook, "--max-restarts 0 --no-python false").exits(1)
	s.submit(hook, "--no-python true").exits(0)
	receiver.Close()
	s.Len(heard, 3)
	s.Contains(heard[0], `"event":"model_rejected","text":"torchwick chain: window 20260301T0100Z rejected`)
	s.Contains(heard[1], `"kind":"missing_input"`)
	s.Contains(heard[2], "exited with status 1")
	s.NotContains(s.submit(hook, "--dry-run --no-python true").exits(0).output(), "secret")
}

// A short run has its result in the store before submit has met its driver. Here submit sleeps until then.
func TestAWebhookThatWasNotToldIsShownAndLogged(t *testing.T) {
	s := sleepingSandbox(t)
	s.write("../spark/bin/spark-submit", `#!/bin/sh
[ "$1" != --version ] || exit 0
kill -STOP $PPID
exec `+fakeSparkHome()+`/bin/spark-submit "$@"`)
	s.setenv("SPARK_HOME=" + filepath.Join(s.top, "spark"))
	var called atomic.Bool
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		called.Store(true)
		panic(http.ErrAbortHandler)
	}))
	defer receiver.Close()
	c := s.submit("--set webhook="+receiver.URL+"/secret", "--max-restarts 0 --no-python false")
	c.until("a call of the webhook", called.Load)
	s.signal(c.process.Process.Pid, syscall.SIGCONT)
	for _, shown := range []*command{c.exits(1), s.run("logs")} {
		s.Equal(1, strings.Count(shown.output(), "was not told"))
		s.NotContains(shown.output(), "secret")
	}
}
