package yarn

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

// Arguments is a package's spark-submit command, with the names that Airflow's SparkSubmitOperator
// has for its parts. Its files are named relative to the package.
type Arguments struct {
	Master          string            `json:"master"`
	DeployMode      string            `json:"deploy_mode"`
	Name            string            `json:"name"`
	Application     string            `json:"application"`
	ApplicationArgs []string          `json:"application_args"`
	Files           []string          `json:"files"`
	Archives        []string          `json:"archives"`
	Conf            map[string]string `json:"conf"`
	SparkBinary     string            `json:"spark_binary,omitempty"`
}

// Package writes all that a plain spark-submit needs into a new or empty folder. The plan has no run's id, so that the
// package can be submitted many times. A private package can be read by its owner alone.
func (spark Installation) Package(plan *job.Plan, dir string, private bool) (Arguments, error) {
	staged, err := stage.NewPackage(plan, shimFiles, dir, private)
	if err != nil {
		return Arguments{}, err
	}
	// With an empty Dir, the command names its files relative to the package, which can then be moved.
	relative := &stage.Stage{}
	if staged.Locations.Environment != "" {
		relative.Locations.Environment = filepath.Base(staged.Locations.Environment)
	}
	arguments := Arguments{Conf: map[string]string{}, Archives: []string{}, SparkBinary: plan.Spark.Submit}
	lines := []string{spark.startOfScript(plan) + " ${SPARK_SUBMIT_ARGS:-}"}
	for pair := range slices.Chunk(spark.Command(plan, relative)[1:], 2) {
		lines = append(lines, shellquote.Join(pair...))
		arguments.add(pair[0], pair[1])
	}
	return arguments, errors.Join(
		staged.WritePlan(plan),
		staged.WriteText("submit.sh", stage.Executable, fmt.Sprintf(submitScript, strings.Join(lines, " \\\n  "))),
		staged.WriteJSON("arguments.json", arguments),
	)
}

// startOfScript starts the Spark that FindInstallation would find where the package is submitted.
func (spark Installation) startOfScript(plan *job.Plan) string {
	switch {
	case plan.Spark.Submit == "":
		return `exec "${SPARK_HOME:+$SPARK_HOME/bin/}spark-submit"`
	case isSparksOwn(spark.Submit):
		return "unset SPARK_HOME\nexec " + shellquote.Join(plan.Spark.Submit)
	}
	return "exec " + shellquote.Join(plan.Spark.Submit)
}

const submitScript = `#!/bin/sh
# Submits this package. Its arguments go to torchwick, and SPARK_SUBMIT_ARGS to spark-submit.
cd "$(dirname "$0")" || exit 2
%s "$@"
`

// PlainTextKeys names the job's keys that a package holds in plain text, and in which users may have put a secret.
func PlainTextKeys(plan *job.Plan) []string {
	var keys []string
	for name := range plan.Work.Env {
		keys = append(keys, "env."+name)
	}
	for key := range plan.Spark.Conf {
		keys = append(keys, "spark.conf."+key)
	}
	slices.Sort(keys)
	return keys
}

func (a *Arguments) add(option, value string) {
	switch option {
	case "--master":
		a.Master = value
	case "--deploy-mode":
		a.DeployMode = value
	case "--name":
		a.Name = value
	case "--files":
		a.Files = strings.Split(value, ",")
	case "--archives":
		a.Archives = strings.Split(value, ",")
	case "--queue":
		a.Conf["spark.yarn.queue"] = value
	case "--jars":
		a.Conf["spark.jars"] = value
	case "--conf":
		key, value, _ := strings.Cut(value, "=")
		a.Conf[key] = value
	default:
		a.Application = option
		a.ApplicationArgs = []string{value}
	}
}
