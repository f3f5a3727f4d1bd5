// Package job is what the user has asked for: the Plan of a run, its windows and its placeholders.
// Submit applies every default when it makes a Plan. Nothing after it does.
package job

import (
	"cmp"
	"strings"
	"time"

	"torchwick/bridge/format"
)

// Plan is one run, fully resolved. It never changes after submit has made it.
type Plan struct {
	Run   string   `json:"run"`
	Name  string   `json:"name"`
	Work  Work     `json:"work"`
	Code  Code     `json:"code"`
	Store Location `json:"store"`
	// Access says how the executors reach each location, the store first. Whoever starts the run completes it.
	Access []Access `json:"access"`
	// Inputs holds each input's file or folder, as the Root of a Location.
	Inputs map[string]*Location `json:"inputs,omitempty"`
	// Executors is how many are asked for. An elastic run also trains on fewer, down to MinExecutors. In any other run,
	// MinExecutors is 0.
	Executors    int `json:"executors"`
	MinExecutors int `json:"min_executors,omitempty"`

	Mode        Mode             `json:"mode"`
	Resources   Resources        `json:"resources"`
	Spark       Spark            `json:"spark"`
	Recovery    Recovery         `json:"recovery"`
	Checkpoints Checkpoints      `json:"checkpoints"`
	Publish     Publish          `json:"publish,omitzero"`
	Retention   Retention        `json:"retention,omitzero"`
	Data        *Data            `json:"data,omitempty"`
	Datasets    map[string]*Data `json:"datasets,omitempty"`
	// Outputs holds the folder that each output goes to, with its placeholders.
	Outputs map[string]*Location `json:"outputs,omitempty"`
	Notifications
	// MayDiffer names the Components on which executors need not agree.
	MayDiffer []string `json:"may_differ,omitempty"`
	// Hourly is set for a run of `hourly`, which trains Windows in turn. Any other has one window at most.
	Hourly  *Hourly  `json:"hourly,omitempty"`
	Windows []Window `json:"windows,omitempty"`
	// Package is set if a plain spark-submit starts the plan. The driver then adds Run, Windows and Resume.
	Package *Package `json:"package,omitempty"`
	// Resume holds the checkpoints that each group may start from, best first. Other groups start cold.
	Resume map[int][]format.Checkpoint `json:"resume,omitempty"`
}

// Package holds what only a plan made by `torchwick package` has.
type Package struct {
	// Schedule is nil if the job has no window's placeholders.
	Schedule *Hourly `json:"schedule,omitempty"`
}

// Locations lists every place that the run reads or writes.
func (p *Plan) Locations() []*Location {
	all := []*Location{&p.Store}
	for _, input := range p.Inputs {
		all = append(all, input)
	}
	all = append(all, p.dataLocations()...)
	for _, output := range p.Outputs {
		all = append(all, output)
	}
	if p.Hourly != nil && p.Hourly.Marker != nil {
		all = append(all, p.Hourly.Marker)
	}
	return all
}

// Mode says how executors are grouped into DDP worlds.
type Mode string

// The modes.
const (
	Gang        Mode = "gang"
	Independent Mode = "independent"
)

// IsElastic reports whether the gang's size follows the executors that the cluster gives.
func (p *Plan) IsElastic() bool { return p.MinExecutors > 0 }

// FewestExecutors is how many the run needs in order to train.
func (p *Plan) FewestExecutors() int { return cmp.Or(p.MinExecutors, p.Executors) }

// World counts the ranks of one group, at its largest.
func (p *Plan) World() int { return p.Executors / p.Groups() * p.Work.Ranks }

// Groups is the number of DDP worlds in the run.
func (p *Plan) Groups() int {
	if p.Mode == Independent {
		return p.Executors
	}
	return 1
}

// Work is what the ranks of one executor run. Exactly one of Script, Module and Command is set.
type Work struct {
	// Script is relative to the code folder.
	Script  string   `json:"script,omitempty"`
	Module  string   `json:"module,omitempty"`
	Command []string `json:"command,omitempty"`
	// Command, Args and Env still hold their placeholders.
	Args []string          `json:"args,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
	// SparkFiles names the user's --files, which are linked into the ranks' working directory.
	SparkFiles []string `json:"spark_files,omitempty"`
	Python     string   `json:"python"`
	// Environment is the folder or archive that has the ranks' Python. Unless it is in place, it is shipped as
	// ShippedEnvironment.
	Environment        string   `json:"environment,omitempty"`
	EnvironmentInPlace bool     `json:"environment_in_place,omitempty"`
	Preload            bool     `json:"preload"`
	PreloadModules     []string `json:"preload_modules,omitempty"`
	// NoFastReduce says why DDP's gradients are left to torch. It is empty where python.fast_reduce applies.
	NoFastReduce string `json:"no_fast_reduce,omitempty"`
	// ReadsData has the ranks' Parquet reader preloaded too, where it is installed.
	ReadsData        bool   `json:"reads_data,omitempty"`
	Ranks            int    `json:"nproc_per_node"`
	Threads          int    `json:"threads_per_rank"`
	MasterPort       int    `json:"master_port,omitempty"`
	NetworkInterface string `json:"network_interface,omitempty"`
	// Outputs names the job's outputs, in order.
	Outputs []string `json:"outputs,omitempty"`
	// UsesParent is true if the job has {parent_dir}, which then takes a warm start's checkpoint.
	UsesParent bool `json:"uses_parent,omitempty"`
	// ChecksWeights has the ranks look for NaN in the parameters of their optimizers.
	ChecksWeights bool `json:"checks_weights,omitempty"`
	// MPI makes the ranks an MPI world too.
	MPI bool `json:"mpi,omitempty"`
	// Devices counts each executor's accelerators, of the kind Device.
	Device  DeviceKind `json:"device,omitempty"`
	Devices int        `json:"devices,omitempty"`
	// Doctor has the agents try to reach each other before the ranks start.
	Doctor bool `json:"doctor,omitempty"`
}

// ShippedEnvironment is the folder among Spark's files into which an environment is unpacked.
const ShippedEnvironment = "torchwick-env"

// Code is the folder that is shipped, and the SHA-256 of its bundle.
type Code struct {
	Dir  string `json:"dir"`
	Hash string `json:"hash,omitempty"`
	// Bundle is the bundle's file on this machine. It is set by the process that reads the plan from a file.
	Bundle string `json:"-"`
	// Without is the path of a file that stays out of the bundle, if there is one.
	Without string `json:"-"`
	// Call is the path of a pickled function and its arguments, which joins the bundle as CallFile. It may be empty.
	Call string `json:"-"`
}

const (
	// CallModule is the SDK's module that `fit` runs in place of a script, when it is given a function.
	CallModule = "torchwick._call"
	// CallFile is the name by which CallModule finds Code.Call.
	CallFile = "torchwick-call.pkl"
)

// Resources is what the training itself gets on each executor.
type Resources struct {
	Cores     int `json:"cores"`
	MemoryMiB int `json:"memory_mib"`
}

// Spark is the user's side of the spark-submit command.
type Spark struct {
	// Submit is the program that the job names in place of spark-submit.
	Submit     string            `json:"submit,omitempty"`
	Master     string            `json:"master"`
	DeployMode string            `json:"deploy_mode"`
	Queue      string            `json:"queue,omitempty"`
	Conf       map[string]string `json:"conf,omitempty"`
	Jars       string            `json:"jars,omitempty"`
	Files      string            `json:"files,omitempty"`
	ProxyUser  string            `json:"proxy_user,omitempty"`
	// Keytab is a path on the gateway.
	Principal string `json:"principal,omitempty"`
	Keytab    string `json:"keytab,omitempty"`
	// LinuxBinary is what the nodes get in place of this program.
	LinuxBinary string `json:"linux_binary,omitempty"`
	// Image and Mounts are for YARN's Docker runtime.
	Image  string `json:"image,omitempty"`
	Mounts string `json:"mounts,omitempty"`
	// Cache keeps the large files between runs on YARN.
	Cache *Location `json:"cache,omitempty"`
	// InSession is true if the run has no application of its own, and uses the executors of the user's.
	InSession bool `json:"in_session,omitempty"`
}

// IsLocal reports whether all of Spark runs inside spark-submit's own process.
func (s Spark) IsLocal() bool { return s.Master == "local" || strings.HasPrefix(s.Master, "local[") }

// IsYARN reports whether YARN hands out the containers.
func (s Spark) IsYARN() bool { return s.Master == "yarn" }

// IsClusterMode reports whether the driver runs away from the gateway.
func (s Spark) IsClusterMode() bool { return s.DeployMode == "cluster" }

// Recovery holds the restart budget and the time limits.
type Recovery struct {
	MaxRestarts int `json:"max_restarts"`
	// RestartWindow is how long a restart counts towards MaxRestarts. If it is zero, that is for good.
	RestartWindow    Duration `json:"restart_window,omitzero"`
	StartTimeout     Duration `json:"start_timeout"`
	HangTimeout      Duration `json:"hang_timeout"`
	HeartbeatTimeout Duration `json:"heartbeat_timeout"`
	StopGrace        Duration `json:"stop_grace"`
	StoreTimeout     Duration `json:"store_timeout"`
	// Outputs is set only in a job that has any.
	Outputs OutputRecovery `json:"outputs,omitempty"`
}

// Heartbeat is how often an agent reports when nothing has changed.
func (r Recovery) Heartbeat() time.Duration { return min(time.Second, r.HeartbeatTimeout.Duration/5) }

// StatusInterval is how often a live run's status is stored.
const StatusInterval = 5 * time.Second

// StatusLife is how long a stored status shows that its run is alive.
func (r Recovery) StatusLife() time.Duration { return 2*StatusInterval + r.HeartbeatTimeout.Duration }

// Expiry is when a run counts as lost whose status was last stored at that time.
func (r Recovery) Expiry(stored time.Time) time.Time { return stored.Add(r.StatusLife()) }

// Checkpoints holds the retention and the way that files travel.
type Checkpoints struct {
	Keep  int   `json:"keep"`
	Route Route `json:"route"`
	// FetchAll has each executor fetch a checkpoint whole, even the files that its ranks may not read.
	FetchAll bool `json:"fetch_all,omitempty"`
	// Incremental stores each save as its difference from the one before.
	Incremental bool `json:"incremental,omitempty"`
}

// Publish says what a published version holds, and how it is stored.
type Publish struct {
	// Include holds the globs of the files and tensors that are served. If it is empty, all are.
	Include []string `json:"include,omitempty"`
	// Incremental stores each version as its difference from the one before.
	Incremental bool `json:"incremental,omitempty"`
}

// Retention says what a run prunes when it ends.
type Retention struct {
	// Runs is the age from which the job's ended runs are removed. If it is zero, all stay.
	Runs Duration `json:"runs"`
}

// Duration is a time.Duration that reads as "10m0s" in JSON.
type Duration struct{ time.Duration }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	return err
}
