// Package yarn is all that knows Spark or YARN: the installation on the gateway, a job's Spark settings, the
// spark-submit command, and the application that it starts.
package yarn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/magiconair/properties"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
)

// Installation is the gateway's Spark.
type Installation struct {
	// Submit is the path of spark-submit, or empty if there is none.
	Submit string
	// Defaults is the site's settings: spark-defaults.conf, and those that its scripts add.
	Defaults map[string]string
	// Unknown says why Spark's home, and so the site's settings, cannot be found. It is nil if they are known.
	Unknown error

	home, confDir string
	// env holds the siteVariables as Spark will have them.
	env map[string]string
	// sessionUser is set if this stands for a running session.
	sessionUser string
}

// NameSparkHome is the remedy for an Installation that is Unknown.
const NameSparkHome = "set SPARK_HOME to the folder with Spark's bin, conf and jars"

// FindInstallation finds the Spark of a program such as spark3-submit. If that is empty, it looks for spark-submit in
// SPARK_HOME, and then on PATH.
//
// It gives this process the Hadoop variables that the site's scripts give Spark, so that both use the same cluster.
func FindInstallation(program string) (Installation, error) {
	spark := Installation{Submit: findSubmit(program)}
	if program != "" && isSparksOwn(spark.Submit) {
		// Spark's own script would start whichever Spark this variable names.
		_ = os.Unsetenv("SPARK_HOME")
	}
	site, err := findLaunch(spark.Submit)
	if err != nil && spark.Submit != "" {
		spark.Unknown = fmt.Errorf("cannot tell which Spark %s starts, as %w", spark.Submit, err)
	}
	spark.env = site.env
	spark.home = site.env["SPARK_HOME"]
	spark.confDir = site.env["SPARK_CONF_DIR"]
	if spark.confDir == "" && spark.home != "" {
		spark.confDir = filepath.Join(spark.home, "conf")
	}
	for _, name := range hadoopVariables {
		if site.env[name] != os.Getenv(name) {
			_ = os.Setenv(name, site.env[name])
		}
	}
	spark.Defaults, err = site.defaults(spark.confDir)
	return spark, err
}

func findSubmit(program string) string {
	home := os.Getenv("SPARK_HOME")
	if program == "" && home != "" {
		program = filepath.Join(home, "bin", "spark-submit")
	}
	path, _ := exec.LookPath(cmp.Or(program, "spark-submit"))
	return path
}

// isSparksOwn is false for a vendor's wrapper, which may have a spark-class beside it too.
func isSparksOwn(submit string) bool {
	resolved, err := filepath.EvalSymlinks(submit)
	return err == nil && filepath.Base(resolved) == "spark-submit" &&
		exists(filepath.Join(filepath.Dir(resolved), "load-spark-env.sh"))
}

// findLaunch follows spark-submit's scripts. If they cannot be followed, it goes by SPARK_HOME. Its result is usable
// even with an error.
func findLaunch(submit string) (launch, error) {
	traced, err := traceLaunch(submit)
	if err == nil {
		return traced, nil
	}
	own := ownLaunch()
	if own.env["SPARK_HOME"] == "" {
		return own, err
	}
	inHome := findSubmit("")
	if inHome != submit {
		traced, err = traceLaunch(inHome)
	}
	if err == nil {
		return traced, nil
	}
	return own, nil
}

// defaults gathers the site's settings, in spark-submit's own order of precedence.
func (l launch) defaults(confDir string) (map[string]string, error) {
	settings := map[string]string{}
	// A user's own MASTER often means something else, such as torch's.
	for variable, key := range map[string]string{"MASTER": "spark.master", "DEPLOY_MODE": "spark.submit.deployMode"} {
		if l.env[variable] != os.Getenv(variable) {
			settings[key] = l.env[variable]
		}
	}
	options, file := l.options()
	if file == "" && confDir != "" {
		file = filepath.Join(confDir, defaultsFile)
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	loaded, err := loader.LoadFile(file)
	if err == nil {
		maps.Copy(settings, loaded.Map())
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, api.Usagef("cannot read %s: %w", file, err)
	}
	maps.Copy(settings, options)
	return settings, nil
}

// Java is the program that Spark would run.
func (spark Installation) Java() string {
	home := spark.env["JAVA_HOME"]
	if home != "" {
		return filepath.Join(home, "bin", "java")
	}
	return spark.onPath("java")
}

// onPath finds a program as Spark would, whose scripts may have changed PATH. One that is not found stays as it is.
func (spark Installation) onPath(program string) string {
	for _, dir := range filepath.SplitList(spark.env["PATH"]) {
		path := filepath.Join(dir, program)
		if !strings.Contains(program, "/") && filepath.IsAbs(dir) && found(path) {
			return path
		}
	}
	return program
}

// Version is Spark's, by the name of its jar, or empty.
func (spark Installation) Version() Version {
	jars, _ := os.ReadDir(filepath.Join(spark.home, "jars"))
	for _, jar := range jars {
		rest, isCore := strings.CutPrefix(jar.Name(), "spark-core_")
		_, version, _ := strings.Cut(strings.TrimSuffix(rest, ".jar"), "-")
		// Bigtop also has a link without the version.
		if isCore && version != "" {
			return Version(version)
		}
	}
	return ""
}

// setting returns a Spark setting from the job's spark.conf, or else from the site's defaults.
func (spark Installation) setting(plan *job.Plan, key string) string {
	return cmp.Or(plan.Spark.Conf[key], spark.Defaults[key])
}

// allSettings returns the site's defaults with the job's spark.conf over them.
func (spark Installation) allSettings(settings job.Spark) map[string]string {
	conf := map[string]string{}
	maps.Copy(conf, spark.Defaults)
	maps.Copy(conf, settings.Conf)
	return conf
}

func found(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
