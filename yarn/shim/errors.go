package shim

import (
	"regexp"
	"strings"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/job"
	"torchwick/yarn/resourcemanager"
)

// ClassifyLoss reads Spark's reason for the removal of an executor, which often quotes YARN.
func ClassifyLoss(plan *job.Plan, reason string) diagnose.Loss {
	if strings.Contains(strings.ToLower(reason), "preempted") {
		return diagnose.Loss{
			Kind:   api.FailPreempted,
			After:  " was preempted",
			Remedy: "Use a queue with capacity of its own (--queue), or save more often.",
		}
	}
	kill := resourcemanager.FindMemoryKill(reason)
	if kill == nil {
		summary, _, _ := strings.Cut(firstLine(reason), " Diagnostics:")
		return diagnose.LostBecause(summary)
	}
	remedy := diagnose.RaiseMemory(plan, kill.Used)
	if kill.Virtual {
		granted := int64(plan.Resources.MemoryMiB) << 20
		remedy = "torch maps far more than it uses: " + resourcemanager.VirtualMemoryRemedy + ". " +
			diagnose.RaiseMemory(plan, 2*granted)
	}
	return diagnose.Loss{Kind: api.FailOutOfMemory, Before: "YARN killed ", After: kill.Why(), Remedy: remedy}
}

// taskFailure describes Spark's failure to run the agents' tasks.
func taskFailure(what, sparkError string) *api.Failure {
	return &api.Failure{
		Kind:    api.FailSpark,
		Message: what + ": " + innermostError(sparkError),
		Remedy: "Spark's own Python (PYSPARK_PYTHON) must exist on every node in one version. " +
			"The executors' logs have the rest.",
	}
}

var errorLine = regexp.MustCompile(`(?m)^[\w.]*(?:Error|Exception): .*$`)

// innermostError picks the one telling line from a JVM's stack trace that wraps a Python traceback.
func innermostError(sparkError string) string {
	lines := errorLine.FindAllString(sparkError, -1)
	if len(lines) > 0 {
		return lines[len(lines)-1]
	}
	return firstLine(sparkError)
}
