package yarn

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/job"
)

func TestASessionWithoutRoomNamesTheSetting(t *testing.T) {
	const roomy = "executor.cores=2 executor.memoryOverhead=5g "
	for _, c := range []struct{ master, conf, want string }{
		{"local[2]", "", ""},
		{"local[*]", "", ""},
		{"local", "", "spark.master=local[2]"},
		{"local[2]", "task.cpus=2", "spark.master=local[4]"},
		{"yarn", roomy, ""},
		{"yarn", "executor.memoryOverhead=5120", "spark.executor.cores=2"},
		{"yarn", "executor.cores=2", "spark.executor.memoryOverhead=5120m"},
		{"yarn", "executor.cores=2 executor.memory=20G executor.memoryOverheadFactor=0.25", ""},
		{"yarn", roomy + "executor.cores=4", "spark.executor.memoryOverhead=9216m"},
		{"yarn", roomy + "executor.instances=1", "spark.executor.instances=2"},
		{"yarn", roomy + "executor.instances=1 dynamicAllocation.enabled=true", ""},
		{"yarn", roomy + "dynamicAllocation.enabled=true dynamicAllocation.maxExecutors=1", "maxExecutors=2"},
		{"yarn", roomy + "executor.pyspark.memory=1g", "would cap the ranks"},
		{"spark://host:7077", "", ""},
		{"spark://host:7077", "cores.max=3", "spark.cores.max=4"},
	} {
		running := &RunningSpark{Conf: map[string]string{}, CPUs: 4}
		for pair := range strings.FieldsSeq(c.conf) {
			key, value, _ := strings.Cut(pair, "=")
			running.Conf["spark."+key] = value
		}
		plan := &job.Plan{Executors: 2, Resources: job.Resources{Cores: 2, MemoryMiB: 4096}}
		plan.Spark.Master = c.master
		err := running.Check(plan)
		if c.want == "" {
			require.NoError(t, err, c)
		} else {
			require.ErrorContains(t, err, c.want, c)
		}
	}
}
