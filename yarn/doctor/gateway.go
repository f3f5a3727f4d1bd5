package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/store/locate"
	"torchwick/yarn"
)

// CheckGateway looks at Spark, Java, Hadoop's configuration, the ticket, the ResourceManager and Python.
func (r *Report) CheckGateway(ctx context.Context, spark yarn.Installation, plan *job.Plan) {
	sparkIsFine := true
	for _, missing := range spark.FindMissing(ctx, plan) {
		r.Add(errorIf(!missing.Unsure), missing.Part, missing.What, sentence(missing.Remedy))
		sparkIsFine = sparkIsFine && missing.Part != "spark"
	}
	if sparkIsFine {
		r.Add(OK, "spark", strings.TrimSpace("Spark "+string(spark.Version()))+" at "+spark.Submit, "")
	}
	if !r.HasError("java") {
		r.checkJava(ctx, spark)
	}
	if !r.HasError("hadoop") {
		r.checkHadoop(plan)
	}
	if plan.Spark.IsYARN() && !r.HasError("hadoop", "ticket") {
		r.checkResourceManager(ctx, spark.YARN(plan.Spark))
		r.checkMemoryRules()
	}
	if !r.HasError("python") {
		r.checkPython(ctx, plan)
	}
}

func sentence(clause string) string { return strings.ToUpper(clause[:1]) + clause[1:] + "." }

// probeOutput runs a program that should answer at once, and returns all that it prints.
func probeOutput(ctx context.Context, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

var javaVersion = regexp.MustCompile(`version "([^"]+)"`)

func (r *Report) checkJava(ctx context.Context, spark yarn.Installation) {
	output, err := probeOutput(ctx, spark.Java(), "-version")
	version := javaVersion.FindStringSubmatch(output)
	remedy := fmt.Sprintf("Install Java %s, and set JAVA_HOME.", spark.Needs().Java)
	switch {
	case version == nil:
		r.Add(Warning, "java", fmt.Sprintf("%s gives no version (%v): %.200s", spark.Java(), err, output), remedy)
	case !spark.Needs().RunsOn(yarn.Version(version[1])):
		r.Add(Error, "java", fmt.Sprintf("Spark %s does not run on Java %s", spark.Version(), version[1]), remedy)
	default:
		r.Add(OK, "java", "Java "+version[1], "")
	}
}

func (r *Report) checkHadoop(plan *job.Plan) {
	dir := cmp.Or(os.Getenv("HADOOP_CONF_DIR"), os.Getenv("YARN_CONF_DIR"))
	if dir == "" {
		r.Add(OK, "hadoop", "HADOOP_CONF_DIR is not set, and this job does without it", "")
		return
	}
	home, err := locate.Resolve(locate.Home, "", locate.Identity{Later: true, Settings: plan.Spark.Conf})
	if err == nil && plan.Spark.IsYARN() && hadoop.FindFile("yarn-site.xml") == "" {
		err = fmt.Errorf("there is no yarn-site.xml in %s", dir)
	}
	if err != nil {
		severity := errorIf(plan.Spark.IsYARN())
		r.Add(severity, "hadoop", err.Error(),
			"Point HADOOP_CONF_DIR at the folder with the cluster's core-site.xml, hdfs-site.xml and yarn-site.xml.")
		return
	}
	r.Add(OK, "hadoop", fmt.Sprintf("%s names %s", dir, job.Location{HDFS: home.HDFS}.URI("")), "")
	if home.HDFS.Kerberos == nil {
		r.Add(OK, "ticket", "the cluster does not use Kerberos", "")
		return
	}
	login := hadoop.Login{Principal: plan.Spark.Principal, Keytab: plan.Spark.Keytab}
	home, err = locate.Resolve(locate.Home, "", locate.Identity{Login: login, Settings: plan.Spark.Conf})
	if err != nil {
		r.Fail("ticket", err, "Run kinit, or give --principal and --keytab.")
	} else {
		r.Add(OK, "ticket", "you are "+home.User, "")
	}
}

// errorIf is the severity of a problem that stops only some jobs.
func errorIf(stopsThisJob bool) Severity {
	if stopsThisJob {
		return Error
	}
	return Warning
}

// pythonProbe prints the versions of Python and torch. It reads torch's version.py, since an import takes seconds.
const pythonProbe = `import importlib.util, os, platform, runpy
spec = importlib.util.find_spec("torch")
torch = "without torch"
if spec:
    torch = "with torch " + runpy.run_path(os.path.join(os.path.dirname(spec.origin), "version.py"))["__version__"]
print(platform.python_version(), torch)`

// checkPython tries the job's Python on the gateway. If the ranks will use the nodes' own, a problem is only a warning.
func (r *Report) checkPython(ctx context.Context, plan *job.Plan) {
	python := plan.Work.Python
	environment := plan.Work.Environment
	if environment != "" {
		info, err := os.Stat(environment)
		if err != nil || !info.IsDir() {
			r.Add(OK, "python", "the archive "+environment+" is shipped; --cluster looks inside", "")
			return
		}
		python = filepath.Join(environment, "bin", "python")
	}
	const remedy = "The nodes need Python 3.9 or later with torch: " +
		api.AskDoctor + " checks them, and python.env ships one."
	severity := errorIf(plan.Spark.IsLocal() || plan.Work.Environment != "")
	output, err := probeOutput(ctx, python, "-W", "ignore", "-c", pythonProbe)
	switch {
	case err != nil:
		r.Add(severity, "python", fmt.Sprintf("%s does not run here: %v", python, err), remedy)
	case yarn.Version(output).Before("3.9") || strings.HasSuffix(output, "without torch") && !plan.Work.MPI:
		r.Add(severity, "python", python+" is "+output, remedy)
	default:
		r.Add(OK, "python", python+" is "+output, "")
	}
}
