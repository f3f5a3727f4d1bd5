package yarn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

const (
	// The executor's JVM only holds a task, unless it runs queries too.
	executorHeap = "512m"
	queryHeap    = "2g"
	// supervisionMiB is for what shares the container with the training: the JVM beyond its heap,
	// Spark's Python worker, the agent and the preloader.
	supervisionMiB = 1024
)

// LogLevelVariable names the environment variable that sets the level of torchwick's own diagnostics.
const LogLevelVariable = "TORCHWICK_LOG_LEVEL"

// reserved holds the Spark settings that torchwick decides, and what to set instead.
var reserved = map[string]string{
	"spark.executor.instances":            "set executors (--num-executors) instead",
	"spark.executor.cores":                "set resources.cores (--executor-cores) instead",
	"spark.task.cpus":                     "set resources.cores (--executor-cores) instead",
	"spark.cores.max":                     "set executors and resources.cores instead",
	"spark.executor.memoryOverhead":       "set resources.memory (--executor-memory) instead",
	"spark.yarn.executor.memoryOverhead":  "set resources.memory (--executor-memory) instead",
	"spark.executor.pyspark.memory":       "it would cap the ranks' address space; set resources.memory instead",
	"spark.executor.resource.gpu.amount":  "set resources.gpus instead",
	"spark.task.resource.gpu.amount":      "set resources.gpus instead",
	"spark.executor.resource.npu.amount":  "set resources.npus instead",
	"spark.task.resource.npu.amount":      "set resources.npus instead",
	"spark.task.maxFailures":              "set recovery.max_restarts (--max-restarts) instead",
	"spark.yarn.submit.waitAppCompletion": "use --detach instead",
}

// mustBeOff holds the Spark settings that would start a second agent for an executor, or take an executor away.
var mustBeOff = []string{"spark.dynamicAllocation.enabled", "spark.speculation"}

// CheckConf refuses a user's Spark setting that Spark would ignore, or that would undo one of torchwick's.
func CheckConf(key, value string) error {
	if !strings.HasPrefix(key, "spark.") || strings.ContainsAny(key, "= \t") {
		return errors.New(`Spark would ignore it: its settings start with "spark.", and Hadoop's with "spark.hadoop."`)
	}
	instead, isReserved := reserved[key]
	if isReserved {
		return fmt.Errorf("torchwick derives this setting: %s", instead)
	}
	if slices.Contains(mustBeOff, key) && !strings.EqualFold(strings.TrimSpace(value), "false") {
		return errors.New("a run needs exactly one task on each of its executors: remove it")
	}
	return nil
}

// noLimit is the value of Spark's limits on failures. Spark counts over an application's whole life, and a run may last
// for months. torchwick's driver decides when a run has failed, and Spark never does.
const noLimit = 1_000_000_000

// settings returns the run's Spark settings. The user's override torchwick's defaults, and the required ones override
// both.
func (spark Installation) settings(plan *job.Plan, staged *stage.Stage) map[string]string {
	conf := spark.defaultSettings(plan, staged)
	maps.Copy(conf, plan.Spark.Conf)
	spark.addRequiredSettings(plan, conf)
	if plan.Spark.IsYARN() {
		spark.addYARNSettings(plan, staged, conf)
	}
	return conf
}

func (spark Installation) defaultSettings(plan *job.Plan, staged *stage.Stage) map[string]string {
	conf := map[string]string{"spark.executor.memory": executorHeap, "spark.ui.showConsoleProgress": "false"}
	unlessSiteSets := func(key, value string) {
		_, set := spark.Defaults[key]
		if !set {
			conf[key] = value
		}
	}
	// The shim reads a lost executor's reason from this list, and Spark trims it in no useful order.
	conf["spark.ui.retainedDeadExecutors"] = "10000"
	if driverIsIdle(plan) {
		unlessSiteSets("spark.driver.defaultJavaOptions", quickJVM)
	}
	if plan.Queries() {
		conf["spark.executor.memory"] = queryHeap
		if spark.hasMetastore(plan) {
			unlessSiteSets("spark.sql.catalogImplementation", "hive")
		}
	} else {
		unlessSiteSets("spark.executor.defaultJavaOptions", quickJVM)
	}
	if plan.Spark.IsLocal() {
		unlessSiteSets("spark.ui.enabled", "false")
		if plan.Package == nil {
			unlessSiteSets("spark.local.dir", staged.Path("local"))
		}
		conf["spark.driver.host"] = "127.0.0.1"
		conf["spark.driver.bindAddress"] = "127.0.0.1"
	}
	if plan.Spark.IsYARN() {
		if !plan.Spark.IsClusterMode() {
			unlessSiteSets("spark.yarn.am.extraJavaOptions", quickJVM)
		}
		unlessSiteSets("spark.yarn.scheduler.initial-allocation.interval", "50ms")
	}
	// Containers do not inherit the gateway's environment. A package does not get the level, since every later run
	// would keep one that was set for a moment's debugging.
	level := os.Getenv(LogLevelVariable)
	if level != "" && !plan.Spark.IsLocal() && plan.Package == nil {
		setInContainers(conf, LogLevelVariable, level)
	}
	return conf
}

// setInContainers sets an environment variable for the executors, and for YARN's application master, which holds the
// driver in cluster mode.
func setInContainers(conf map[string]string, name, value string) {
	conf["spark.executorEnv."+name] = value
	conf["spark.yarn.appMasterEnv."+name] = value
}

// addRequiredSettings makes Spark run exactly one task on each executor, and leave failures to torchwick's driver.
func (spark Installation) addRequiredSettings(plan *job.Plan, conf map[string]string) {
	for _, key := range mustBeOff {
		conf[key] = "false"
	}
	_, capped := spark.Defaults["spark.executor.pyspark.memory"]
	if capped {
		conf["spark.executor.pyspark.memory"] = "0"
	}
	if plan.Spark.IsLocal() {
		conf["spark.task.cpus"] = "1"
		return
	}
	spark.requestDevices(plan, conf)
	// A task that needs all of an executor's cores leaves no room for a second task.
	conf["spark.executor.cores"] = strconv.Itoa(plan.Resources.Cores)
	conf["spark.task.cpus"] = strconv.Itoa(plan.Resources.Cores)
	conf["spark.task.maxFailures"] = strconv.Itoa(noLimit)
	// Spark must not wait for the executors: torchwick's driver does, and tells the user how many have come.
	conf["spark.scheduler.minRegisteredResourcesRatio"] = "0"
	disarmExclusion(plan, conf)
	if !plan.Spark.IsYARN() {
		conf["spark.cores.max"] = strconv.Itoa(plan.Executors * plan.Resources.Cores)
	}
}

// disarmExclusion keeps Spark from excluding an executor or a host by itself, since the agents need every executor.
// On YARN the feature stays on, only so that it passes the driver's list of bad hosts on.
func disarmExclusion(plan *job.Plan, conf map[string]string) {
	const prefix = "spark.excludeOnFailure."
	conf[prefix+"enabled"] = strconv.FormatBool(plan.Spark.IsYARN())
	// Since Spark 4, these two override the one above.
	conf[prefix+"application.enabled"] = conf[prefix+"enabled"]
	conf[prefix+"taskAndStage.enabled"] = "false"
	if !plan.Spark.IsYARN() {
		return
	}
	conf[prefix+"application.fetchFailure.enabled"] = "false"
	// Spark insists that these are below spark.task.maxFailures.
	for _, limit := range []string{"task.maxTaskAttemptsPerExecutor", "task.maxTaskAttemptsPerNode"} {
		conf[prefix+limit] = strconv.Itoa(noLimit - 1)
	}
	// A host is excluded only for its excluded executors, so the limits for hosts need no change.
	for _, limit := range []string{"stage.maxFailedTasksPerExecutor", "application.maxFailedTasksPerExecutor"} {
		conf[prefix+limit] = strconv.Itoa(noLimit)
	}
}

func (spark Installation) addYARNSettings(plan *job.Plan, staged *stage.Stage, conf map[string]string) {
	conf["spark.executor.instances"] = strconv.Itoa(plan.Executors)
	// The second is the name before Spark 3.5. Both are set, since a package may meet another Spark than this one.
	for _, key := range []string{"spark.executor.maxNumFailures", "spark.yarn.max.executor.failures"} {
		conf[key] = strconv.Itoa(noLimit)
	}
	spark.allowAttempts(plan, conf)
	if plan.Package == nil {
		conf[tagsKey] = strings.TrimPrefix(spark.setting(plan, tagsKey)+","+runTag(plan), ",")
	}
	conf["spark.executor.memoryOverhead"] = strconv.Itoa(plan.Resources.MemoryMiB+supervisionMiB) + "m"
	conf["spark.yarn.submit.waitAppCompletion"] = "true"
	if staged.Locations.Jars != "" {
		conf["spark.yarn.archive"] = staged.Locations.Jars
	}
	systems := spark.secureFileSystems(plan)
	if systems != "" {
		conf[tokensKey] = systems
	}
	if plan.Spark.Image != "" {
		setInContainers(conf, "YARN_CONTAINER_RUNTIME_TYPE", "docker")
		setInContainers(conf, "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE", plan.Spark.Image)
		if plan.Spark.Mounts != "" {
			setInContainers(conf, "YARN_CONTAINER_RUNTIME_DOCKER_MOUNTS", plan.Spark.Mounts)
		}
	}
}

// allowAttempts has YARN replace a lost application master any number of times, unless someone has set a limit.
//
// A site caps the attempts, usually at two, but YARN counts only the failures within an interval. That must be long
// enough to end an application whose master cannot start at all, unless `submit` is there to end it.
func (spark Installation) allowAttempts(plan *job.Plan, conf map[string]string) {
	const intervalKey = "spark.yarn.am.attemptFailuresValidityInterval"
	if spark.setting(plan, "spark.yarn.maxAppAttempts") != "" {
		return
	}
	// Only Spark reads this copy of the cap. It would give up in a later attempt, whatever the interval.
	conf["spark.hadoop.yarn.resourcemanager.am.max-attempts"] = strconv.Itoa(noLimit)
	interval := "15s"
	if plan.Package != nil {
		interval = "5min"
	}
	conf[intervalKey] = cmp.Or(spark.setting(plan, intervalKey), interval)
}

const tagsKey = "spark.yarn.tags"

// runTag marks a run's application, so that the ResourceManager can find it.
func runTag(plan *job.Plan) string { return "torchwick-" + plan.Run }

const (
	tokensKey = "spark.kerberos.access.hadoopFileSystems"
	// Spark reads these older names only while tokensKey is unset.
	olderTokensKey  = "spark.yarn.access.hadoopFileSystems"
	oldestTokensKey = "spark.yarn.access.namenodes"
)

// secureFileSystems lists the file systems that the containers need delegation tokens for.
func (spark Installation) secureFileSystems(plan *job.Plan) string {
	var systems []string
	for _, key := range []string{tokensKey, olderTokensKey, oldestTokensKey} {
		systems = append(systems, strings.Fields(strings.ReplaceAll(spark.setting(plan, key), ",", " "))...)
	}
	for _, location := range append(plan.Locations(), plan.Spark.Cache) {
		if location != nil && location.HDFS != nil && location.HDFS.Kerberos != nil {
			systems = append(systems, job.Location{Root: "/", HDFS: location.HDFS}.URI(""))
		}
	}
	slices.Sort(systems)
	return strings.Join(slices.Compact(systems), ",")
}

// hasMetastore reports whether a Hive metastore is configured. Without one, Hive support would only leave an empty
// database in the working directory.
func (spark Installation) hasMetastore(plan *job.Plan) bool {
	const file = "hive-site.xml"
	if hadoop.FindFile(file) != "" || spark.confDir != "" && exists(filepath.Join(spark.confDir, file)) {
		return true
	}
	named := slices.Collect(maps.Keys(spark.Defaults))
	named = slices.AppendSeq(named, maps.Keys(plan.Spark.Conf))
	named = append(named, plan.Work.SparkFiles...)
	return slices.ContainsFunc(named, func(name string) bool {
		isSetting := strings.Contains(name, "hive.metastore.") || strings.Contains(name, "javax.jdo.option.")
		return isSetting || name == file
	})
}
