package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"torchwick/bridge/runstore"
	"torchwick/bridge/runview"
	"torchwick/yarn/submit"
)

func newKill(job *jobFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "kill [RUN]",
		Short:   "Stop a run, by default the job's newest, and wait until it has stopped",
		Example: "  torchwick kill -f job.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE:    job.runAction(job.kill),
	}
}

func (j *jobFlags) kill(ctx context.Context, run runstore.Run) error {
	status, err := runview.NewRun(run).Status(ctx)
	if err != nil {
		return err
	}
	if status.State.Ended() {
		sayf("run %s has ended already: %s", run.ID, status.State)
	} else {
		status, err = submit.Kill(ctx, j.spark.YARN(j.fileServer.Settings), run, status.Driver)
		if err != nil {
			return err
		}
		sayf("run %s %s", run.ID, status.State)
	}
	if j.json {
		return printJSON(os.Stdout, status)
	}
	return nil
}
