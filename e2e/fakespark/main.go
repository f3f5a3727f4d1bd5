// Command fakespark stands in for spark-submit and the shim in tests of supervision, which need
// the real driver, agents and ranks but no JVM. The tests on real Spark prove the rest.
//
//	FAKESPARK_WITHHELD  a path with # for the executor's number, which gets no container while that file exists
//	FAKESPARK_ATTEMPTS  how often the driver is started, as by YARN (default 1)
//	FAKESPARK_HOST      the driver's address (default 127.0.0.1)
//	FAKESPARK_WRAP      words before each agent's command, with # for the executor's number
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/wait"
	"torchwick/executor"
	"torchwick/yarn/shim"
	"torchwick/yarn/stage"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// number reads a setting from the environment.
func number(variable string, fallback int) int {
	return must(strconv.Atoi(cmp.Or(os.Getenv(variable), strconv.Itoa(fallback))))
}

func main() {
	stageDir := filepath.Dir(os.Args[len(os.Args)-2])
	plan := must(stage.ReadPlan(filepath.Join(stageDir, "torchwick-plan.json")))
	for attempt := range number("FAKESPARK_ATTEMPTS", 1) {
		result := runAttempt(stageDir, plan, attempt+1)
		if result != nil {
			os.Exit(result.Code)
		}
	}
	os.Exit(1)
}

// runAttempt runs one driver, and returns its result or nil. A driver that has fallen silent is not killed, just as
// YARN cannot kill one on a node that it does not reach.
func runAttempt(stageDir string, plan *job.Plan, attempt int) *shim.Result {
	binary := filepath.Join(stageDir, "torchwick-bin")
	command := exec.Command(binary, "driver", filepath.Join(stageDir, "torchwick-plan.json"))
	command.Stderr = os.Stderr
	toDriver := json.NewEncoder(must(command.StdinPipe()))
	fromDriver := json.NewDecoder(must(command.StdoutPipe()))
	must(0, command.Start())
	host := cmp.Or(os.Getenv("FAKESPARK_HOST"), "127.0.0.1")
	must(0, toDriver.Encode(shim.Hello{ApplicationID: "fake-" + plan.Run, Attempt: attempt, Host: host, Bind: host}))
	requests := make(chan shim.Request)
	go readRequests(fromDriver, requests)

	tasks := &tasks{stageDir: stageDir}
	defer tasks.running.Wait()
	ctx, stopTasks := context.WithCancel(context.Background())
	defer stopTasks()
	// Requests to replace an executor are ignored. The agent is told to leave, and its task then starts again anyway.
	for {
		select {
		case request, open := <-requests:
			if request.Result != nil || !open {
				// As with the shim, the result counts and the driver's exit status does not.
				_ = command.Wait()
				return request.Result
			}
			if request.Launch != nil {
				tasks.launch(ctx, *request.Launch, plan.Executors)
			}
		case <-time.After(plan.Recovery.HeartbeatTimeout.Duration):
			return nil
		}
	}
}

func readRequests(fromDriver *json.Decoder, requests chan<- shim.Request) {
	defer close(requests)
	for {
		var request shim.Request
		if fromDriver.Decode(&request) != nil {
			return
		}
		requests <- request
	}
}

// tasks runs one agent for each executor, and like Spark starts a task again when it fails.
type tasks struct {
	stageDir     string
	running      sync.WaitGroup
	incarnations atomic.Int64
}

func (t *tasks) launch(ctx context.Context, credentials protocol.Credentials, executors int) {
	for index := range executors {
		task := executor.Task{
			AgentID:     protocol.AgentID{Executor: index},
			Credentials: credentials,
			Bundle:      filepath.Join(t.stageDir, "torchwick-code.tar.gz"),
			Scratch:     os.TempDir(),
		}
		t.running.Go(func() {
			for {
				task.Incarnation = t.incarnations.Add(1)
				if !isWithheld(index) && t.runOnce(ctx, task) || !wait.Sleep(ctx, 200*time.Millisecond) {
					return
				}
			}
		})
	}
}

// setting reads a setting from the environment, with the executor's number in it.
func setting(variable string, index int) string {
	return strings.ReplaceAll(os.Getenv(variable), "#", fmt.Sprint(index))
}

func isWithheld(index int) bool {
	_, err := os.Stat(setting("FAKESPARK_WITHHELD", index))
	return err == nil
}

func (t *tasks) runOnce(ctx context.Context, task executor.Task) (succeeded bool) {
	wrapper := setting("FAKESPARK_WRAP", task.Executor)
	argv := append(strings.Fields(wrapper), filepath.Join(t.stageDir, "torchwick-bin"), "agent")
	command := exec.Command(argv[0], argv[1:]...)
	command.Stderr = os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline := must(command.StdinPipe())
	must(0, command.Start())
	defer context.AfterFunc(ctx, func() { lifeline.Close() })()
	// If the agent is gone already, Wait says so.
	_ = json.NewEncoder(lifeline).Encode(task)
	return command.Wait() == nil
}
