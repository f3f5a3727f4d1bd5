package yarn

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

func TestSettingsGiveOneTaskToEachExecutor(t *testing.T) {
	site := Installation{Defaults: map[string]string{
		"spark.speculation": "true", "spark.dynamicAllocation.enabled": "true",
		"spark.executor.pyspark.memory": "1g", "spark.files": "/site.conf",
	}}
	plan := &job.Plan{
		Executors: 3, Resources: job.Resources{Cores: 4, MemoryMiB: 8192},
		Spark: job.Spark{
			Master: "yarn", DeployMode: "cluster", Queue: "ml", Files: "/mine",
			Conf: map[string]string{"spark.executor.memory": "1g"},
		},
	}
	require.Subset(t, site.Command(plan, &stage.Stage{Dir: "/s"}), []string{
		"spark.executor.instances=3", "spark.executor.cores=4", "spark.task.cpus=4",
		"spark.executor.memoryOverhead=9216m",
		"spark.executor.memory=1g", "spark.speculation=false", "spark.dynamicAllocation.enabled=false",
		"spark.executor.pyspark.memory=0",
		"ml",
		"/s/torchwick-bin,/s/torchwick-code.tar.gz,/s/torchwick-plan.json,/s/torchwick_files.py,/mine,/site.conf",
	})
	plan.Spark = job.Spark{Master: "spark://m:7077"}
	require.Contains(t, site.Command(plan, &stage.Stage{Dir: "/s"}), "spark.cores.max=12")
	require.ErrorContains(t, CheckConf("spark.executor.memoryOverhead", "4g"), "resources.memory")
	require.Error(t, CheckConf("spark.speculation", "true"))
	require.NoError(t, CheckConf("spark.speculation", "false"))
}

func TestOnlyThisApplicationsIDIsPassedOn(t *testing.T) {
	var seen submitOutput
	for line := range strings.SplitSeq(`INFO Client: Application report for application_1_0002 (state: FAILED)
	 diagnostics: application_1_0002 gave way to application_1_0001
Error: in its second line
	 final status: FAILED
Error: spark-submit's own`, "\n") {
		seen.note(line)
	}
	require.True(t, seen.Ended())
	require.Equal(t, "application_1_0002 gave way to another application", seen.Reason())
	require.Contains(t, seen.Diagnostics, "in its second line")
	require.Equal(t, "spark-submit's own", seen.FirstError)
}

func TestTheSitesFileSystemsAndTagsAreKept(t *testing.T) {
	site := Installation{Defaults: map[string]string{
		"spark.yarn.access.hadoopFileSystems": "hdfs://lake, hdfs://archive", "spark.yarn.tags": "team",
	}}
	plan := &job.Plan{
		Run:   "7",
		Store: job.Location{HDFS: &job.HDFS{Authority: "models", Kerberos: &job.Kerberos{}}},
		Spark: job.Spark{Master: "yarn", Conf: map[string]string{tokensKey: "hdfs://mine"}},
	}
	conf := site.settings(plan, &stage.Stage{})
	require.Equal(t, "hdfs://archive,hdfs://lake,hdfs://mine,hdfs://models/", conf[tokensKey])
	require.Equal(t, "team,torchwick-7", conf[tagsKey])
}

func TestOnlyAnIdleJVMLosesItsOptimizingCompiler(t *testing.T) {
	cached := &stage.Stage{Locations: stage.Locations{Binary: "hdfs:///cache/torchwick"}}
	quick := func(plan job.Plan, mode string, staged *stage.Stage) (jvms []string) {
		plan.Spark = job.Spark{Master: "yarn", DeployMode: mode}
		plan.ChooseAccess(nil)
		conf := Installation{}.settings(&plan, staged)
		for _, jvm := range []string{"driver", "executor"} {
			if conf["spark."+jvm+".defaultJavaOptions"] == quickJVM {
				jvms = append(jvms, jvm)
			}
		}
		if submitIsIdle(&plan, staged) {
			jvms = append(jvms, "submit")
		}
		return jvms
	}
	query := job.Plan{Data: &job.Data{SQL: "SELECT 1"}}
	mounted := job.Plan{Store: job.Location{HDFS: &job.HDFS{Scheme: "viewfs"}}}
	require.Equal(t, []string{"driver", "executor", "submit"}, quick(job.Plan{}, "client", cached))
	require.Equal(t, []string{"driver", "executor"}, quick(job.Plan{}, "cluster", &stage.Stage{}))
	require.Equal(t, []string{"submit"}, quick(query, "cluster", cached))
	require.Empty(t, quick(query, "client", cached))
	require.Equal(t, []string{"executor"}, quick(mounted, "client", cached))
}

func TestAnImageSelectsYARNsDockerRuntime(t *testing.T) {
	plan := &job.Plan{Spark: job.Spark{Master: "yarn", Image: "ml/torch:2", Mounts: "/etc/passwd:/etc/passwd:ro"}}
	command := Installation{}.Command(plan, &stage.Stage{})
	for _, scope := range []string{"spark.executorEnv.", "spark.yarn.appMasterEnv."} {
		prefix := scope + "YARN_CONTAINER_RUNTIME_"
		require.Subset(t, command, []string{
			prefix + "TYPE=docker",
			prefix + "DOCKER_IMAGE=ml/torch:2",
			prefix + "DOCKER_MOUNTS=/etc/passwd:/etc/passwd:ro",
		})
	}
}

func TestTheLogLevelReachesContainersButNoPackage(t *testing.T) {
	plan := &job.Plan{Spark: job.Spark{Master: "yarn", DeployMode: "cluster"}}
	command := func() []string { return Installation{}.Command(plan, &stage.Stage{}) }
	t.Setenv(LogLevelVariable, "")
	require.NotContains(t, strings.Join(command(), " "), LogLevelVariable)
	t.Setenv(LogLevelVariable, "debug")
	require.Subset(t, command(), []string{
		"spark.executorEnv.TORCHWICK_LOG_LEVEL=debug",
		"spark.yarn.appMasterEnv.TORCHWICK_LOG_LEVEL=debug",
	})
	plan.Package = &job.Package{}
	require.NotContains(t, strings.Join(command(), " "), LogLevelVariable)
}
