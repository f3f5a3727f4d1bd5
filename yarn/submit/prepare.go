// Package submit takes a plan through spark-submit to its result. It prepares the run in the store, starts Spark,
// follows the log, and ends the run itself if no driver does.
package submit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/runstore"
	"torchwick/bridge/runview"
	"torchwick/bridge/source"
	"torchwick/bridge/store"
	"torchwick/bridge/store/locate"
	"torchwick/bridge/ui/terminal"
	"torchwick/yarn"
	"torchwick/yarn/stage"
)

// Submission is one run, from its plan to its result.
type Submission struct {
	Plan  *job.Plan
	Spark yarn.Installation
	Store store.Store
	// Stdout takes the ranks' standard output, and Stderr all else.
	Stdout, Stderr io.Writer
	// Screen is nil unless Stderr is a terminal's.
	Screen *terminal.Screen
	// Verbose shows Spark's own output too.
	Verbose bool
	// Stage is set by Prepare, and removed by Run.
	Stage *stage.Stage
	// Session is the user's PySpark program that has asked for the run, or nil.
	Session *yarn.Session

	// submitted is when the run was recorded in the store.
	submitted time.Time
	// windows holds those that were decided on the gateway, such as skipped ones, before Spark started.
	windows []api.WindowStatus
}

// fence is the gateway's right to write the run's records. It ends when a driver takes the run over.
func (s *Submission) fence() *runstore.Fence { return &runstore.Fence{Run: s.record()} }

func (s *Submission) printer() *runview.Printer {
	return &runview.Printer{
		Stdout: s.Stdout, Stderr: s.Stderr, Mode: s.Plan.Mode,
		Keep: func(line api.LogLine) bool { return line.Stream != api.Crash || s.Verbose },
	}
}

func (s *Submission) record() runstore.Run {
	return runstore.Job{Store: s.Store, Name: s.Plan.Name}.Run(s.Plan.Run)
}

func (s *Submission) sayf(format string, args ...any) {
	fmt.Fprintf(s.Stderr, "torchwick: "+format+"\n", args...)
}

// Prepare checks the gateway and the store, stages the files and records the run. It starts nothing.
func (s *Submission) Prepare(ctx context.Context) error {
	bundle, err := stage.NewBundle(s.Plan)
	err = errors.Join(err, s.checkSpark(ctx), s.checkInputs(ctx))
	if err == nil {
		err = s.checkOutputs(ctx)
	}
	if err != nil {
		return err
	}
	s.Stage, err = yarn.NewStage(s.Plan, bundle)
	if err != nil {
		return fmt.Errorf("cannot stage the run: %w", err)
	}
	err = s.createRun(ctx)
	if err != nil {
		s.Stage.Remove()
		return StoreFailure(s.Plan.Store, err)
	}
	s.sayf("run %s of %s: %s (%s) to %s; store %s", s.Plan.Run, s.Plan.Name,
		human.Count(bundle.Files(), "file"), human.Bytes(bundle.Bytes), s.Plan.Spark.Master, s.Plan.Store.URI(""))
	s.chooseAccess(ctx)
	return nil
}

// chooseAccess completes the plan's ways to its files, and says which of them are the slow one.
func (s *Submission) chooseAccess(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	locate.ChooseAccess(ctx, s.Plan)
	for _, access := range s.Plan.Access {
		if access.Client == job.ClientHadoop {
			s.sayf("%s is reached through Hadoop's own client, on the driver: %s", access.URI, access.Reason)
		}
	}
}

// checkInputs finds a misspelt path before a container is taken. Any other trouble is left to the driver.
func (s *Submission) checkInputs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var files source.Files
	var problems []error
	for name, template := range s.Plan.Inputs {
		location := *template
		if len(s.Plan.Windows) > 0 {
			location = s.Plan.Windows[0].At(location)
		} else if strings.Contains(location.Root, "{") {
			continue
		}
		// In cluster mode a folder need only be on the nodes.
		_, err := files.Stat(ctx, location)
		if store.IsPermanent(err) && (location.HDFS != nil || !s.Plan.Spark.IsClusterMode()) {
			problem := api.Usagef("inputs.%s: cannot read %s (%w): check the path", name, location.URI(""), err)
			problems = append(problems, problem)
		}
	}
	return errors.Join(problems...)
}

func (s *Submission) createRun(ctx context.Context) error {
	first, cancel := WithStoreTimeout(ctx, s.Plan.Store)
	defer cancel()
	s.submitted = time.Now()
	fence, err := s.record().Create(first, s.firstStatus("", "starting Spark"))
	if err != nil {
		return err
	}
	err = checkpoint.PinAll(ctx, fence, s.Plan)
	if err != nil {
		_, concludeErr := s.conclude(ctx, api.Failed, api.AsFailure(err, api.FailStore))
		if concludeErr != nil {
			slog.Debug("cannot store the failure either; the run will count as lost", "error", concludeErr)
		}
	}
	return err
}
