//go:build full

package e2e

import (
	"path/filepath"
	"regexp"
	"testing"
)

// oldestSandbox has Spark 3.5 on the shared cluster, with the oldest Python and torch.
func oldestSandbox(t *testing.T) *sandbox {
	s := clusterSandbox(t)
	s.store = freshHDFS(t)
	oldest, err := filepath.EvalSymlinks(filepath.Join(root, ".tools", "oldest"))
	s.NoError(err, "run scripts/setup oldest")
	home := filepath.Join(oldest, "lib", "python3.9", "site-packages", "pyspark")
	webProxy := filepath.Join(root, ".tools", "hadoop", "hadoop-yarn-server-web-proxy-3.4.2.jar")
	s.unsetenv("PYSPARK_ARCHIVES_PATH")
	s.unsetenv("SPARK_SUBMIT_OPTS")
	s.setenv("SPARK_HOME="+home, "PYSPARK_PYTHON="+filepath.Join(oldest, "bin", "python"))
	s.write("../conf/spark-defaults.conf", "spark.yarn.jars local:"+home+"/jars/*,local:"+webProxy+"\n")
	return s
}

func TestLongFitAndPredictWithTheOldestPythonAndTorch(t *testing.T) {
	s := oldestSandbox(t)
	s.inSession(s.sessionOnYARN("client"), "two_ranks").exits(0)
}

func TestLongHorovodOnYARNWithTheOldestSparkPythonAndTorch(t *testing.T) {
	s := oldestSandbox(t)
	// Horovod's ranks spin while they wait for each other, so each step is costly where they share cores.
	fewSteps := []string{"--set", `args=[--steps, 40, --out, "{checkpoint_dir}"]`}
	c := s.submit(horovodExample(), fewSteps, s.withOldest(), s.onYARN("cluster"), "--executor-memory 2g").exits(0)
	c.lossFell()
	summed := regexp.MustCompile(`rank (0 of 4, local rank 0|3 of 4, local rank 1): the ranks sum to 6`)
	s.Len(summed.FindAllString(c.stdout(), -1), 2)
	status := s.status()
	s.EqualValues(40, status.Checkpoints[len(status.Checkpoints)-1].Step)
	s.Equal("0.28.1", status.Executors[1].Inventory.Versions["horovod"])
	s.Contains(s.sparkLog(), "py4j-0.10.9.7")
	s.run("logs", "--rank", "0").says("step 40 loss")
	c.leftItsModelInHDFS()
}

func TestTheSDKOnTheOldestPythonAndTorch(t *testing.T) {
	s := parallelSandbox(t)
	s.write("versions.py", `
import sys, torch, torchwick, zoo
print("versions", sys.version[:4], torch.__version__[:4])
import reader
torchwick.save(zoo.zoo())
zoo.check_all(torchwick.load())
`)
	s.exec("python", "-c", `
import pyarrow as a, pyarrow.parquet as p
p.write_table(a.table({"id": range(500)}), "../rows")
`).exits(0)
	const throughTheDriver = "--set data.path=../rows --set checkpoints.route=driver"
	c := s.submit(s.withOldest(), "--num-executors 2", throughTheDriver, "versions.py 16").exits(0)
	c.says("versions 3.9. 2.1.", "each once: True 500", "the zoo is whole")
	s.NotContains(c.output(), "plain processes")
	s.Equal(1, s.status().Restarts)
}
