package submit

import (
	"cmp"
	"fmt"
	"strings"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/yarn"
	"torchwick/yarn/resourcemanager"
)

// explainEnd gives the result of a run whose Spark application has ended before it.
func (m *monitor) explainEnd(status api.Status, app yarn.AppState) (api.State, *api.Failure) {
	if app.Killed() || m.control.Interrupt.Err() != nil {
		return api.Killed, nil
	}
	plan := m.submission.Plan
	failure := &api.Failure{Kind: api.FailSpark, Message: "Spark could not start the run", Remedy: m.whereToLook(app)}
	if status.Driver != nil {
		failure.Kind = api.FailDriverLost
		failure.Host = status.Driver.Host
		failure.Step = status.Step()
		failure.Message = fmt.Sprintf("the driver on %s ended before the run did", status.Driver.Host)
		failure.Remedy = "--resume continues from the last checkpoint. " + failure.Remedy
	} else if plan.Spark.IsClusterMode() && plan.Store.HDFS == nil && app.ID != "" {
		failure.Remedy = "In cluster mode the driver's node must be able to write the store's folder: " +
			"use hdfs:// if it cannot. " + failure.Remedy
	}
	kill := resourcemanager.FindMemoryKill(app.Diagnostics)
	if kill != nil && app.Ended() {
		explainMemoryKill(failure, plan, kill)
		return api.Failed, failure
	}
	if status.Driver == nil && strings.Contains(app.Diagnostics, "User application exited with status 1") {
		failure.Remedy = fmt.Sprintf("Spark's Python (spark.pyspark.python) must be %s or later on every node. %s",
			m.submission.Spark.Needs().Python, failure.Remedy)
	}
	reason := app.FirstError
	if app.Ended() && app.Reason() != "" {
		reason = app.Reason()
	}
	failure.Message += ": " + cmp.Or(reason, "spark-submit ended with "+app.Exit)
	return api.Failed, failure
}

// explainMemoryKill leaves the failure's kind as it is. out_of_memory would blame the training, and let
// hourly.on_failure skip a window for what is wrong with the driver's container.
func explainMemoryKill(failure *api.Failure, plan *job.Plan, kill *resourcemanager.MemoryKill) {
	victim := "the driver"
	key := "spark.driver.memoryOverhead"
	if !plan.Spark.IsClusterMode() {
		victim = "Spark's application master"
		key = "spark.yarn.am.memoryOverhead"
	} else if failure.Host != "" {
		victim += " on " + failure.Host
	}
	failure.Message = "YARN killed " + victim + kill.Why()
	// As much again as it had used leaves room for the heap to fill, which the container's limit includes.
	wantedGiB := max(2, (kill.Used+1<<30-1)>>30)
	remedy := fmt.Sprintf("Give it more with --conf %s=%dg.", key, wantedGiB)
	if kill.Virtual {
		remedy += " A JVM maps far more than it uses, so better " + resourcemanager.VirtualMemoryRemedy + "."
	}
	failure.Remedy = remedy + " " + failure.Remedy
}

// explainSilence gives the failure of a run that has been without a live driver for too long.
func (m *monitor) explainSilence(status api.Status, storeErr error, app yarn.AppState) *api.Failure {
	plan := m.submission.Plan
	limit := plan.Recovery.StartTimeout
	switch {
	case storeErr != nil:
		return api.AsFailure(StoreFailure(plan.Store, storeErr), api.FailStore)
	case status.Driver != nil:
		return &api.Failure{
			Kind: api.FailDriverLost,
			Host: status.Driver.Host,
			Message: fmt.Sprintf("the driver on %s fell silent, and no other came within start_timeout (%v)",
				status.Driver.Host, limit),
			Remedy: m.whereToLook(app),
		}
	case app.Retrying != "":
		return &api.Failure{
			Kind:    api.FailSpark,
			Message: "spark-submit cannot reach " + app.Retrying,
			Remedy:  "Check that the cluster is up, --master and HADOOP_CONF_DIR. " + m.whereToLook(app),
		}
	}
	return &api.Failure{
		Kind: api.FailStartTimeout,
		Message: fmt.Sprintf("only 0 of %s came within start_timeout (%v), as the driver itself did not start: %s",
			human.Count(plan.FewestExecutors(), "executor"), limit, queueing(app)),
		Remedy: "Check the queue's free capacity, or raise recovery.start_timeout. " + m.whereToLook(app),
	}
}

func (m *monitor) whereToLook(app yarn.AppState) string {
	if m.submission.Plan.Spark.InSession {
		return "Spark's output is in the session's own log."
	}
	if app.ID != "" && m.submission.Plan.Spark.IsClusterMode() {
		return fmt.Sprintf("Spark's output is in %s, and the driver's in `yarn logs -applicationId %s`.",
			m.sparkLogPath, app.ID)
	}
	return fmt.Sprintf("Spark's output is in %s.", m.sparkLogPath)
}
