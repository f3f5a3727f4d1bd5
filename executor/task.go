// Package executor is torchwick's program on a Spark executor. It is two processes: Run is the agent, which runs the
// ranks, and Guard is its parent, which cleans up if the agent is killed.
//
// Package agent has the agent's logic. This package sets its process up and takes it down.
package executor

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/executor/proc"
)

// Task is the first line of the standard input of Guard and of Run. Nothing follows it, but the input stays open as a
// lifeline: its end means that the parent process is gone.
type Task struct {
	protocol.AgentID
	Credentials protocol.Credentials `json:"credentials"`
	Bundle      string               `json:"bundle"`
	// Given holds the addresses of the devices that Spark has given the task.
	Given map[job.DeviceKind][]string `json:"devices"`
	// Scratch is the folder in which Spark puts the application's files.
	Scratch string `json:"scratch"`

	// Guard makes these two folders: WorkDir in Scratch, and TempDir where the container keeps temporary files.
	WorkDir string `json:"work_dir,omitempty"`
	TempDir string `json:"temp_dir,omitempty"`
}

// receiveTask reads the task, and returns a context that ends with the lifeline or at a signal.
func receiveTask(ctx context.Context, input io.Reader) (context.Context, Task, error) {
	var task Task
	reader := bufio.NewReader(input)
	line, err := reader.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &task)
	}
	if err != nil {
		return nil, task, fmt.Errorf("cannot read the task from standard input: %w", err)
	}
	// SIGPIPE would end the process before its clean-up when its standard error has no reader.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, cancel := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		_, _ = io.Copy(io.Discard, reader)
		cancel()
	}()
	return ctx, task, nil
}

func (t *Task) sharedMemory() string { return "/dev/shm/" + filepath.Base(t.TempDir) }

// cleanUp kills every process below this one, and removes the task's folders.
func (t *Task) cleanUp() {
	proc.Sweep(0, nil)
	dirs := []string{t.WorkDir, t.TempDir}
	if t.TempDir != "" {
		dirs = append(dirs, t.sharedMemory())
	}
	for _, dir := range dirs {
		err := proc.RemoveTree(dir)
		if err != nil {
			slog.Warn("cannot remove a folder of the task", "folder", dir, "error", err)
		}
	}
}
