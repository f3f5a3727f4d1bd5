package yarn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

// Missing is something that a plan needs and the gateway does not have.
type Missing struct {
	// Part is the doctor's name for the check: spark, java, hadoop, python or "spark python".
	Part         string
	What, Remedy string
	// Unsure is true if the run may work all the same.
	Unsure bool
}

// Check refuses a plan that cannot be submitted from this gateway, and warns of what may keep it from running.
func (spark Installation) Check(ctx context.Context, plan *job.Plan, warnf func(string, ...any)) error {
	problems := []error{stage.CheckBinary(plan)}
	for _, missing := range spark.FindMissing(ctx, plan) {
		if missing.Unsure {
			warnf("warning: %s: %s", missing.What, missing.Remedy)
		} else {
			problems = append(problems, api.Usagef("%s: %s", missing.What, missing.Remedy))
		}
	}
	return errors.Join(problems...)
}

// FindMissing checks the gateway. It starts no JVM, so that every submit can afford it.
func (spark Installation) FindMissing(ctx context.Context, plan *job.Plan) []Missing {
	all := append(spark.findMissingSpark(plan), spark.findOldPython(ctx, plan)...)
	add := func(part, what, remedy string) { all = append(all, Missing{Part: part, What: what, Remedy: remedy}) }
	// Scripts that could not be followed may set JAVA_HOME and HADOOP_CONF_DIR where this process cannot see them.
	isKnown := spark.Unknown == nil
	javaHome := spark.env["JAVA_HOME"]
	switch {
	case !isKnown || found(spark.Java()):
	case javaHome != "":
		add("java", "JAVA_HOME is "+javaHome+", which has no bin/java", "correct it, or unset it")
	default:
		add("java", "there is no java on PATH", fmt.Sprintf("install Java %s, or set JAVA_HOME", spark.Needs().Java))
	}
	if plan.Spark.IsYARN() && os.Getenv("HADOOP_CONF_DIR")+os.Getenv("YARN_CONF_DIR") == "" && isKnown {
		add("hadoop", "YARN needs HADOOP_CONF_DIR", "set it to the folder with core-site.xml and yarn-site.xml")
	}
	// On a cluster the ranks use the nodes' Python, which the agents check.
	if plan.Spark.IsLocal() && len(plan.Work.Command) == 0 && plan.Work.Environment == "" {
		const alternative = "or point PYSPARK_PYTHON or python.interpreter at a Python that has torch"
		python := plan.Work.Python
		if !found(python) {
			add("python", fmt.Sprintf("there is no Python %q", python), "install it, "+alternative)
		} else if !plan.Work.MPI && torchIsMissing(ctx, plan) {
			add("python", python+" has no torch", "install PyTorch there, "+alternative)
		}
	}
	return all
}

func (spark Installation) findMissingSpark(plan *job.Plan) []Missing {
	missing := Missing{Part: "spark"}
	home := os.Getenv("SPARK_HOME")
	version := spark.Version()
	switch {
	case spark.Submit == "" && plan.Spark.Submit != "":
		missing.What = "spark.submit is " + plan.Spark.Submit + ", and there is no such program"
		missing.Remedy = "name one on PATH, or give its path"
	case spark.Submit == "" && home != "":
		missing.What = "SPARK_HOME is " + home + ", which has no bin/spark-submit"
		missing.Remedy = "correct it, or unset it"
	case spark.Submit == "":
		missing.What = "there is no spark-submit on PATH"
		missing.Remedy = "set SPARK_HOME, or install Spark (the pyspark package has it)"
	case spark.Unknown != nil:
		missing.What = spark.Unknown.Error() + ", so the site's settings are not known"
		missing.Remedy = NameSparkHome
		missing.Unsure = true
	case version.Before(OldestSpark):
		missing.What = fmt.Sprintf("%s is Spark %s, and torchwick is for %s or later",
			spark.Submit, version, OldestSpark)
		missing.Remedy = "name a newer one's program, such as spark3-submit, with spark.submit (--spark-submit)"
		missing.Unsure = !version.Before("3.0")
	default:
		return nil
	}
	return []Missing{missing}
}

// torchIsMissing is true only if the plan's Python says so. It does not import torch, which takes seconds.
func torchIsMissing(ctx context.Context, plan *job.Plan) bool {
	const script = "import importlib.util as u, sys; sys.exit(42 if u.find_spec('torch') is None else 0)"
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	probe := exec.CommandContext(ctx, plan.Work.Python, "-c", script)
	probe.Dir = plan.Code.Dir
	probe.Env = append(os.Environ(), "PYTHONPATH="+cmp.Or(plan.Work.Env["PYTHONPATH"], os.Getenv("PYTHONPATH")))
	exit, exited := errors.AsType[*exec.ExitError](probe.Run())
	return exited && exit.ExitCode() == 42
}
