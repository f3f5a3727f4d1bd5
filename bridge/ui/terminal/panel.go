package terminal

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/human"
)

const shownExecutors = 6

// Bar draws a fraction from 0 to 1.
func Bar(fraction float64) string {
	const width = 24
	if math.IsNaN(fraction) {
		fraction = 0
	}
	fraction = max(0, min(1, fraction))
	return fmt.Sprintf("[%-*s] %3.0f%%", width, strings.Repeat("=", int(fraction*width)), 100*fraction)
}

// Line says in a few words how a run stands.
func Line(status api.Status) string {
	parts := []string{status.Name + " " + string(status.State), status.Waiting}
	step := status.Step()
	if step > 0 {
		first := status.First()
		parts = append(parts, fmt.Sprintf("step %d (%.1f a second)", step, first.Rate), first.Metrics.String())
	}
	if status.MinExecutors > 0 && status.World().Ranks > 0 {
		parts = append(parts, human.Count(status.World().Ranks, "rank"))
	}
	if status.Restarts > 0 {
		parts = append(parts, human.Count(status.Restarts, "restart"))
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " | ")
}

// Panel is Line, with bars and the executors that most need a look.
func Panel(status api.Status) []string {
	lines := []string{fmt.Sprintf("-- %v | %s", status.Updated.Sub(status.Submitted).Round(time.Second), Line(status))}
	bar := func(what string, done, total int) {
		filled := Bar(float64(done) / float64(total))
		lines = append(lines, fmt.Sprintf("   %-9s %s %d of %d", what, filled, done, total))
	}
	isWaiting := func(e api.ExecutorStatus) bool { return e.State == "waiting" }
	executors := slices.DeleteFunc(slices.Clone(status.Executors), isWaiting)
	if len(executors) < len(status.Executors) {
		bar("executors", len(executors), len(status.Executors))
	}
	if status.Planned > 0 {
		isRunning := func(w api.WindowStatus) bool { return w.State == format.WindowRunning }
		done := slices.DeleteFunc(slices.Clone(status.Windows), isRunning)
		bar("windows", min(len(done), status.Planned), status.Planned)
	}
	progress, reported := status.First().Metrics["progress"]
	if reported {
		lines = append(lines, "   progress  "+Bar(float64(progress)))
	}
	if status.Step() > 0 {
		saved := cmp.Or(status.StoreError, lastSave(status))
		lines = append(lines, fmt.Sprintf("   useful    %s %s", Bar(status.Timeline.Useful()), saved))
	}
	slices.SortStableFunc(executors, func(a, b api.ExecutorStatus) int { return urgency(b) - urgency(a) })
	for _, e := range executors[:min(len(executors), shownExecutors)] {
		memory := human.Bytes(e.MemoryBytes)
		line := fmt.Sprintf("   executor %d on %s: %s, %s%s", e.Index, e.Host, e.State, memory, trouble(e))
		lines = append(lines, line)
	}
	more := len(executors) - shownExecutors
	if more > 0 {
		lines = append(lines, fmt.Sprintf("   and %d more", more))
	}
	return lines
}

func lastSave(status api.Status) string {
	if len(status.Checkpoints) == 0 {
		return "no checkpoint yet"
	}
	newest := status.Checkpoints[len(status.Checkpoints)-1]
	return fmt.Sprintf("saved step %d, %v ago", newest.Step, status.Updated.Sub(newest.Committed).Round(time.Second))
}

func isSlow(rank api.RankStatus) bool { return rank.Slow }

// urgency puts lost executors first, and then those with a slow rank.
func urgency(e api.ExecutorStatus) int {
	switch {
	case e.State == "lost":
		return 2
	case slices.ContainsFunc(e.Ranks, isSlow):
		return 1
	}
	return 0
}

func trouble(e api.ExecutorStatus) string {
	slow := slices.IndexFunc(e.Ranks, isSlow)
	switch {
	case e.State == "lost":
		return ", and is being replaced"
	case slow >= 0:
		return fmt.Sprintf(", rank %d is slow", e.Ranks[slow].Rank)
	}
	return ""
}
