//go:build full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// vendorSandbox has the Spark of one of scripts/setup's parts, installed as Bigtop does it: only a wrapper is on PATH,
// and the site's files name the master, Hadoop's configuration, Java and Python.
func vendorSandbox(t *testing.T, part string) *sandbox {
	s := clusterSandbox(t)
	prefix, err := filepath.EvalSymlinks(filepath.Join(root, ".tools", part))
	s.NoError(err, "run scripts/setup "+part)
	homes, _ := filepath.Glob(filepath.Join(prefix, "lib", "python3.*", "site-packages", "pyspark"))
	s.NotEmpty(homes)
	java := os.Getenv("JAVA_HOME")
	ownJava, err := filepath.EvalSymlinks(filepath.Join(prefix, "bin", "java"))
	if err == nil {
		java = filepath.Dir(filepath.Dir(ownJava))
	}
	s.write("../bin/spark-submit", fmt.Sprintf(`#!/bin/bash
export JAVA_HOME=%q SPARK_CONF_DIR=%q
exec %q/bin/spark-submit "$@"
`, java, filepath.Join(s.top, "conf"), homes[0]))
	s.write("../conf/spark-env.sh", fmt.Sprintf("HADOOP_CONF_DIR=%q\nPYSPARK_PYTHON=%q\n",
		sharedCluster(t).path("conf"), filepath.Join(prefix, "bin", "python")))
	s.write("../conf/spark-defaults.conf", fmt.Sprintf(`
spark.master yarn
spark.submit.deployMode cluster
spark.ui.enabled false
spark.yarn.jars local:%s/jars/*
spark.yarn.populateHadoopClasspath false
spark.yarn.appMasterEnv.JAVA_HOME %s
spark.executorEnv.JAVA_HOME %[2]s
spark.yarn.appMasterEnv.E2E_SANDBOX %s
spark.executorEnv.E2E_SANDBOX %[3]s
`, homes[0], java, s.top))
	for _, name := range words("SPARK_HOME SPARK_CONF_DIR HADOOP_CONF_DIR JAVA_HOME PYSPARK_PYTHON",
		"PYSPARK_ARCHIVES_PATH SPARK_SUBMIT_OPTS") {
		s.unsetenv(name)
	}
	s.setenv("PATH=" + filepath.Join(s.top, "bin") + ":" + os.Getenv("PATH"))
	s.store = freshHDFS(t)
	return s
}

func TestLongTheOldestSparkOnJava8(t *testing.T) {
	reserveCluster(t)
	s := vendorSandbox(t, "oldest-spark")
	s.runsOnThisSpark("Spark 3.2", "Java 1.8", s.withOldest())
}

func TestLongTheNewestSpark(t *testing.T) {
	reserveCluster(t)
	s := vendorSandbox(t, "newest-spark")
	s.runsOnThisSpark("Spark 4.3", "Java 17", "--set python.interpreter="+os.Getenv("PYSPARK_PYTHON"))
}

// runsOnThisSpark uses every call that the shim makes into Spark. python is the flag for the ranks' Python.
func (s *sandbox) runsOnThisSpark(spark, java, python string) {
	report := s.doctor(0, python)
	s.Contains(findings(report, "ok", "spark"), spark)
	s.Contains(findings(report, "ok", "java"), java)
	s.Contains(findings(report, "ok", "resourcemanager"), "answers")

	c := s.submit(example(), python, "--executor-memory 2g").exits(0)
	c.lossFell()
	s.Equal("yarn", s.status().Master)
	s.endedInYARN("SUCCEEDED")
	s.Contains(s.sparkLog(), "INFO Client: Submitting application")
	s.run("checkpoints", "verify")

	s.survivesRetriedQueriesAndLostExecutors(python)
}

// failingOnce is a query each of whose four tasks fails the first time that an executor runs it.
const failingOnce = `SELECT id FROM range(0, 4, 1, 4)
WHERE assert_true(reflect('java.lang.System', 'setProperty', concat('tried', id), 'yes') = 'yes') IS NULL`

const readsAndWaits = `
import os, time, torchwick
rows = [batch["id"].item() for batch in torchwick.batches(1)]
note = open(os.environ["NOTE"]).read()
print("attempt", os.environ["TORCHELASTIC_RESTART_COUNT"], "has", len(rows), "rows and", note)
time.sleep(600)
`

func (s *sandbox) survivesRetriedQueriesAndLostExecutors(python string) {
	s.write("../notes/note", "a note")
	notes := freshHDFS(s.t)
	s.copyToHDFS(filepath.Join(s.top, "notes"), notes)
	s.write("reads.py", readsAndWaits)
	s.write("job.yaml", `
name: query
script: reads.py
executors: 2
resources: {memory: 1g}
inputs: {note: "viewfs://all/notes/note"}
env: {NOTE: "{input.note}"}
spark:
  conf:
    spark.executor.memory: 1g
    spark.hadoop.torchwick.hdfs.client: hadoop
    `+mountTable+`/notes: "hdfs://dev`+notes[len("hdfs://"):]+`"
`)
	s.job = words("--name query")
	c := s.submit("-f job.yaml", python, []string{"--set", "data.sql=" + failingOnce})

	// With two hosts, one has lost an executor twice after three losses at the latest.
	losses := map[string]int{}
	badHost := ""
	for attempt := 0; ; attempt++ {
		c.await(fmt.Sprintf("[rank 0] attempt %d has 2 rows and a note", attempt))
		c.await(fmt.Sprintf("[rank 1] attempt %d has 2 rows and a note", attempt))
		if badHost != "" {
			break
		}
		executors := s.status().Executors
		victim := executors[0]
		if losses[executors[1].Host] > 0 {
			victim = executors[1]
		}
		s.signal(s.ancestor(victim.PID, executorJVM), syscall.SIGKILL)
		losses[victim.Host]++
		if losses[victim.Host] == 2 {
			badHost = victim.Host
		}
	}
	status := s.status()
	s.Equal(api.FailExecutorLost, status.Recovered[0].Kind)
	s.Equal(badHost, s.yarnAttempts(status.ApplicationID)[0].BlacklistedNodes)

	s.run("kill", "--name", "query")
	c.exits(143)
	s.NotContains(c.output(), "Spark could not")
	s.Equal("FINISHED", s.endedInYARN("KILLED").State, "the shim has told YARN the result")
	s.Len(s.yarnAttempts(status.ApplicationID), 1)
}
