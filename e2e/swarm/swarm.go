// Package swarm drives a real driver, in a process of its own, with simulated agents on loopback.
package swarm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/runstore"
	"torchwick/bridge/runview"
	"torchwick/bridge/store/locate"
	"torchwick/bridge/wait"
	"torchwick/yarn/shim"
)

const ranks = 8

var recovery = job.Recovery{
	MaxRestarts:      3,
	StartTimeout:     seconds(600),
	HangTimeout:      seconds(600),
	HeartbeatTimeout: seconds(30),
	StopGrace:        seconds(10),
	StoreTimeout:     seconds(120),
}

func seconds(n time.Duration) job.Duration { return job.Duration{Duration: n * time.Second} }

// Config is one load test.
type Config struct {
	Binary, Dir string
	Store       job.Location
	Agents      int
	// Training is how long all ranks step and print, before one is killed.
	Training time.Duration
	// Began is called when that time begins.
	Began func()
}

// Result is what the agents have seen.
type Result struct {
	// Answers holds the seconds that each report took during the training.
	Answers []float64
	// Alarm is the time from the kill until the last agent has been told to stop, and Recovery until it has been
	// told to run again.
	Alarm, Recovery time.Duration
	DriverBytes     uint64
	Status          api.Status
}

// swarm is what the agents have in common.
type swarm struct {
	size      int
	fail      context.CancelCauseFunc
	measuring atomic.Bool
	mu        sync.Mutex
	answers   []float64
	// reached counts the agents that have been given an action in an attempt.
	reached map[string]int
}

// Run trains, kills one rank and waits for the restart. It ends the driver before it returns. It fails at once if the
// driver gives an agent up, since no agent is replaced here.
func Run(ctx context.Context, config Config) (result Result, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	plan := &job.Plan{
		Run:       runstore.NewRunID(time.Now()),
		Name:      "swarm",
		Store:     config.Store,
		Executors: config.Agents,
		Mode:      job.Gang,
		Work:      job.Work{Ranks: ranks},
		Recovery:  recovery,
	}
	plan.ChooseAccess(nil)
	record := runstore.Job{Store: locate.Open(plan.Store), Name: plan.Name}.Run(plan.Run)
	defer record.Store.Close()
	_, err = record.Create(ctx, api.NewStatus(plan, time.Now()))
	if err != nil {
		return result, err
	}
	command := exec.CommandContext(ctx, config.Binary, "driver", filepath.Join(config.Dir, "plan.json"))
	credentials, err := startDriver(command, plan)
	if command.Process != nil {
		defer func() {
			cancel(nil)
			// The driver is killed, so its exit status says nothing.
			_ = command.Wait()
		}()
	}
	if err != nil {
		return result, err
	}
	s := &swarm{size: config.Agents, fail: cancel, reached: map[string]int{}}
	agents := make([]*agent, config.Agents)
	for i := range agents {
		agents[i] = s.spawn(ctx, credentials, i)
		wait.Sleep(ctx, 3*time.Second/time.Duration(config.Agents))
	}
	// A follower is part of the driver's load, since `torchwick submit` is one.
	follower := &runview.Follower{
		Lines:    func([]byte, int64) {},
		Continue: func(api.Status, error) bool { return true },
	}
	go runview.NewRun(record).Follow(ctx, follower) //nolint:errcheck // It ends with ctx.
	err = s.await(ctx, protocol.ActionRun, 1)
	if err != nil {
		return result, err
	}
	wait.Sleep(ctx, 2*time.Second)
	config.Began()
	s.measuring.Store(true)
	wait.Sleep(ctx, config.Training)
	s.measuring.Store(false)

	killed := time.Now()
	agents[len(agents)/2].killRank()
	err = s.await(ctx, protocol.ActionStop, 1)
	if err != nil {
		return result, err
	}
	result.Alarm = time.Since(killed)
	err = s.await(ctx, protocol.ActionRun, 2)
	if err != nil {
		return result, err
	}
	result.Recovery = time.Since(killed)
	result.Status, err = runview.NewRun(record).Status(ctx)
	if err != nil {
		return result, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	process, processErr := procfs.NewProc(command.Process.Pid)
	memory, memoryErr := process.NewStatus()
	result.Answers = s.answers
	result.DriverBytes = memory.VmHWM
	return result, errors.Join(processErr, memoryErr, context.Cause(ctx))
}

// startDriver plays the Spark shim's part, up to the driver's request to launch the agents.
func startDriver(command *exec.Cmd, plan *job.Plan) (protocol.Credentials, error) {
	data, encodeErr := json.Marshal(plan)
	toDriver, inputErr := command.StdinPipe()
	fromDriver, outputErr := command.StdoutPipe()
	command.Stderr = os.Stderr
	err := errors.Join(encodeErr, inputErr, outputErr, os.WriteFile(command.Args[2], data, 0o600), command.Start())
	if err != nil {
		return protocol.Credentials{}, err
	}
	err = json.NewEncoder(toDriver).Encode(shim.Hello{Attempt: 1, Host: "127.0.0.1", Bind: "127.0.0.1"})
	requests := json.NewDecoder(fromDriver)
	for err == nil {
		var request shim.Request
		err = requests.Decode(&request)
		if request.Launch != nil {
			// The driver would block if its further requests were not read.
			go io.Copy(io.Discard, fromDriver) //nolint:errcheck // It ends with the driver.
			return *request.Launch, nil
		}
	}
	return protocol.Credentials{}, fmt.Errorf("the driver launched no agents: %w", err)
}

// await returns when every agent has been assigned the action in that attempt.
func (s *swarm) await(ctx context.Context, action protocol.Action, attempt int) error {
	for reached := 0; reached < s.size; {
		if !wait.Sleep(ctx, time.Millisecond) {
			return fmt.Errorf("%d of %d agents were assigned %q in attempt %d: %w",
				reached, s.size, action, attempt, context.Cause(ctx))
		}
		s.mu.Lock()
		reached = s.reached[fmt.Sprint(action, attempt)]
		s.mu.Unlock()
	}
	return nil
}
