package main

import (
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"torchwick/bridge/driver"
	"torchwick/bridge/store/locate"
	"torchwick/yarn"
	"torchwick/yarn/shim"
	"torchwick/yarn/stage"
	"torchwick/yarn/submit"
)

// These commands start torchwick's own background processes. Users never run them.

// newFollow runs spark-submit for a detached submission, from the folder that holds its files.
func newFollow() *cobra.Command {
	return &cobra.Command{
		Use: "follow STAGE", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			signals := watchSignals(command.Context())
			stage, err := yarn.OpenStage(args[0])
			if err != nil {
				return err
			}
			s := &submit.Submission{Stage: stage, Stdout: io.Discard, Stderr: io.Discard}
			s.Plan, err = stage.Plan()
			if err != nil {
				return err
			}
			s.Spark, err = yarn.FindInstallation(s.Plan.Spark.Submit)
			if err != nil {
				return err
			}
			defer reachHadoop(s.Spark, s.Plan.Spark).Close()
			s.Store = locate.Open(s.Plan.Store)
			control := submit.Control{Interrupt: signals.first, Force: signals.second, LeaveOnceStarted: true}
			s.Run(command.Context(), control)
			return nil
		},
	}
}

// newDriver runs a driver as the child of the Spark shim, which it talks to over its standard input and output.
func newDriver() *cobra.Command {
	return &cobra.Command{
		Use: "driver PLAN", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			plan, err := stage.ReadPlan(args[0])
			if err != nil {
				return err
			}
			// Without this soft limit the garbage collector would let the heap double, and the driver has to fit
			// into the small memory overhead of Spark's container.
			debug.SetMemoryLimit(int64(max(1000, plan.Executors)) * 220_000)
			spark, err := shim.Connect(plan, os.Stdin, os.Stdout)
			if err != nil {
				return err
			}
			code, err := driver.Run(ctx, plan, spark)
			if err != nil {
				return err
			}
			return exitWith(code)
		},
	}
}
