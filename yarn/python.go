package yarn

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"torchwick/bridge/job"
)

// shimPythons names the interpreters in which Spark runs the shim: the driver's, and the tasks'.
func (spark Installation) shimPythons(plan *job.Plan) (driver, tasks string) {
	variable := func(name string) string {
		value := spark.env[name]
		if startsNotebook(name + "=" + value) {
			value = ""
		}
		if plan.Spark.IsClusterMode() {
			return cmp.Or(spark.setting(plan, "spark.yarn.appMasterEnv."+name), value)
		}
		return value
	}
	configured := spark.setting(plan, "spark.pyspark.python")
	tasks = cmp.Or(configured, variable("PYSPARK_PYTHON"), "python3")
	driver = cmp.Or(spark.setting(plan, "spark.pyspark.driver.python"), configured, variable("PYSPARK_DRIVER_PYTHON"))
	return cmp.Or(driver, tasks), tasks
}

// findOldPython tries Spark's own interpreters on the gateway. For one that will run on the nodes, the gateway's of
// the same name is only a hint.
func (spark Installation) findOldPython(ctx context.Context, plan *job.Plan) []Missing {
	needed := spark.Needs().Python
	check := func(python string, runsHere bool) []Missing {
		version := pythonVersion(ctx, spark.onPath(python))
		if !version.Before(needed) {
			return nil
		}
		missing := Missing{
			Part:   "spark python",
			What:   fmt.Sprintf("Spark's Python, %s, is %s here, and %s or later is needed", python, version, needed),
			Remedy: "name a newer one that every node has with --conf spark.pyspark.python=PATH; it needs no libraries",
			Unsure: !runsHere,
		}
		if missing.Unsure {
			missing.What += "; if the nodes have the same, the run will fail"
		}
		return []Missing{missing}
	}
	driver, tasks := spark.shimPythons(plan)
	missing := check(driver, !plan.Spark.IsClusterMode())
	if missing == nil && tasks != driver {
		return check(tasks, plan.Spark.IsLocal())
	}
	return missing
}

// pythonVersion is empty if the interpreter does not run here.
func pythonVersion(ctx context.Context, python string) Version {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	probe := exec.CommandContext(ctx, python, "-V")
	probe.WaitDelay = time.Second
	// Python 2 answers on standard error.
	output, _ := probe.CombinedOutput()
	version, isPython := strings.CutPrefix(lastLine(string(output)), "Python ")
	if !isPython {
		return ""
	}
	return Version(version)
}
