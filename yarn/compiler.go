package yarn

import (
	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

// quickJVM turns the optimizing compiler off, which only delays a JVM that computes nothing. It also turns off the
// processor's AES instructions, so a JVM that carries bytes or runs queries must not get it.
const quickJVM = "-XX:TieredStopAtLevel=1"

// driverIsIdle reports whether the driver's JVM neither carries bytes nor runs queries.
func driverIsIdle(plan *job.Plan) bool { return !plan.Queries() && !plan.UsesHadoopClient() }

// submitIsIdle is driverIsIdle for the JVM of spark-submit, which holds the driver unless that runs in the cluster.
func submitIsIdle(plan *job.Plan, staged *stage.Stage) bool {
	// What the cache does not hold, this JVM uploads.
	uploads := plan.Spark.IsYARN() && (staged.Locations.Binary == "" || plan.Spark.Jars+plan.Spark.Files != "")
	return !uploads && (plan.Spark.IsClusterMode() || driverIsIdle(plan))
}
