// Command torchwick trains PyTorch models on Spark and YARN.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torchwick/bridge/api"
	"torchwick/bridge/jobfile"
)

func main() { os.Exit(run(os.Args[1:])) }

// exitCode is the error of a command that has printed its own result, and only needs the process to exit with a code.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// run carries out a command line, and returns the exit code.
func run(args []string) int {
	root, flags := newRoot()
	root.SetArgs(args)
	defer flags.close()
	// Any error before this hook has run is a mistake in the command line.
	began := false
	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		began = true
		return setUpLogging(os.Stderr)
	}
	err := root.ExecuteContext(context.Background())
	if err == nil {
		return 0
	}
	printed, isCode := errors.AsType[exitCode](err)
	if isCode {
		return int(printed)
	}
	fmt.Fprintln(os.Stderr, "torchwick:", err)
	code := api.ExitUsage
	if began {
		code = exitCodeOf(err)
	}
	if flags.json {
		printResultJSON(map[string]any{"error": err.Error(), "exit_code": code})
	}
	return code
}

func exitCodeOf(err error) int {
	if errors.As(err, new(api.UsageError)) {
		return api.ExitUsage
	}
	failure, isFailure := errors.AsType[*api.Failure](err)
	if isFailure {
		return failure.Kind.ExitCode()
	}
	return api.ExitCluster
}

func newRoot() (*cobra.Command, *jobFlags) {
	root := &cobra.Command{
		Use:           "torchwick",
		Short:         "Train PyTorch models on Spark and YARN",
		Example:       "  torchwick submit --nproc-per-node 2 train.py --out {checkpoint_dir}",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	root.SetFlagErrorFunc(explainFlag)
	job := newJobFlags(root.PersistentFlags())
	root.AddCommand(
		newSubmit(job), newHourly(job), newPackage(job), newCache(job),
		newRuns(job), newStatus(job), newLogs(job), newKill(job), newCheckpoints(job),
		newWindows(job), newVersions(job),
		newDoctor(job), newServe(job), newVersion(job), newFollow(), newDriver(),
	)
	root.AddCommand(newPrune(job), newSession(job))
	root.AddCommand(nodeCommands()...)
	addCompletion(root, job)
	return root, job
}

func explainFlag(command *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return api.Usagef("%w; see `%s --help`", err, command.CommandPath())
	}
	var names []string
	command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	advice := ""
	if command.Name() == "submit" {
		advice = "; the script's own flags go after its name"
	}
	nearest := jobfile.Nearest(unknown.GetSpecifiedName(), names)
	return api.Usagef("%w: the nearest valid one is --%s%s", err, nearest, advice)
}

// exitWith turns a run's result into the command's.
func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return exitCode(code)
}

// showHelp is the action of a command that only groups others.
func showHelp(command *cobra.Command, _ []string) error { return command.Help() }
