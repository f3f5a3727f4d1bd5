package yarn

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

// Command is the spark-submit command for a staged plan. After the program come pairs of words: each option with its
// value, and last the shim with its one argument.
func (spark Installation) Command(plan *job.Plan, staged *stage.Stage) []string {
	master := plan.Spark.Master
	if plan.Spark.IsLocal() {
		// One thread for each agent. Without the second number, local mode never tries a task again.
		master = fmt.Sprintf("local[%d,%d]", plan.Executors, noLimit)
	}
	conf := spark.settings(plan, staged)
	name := cmp.Or(conf["spark.app.name"], strings.TrimSpace("torchwick "+plan.Name+" "+plan.Run))
	argv := []string{cmp.Or(spark.Submit, "spark-submit"), "--master", master, "--deploy-mode", plan.Spark.DeployMode}
	argv = appendOption(argv, "--name", name)
	argv = appendOption(argv, "--queue", plan.Spark.Queue)
	argv = appendOption(argv, "--jars", plan.Spark.Jars)
	argv = appendOption(argv, "--files", spark.filesOption(plan, staged, conf))
	argv = appendOption(argv, "--archives", spark.archivesOption(plan, staged, conf))
	argv = appendIdentity(argv, plan.Spark)
	argv = appendConf(argv, conf)
	heartbeatTimeout := strconv.FormatFloat(plan.Recovery.HeartbeatTimeout.Seconds(), 'f', -1, 64)
	return append(argv, staged.Path(stage.ShimFile), heartbeatTimeout)
}

// filesOption is the value of --files. That option overrides spark.files, so the setting moves from conf into it.
func (spark Installation) filesOption(plan *job.Plan, staged *stage.Stage, conf map[string]string) string {
	files := []string{cmp.Or(staged.Locations.Binary, staged.Path(stage.BinaryFile)), staged.Path(stage.BundleFile)}
	if plan.Spark.IsClusterMode() || plan.Package != nil {
		files = append(files, staged.Path(stage.PlanFile), staged.Path(stage.FileServerFile))
	}
	if stage.NeedsDiscovery(plan) {
		files = append(files, staged.Path(stage.DiscoveryFile))
	}
	for _, more := range []string{plan.Spark.Files, cmp.Or(conf["spark.files"], spark.Defaults["spark.files"])} {
		if more != "" {
			files = append(files, more)
		}
	}
	delete(conf, "spark.files")
	return strings.Join(files, ",")
}

// archivesOption is the value of --archives, or empty if no Python environment is shipped. That option overrides the
// settings that name archives, so they move from conf into it.
func (spark Installation) archivesOption(plan *job.Plan, staged *stage.Stage, conf map[string]string) string {
	if staged.Locations.Environment == "" || plan.Work.EnvironmentInPlace {
		return ""
	}
	archives := []string{staged.Locations.Environment + "#" + job.ShippedEnvironment}
	for _, key := range []string{"spark.archives", "spark.yarn.dist.archives"} {
		more := spark.setting(plan, key)
		if more != "" {
			archives = append(archives, more)
		}
		delete(conf, key)
	}
	return strings.Join(archives, ",")
}

// appendOption adds an option, unless its value is empty.
func appendOption(argv []string, option, value string) []string {
	if value == "" {
		return argv
	}
	return append(argv, option, value)
}

// appendIdentity adds the options that tell spark-submit who the user is.
func appendIdentity(argv []string, settings job.Spark) []string {
	argv = appendOption(argv, "--proxy-user", settings.ProxyUser)
	argv = appendOption(argv, "--principal", settings.Principal)
	return appendOption(argv, "--keytab", settings.Keytab)
}

func appendConf(argv []string, conf map[string]string) []string {
	for _, key := range slices.Sorted(maps.Keys(conf)) {
		argv = append(argv, "--conf", key+"="+conf[key])
	}
	return argv
}

// environment returns the variables that spark-submit runs with.
func environment(plan *job.Plan, staged *stage.Stage, isIdle bool) []string {
	env := slices.DeleteFunc(os.Environ(), startsNotebook)
	options := os.Getenv("SPARK_SUBMIT_OPTS")
	options += " -Dlog4j2.configurationFile=" + staged.Path(stage.LoggingFile)
	// Before 3.3, Spark has Log4j 1.
	options += " -Dlog4j.configuration=file:" + staged.Path(stage.OldLoggingFile)
	if isIdle {
		options = quickJVM + " " + options
	}
	env = append(env, "SPARK_SUBMIT_OPTS="+options)
	if plan.Spark.IsLocal() {
		env = append(env, "SPARK_LOCAL_IP=127.0.0.1")
	}
	return env
}

// startsNotebook matches the variables with which many users make pyspark open Jupyter or IPython. Spark would run the
// shim with that program too.
func startsNotebook(variable string) bool {
	name, value, _ := strings.Cut(variable, "=")
	program := filepath.Base(value)
	isNotebook := strings.Contains(program, "jupyter") || strings.Contains(program, "ipython")
	return name == "PYSPARK_DRIVER_PYTHON_OPTS" || name == "PYSPARK_DRIVER_PYTHON" && isNotebook
}
