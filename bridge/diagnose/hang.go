package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// These patterns read a stack of a rank's main thread, as Python's faulthandler prints it: most recent call first.
var (
	frame = regexp.MustCompile(`(?m)^\s*File "(.*)", line (\d+) in (.*)$`)
	// A rank waits for its peers in these: DDP's backward and forward passes, and explicit collectives.
	inStep = regexp.MustCompile(`torch/(autograd/|nn/parallel/distributed\.py)|horovod/torch/optimizer\.py|` +
		`^torchwick/reduce/`)
	inCollective = regexp.MustCompile(`torch/distributed/|horovod/|mpi4py/`)
	inMPI        = regexp.MustCompile(`(?i)\.((all)?(reduce|gather)\w*|alltoall\w*|barrier|bcast|scatterv?|` +
		`(send)?recv|s?send|wait(all|any)?)\(`)
	library = regexp.MustCompile(`^<|^torchwick/|/(site|dist)-packages/|/lib/python3\.\d+/`)
	// The exchange of gradients is part of a step, even while it is in one of torch's collectives.
	inExchange = regexp.MustCompile(`File "(torchwick/reduce/hook\.py)"`)
	importing  = regexp.MustCompile(`<frozen importlib\._bootstrap`)
	saving     = regexp.MustCompile(`torch/serialization\.py|safetensors/|` +
		`torchwick/_state\.py|torch/distributed/checkpoint/`)
)

// innermost is the file that a rank is executing. It is empty for a frozen rank, whose stack says nothing.
func innermost(rank protocol.RankReport) string {
	top := inExchange.FindStringSubmatch(rank.Stack)
	if top == nil {
		top = frame.FindStringSubmatch(rank.Stack)
	}
	if top != nil && !rank.Frozen {
		return top[1]
	}
	return ""
}

// waits reports whether a rank is waiting for its peers.
func waits(rank protocol.RankReport) bool {
	file := innermost(rank)
	return inStep.MatchString(file) || inCollective.MatchString(file) || inMPI.MatchString(rank.Line)
}

// where names the innermost line of the user's own code.
func where(rank protocol.RankReport) string {
	frames := frame.FindAllStringSubmatch(rank.Stack, -1)
	if len(frames) == 0 {
		return ""
	}
	own := frames[max(0, slices.IndexFunc(frames, func(f []string) bool { return !library.MatchString(f[1]) }))]
	return fmt.Sprintf("%s:%s in %s", own[1], own[2], own[3])
}

// SlowWork says so if a rank is busy with a first import or a save, or waits for rows. Those may take long without
// being a hang.
func SlowWork(reports []*protocol.Report) string {
	stalled := StalledData(reports)
	if stalled != nil {
		return stalled.Message
	}
	for _, report := range reports {
		for _, rank := range report.Ranks {
			switch {
			case rank.Exit != nil || rank.Frozen || waits(rank):
			case rank.Steps == 0 && importing.MatchString(rank.Stack):
				return fmt.Sprintf("rank %d is still importing", rank.Rank)
			case saving.MatchString(rank.Stack):
				return fmt.Sprintf("rank %d is still saving or loading", rank.Rank)
			}
		}
	}
	return ""
}

// Culprit names a live rank that is outside any collective while others wait for it or have given up, or returns nil.
func Culprit(plan *job.Plan, reports []*protocol.Report, startStep int64) *api.Failure {
	var culprit *protocol.RankReport
	var owner *protocol.Report
	var waiting []int
	for _, report := range reports {
		for _, rank := range report.Ranks {
			switch {
			case waits(rank) || Failing(rank):
				waiting = append(waiting, rank.Rank)
			case rank.Exit != nil && !rank.Exit.Stopped || rank.Stack == "" && !rank.Frozen:
				// It has exited by itself, or nothing is known about it.
			case culprit == nil || isLikelierCulprit(rank, *culprit):
				culprit = &rank
				owner = report
			}
		}
	}
	if culprit == nil {
		return nil
	}
	message := fmt.Sprintf("%s stands at %s", Who(plan, owner, culprit.Rank), where(*culprit))
	if culprit.Frozen {
		message = Who(plan, owner, culprit.Rank) + " is frozen, by a signal or a debugger"
	}
	if len(waiting) > 0 {
		message += ", and is awaited by " + human.Numbered("rank", waiting)
	}
	failure := rankFailure(owner, *culprit, startStep)
	failure.Kind = api.FailHang
	failure.Message = message
	failure.Detail = culprit.Stack
	return failure
}

// isLikelierCulprit prefers a frozen rank, and then the one that has made fewer steps.
func isLikelierCulprit(a, b protocol.RankReport) bool {
	if a.Frozen != b.Frozen {
		return a.Frozen
	}
	return a.Steps < b.Steps
}

// Hang explains a group that has made no progress for so long, from its ranks' stacks.
func Hang(plan *job.Plan, reports []*protocol.Report, startStep int64, idle time.Duration) *api.Failure {
	stalled := StalledData(reports)
	if stalled != nil {
		stalled.Message = fmt.Sprintf("no progress for %v: %s", idle.Round(time.Second), stalled.Message)
		return stalled
	}
	failure := Culprit(plan, reports, startStep)
	if failure == nil {
		// All ranks wait. Those that are not inside a step have left their loop for a barrier, or have exited.
		done := func(rank protocol.RankReport) bool {
			return rank.Exit.Clean() || !inStep.MatchString(innermost(rank))
		}
		uneven := Uneven(plan, reports, startStep, done)
		if uneven != nil {
			return uneven
		}
		failure = allWaiting(reports, startStep)
	}
	failure.Message = fmt.Sprintf("no progress for %v: %s", idle.Round(time.Second), failure.Message)
	failure.Remedy = "`torchwick logs` has every rank's stack. If this pause is normal, raise recovery.hang_timeout."
	return failure
}

// allWaiting describes a hang that no single rank explains, by the lines at which the ranks wait.
func allWaiting(reports []*protocol.Report, startStep int64) *api.Failure {
	failure := &api.Failure{Kind: api.FailHang, Message: "the ranks are alive and gave no stacks"}
	byLine := map[string][]int{}
	var lines []string
	for _, report := range reports {
		for _, rank := range report.Ranks {
			failure.Step = max(failure.Step, startStep+rank.Steps)
			line := where(rank)
			if line != "" {
				byLine[line] = append(byLine[line], rank.Rank)
				if len(byLine[line]) == 1 {
					lines = append(lines, line)
				}
			}
		}
	}
	for i, line := range lines {
		lines[i] = human.Numbered("rank", byLine[line]) + " at " + line
	}
	if len(lines) > 0 {
		failure.Message = "every rank waits in a collective: " + strings.Join(lines[:min(4, len(lines))], "; ")
	}
	return failure
}
