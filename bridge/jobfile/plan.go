package jobfile

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/store/locate"
)

// The largest job that is accepted.
const (
	maxExecutors = 10_000
	maxRanks     = 256
)

// Plan applies the defaults, checks everything, and reports all that is wrong.
// The run's id, the code's hash and the checkpoints to resume from are left to the caller.
func (s *Settings) Plan(site Site) (*job.Plan, error) {
	r := s.resolver()
	plan := &job.Plan{Mode: job.Mode(r.choice("mode", string(job.Gang), string(job.Independent)))}
	r.executors(plan)
	cluster := r.cluster(site)
	r.Report(cluster.Guessed)
	plan.Spark = cluster.Spark
	plan.Recovery = r.recovery()
	plan.Checkpoints = r.checkpoints()
	plan.Publish = r.publish()
	plan.Retention.Runs = r.duration("retention.runs", 0, time.Second)
	plan.Work, plan.Code.Dir = r.work(cluster)
	plan.Checkpoints.FetchAll = r.fetchesAll(plan.Work)
	plan.Name = r.name()
	plan.Store = r.store(cluster)
	plan.Inputs = r.inputs()
	r.allData(plan)
	r.outputs(plan)
	// The hourly keys are checked for every command, though only Hourly and Schedule return them.
	r.hourly(plan)
	r.resources(plan, cluster)
	r.environment(plan, cluster, site)
	if cluster.UsesHadoop && !site.Packaging && !strings.EqualFold(r.Text("cache"), "none") {
		location := r.cache()
		if location.HDFS != nil {
			plan.Spark.Cache = &location
		}
	}
	plan.ChooseAccess(nil)
	plan.MayDiffer = r.mayDiffer()
	plan.Work.NoFastReduce = r.whyNoFastReduce(plan)
	plan.Notifications = resolveNotifications(r, plan.Name)
	return plan, r.err()
}

func (r *Resolver) recovery() job.Recovery {
	return job.Recovery{
		MaxRestarts:      r.integer("recovery.max_restarts", 3, 0, 1_000_000),
		RestartWindow:    r.duration("recovery.restart_window", 0, time.Second),
		StartTimeout:     r.duration("recovery.start_timeout", 10*time.Minute, time.Second),
		HangTimeout:      r.duration("recovery.hang_timeout", 10*time.Minute, 0),
		HeartbeatTimeout: r.duration("recovery.heartbeat_timeout", 30*time.Second, time.Second),
		StopGrace:        r.duration("recovery.stop_grace", 10*time.Second, 0),
		StoreTimeout:     r.duration("recovery.store_timeout", 2*time.Minute, time.Second),
	}
}

// fetchesAll is the default for a command, since nothing there sees it start a program that cannot wait for a file.
func (r *Resolver) fetchesAll(work job.Work) bool {
	choices := []string{"needed", "all"}
	if len(work.Command) > 0 {
		choices = []string{"all", "needed"}
	}
	return r.choice("checkpoints.fetch", choices...) == "all"
}

func (r *Resolver) checkpoints() job.Checkpoints {
	routes := []string{string(job.RouteAuto), string(job.RouteDirect), string(job.RouteDriver)}
	return job.Checkpoints{
		Keep:        r.integer("checkpoints.keep", 3, 1, 10_000),
		Route:       job.Route(r.choice("checkpoints.route", routes...)),
		Incremental: r.boolean("checkpoints.incremental"),
	}
}

// Target is the store and the job's name alone, for commands that start nothing.
// The name is empty if neither it nor a script was given.
func (s *Settings) Target(site Site) (job.Location, string, error) {
	r := s.resolver()
	cluster := r.cluster(site)
	if r.Text("store") == "" {
		r.Report(cluster.Guessed)
	}
	location := r.store(cluster)
	name := r.name()
	return location, name, r.err()
}

var scriptName = regexp.MustCompile(`^[^\s{]+\.(sh|py)$`)

func (r *Resolver) name() string {
	isBad := func(c rune) bool { return c == '/' || c == ':' || unicode.IsControl(c) }
	v, set := r.Get("name")
	if set {
		if v.Text == "" || len(v.Text) > 128 || strings.HasPrefix(v.Text, ".") || strings.ContainsFunc(v.Text, isBad) {
			r.Refuse(v, "%q cannot name a folder: use up to 128 bytes, without / or : and without a dot first",
				v.Text)
		}
		return v.Text
	}
	entry := r.Text("script")
	command, _ := r.raw("command").words()
	if len(command) > 0 {
		entry = command[0].Text
		// For [bash, run.sh] the second word says more.
		args, _ := r.raw("args").words()
		command = slices.Concat(command, args)
		if len(command) > 1 && scriptName.MatchString(command[1].Text) {
			entry = command[1].Text
		}
	}
	if entry == "" {
		return r.Text("module")
	}
	base := filepath.Base(entry)
	base = strings.Join(strings.FieldsFunc(strings.TrimSuffix(base, filepath.Ext(base)), isBad), "-")
	return cmp.Or(strings.TrimLeft(base, "."), "job")
}

func (r *Resolver) store(cluster ClusterSettings) job.Location {
	v, set := r.Get("store")
	if !set || v.Text == "" {
		v = Value{Key: "store", Origin: "the default", Text: ".torchwick", dir: r.settings.cwd}
		if cluster.UsesHadoop {
			v.Text = locate.Home
		}
	}
	location := r.resolve(v)
	err := locate.CheckAtomic(location)
	if err != nil {
		r.Refuse(v, "%w", err)
	}
	return location
}

// cache resolves the folder of the upload cache. If the job names none and there is no HDFS home, the result is not a
// Hadoop location, and the run does without a cache.
func (r *Resolver) cache() job.Location {
	v, set := r.Get("cache")
	if !set {
		location, _ := locate.Resolve(locate.CacheHome, "", r.settings.identity)
		return location
	}
	location := r.resolve(v)
	if location.HDFS == nil && r.failure == nil {
		r.Refuse(v, "the nodes must be able to read it: name a folder in HDFS, or none")
	}
	return location
}

// Cache resolves the folder of the upload cache alone, for `torchwick cache`.
func (s *Settings) Cache(site Site) (job.Location, error) {
	r := s.resolver()
	r.cluster(site)
	v, set := r.Get("cache")
	if !set {
		v = Value{Key: "cache", Origin: "the default", Text: locate.CacheHome}
	}
	location := r.resolve(v)
	return location, r.err()
}

var tarName = regexp.MustCompile(`(?i)\.(tar|tar\.gz|tgz)$`)

func (r *Resolver) environment(plan *job.Plan, cluster ClusterSettings, site Site) {
	v, set := r.Get("python.env")
	if !set {
		return
	}
	path := r.ExistingPath(v)
	info, err := os.Stat(path)
	_, noPython := os.Lstat(filepath.Join(path, "bin", "python"))
	_, both := r.Get("python.interpreter")
	switch {
	case err != nil:
	case both:
		r.Refuse(v, "python.interpreter is set too: keep one")
	case info.IsDir() && noPython != nil:
		r.Refuse(v, "%s has no bin/python: name a conda environment or a venv", path)
	case !info.IsDir() && !tarName.MatchString(path):
		r.Refuse(v, "name a .tar or .tar.gz file: a zip file would lose the environment's links")
	default:
		plan.Work.Environment = path
		plan.Work.EnvironmentInPlace = info.IsDir() && cluster.LocalCores > 0 && !site.Packaging
	}
}

// resources keeps threads × ranks within the executor's cores.
func (r *Resolver) resources(plan *job.Plan, cluster ClusterSettings) {
	ranks := plan.Work.Ranks
	cores := ranks
	if cluster.LocalCores > 0 {
		cores = max(ranks, cluster.LocalCores/plan.Executors)
	}
	cores = r.integer("resources.cores", cores, 1, 4096)
	if cores < ranks {
		r.refuseKey("resources.cores", "%s cannot run %d ranks: raise it, or lower nproc_per_node",
			human.Count(cores, "core"), ranks)
	}
	plan.Resources = job.Resources{Cores: cores, MemoryMiB: r.mebibytes("resources.memory", ranks*2048)}
	plan.Work.Threads = max(1, cores/ranks)
}
