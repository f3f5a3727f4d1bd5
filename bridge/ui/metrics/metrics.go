// Package metrics shows runs to Prometheus.
package metrics

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
)

// Job is the source of one job's metrics. Run is its newest run. Run and Published may be nil.
type Job struct {
	Name       string
	Run        *api.Status
	Published  *format.Manifest
	Windows    []api.WindowStatus
	Late       []api.LateData
	Unreadable bool
}

// Serve answers a scrape.
func Serve(w http.ResponseWriter, r *http.Request, jobs ...Job) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(jobs))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

type collector []Job

// Describe says nothing, since the metrics depend on what the jobs have.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	for _, job := range c {
		// The label is not "job", which Prometheus sets itself.
		m := meter{out, []string{"name", job.Name}}
		m.add("job_unreadable", "1 if the job's records cannot be read.", flag(job.Unreadable))
		rejected := false
		for _, window := range job.Windows {
			if !window.Challenger {
				rejected = window.State == format.WindowRejected || rejected && !window.State.Accepted()
			}
		}
		m.add("model_rejected", "1 if the gate has rejected the newest model.", flag(rejected))
		head := job.Published
		if head != nil {
			m.add("published_version", "The newest published version.", float64(head.Version))
			m.add("published_age_seconds", "Time since that was published.", time.Since(head.Publication.At).Seconds())
			m.late(job.Late)
		}
		if job.Run != nil {
			m.run(job.Run)
		}
	}
}

// meter emits metrics that share some labels.
type meter struct {
	out chan<- prometheus.Metric
	// labels holds names and values in turn.
	labels []string
}

func (m meter) with(labels ...string) meter {
	return meter{m.out, append(labels, m.labels...)}
}

func (m meter) add(name, help string, value float64) {
	labels := prometheus.Labels{}
	kind := prometheus.GaugeValue
	for i := 0; i < len(m.labels); i += 2 {
		labels[m.labels[i]] = strings.ToValidUTF8(m.labels[i+1], "?")
	}
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	m.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("torchwick_"+name, help, nil, labels), kind, value)
}

func flag(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (m meter) late(windows []api.LateData) {
	var added, replaced int
	for _, window := range windows {
		added += window.Added
		replaced += window.Replaced
	}
	m.add("late_windows", "The served model's recent windows whose files have changed.", float64(len(windows)))
	const help = "The files of those windows that the served model lacks, or that are no longer as it read them."
	m.with("change", "added").add("late_files", help, float64(added))
	m.with("change", "replaced").add("late_files", help, float64(replaced))
}

func (m meter) run(s *api.Status) {
	m.with("run", s.Run, "application", s.ApplicationID).add("run_info", "The job's newest run.", 1)
	for _, state := range []api.State{api.Starting, api.Running, api.Succeeded, api.Failed, api.Killed, api.Lost} {
		m.with("state", string(state)).add("run_state", "1 for the state that the run is in.", flag(s.State == state))
	}
	m.add("step", "The highest step of any rank.", float64(s.Step()))
	if s.World().Ranks > 0 && !s.Over() {
		m.add("world_size", "The ranks that train together.", float64(s.World().Ranks))
	}
	m.add("store_failing", "1 while the run cannot write its store.", flag(s.StoreError != "" && !s.Over()))
	for cause, count := range s.Causes {
		m.with("cause", string(cause)).add("restarts_total", "The run's restarts.", float64(count))
	}
	for _, activity := range api.Activities {
		seconds := s.Timeline.Seconds[activity]
		m.with("activity", string(activity)).add("time_seconds", "Where the run's time has gone.", seconds)
	}
	for name, value := range s.First().Metrics {
		m.with("metric", name).add("reported", "What the first rank has reported last.", float64(value))
	}
	m.add("checkpoints_total", "The run's commits.", float64(s.Commits.Count))
	n := len(s.Checkpoints)
	if n > 0 {
		newest := s.Checkpoints[n-1]
		m.add("checkpoint_duration_seconds", "Time from the newest checkpoint's save to its commit.",
			s.Commits.LastSeconds)
		m.add("checkpoint_bytes", "The newest checkpoint's size.", float64(newest.Bytes))
		m.add("checkpoint_age_seconds", "Time since the newest commit.", time.Since(newest.Committed).Seconds())
	}
	for _, executor := range s.Executors {
		if !s.Over() && !executor.Heard.IsZero() {
			m.with("executor", strconv.Itoa(executor.Index), "host", executor.Host).executor(executor, s.Updated)
		}
	}
}

func (m meter) executor(e api.ExecutorStatus, now time.Time) {
	m.add("heartbeat_age_seconds", "Time since the executor's last heartbeat.", now.Sub(e.Heard).Seconds())
	m.add("memory_bytes", "What the executor's ranks hold together.", float64(e.MemoryBytes))
	var rate, slow float64
	for _, rank := range e.Ranks {
		rate += rank.Rate / float64(len(e.Ranks))
		slow += flag(rank.Slow)
	}
	m.add("steps_per_second", "The mean pace of the executor's ranks.", rate)
	m.add("slow_ranks", "The executor's ranks that hold their peers up.", slow)
	for _, d := range e.Devices {
		device := m.with("kind", string(d.Kind), "device", d.ID)
		reading := func(name, help string, value *int64, unit float64) {
			if value != nil {
				device.add("device_"+name, help, float64(*value)*unit)
			}
		}
		reading("use_ratio", "The share of the time that the device works.", d.UsePercent, 0.01)
		reading("memory_used_bytes", "The device's memory that is in use.", d.MemoryUsedMiB, 1<<20)
		reading("memory_bytes", "The device's memory.", d.MemoryMiB, 1<<20)
		reading("temperature_celsius", "The device's temperature.", d.Celsius, 1)
		reading("errors", "The device's uncorrected memory errors.", d.Errors, 1)
		device.add("device_bad", "1 if the device is unfit for training.", flag(d.Problem != ""))
	}
}
