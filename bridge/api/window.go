package api

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"torchwick/bridge/format"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/measure"
)

// WindowStatus is one window's part of a Status.
type WindowStatus struct {
	Window time.Time          `json:"window"`
	State  format.WindowState `json:"state"`
	Reason string             `json:"reason,omitempty"`
	// Warnings says what the model may lack, whatever its state.
	Warnings []string `json:"warnings,omitempty"`
	// Rows is what the window's data has, and Passes what the script took of that.
	Rows   int64          `json:"rows"`
	Passes []measure.Pass `json:"passes,omitempty"`
	// Run is the run that has decided the window.
	Run string `json:"run,omitempty"`
	// Replayed is true, within `hourly`, if the window was finished before the call came to it.
	Replayed bool `json:"-"`
	// Checkpoint is its model, which started from Parent and was published as Version.
	Checkpoint string          `json:"checkpoint,omitempty"`
	Parent     string          `json:"parent,omitempty"`
	Version    int             `json:"version,omitempty"`
	Metrics    measure.Metrics `json:"metrics,omitempty"`
	// Outputs holds the tables that it has written.
	Outputs []Output `json:"outputs,omitempty"`
	// LateRows counts those of Rows that came late for earlier windows, and were trained with this one.
	LateRows int64 `json:"late_rows,omitempty"`
	// SkippedBy is the user who has skipped the window with --skip.
	SkippedBy string `json:"skipped_by,omitempty"`
	// FailureKind is set if hourly.on_failure has skipped the window, and says how it had failed.
	FailureKind FailureKind `json:"failure_kind,omitempty"`
	// Challenger is true in the status of a run that trains a challenger. Such a state is the challenger's own, and
	// says nothing about the served model's window of the same time.
	Challenger bool `json:"challenger,omitempty"`
}

// ID is the window's id, such as 20260301T0700Z.
func (s WindowStatus) ID() string { return job.Window{Start: s.Window}.ID() }

// String says in one line what has become of the window.
func (s WindowStatus) String() string {
	line := "window " + s.ID() + " " + string(s.State)
	if s.Challenger {
		line = "the challenger's " + line
	}
	if s.SkippedBy != "" {
		line += " by " + s.SkippedBy
	}
	if s.Version > 0 && s.State == format.WindowPublished {
		line += " as version " + strconv.Itoa(s.Version)
	}
	if s.Checkpoint != "" {
		line += " (" + strings.TrimSpace(human.Count(s.Rows, "row")+" "+s.Metrics.String()) + ")"
	}
	if s.Reason != "" {
		line += ": " + s.Reason
	}
	return line
}

// WithWindow returns the windows with this one added, or in its earlier status's place.
func WithWindow(windows []WindowStatus, window WindowStatus) []WindowStatus {
	windows = slices.DeleteFunc(slices.Clone(windows),
		func(other WindowStatus) bool { return other.Window.Equal(window.Window) })
	windows = append(windows, window)
	slices.SortFunc(windows, func(a, b WindowStatus) int { return a.Window.Compare(b.Window) })
	return windows
}

// Rejections describes the gate's rejections among the windows, or is nil. A challenger's do not count.
func Rejections(windows []WindowStatus) *Failure {
	var lines []string
	newest := ""
	for _, window := range windows {
		if window.State == format.WindowRejected && !window.Challenger {
			lines = append(lines, window.String())
			newest = window.ID()
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return &Failure{
		Kind: FailRejected, Message: strings.Join(lines, "\n"),
		Remedy: fmt.Sprintf("The model is kept. `hourly --window %s --force` trains it again, "+
			"and `checkpoints publish %[1]s` overrules the gate.", newest),
	}
}
