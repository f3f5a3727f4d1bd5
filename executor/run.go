package executor

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"torchwick/bridge/client"
	"torchwick/executor/agent"
	"torchwick/executor/proc"
)

// Run is the agent's process, which Guard starts. It returns nil only when the driver has dismissed the agent.
func Run(ctx context.Context, input io.Reader) error {
	ctx, task, err := receiveTask(ctx, input)
	if err != nil {
		return err
	}
	defer task.cleanUp()
	reaper, err := proc.NewReaper()
	if err != nil {
		return err
	}
	temp, release, err := proc.ShortPath(task.TempDir)
	if err != nil {
		return err
	}
	defer release()
	folders := agent.Folders{Scratch: task.Scratch, Work: task.WorkDir, Temp: temp, SharedMemory: task.sharedMemory()}
	sparkExecutor, host := sparkIdentity()
	return agent.Run(ctx, agent.Options{
		ID:            task.AgentID,
		Host:          host,
		SparkExecutor: sparkExecutor,
		Bundle:        task.Bundle,
		GivenDevices:  task.Given,
		Folders:       folders,
		Driver:        client.NewAgent(task.Credentials, task.AgentID),
		Reaper:        reaper,
	})
}

// sparkIdentity reads the executor's id and host from the command line of the JVM above this
// process: Spark tells a Python task neither. In local mode there is no such JVM.
func sparkIdentity() (executor, host string) {
	host, _ = os.Hostname()
	for pid := os.Getppid(); pid > 1; {
		commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		option := func(name string) string {
			_, rest, _ := bytes.Cut(commandLine, []byte("\x00"+name+"\x00"))
			value, _, _ := bytes.Cut(rest, []byte{0})
			return string(value)
		}
		id := option("--executor-id")
		name := option("--hostname")
		if id != "" && name != "" {
			return id, name
		}
		stat, err := proc.Stat(pid)
		if err != nil {
			break
		}
		pid = stat.PPID
	}
	return "driver", host
}
