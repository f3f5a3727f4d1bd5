package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/human"
)

// printResult prints the last lines of a run. The root cause comes last, where the user looks first.
func printResult(w io.Writer, status api.Status) {
	switch {
	case len(status.Windows) > 0:
		printWindows(w, status.Windows)
	case len(status.Checkpoints) > 0:
		printLastCheckpoints(w, status.Checkpoints)
	case status.State == api.Succeeded && len(status.Outputs) == 0:
		fmt.Fprintln(w,
			"torchwick: no checkpoint was committed: nothing new was saved in {checkpoint_dir} or with torchwick.save")
	}
	printRunEnd(w, status)
	if status.Failure != nil {
		fmt.Fprintln(w, status.Failure.Explain())
	}
}

func printLastCheckpoints(w io.Writer, checkpoints []api.Checkpoint) {
	newest := map[int]api.Checkpoint{}
	for _, c := range checkpoints {
		newest[c.Group] = c
	}
	for _, group := range slices.Sorted(maps.Keys(newest)) {
		fmt.Fprintf(w, "torchwick: last checkpoint (step %d): %s\n", newest[group].Step, newest[group].URI)
	}
}

func printRunEnd(w io.Writer, status api.Status) {
	took := status.Updated.Sub(status.Submitted).Round(100 * time.Millisecond)
	line := fmt.Sprintf("torchwick: run %s %s after %v", status.Run, status.State, took)
	if status.Restarts > 0 {
		line += " and " + human.Count(status.Restarts, "restart")
	}
	if status.Failure != nil && status.Failure.Verdict != "" {
		line += ": " + status.Failure.Verdict
	}
	fmt.Fprintln(w, line)
}

// printWindows sums the windows up, and repeats their warnings, which a long log would hide.
func printWindows(w io.Writer, windows []api.WindowStatus) {
	if len(windows) == 0 {
		return
	}
	// The last window's warnings are still on the screen.
	for _, window := range windows[:len(windows)-1] {
		if window.Replayed {
			continue // The call that finished it has warned.
		}
		for _, warning := range window.Warnings {
			fmt.Fprintf(w, "torchwick: warning: window %s: %s\n", window.ID(), warning)
		}
	}
	fmt.Fprintln(w, "torchwick:", countWindows(windows))
}

// countWindows gives a text such as "3 windows: 2 published, 1 rejected".
func countWindows(windows []api.WindowStatus) string {
	counts := map[format.WindowState]int{}
	for _, window := range windows {
		counts[window.State]++
	}
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[state], " ", state))
	}
	return human.Count(len(windows), "window") + ": " + strings.Join(parts, ", ")
}
