package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/human"
)

// The table has only the newest passes over the data, and the newest world sizes. The JSON has more.
const (
	shownPasses = 5
	shownSizes  = 10
)

func printStatus(status api.Status) error {
	table := newTable()
	tabulateRun(table, status)
	tabulateTraining(table, status)
	tabulateExecutors(table, status.Executors)
	tabulateDevices(table, status.Executors)
	tabulateWindows(table, status.Windows)
	if len(status.Checkpoints) > 0 {
		fmt.Fprintln(table)
		tabulateCheckpoints(table, status.Checkpoints)
	}
	err := table.Flush()
	if status.Failure != nil {
		fmt.Printf("\n%s\n", strings.TrimSpace(status.Failure.Explain()+"\n"+status.Failure.Verdict))
	}
	return err
}

func tabulateRun(table io.Writer, status api.Status) {
	state := string(status.State)
	if status.State == api.Lost {
		state += fmt.Sprintf(" (its last word is %v old)", time.Since(status.Updated).Round(time.Second))
	} else if status.Waiting != "" {
		state += " (" + status.Waiting + ")"
	}
	fmt.Fprintf(table, "run\t%s\njob\t%s\nstate\t%s\napplication\t%s\nsubmitted\t%s\ntook\t%v\nrestarts\t%d\n",
		status.Run, status.Name, state, cmp.Or(status.ApplicationID, "-"), localTime(status.Submitted),
		status.Updated.Sub(status.Submitted).Round(time.Second), status.Restarts)
	if status.Driver != nil && !status.Over() {
		fmt.Fprintf(table, "driver\t%s\n", status.Driver.URL)
	}
	if status.Driver != nil && status.Driver.RouteReason != "" {
		fmt.Fprintf(table, "files\tthrough Hadoop's own client: %s\n", status.Driver.RouteReason)
	}
	if status.StoreError != "" {
		fmt.Fprintf(table, "store\t%s\n", status.StoreError)
	}
	for _, late := range status.Late {
		fmt.Fprintf(table, "warning\t%s\n", late)
	}
}

func tabulateTraining(table io.Writer, status api.Status) {
	if status.MinExecutors > 0 {
		for _, size := range status.WorldSizes[max(0, len(status.WorldSizes)-shownSizes):] {
			fmt.Fprintf(table, "world size\t%s on %s from step %d (%s)\n", human.Count(size.Ranks, "rank"),
				human.Count(size.Executors, "executor"), size.Step, localTime(size.From))
		}
	}
	metrics := status.First().Metrics
	if len(metrics) > 0 {
		fmt.Fprintf(table, "metrics\t%s\n", metrics)
	}
	for _, pass := range status.Passes[max(0, len(status.Passes)-shownPasses):] {
		remark := ""
		if pass.EndedEarly {
			remark = ", ended early"
		}
		fmt.Fprintf(table, "pass\t%s%s\n", pass, remark)
	}
	seconds := status.Timeline.Seconds
	if len(seconds) > 0 {
		fmt.Fprintf(table, "time\t%.0f%% useful:", 100*status.Timeline.Useful())
		for _, activity := range api.Activities {
			fmt.Fprintf(table, " %s %.1fs", activity, seconds[activity])
		}
		fmt.Fprintln(table)
	}
	if status.StepTime().Total() > 0 {
		fmt.Fprintf(table, "a step\t%s\n", status.StepTime())
	}
	label := "survived"
	if status.State == api.Failed {
		label = "restarted after"
	}
	for _, failure := range status.Recovered {
		fmt.Fprintf(table, "%s\t%s\n", label, oneLine(failure.Message))
	}
}

func tabulateExecutors(table io.Writer, executors []api.ExecutorStatus) {
	if len(executors) > 0 {
		fmt.Fprintln(table, "\nEXECUTOR\tHOST\tSTATE\tSTORE ROUTE\tRANKS (STEP)")
	}
	for _, e := range executors {
		var ranks []string
		for _, rank := range e.Ranks {
			remark := ""
			if rank.Slow {
				remark = ", slow"
			}
			ranks = append(ranks, fmt.Sprintf("%d (%d%s)", rank.Rank, rank.Step, remark))
		}
		route := string(e.Route)
		if e.RouteReason != "" {
			route += ": " + e.RouteReason
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n", e.Index, e.Host, e.State, route, strings.Join(ranks, "  "))
	}
}

func tabulateDevices(table io.Writer, executors []api.ExecutorStatus) {
	header := "\nEXECUTOR\tDEVICE\tRANKS\tCPUS\tUSE\tMEMORY\tTEMPERATURE\tERRORS\n"
	for _, executor := range executors {
		for _, d := range executor.Devices {
			var ranks []string
			for _, rank := range executor.Ranks {
				if rank.Device == d.ID {
					ranks = append(ranks, fmt.Sprint(rank.Rank))
				}
			}
			cells := []string{
				fmt.Sprint(executor.Index),
				fmt.Sprintf("%s %s %s", d.Kind, d.ID, d.Name),
				cmp.Or(strings.Join(ranks, ","), "-"),
				cmp.Or(d.CPUs, "any"),
				reading(d.UsePercent, "%"),
				reading(d.MemoryUsedMiB, "") + " of " + reading(d.MemoryMiB, " MiB"),
				reading(d.Celsius, " C"),
				cmp.Or(d.Problem, reading(d.Errors, "")),
			}
			fmt.Fprintln(table, header+strings.Join(cells, "\t"))
			header = ""
		}
	}
}

// reading formats a measurement that a device may not give.
func reading(value *int64, unit string) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value, unit)
}

func tabulateWindows(table io.Writer, windows []api.WindowStatus) {
	if len(windows) > 0 {
		fmt.Fprintln(table, "\n"+windowHeader)
	}
	for _, w := range windows {
		fmt.Fprintln(table, windowRow(w))
	}
}

const windowHeader = "WINDOW\tSTATE\tROWS\tVERSION\tMETRICS\tREASON"

func windowRow(w api.WindowStatus) string {
	version := ""
	if w.Version != 0 {
		version = checkpoint.VersionRef(w.Version)
	}
	state := string(w.State)
	if w.Challenger {
		state += " (challenger)"
	}
	return fmt.Sprintf("%s\t%s\t%d\t%s\t%s\t%s",
		w.ID(), state, w.Rows, version, oneLine(w.Metrics.String()), oneLine(windowRemarks(w)))
}

func windowRemarks(w api.WindowStatus) string {
	var remarks []string
	if w.Reason != "" {
		remarks = append(remarks, w.Reason)
	}
	if w.SkippedBy != "" {
		remarks = append(remarks, "skipped by "+w.SkippedBy)
	}
	if w.LateRows > 0 {
		remarks = append(remarks, "with "+human.Count(w.LateRows, "late row"))
	}
	for _, warning := range w.Warnings {
		remarks = append(remarks, "warning: "+warning)
	}
	return strings.Join(remarks, "; ")
}
