package executor

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"torchwick/executor/proc"
)

// Guard runs the agent, as the command given, and cleans up after it. The agent does the same for
// itself, so that whichever of the two is killed, the other ends every process and removes every file.
func Guard(ctx context.Context, input io.Reader, agent *exec.Cmd) error {
	ctx, task, err := receiveTask(ctx, input)
	if err != nil {
		return err
	}
	err = proc.Adopt()
	if err != nil {
		return err
	}
	defer task.cleanUp()
	task.WorkDir, err = os.MkdirTemp(task.Scratch, "torchwick-")
	if err != nil {
		return err
	}
	task.TempDir, err = makeTempDir(task.Scratch)
	if err != nil {
		return err
	}
	lifeline, err := agent.StdinPipe()
	if err != nil {
		return err
	}
	// The agent gets a session of its own, so that one signal to the guard's process group cannot kill both.
	agent.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = agent.Start()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = agent.Process.Kill() })()
	return errors.Join(json.NewEncoder(lifeline).Encode(task), agent.Wait())
}

// makeTempDir makes a folder in TMPDIR, or else in scratch: a container may inherit a TMPDIR that it does not have.
func makeTempDir(scratch string) (string, error) {
	dir, err := os.MkdirTemp("", "torchwick-")
	if err != nil {
		dir, err = os.MkdirTemp(scratch, "torchwick-")
	}
	if err != nil {
		return "", err
	}
	return filepath.Abs(dir)
}
