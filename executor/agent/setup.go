package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/codebundle"
	"torchwick/bridge/protocol"
	"torchwick/bridge/wait"
	"torchwick/executor/account"
	"torchwick/executor/device"
	"torchwick/executor/launch"
	"torchwick/executor/mpi"
	"torchwick/executor/output"
	"torchwick/executor/saves"
)

const deviceCheckInterval = 5 * time.Second

// environment is what the set-up has found on this host, and made ready for all attempts.
type environment struct {
	launcher *launch.Launcher
	notifier *saves.Notifier
	// devices is nil in a job without any.
	devices *device.Set
	// mpi is zero if the job needs none.
	mpi mpi.Installation
}

// setup gets the executor ready for its first attempt.
type setup struct {
	options Options
	config  protocol.AgentConfig
	log     *output.Queue
	// devices is set as soon as they are acquired, so that reports show them during the slower rest of the set-up.
	devices atomic.Pointer[device.Set]
}

func (s *setup) run(ctx context.Context) (*environment, error) {
	folders := s.options.Folders
	err := s.installCode()
	if err != nil {
		return nil, err
	}
	work := s.config.Work
	if work.Environment != "" {
		work.Python, err = findInterpreter(work, folders.Scratch)
		if err != nil {
			return nil, err
		}
	}
	err = s.acquireDevices(ctx)
	if err != nil {
		return nil, err
	}
	user, err := account.Env(ctx, folders.home(), s.runTool)
	if err != nil {
		return nil, err
	}
	env := &environment{devices: s.devices.Load(), notifier: saves.NewNotifier(folders.checkpoint())}
	env.launcher, err = launch.New(launch.Config{
		Work:          work,
		Run:           s.config.Run,
		Executor:      s.options.ID.Executor,
		MaxRestarts:   s.config.Recovery.MaxRestarts,
		Dir:           folders.launch(),
		CodeDir:       folders.code(),
		CheckpointDir: folders.checkpoint(),
		ParentDir:     folders.parent(),
		TempDir:       folders.Temp,
		Devices:       env.devices,
		Account:       user,
	}, s.options.Reaper, s.log)
	if err != nil {
		return nil, err
	}
	env.mpi, err = s.findMPI(ctx, env.launcher)
	if err != nil {
		return nil, err
	}
	return env, env.launcher.Warm(ctx)
}

// installCode makes the agent's folders, and puts the job's code and the files that Spark has shipped into one.
func (s *setup) installCode() error {
	folders := s.options.Folders
	for _, dir := range []string{folders.code(), folders.spool(), folders.checkpoint()} {
		err := os.MkdirAll(dir, 0o777)
		if err != nil {
			return err
		}
	}
	err := codebundle.Unpack(s.options.Bundle, s.config.CodeHash, folders.code())
	if err != nil {
		return fmt.Errorf("cannot unpack the code: %w", err)
	}
	for _, name := range s.config.Work.SparkFiles {
		// This fails if the code has a file of the same name, which then takes precedence.
		err := os.Symlink(filepath.Join(folders.Scratch, name), filepath.Join(folders.code(), name))
		if err != nil {
			slog.Debug("a file of Spark's is not linked into the code folder", "error", err)
		}
	}
	return nil
}

// runTool runs one of the host's tools, in the container's own environment.
func (s *setup) runTool(ctx context.Context, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, device.ToolTimeout)
	defer cancel()
	return s.options.Reaper.Output(ctx, os.Environ(), argv...)
}

func (s *setup) acquireDevices(ctx context.Context) error {
	work := s.config.Work
	if work.Devices == 0 {
		return nil
	}
	devices, err := device.Acquire(ctx, device.Request{
		Kind:  work.Device,
		Count: work.Devices,
		Ranks: work.Ranks,
		Given: s.options.GivenDevices[work.Device],
		Run:   s.runTool,
	})
	if err != nil {
		return err
	}
	for _, warning := range devices.Warnings {
		s.log.Notef("warning: %s", warning)
	}
	s.devices.Store(devices)
	go func() {
		// This only refreshes the readings that status shows. A bad device fails the next attempt's own check.
		for wait.Sleep(ctx, deviceCheckInterval) {
			_ = devices.Check(ctx)
		}
	}()
	return nil
}

// findMPI looks for MPI if the job needs it or the doctor asks. Only in the first case is its absence an error.
func (s *setup) findMPI(ctx context.Context, launcher *launch.Launcher) (found mpi.Installation, err error) {
	work := s.config.Work
	if !work.MPI && !work.Doctor {
		return found, nil
	}
	program, printed, err := launcher.RunTool(ctx, "mpiexec", "--version")
	if err == nil {
		found, err = mpi.Identify(program, printed)
	}
	if err == nil || !work.MPI {
		return found, nil
	}
	return found, &api.Failure{
		Kind:    api.FailEnvironment,
		Message: "launcher: mpi cannot be used: " + err.Error(),
		Detail:  printed,
		Remedy:  "Install MPICH or Open MPI beside the job's Python, or name its folder in env.PATH.",
	}
}
