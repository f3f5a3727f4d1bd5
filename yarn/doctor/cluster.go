package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/measure"
	"torchwick/yarn/submit"
)

// Module is what the doctor's ranks run.
const Module = "_torchwick.doctor"

// CheckCluster takes the job's containers, and runs an all-reduce in them in place of its script.
func (r *Report) CheckCluster(ctx context.Context, s *submit.Submission, control submit.Control) {
	plan := s.Plan
	allowed := plan.MayDiffer
	if !plan.Work.MPI {
		allowed = append(allowed, "mpi", "horovod")
	}
	if plan.Mode == job.Independent {
		allowed = job.Components
	}
	replaceTraining(plan)
	err := s.Prepare(control.Interrupt)
	if err != nil {
		r.Fail("cluster", err, "Mend that, and run the doctor again.")
		return
	}
	status := s.Run(ctx, control)
	r.Executors = status.Executors
	r.compareVersions(allowed)
	for _, executor := range r.Executors {
		r.checkExecutor(plan, executor)
	}
	failure := status.Failure
	switch {
	case status.State == api.Succeeded:
		r.checkAllReduce(plan)
	case failure == nil:
		r.Add(Error, "cluster", "the check was stopped", "Run it again.")
	case !r.HasError("network"):
		r.Fail("cluster", failure, "Mend the other findings first; --verbose shows every rank's output.")
	}
}

// replaceTraining turns the job's plan into the doctor's: the same containers, with no data, restarts or webhook.
func replaceTraining(plan *job.Plan) {
	backend := "torch"
	if plan.Work.MPI {
		backend = "mpi"
	}
	plan.Work.Doctor = true
	plan.Work.Args = []string{backend, string(plan.Work.Device)}
	// Versions that differ must not stop this run: the doctor compares them afterwards.
	plan.MayDiffer = job.Components
	// The queue need not have room for more than an elastic job starts on.
	plan.Executors = plan.FewestExecutors()
	plan.MinExecutors = 0
	plan.Inputs = nil
	plan.Data = nil
	plan.Datasets = nil
	plan.Outputs = nil
	plan.Work.Outputs = nil
	plan.Notifications = job.Notifications{}
	plan.Recovery.MaxRestarts = 0
	plan.Recovery.HangTimeout.Duration = time.Minute
}

func (r *Report) compareVersions(allowed []string) {
	disagreements := diagnose.Disagreements(r.Executors)
	for _, d := range disagreements {
		if slices.Contains(allowed, d.Component) {
			r.Add(Warning, "versions", d.Message,
				"It does not stop this job; mend it before one that depends on it.", d.Odd...)
		} else {
			r.Add(Error, "versions", d.Message, diagnose.VersionsRemedy, d.Odd...)
		}
	}
	incomplete := slices.ContainsFunc(r.Executors, func(e api.ExecutorStatus) bool { return e.Inventory == nil })
	if len(disagreements) == 0 && len(r.Executors) > 0 && !incomplete {
		r.Add(OK, "versions", "the executors agree", "")
	}
}

func (r *Report) checkExecutor(plan *job.Plan, e api.ExecutorStatus) {
	add := func(severity Severity, check, what, remedy string) {
		r.Add(severity, check, fmt.Sprintf("executor %d on %s %s", e.Index, e.Host, what), remedy, e.Index)
	}
	if e.Reach != nil && len(e.Reach.Failed) > 0 {
		peers := slices.Sorted(maps.Keys(e.Reach.Failed))
		add(Error, "network",
			fmt.Sprintf("cannot reach %s: %s", human.Numbered("executor", peers), e.Reach.Failed[peers[0]]),
			"Open all TCP ports between the nodes, or name another card in network_interface.")
	}
	if e.Route == job.RouteDriver && plan.Checkpoints.Route == job.RouteAuto {
		add(Warning, "store route", "cannot write the store itself: "+e.RouteReason,
			"Checkpoints go through the driver, which works but shares its bandwidth.")
	}
	i := e.Inventory
	if i == nil {
		return
	}
	for _, warning := range i.Warnings {
		add(Warning, "devices", "warns: "+warning, "Check that the vendor's tools run inside the container.")
	}
	below := func(value, least int64) bool { return value != api.Unlimited && value < least }
	if below(i.SharedMemoryBytes, 1<<30) {
		add(Warning, "shared memory", "has "+human.Bytes(i.SharedMemoryBytes)+" free in /dev/shm",
			"Enlarge it: DataLoader workers and NCCL fail on it, and saves fall back to the disk.")
	}
	if below(i.DiskBytes, 2*int64(plan.Resources.MemoryMiB)<<20) {
		add(Warning, "disk", "has "+human.Bytes(i.DiskBytes)+" of disk free",
			"Make room for twice resources.memory: checkpoints and data pass through it.")
	}
	if below(i.OpenFiles, 4096) || below(i.Processes, 1024) {
		add(Warning, "limits", "has a low limit of open files or processes",
			"Raise the NodeManager's nofile to 4096 and nproc to 1024 at least.")
	}
	if i.InfiniBand && i.LockedBytes != api.Unlimited {
		add(Warning, "limits", "has InfiniBand, and may lock only "+human.Bytes(i.LockedBytes),
			"Set the NodeManager's memlock to unlimited.")
	}
}

// checkAllReduce compares what the ranks have reported with the sum of all their numbers.
func (r *Report) checkAllReduce(plan *job.Plan) {
	world := plan.World()
	want := measure.Number(world * (world - 1) / 2)
	var wrong []int
	var speeds []int64
	for _, executor := range r.Executors {
		for _, rank := range executor.Ranks {
			speeds = append(speeds, int64(rank.Metrics["bytes_per_second"]))
			if len(rank.Metrics) == 0 || rank.Metrics["lowest_sum"] != want || rank.Metrics["highest_sum"] != want {
				wrong = append(wrong, executor.Index)
			}
		}
	}
	wrong = slices.Compact(wrong)
	r.AllReduce = &AllReduce{Ranks: world, Correct: len(wrong) == 0, BytesPerSecond: slices.Min(speeds)}
	r.Add(OK, "network", "each executor reaches all the others of its group", "")
	if len(wrong) > 0 {
		r.Add(Error, "all-reduce", fmt.Sprintf("%s did not get the sum %v", human.Numbered("executor", wrong), want),
			"Do not train there: check the libraries' versions and the devices' memory.", wrong...)
		return
	}
	speed := human.Bytes(r.AllReduce.BytesPerSecond)
	message := fmt.Sprintf("%s got the sum %v, at %s a second", human.Count(world, "rank"), want, speed)
	r.Add(OK, "all-reduce", message, "")
}
