package yarn

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/jobfile"
)

// gateway is a machine with the pinned Spark's own scripts, laid out as a vendor's package would have them.
type gateway struct {
	*require.Assertions
	t   *testing.T
	top string
}

func newGateway(t *testing.T) gateway {
	pinned := os.Getenv("SPARK_HOME")
	g := gateway{Assertions: require.New(t), t: t, top: t.TempDir()}
	g.NotEmpty(pinned, "source scripts/env.sh")
	for _, name := range siteVariables {
		t.Setenv(name, "")
		g.NoError(os.Unsetenv(name))
	}
	t.Setenv("PATH", g.path("usr/bin")+":/usr/bin:/bin")
	g.NoError(os.CopyFS(g.path("spark/bin"), os.DirFS(filepath.Join(pinned, "bin"))))
	g.write("spark/jars/spark-core_2.12-3.3.2.7190-1.jar", "")
	g.write("spark/conf/spark-defaults.conf", "spark.master yarn\n")
	g.write("hadoop/core-site.xml", `<configuration><property>
		<name>fs.defaultFS</name><value>hdfs://site:8020</value></property></configuration>`)
	// No test here may start a JVM.
	g.write("jdk/bin/java", "#!/bin/sh\ntouch TOP/started\n")
	t.Cleanup(func() { g.NoFileExists(g.path("started")) })
	return g
}

func (g gateway) path(name string) string { return filepath.Join(g.top, name) }

func (g gateway) write(name, content string) {
	g.NoError(os.MkdirAll(filepath.Dir(g.path(name)), 0o700))
	g.NoError(os.WriteFile(g.path(name), []byte(strings.ReplaceAll(content, "TOP", g.top)), 0o700))
}

// job resolves a job as a command does. Its keys are given as key=value.
func (g gateway) job(keys ...string) (Installation, *jobfile.Settings, jobfile.Site) {
	settings := jobfile.New(g.top)
	for _, pair := range append(keys, "command=true") {
		key, value, _ := strings.Cut(pair, "=")
		g.NoError(settings.Set("--set", key, value))
	}
	spark, err := FindInstallation(settings.SparkSubmit())
	g.NoError(err)
	return spark, settings, jobfile.Site{Cluster: spark, CPUs: 1}
}

func (g gateway) plan(keys ...string) (Installation, *job.Plan) {
	spark, settings, site := g.job(keys...)
	plan, err := settings.Plan(site)
	g.NoError(err)
	return spark, plan
}

func TestAWrapperLeadsToTheSitesMasterAndHadoop(t *testing.T) {
	g := newGateway(t)
	g.write("usr/bin/spark-submit", "#!/bin/bash\nset -eu\n. TOP/detect-java\nexec TOP/spark/bin/spark-submit \"$@\"\n")
	g.write("detect-java", "export JAVA_HOME=TOP/jdk\n")
	g.write("spark/conf/spark-env.sh", "echo welcome\nHADOOP_CONF_DIR=TOP/hive:TOP/hadoop\nPYSPARK_PYTHON=$MODULE\n")
	g.write("modules", "export MODULE=/site/python\n")
	t.Setenv("BASH_ENV", g.path("modules"))

	spark, plan := g.plan()
	g.Equal(g.path("usr/bin/spark-submit"), spark.Submit)
	g.Equal("yarn", plan.Spark.Master)
	g.Equal("hdfs://site:8020/user/"+hadoop.LocalUser()+"/torchwick", plan.Store.URI(""))
	g.Equal("/site/python", plan.Work.Python)
	g.Equal(g.path("jdk/bin/java"), spark.Java())
	g.EqualValues("3.3.2.7190-1", spark.Version())
	g.Empty(spark.FindMissing(t.Context(), plan))
}

func TestTheJobNamesItsSparkSubmit(t *testing.T) {
	g := newGateway(t)
	t.Setenv("SPARK_HOME", g.path("spark2"))
	g.write("spark2/jars/spark-core_2.11-2.4.8.jar", "")
	g.write("spark2/bin/spark-submit", "")
	g.write("site.conf", "spark.yarn.queue default\nspark.submit.deployMode cluster\n")
	g.write("spark/conf/spark-env.sh", "HADOOP_CONF_DIR=TOP/hadoop\nJAVA_HOME=TOP/jdk\nMASTER=yarn\n")
	g.write("usr/bin/spark3-submit", `#!/bin/sh
export SPARK_HOME=TOP/spark
exec $SPARK_HOME/bin/spark-submit --properties-file=TOP/site.conf --queue ml --conf spark.my=a=b "$@"`)

	spark, plan := g.plan()
	g.ErrorContains(spark.Check(t.Context(), plan, t.Logf), "is Spark 2.4.8")

	spark, plan = g.plan("spark.submit=spark3-submit")
	g.Equal(map[string]string{
		"spark.master": "yarn", "spark.submit.deployMode": "cluster", "spark.yarn.queue": "ml", "spark.my": "a=b",
	}, spark.Defaults)
	g.Equal("exec spark3-submit", spark.startOfScript(plan))

	spark, _ = g.plan("spark.submit=spark/bin/spark-submit")
	g.EqualValues("3.3.2.7190-1", spark.Version(), "SPARK_HOME must not lead to the other Spark")

	_, settings, site := g.job("spark.submit=spark9-submit")
	_, err := settings.Plan(site)
	g.ErrorContains(err, "spark9-submit, and there is no such program")
}

func TestAWrapperThatCannotBeFollowedIsRefusedWhereTheMasterMatters(t *testing.T) {
	g := newGateway(t)
	g.write("usr/bin/spark-submit", "#!/bin/sh\necho 'no licence' >&2\nexit 7\n")
	_, settings, site := g.job()
	_, err := settings.Plan(site)
	g.ErrorContains(err, "no licence")
	g.ErrorContains(err, "set SPARK_HOME")
	_, _, err = settings.Target(site)
	g.ErrorContains(err, "set SPARK_HOME")

	_, settings, site = g.job("store=models")
	_, _, err = settings.Target(site)
	g.NoError(err)
	spark, plan := g.plan("spark.master=local")
	g.True(spark.FindMissing(t.Context(), plan)[0].Unsure)

	t.Setenv("SPARK_HOME", g.path("spark"))
	g.write("spark/conf/spark-env.sh", "HADOOP_CONF_DIR=TOP/hadoop\n")
	_, plan = g.plan("spark.submit=spark-submit")
	g.Equal("site:8020", plan.Store.HDFS.Authority)
}

func TestPipsSparkSubmitFindsItsHome(t *testing.T) {
	python := os.Getenv("PYSPARK_PYTHON")
	home := os.Getenv("SPARK_HOME")
	g := newGateway(t)
	t.Setenv("PATH", filepath.Dir(python)+":/usr/bin:/bin")
	spark, _ := g.plan()
	g.Equal(home, spark.home)
}

func TestAnOldPythonIsNamedBeforeSubmitting(t *testing.T) {
	g := newGateway(t)
	t.Setenv("SPARK_HOME", g.path("spark"))
	g.write("spark/conf/spark-env.sh", "HADOOP_CONF_DIR=TOP/hadoop\nJAVA_HOME=TOP/jdk\nPATH=TOP/old:$PATH\n")
	g.write("old/python3", "#!/bin/sh\necho Python 3.6.8\n")
	g.write("new/python3", "#!/bin/sh\necho Python 3.10.1\n")
	spark, plan := g.plan()
	g.ErrorContains(spark.Check(t.Context(), plan, t.Fatalf), "python3, is 3.6.8 here, and 3.7 or later is needed")

	spark, plan = g.plan("spark.deploy_mode=cluster")
	warnings := 0
	g.NoError(spark.Check(t.Context(), plan, func(string, ...any) { warnings++ }))
	g.Equal(1, warnings)

	spark, plan = g.plan("spark.conf.spark.pyspark.python=" + g.path("new/python3"))
	g.Empty(spark.FindMissing(t.Context(), plan))
}
