package yarn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// launch is how Spark would be started, once the site's wrapper and spark-env.sh have had their say.
type launch struct {
	// env holds the variables in siteVariables.
	env map[string]string
	// args is what spark-submit gets, which includes the options that a wrapper adds.
	args []string
}

// hadoopVariables say which cluster is meant, and who the user is there.
var hadoopVariables = []string{
	"HADOOP_CONF_DIR", "YARN_CONF_DIR", "HADOOP_HOME", "HADOOP_USER_NAME", "KRB5_CONFIG", "KRB5CCNAME",
}

var siteVariables = append([]string{
	"SPARK_HOME", "SPARK_CONF_DIR", "JAVA_HOME", "PATH", "PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON", "MASTER",
	"DEPLOY_MODE",
}, hadoopVariables...)

// ownLaunch is the launch of a Spark whose scripts change nothing.
func ownLaunch() launch {
	env := map[string]string{}
	for _, name := range siteVariables {
		env[name] = os.Getenv(name)
	}
	return launch{env: env}
}

// Vendors' wrappers differ too much to be parsed, but each ends in Spark's bin/spark-class, which is a bash script.
// bash reads this hook before every script. It stops spark-class once that has read spark-env.sh and before it starts
// Java, and prints the variables and arguments. It is a trap because bash 4.2 sets $0 only after reading the hook.
const launchHook = `[ ! -r "${TORCHWICK_BASH_ENV:-}" ] || . "$TORCHWICK_BASH_ENV"
torchwick_report() {
  case ${0##*/}:${SPARK_ENV_LOADED:-} in
    spark-class:?*)
      printf '\0%%s\0' %s
      for torchwick_name in %s; do printf '%%s\0' "${!torchwick_name:-}"; done
      printf '%%s\0' "$@"
      exit 0
      ;;
  esac
}
trap 'torchwick_report "$@"' DEBUG
`

const (
	launchMark    = "torchwick-launch"
	launchTimeout = 30 * time.Second
)

// traceLaunch runs spark-submit up to the point where it would start Java.
func traceLaunch(submit string) (launch, error) {
	if !isScript(submit) {
		return launch{}, errors.New("it is not a script")
	}
	hook, err := os.CreateTemp("", "torchwick-hook-")
	if err != nil {
		return launch{}, err
	}
	defer os.Remove(hook.Name())
	_, err = fmt.Fprintf(hook, launchHook, launchMark, strings.Join(siteVariables, " "))
	err = errors.Join(err, hook.Close())
	if err != nil {
		return launch{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), launchTimeout)
	defer cancel()
	// If the hook does not catch it, Spark only prints its version.
	command := exec.CommandContext(ctx, submit, "--version")
	command.Env = append(os.Environ(), "TORCHWICK_BASH_ENV="+os.Getenv("BASH_ENV"), "BASH_ENV="+hook.Name())
	command.SysProcAttr = childAttributes()
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	var complaints bytes.Buffer
	command.Stderr = &complaints
	output, err := command.Output()
	_, report, _ := strings.Cut(string(output), "\x00"+launchMark+"\x00")
	fields := strings.Split(report, "\x00")
	switch {
	case len(fields) > len(siteVariables):
		return parseLaunch(fields), nil
	case ctx.Err() != nil:
		return launch{}, fmt.Errorf("it did not answer within %v", launchTimeout)
	case err != nil:
		return launch{}, fmt.Errorf("it ends with %w: %.300s", err, lastLine(complaints.String()))
	}
	return launch{}, errors.New("it does not lead to Spark's bin/spark-class")
}

func parseLaunch(fields []string) launch {
	traced := launch{env: map[string]string{}, args: fields[len(siteVariables):]}
	for i, name := range siteVariables {
		traced.env[name] = fields[i]
	}
	return traced
}

func isScript(program string) bool {
	file, err := os.Open(program)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 2))
	return string(start) == "#!"
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndex(text, "\n")+1:]
}

// settingOptions maps spark-submit's options to the settings that they stand for.
var settingOptions = map[string]string{
	"--master":      "spark.master",
	"--deploy-mode": "spark.submit.deployMode",
	"--queue":       "spark.yarn.queue",
}

// options returns the settings that a wrapper passes, and the file that it names in place of spark-defaults.conf.
func (l launch) options() (settings map[string]string, propertiesFile string) {
	settings = map[string]string{}
	for i, arg := range l.args {
		option, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(l.args) {
			value = l.args[i+1]
		}
		switch {
		case option == "--properties-file":
			propertiesFile = value
		case option == "--conf" || option == "-c":
			key, value, _ := strings.Cut(value, "=")
			settings[key] = value
		case settingOptions[option] != "":
			settings[settingOptions[option]] = value
		}
	}
	return settings, propertiesFile
}
