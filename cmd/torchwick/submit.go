package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/job"
	"torchwick/bridge/jobfile"
	"torchwick/bridge/pipeline"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store/locate"
	"torchwick/bridge/ui/terminal"
	"torchwick/yarn"
	"torchwick/yarn/submit"
)

type submitFlags struct {
	job                                       *jobFlags
	dryRun, detach, verbose, module, noPython bool
	resume, window                            string
	executor                                  int
}

func newSubmit(job *jobFlags) *cobra.Command {
	f := &submitFlags{job: job}
	command := &cobra.Command{
		Use:   "submit [flags] [SCRIPT [ARGS...]]",
		Short: "Run a training, follow it, and exit with its result",
		Long: "Run a training, follow it, and exit with its result. " +
			"Everything after SCRIPT is passed to the script.\n" +
			"What the script saves in {checkpoint_dir} is committed to the store.",
		Example: "  torchwick submit --nproc-per-node 2 train.py --out {checkpoint_dir}\n" +
			"  torchwick submit --master yarn --deploy-mode cluster --store hdfs:///models -f job.yaml",
		RunE: func(command *cobra.Command, args []string) error { return f.run(command.Context(), args) },
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	job.addJobFlags(flags)
	addDryRunFlag(flags, &f.dryRun)
	addVerboseFlag(flags, &f.verbose)
	flags.BoolVar(&f.detach, "detach", false, "return once the application is submitted, and leave it running")
	flags.StringVar(&f.window, "window", "",
		"the `time` that fills placeholders such as {date} and {hour} (default: the last window that is due)")
	flags.BoolVarP(&f.module, "module", "m", false, "take SCRIPT as a module, as python -m does")
	flags.BoolVar(&f.noPython, "no-python", false, "take SCRIPT as a command")
	flags.StringVar(&f.resume, "resume", "",
		"start from the job's latest checkpoint, or with --resume=`REF` from the one that a run's "+
			"or checkpoint's id names")
	flags.Lookup("resume").NoOptDefVal = checkpoint.Latest
	addExecutorFlag(flags, &f.executor, "with --resume, the `executor` of an independent run to start from")
	command.MarkFlagsMutuallyExclusive("module", "no-python")
	return command
}

func addVerboseFlag(flags *pflag.FlagSet, verbose *bool) {
	flags.BoolVarP(verbose, "verbose", "v", false, "show Spark's own output, and every rank's traceback")
}

// submission gives the plan a run's id, opens its store, and connects its output to this process's.
func (j *jobFlags) submission(plan *job.Plan, spark yarn.Installation, verbose bool) *submit.Submission {
	plan.Run = runstore.NewRunID(time.Now())
	screen := terminal.Open(os.Stderr)
	s := &submit.Submission{
		Plan:    plan,
		Spark:   spark,
		Store:   locate.Open(plan.Store),
		Screen:  screen,
		Stdout:  screen.Above(os.Stdout),
		Stderr:  screen.Above(os.Stderr),
		Verbose: verbose,
	}
	if j.json {
		s.Stdout = s.Stderr
	}
	return s
}

func (f *submitFlags) plan(args []string) (*job.Plan, yarn.Installation, error) {
	settings, site, spark, err := f.job.read()
	if len(args) > 0 {
		if f.resume == checkpoint.Latest && pipeline.IsRef(args[0]) {
			return nil, spark, api.Usagef("write --resume=%s, with the equals sign", args[0])
		}
		key := "script"
		if f.module {
			key = "module"
		} else if f.noPython {
			key = "command"
		}
		err = errors.Join(err, settings.SetEntry(key, args))
	}
	if err != nil {
		return nil, spark, err
	}
	plan, err := settings.Plan(site)
	if err == nil {
		err = planOneTraining(settings, plan, f.window)
	}
	return plan, spark, err
}

// planOneTraining chooses the window of a run outside the hourly chain, and says which hourly keys it leaves unused.
func planOneTraining(settings *jobfile.Settings, plan *job.Plan, window string) (err error) {
	plan.Windows, err = pipeline.SubmittedWindow(settings.Schedule(plan), window, time.Now())
	if err != nil {
		return err
	}
	if len(plan.Windows) > 0 && window == "" {
		sayf("with no --window, it is the last that is due: %s", plan.Windows[0].ID())
	}
	warnOfUnusedGate(settings)
	return nil
}

func warnOfUnusedGate(settings *jobfile.Settings) {
	if settings.HasGate() {
		sayf("submit does not apply gate, and publishes nothing: `torchwick hourly` does both")
	}
}

func (f *submitFlags) run(ctx context.Context, args []string) error {
	plan, spark, err := f.plan(args)
	if err != nil {
		return err
	}
	s := f.job.submission(plan, spark, f.verbose)
	defer s.Store.Close()
	signals := watchSignals(ctx)
	if f.resume != "" && f.resume != "none" {
		err = s.ResolveResume(signals.first, f.resume, f.executor)
	}
	if err == nil && f.dryRun {
		return f.job.printPlan(plan, spark)
	}
	if err == nil {
		err = s.Prepare(signals.first)
	}
	if err != nil {
		return signals.exit(err)
	}
	var status api.Status
	if f.detach {
		status, err = s.Detach(ctx, signals.first)
	} else {
		status = s.Run(ctx, signals.control())
	}
	if err != nil {
		return err
	}
	if f.job.json {
		printResultJSON(status)
	}
	if !status.State.Ended() {
		if !f.job.json {
			fmt.Println(status.Run)
		}
		sayf("detached; follow it with: %s",
			shellquote.Join("torchwick", "logs", "--follow", "--store", plan.Store.URI(""), status.Run))
		return nil
	}
	printResult(os.Stderr, status)
	return signals.result(status)
}
