package yarn

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
)

// This file checks that a user's session has room for a run, by Spark's own defaults where it sets nothing.

const orOwnApplication = ", or pass own_application=True"

// Check refuses a plan that the session cannot run, and names the setting that is in the way.
func (r *RunningSpark) Check(plan *job.Plan) error {
	var problems []error
	if plan.Work.Environment != "" {
		const text = "python.env cannot be shipped to a session that has started: " +
			"give the session that Python, with spark.archives"
		problems = append(problems, api.Usagef(text+orOwnApplication))
	}
	if r.mebibytes("spark.executor.pyspark.memory", 0) > 0 {
		const text = "spark.executor.pyspark.memory would cap the ranks' address space: " +
			"start the session with spark.executor.memoryOverhead in its place"
		problems = append(problems, api.Usagef(text+orOwnApplication))
	}
	if plan.Spark.IsLocal() {
		return errors.Join(append(problems, r.checkThreads(plan))...)
	}
	return errors.Join(append(problems, r.checkSlots(plan), r.checkMemory(plan))...)
}

func (r *RunningSpark) number(key string, fallback int) int {
	number, err := strconv.Atoi(strings.TrimSpace(r.Conf[key]))
	if err != nil {
		return fallback
	}
	return number
}

var sparkSize = regexp.MustCompile(`^(\d+)(?:([kmgt])b?)?$`)

// mebibytes reads a size as Spark does, where a plain number is in MiB.
func (r *RunningSpark) mebibytes(key string, fallback int) int {
	parts := sparkSize.FindStringSubmatch(strings.ToLower(strings.TrimSpace(r.Conf[key])))
	if parts == nil {
		return fallback
	}
	number, _ := strconv.Atoi(parts[1])
	return number << (10 * strings.Index("kmgt", cmp.Or(parts[2], "m"))) >> 10
}

// taskCPUs is how many cores an agent's task holds. Local mode cannot give a task more than spark.task.cpus.
func (r *RunningSpark) taskCPUs(plan *job.Plan) int {
	own := r.number("spark.task.cpus", 1)
	if plan.Spark.IsLocal() {
		return own
	}
	return max(own, plan.Resources.Cores)
}

func (r *RunningSpark) checkThreads(plan *job.Plan) error {
	threads := cmp.Or(localThreads(plan.Spark.Master), r.CPUs)
	if plan.Spark.Master == "local" {
		threads = 1
	}
	needed := plan.FewestExecutors() * r.taskCPUs(plan)
	if threads >= needed {
		return nil
	}
	return api.Usagef("each of %s needs a task, and the session runs %d at a time: "+
		"start it with spark.master=local[%d], or lower executors",
		human.Count(plan.FewestExecutors(), "executor"), threads/r.taskCPUs(plan), needed)
}

// executorCores is 0 for a standalone executor that takes all of its worker's.
func (r *RunningSpark) executorCores(plan *job.Plan) int {
	if plan.Spark.IsYARN() {
		return r.number("spark.executor.cores", 1)
	}
	return r.number("spark.executor.cores", 0)
}

func (r *RunningSpark) checkSlots(plan *job.Plan) error {
	cpus := r.taskCPUs(plan)
	cores := cmp.Or(r.executorCores(plan), cpus)
	if cores < cpus {
		return api.Usagef("the training needs %d cores on an executor, and the session's have %d: "+
			"start it with spark.executor.cores=%[1]d, or lower nproc_per_node or resources.cores"+orOwnApplication,
			cpus, cores)
	}
	perExecutor := cores / cpus
	needed := (plan.FewestExecutors() + perExecutor - 1) / perExecutor
	key, limit := "spark.executor.instances", 2
	switch {
	case strings.EqualFold(r.Conf["spark.dynamicAllocation.enabled"], "true"):
		key, limit = "spark.dynamicAllocation.maxExecutors", needed
	case !plan.Spark.IsYARN():
		needed *= cores
		key, limit = "spark.cores.max", needed
	}
	limit = r.number(key, limit)
	if limit >= needed {
		return nil
	}
	return api.Usagef("the session has no room for %s of %s each, as %s is %d: "+
		"start it with %[3]s=%[5]d, or lower executors"+orOwnApplication,
		human.Count(plan.FewestExecutors(), "executor"), human.Count(cpus, "core"), key, limit, needed)
}

// checkMemory is for YARN, which kills a container whose processes exceed its heap and its overhead together.
func (r *RunningSpark) checkMemory(plan *job.Plan) error {
	if !plan.Spark.IsYARN() {
		return nil
	}
	const key = "spark.executor.memoryOverhead"
	factor, err := strconv.ParseFloat(r.Conf[key+"Factor"], 64)
	if err != nil {
		factor = 0.1
	}
	byFactor := int(factor * float64(r.mebibytes("spark.executor.memory", 1024)))
	overhead := r.mebibytes(key, max(byFactor, r.mebibytes("spark.executor.minMemoryOverhead", 384)))
	// Spark may put as many agents on one executor as it has cores for.
	agents := min(plan.Executors, max(1, r.executorCores(plan)/r.taskCPUs(plan)))
	needed := agents*plan.Resources.MemoryMiB + supervisionMiB
	if overhead >= needed {
		return nil
	}
	return api.Usagef("the ranks may need %d MiB beside an executor's JVM, where the session has %d MiB: "+
		"start it with %s=%[1]dm, or lower resources.memory from %[4]d MiB"+orOwnApplication,
		needed, overhead, key, plan.Resources.MemoryMiB)
}
