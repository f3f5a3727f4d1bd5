// Package diagnose turns what the agents have reported into one root cause. It does no I/O.
//
// When one rank dies, the collectives of its peers fail too. Those failures are secondary, and are reported only if
// nothing better is known.
package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// peerGone matches the errors with which a collective fails when another rank has died.
var peerGone = regexp.MustCompile(`(?is)Dist(Network|Store)Error|Horovod has been shut down|` +
	`in the exchange of gradients, rank \d+ has (closed its connection|not come)|` +
	`MPI_ERR_PROC_FAILED|PMI_\w+ returned -1|` +
	`(UCX|OFI|btl_tcp|MPI).*(reset by (remote )?peer|endpoint timeout|process failed|socket closed)|` +
	`(gloo|nccl|c10d|TCPStore|DistBackendError).*` +
	`(closed by (remote )?peer|reset by peer|broken pipe|read error|socket closed|connection (was likely )?closed|` +
	`connection refused|remote process exited|ncclRemoteError|timed out|collective operation timeout|connectFullMesh)`)

// mpichPeerGone is the same for MPICH, which names no peer. It prints a long stack of such errors, and aborts.
var mpichPeerGone = regexp.MustCompile(`Other MPI error|OFI call \w+ failed`)

// Failing reports whether a rank has failed by itself.
func Failing(rank protocol.RankReport) bool {
	return rank.Exception != nil || rank.Exit != nil && !rank.Exit.Clean() && !rank.Exit.Stopped
}

// IsSecondary reports whether a rank's failure is secondary: the rank has only noticed that another one is gone.
func IsSecondary(rank protocol.RankReport) bool {
	if rank.Exception != nil {
		return peerGone.MatchString(rank.Exception.Summary)
	}
	// A plain exit or an abort may follow an error that the script or torch printed itself.
	if rank.Exit.Signal != "" && rank.Exit.Signal != "SIGABRT" {
		return false
	}
	stderr := rank.Exit.StderrTail
	failedInInit := strings.Contains(stderr, "_Init")
	return peerGone.MatchString(lastLines(stderr, 6)) || mpichPeerGone.MatchString(stderr) && !failedInInit
}

// MayBeSecondary reports whether any other failure would be the better cause. When a rank's peer dies, Open MPI ends
// the rank without printing anything, and that looks the same as a script that exits silently by itself.
func MayBeSecondary(plan *job.Plan, failure *api.Failure) bool {
	return plan.Work.MPI && failure.Kind == api.FailExit && failure.Detail == ""
}

func lastLines(text string, count int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

// Ranks describes the first failure among an executor's ranks, or returns nil. It looks either at the secondary
// failures alone, or at the others alone. startStep is the step that the attempt started from.
func Ranks(plan *job.Plan, report *protocol.Report, startStep int64, secondary bool) *api.Failure {
	failing := slices.DeleteFunc(slices.Clone(report.Ranks), func(rank protocol.RankReport) bool {
		return !Failing(rank) || IsSecondary(rank) != secondary
	})
	if len(failing) == 0 {
		return nil
	}
	slices.SortStableFunc(failing, func(a, b protocol.RankReport) int {
		return cmp.Compare(failedAt(a), failedAt(b))
	})
	for _, rank := range failing {
		failure := describe(plan, report, rank, startStep)
		if !MayBeSecondary(plan, failure) {
			return failure
		}
	}
	return describe(plan, report, failing[0], startStep)
}

func describe(plan *job.Plan, report *protocol.Report, first protocol.RankReport, startStep int64) *api.Failure {
	failure := rankFailure(report, first, startStep)
	who := Who(plan, report, first.Rank)
	switch {
	case first.Exception != nil:
		failure.Kind = api.FailException
		failure.Detail = first.Exception.Traceback
		failure.Origin = first.Exception.Origin
		failure.Message = fmt.Sprintf("%s raised %s", who, first.Exception.Summary)
	case first.Exit.Signal == "":
		failure.Kind = api.FailExit
		failure.Detail = first.Exit.StderrTail
		failure.Message = fmt.Sprintf("%s exited with status %d", who, first.Exit.Code)
	default:
		describeSignal(plan, report, first, failure)
	}
	return failure
}

// rankFailure starts a failure that says which rank it is about, and at which step.
func rankFailure(report *protocol.Report, rank protocol.RankReport, startStep int64) *api.Failure {
	return &api.Failure{
		Executor: new(report.Executor),
		Host:     report.Host,
		Rank:     new(rank.Rank),
		Step:     startStep + rank.Steps,
	}
}

func failedAt(rank protocol.RankReport) int64 {
	if rank.Exception != nil {
		return rank.Exception.At.UnixNano()
	}
	return rank.Exit.At.UnixNano()
}

// Who names a rank and its host.
func Who(plan *job.Plan, report *protocol.Report, rank int) string {
	if plan.Mode == job.Independent {
		return fmt.Sprintf("rank %d of executor %d on %s", rank, report.Executor, report.Host)
	}
	return fmt.Sprintf("rank %d on %s", rank, report.Host)
}

func describeSignal(plan *job.Plan, report *protocol.Report, first protocol.RankReport, failure *api.Failure) {
	signal := first.Exit.Signal
	failure.Kind = api.FailSignal
	failure.Detail = first.Exit.StderrTail
	failure.Message = fmt.Sprintf("%s was killed by %s", Who(plan, report, first.Rank), signal)
	together := len(report.Ranks) > 1 && !slices.ContainsFunc(report.Ranks, func(rank protocol.RankReport) bool {
		return rank.Exit == nil || rank.Exit.Stopped || rank.Exit.Signal != signal
	})
	if together {
		failure.Rank = nil
		failure.Message = fmt.Sprintf("all %d ranks on %s were killed by %s while their agent lived",
			len(report.Ranks), report.Host, signal)
	}
	if together || signal == "SIGKILL" {
		failure.Message += fmt.Sprintf(" (OOM kills in its cgroup: %d; peak memory of the ranks: %s)",
			report.Memory.OOMKills, human.Bytes(report.Memory.PeakBytes))
	}
	switch {
	case signal == "SIGKILL" && report.Memory.OOMKills > 0:
		failure.Kind = api.FailOutOfMemory
		failure.Remedy = RaiseMemory(plan, report.Memory.PeakBytes)
	case signal == "SIGBUS":
		failure.Remedy = "A bus error most often means that shared memory is full: " +
			"enlarge /dev/shm on that host, or use fewer DataLoader workers."
	}
}

// RaiseMemory is the remedy for a lack of memory. It asks for half as much again as was granted or used, in whole GiB.
func RaiseMemory(plan *job.Plan, used int64) string {
	granted := int64(plan.Resources.MemoryMiB) << 20
	wantedGiB := (max(granted, used)*3/2 + 1<<30 - 1) >> 30
	return fmt.Sprintf("Raise resources.memory (--executor-memory) from %s to %dg.", human.Bytes(granted), wantedGiB)
}

// Uneven explains ranks that ran out of batches at different steps, or returns nil.
// done reports whether a rank has left its training loop.
func Uneven(
	plan *job.Plan, reports []*protocol.Report, startStep int64, done func(protocol.RankReport) bool,
) *api.Failure {
	var first *protocol.RankReport
	var owner *protocol.Report
	var waiting []int
	for _, report := range reports {
		for _, rank := range report.Ranks {
			if done(rank) && (first == nil || rank.Steps < first.Steps) {
				first = &rank
				owner = report
			} else if !done(rank) {
				waiting = append(waiting, rank.Rank)
			}
		}
	}
	if first == nil || first.Steps == 0 || len(waiting) == 0 {
		return nil
	}
	failure := rankFailure(owner, *first, startStep)
	failure.Kind = api.FailUneven
	failure.Message = fmt.Sprintf("%s ran out of batches after step %d, while %s went on to step %d and waited for it",
		Who(plan, owner, first.Rank), failure.Step, human.Numbered("rank", waiting), failure.Step+1)
	failure.Remedy = "Give every rank the same number of batches, or run the loop inside DDP's join()."
	return failure
}

// LeftEarly explains peers whose collectives failed because a rank had exited cleanly, or returns nil.
func LeftEarly(plan *job.Plan, reports []*protocol.Report, startStep int64) *api.Failure {
	inBackward := slices.ContainsFunc(reports, func(report *protocol.Report) bool {
		return slices.ContainsFunc(report.Ranks, func(rank protocol.RankReport) bool {
			return rank.Exception != nil && inStep.MatchString(rank.Exception.Traceback)
		})
	})
	left := func(rank protocol.RankReport) bool { return rank.Exit.Clean() && rank.Exception == nil }
	failure := Uneven(plan, reports, startStep, left)
	if failure != nil && inBackward {
		return failure
	}
	for _, report := range reports {
		i := slices.IndexFunc(report.Ranks, left)
		if i < 0 {
			continue
		}
		rank := report.Ranks[i]
		failure = rankFailure(report, rank, startStep)
		failure.Kind = api.FailExit
		failure.Message = Who(plan, report, rank.Rank) +
			" exited with status 0 while other ranks still needed it in a collective"
		failure.Remedy = "Let every rank make the same collective calls."
		return failure
	}
	return nil
}
