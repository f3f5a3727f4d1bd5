package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/client"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/retry"
	"torchwick/bridge/source"
	"torchwick/bridge/store/locate"
	"torchwick/executor/data"
	"torchwick/executor/output"
	"torchwick/executor/proc"
	"torchwick/executor/saves"
)

// firstContactTimeout is how long an agent tries to reach the driver that launched it.
const firstContactTimeout = 10 * time.Second

// Options is what an agent knows before it has reached the driver.
type Options struct {
	ID                  protocol.AgentID
	Host, SparkExecutor string
	// Bundle is the path of the archive with the job's code.
	Bundle string
	// GivenDevices holds the addresses of the devices that Spark has given the task.
	GivenDevices map[job.DeviceKind][]string
	Folders      Folders
	Driver       *client.Agent
	Reaper       *proc.Reaper
}

// agent connects the heartbeat with the set-up and the attempts.
type agent struct {
	heartbeat *heartbeat
	route     *route
	setup     *setup
	services  *services
	tasks     *taskRunner

	mu sync.Mutex
	// base is the part of a report that belongs to no attempt.
	base    protocol.Report
	attempt *attempt
}

// services is the parts that last from attempt to attempt, and that the steps are built from.
type services struct {
	config   protocol.AgentConfig
	executor identity
	folders  Folders
	log      *output.Queue
	pipeline *saves.Pipeline
	restorer saves.Restorer
	parent   *parentFolder
	rows     *data.RowCache
	inputs   *data.Inputs
	outputs  *outputFolders
	// printed counts the bytes of the ranks' output, and moved those of files that are copied or sent. The driver
	// takes both as signs of life.
	printed, moved *atomic.Int64
	reportNow      func()
	// newestAssignment may be ahead of the one that an attempt has been handed.
	newestAssignment func() protocol.Assignment
	sendReturned     func(ctx context.Context, attempt int, value []byte) error
}

// identity names this executor in messages.
type identity struct {
	index int
	host  string
}

// failure makes an error this executor's failure. It gets the kind given, unless it has one already.
func (i identity) failure(err error, kind api.FailureKind) *api.Failure {
	failure := *api.AsFailure(err, kind)
	failure.Message = fmt.Sprintf("executor %d on %s: %s", i.index, i.host, failure.Message)
	return &failure
}

// Run serves the driver until ctx ends, the driver is lost or the driver ends the agent. It returns nil only when the
// driver has dismissed it. The caller kills the processes that are left.
func Run(ctx context.Context, options Options) error {
	err := os.WriteFile(options.Folders.evictionMark(), nil, 0o600)
	if err != nil {
		return err
	}
	config, address, err := fetchConfig(ctx, options.Driver)
	if err != nil {
		return err
	}
	locate.Use(locate.Means{Tokens: options.Driver.Token})
	a := newAgent(options, config, address)
	a.tasks = a.newTaskRunner()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go a.services.log.Ship(ctx, options.Driver.SendLog)
	go a.services.pipeline.Run(ctx)
	go a.route.begin(ctx)
	go a.tasks.run(ctx)
	go a.work(ctx)
	cause := a.heartbeat.run(ctx, a.describe)
	if errors.Is(cause, errDismissed) {
		return nil
	}
	if ctx.Err() != nil {
		a.heartbeat.sayFarewell(context.WithoutCancel(ctx), options.ID)
	}
	return cause
}

// fetchConfig also returns the address of the agent's end of the connection.
func fetchConfig(ctx context.Context, driver *client.Agent) (config protocol.AgentConfig, address string, err error) {
	ctx, cancel := context.WithTimeout(ctx, firstContactTimeout)
	defer cancel()
	err = retry.Do(ctx, firstContactTimeout, func() (err error) {
		config, address, err = driver.Config(ctx)
		return err
	})
	if err != nil {
		err = fmt.Errorf("%w; executors must be able to reach any port of the driver's host", err)
	}
	return config, address, err
}

func newAgent(options Options, config protocol.AgentConfig, address string) *agent {
	folders := options.Folders
	log := output.NewQueue(options.ID.Executor)
	moved := &atomic.Int64{}
	heartbeat := newHeartbeat(options.Driver, config.Recovery)
	staging := checkpoint.Staging{Store: locate.Open(config.Store), Folder: config.Uploads}
	route := newRoute(config, staging, options.Driver, moved)
	pipeline := saves.NewPipeline(saves.Config{
		Sink:         route,
		UploadPrefix: fmt.Sprintf("upload-%d-%d-", options.ID.Executor, options.ID.Incarnation),
		StoreFailed:  route.failed,
		Spool:        folders.spool(),
		Changed:      heartbeat.reportNow,
		Note:         log.Notef,
		Incremental:  config.Incremental,
		Store:        route,
		Job:          config.Job,
		Ranks:        config.Work.Ranks,
		Moved:        moved,
		Advises:      options.ID.Executor == 0,
	})
	restorer := saves.Restorer{
		Pipeline:    pipeline,
		Store:       checkpoint.CountReads(route, moved),
		Timeout:     config.Recovery.StoreTimeout.Duration,
		StoreFailed: route.failed,
		Ranks:       config.Work.Ranks,
		FetchAll:    config.FetchAll,
	}
	downloader := &data.Downloader{
		Route:   config.Route,
		Direct:  &source.Files{},
		Driver:  options.Driver,
		Timeout: config.Recovery.StoreTimeout.Duration,
		Moved:   moved,
	}
	rows := data.NewRowCache(data.RowConfig{
		Dir:         folders.rows(),
		Ranks:       config.Work.Ranks,
		Downloader:  downloader,
		ListTimeout: config.Recovery.HeartbeatTimeout.Duration,
		Note:        log.Notef,
		ReportNow:   heartbeat.reportNow,
	})
	return &agent{
		heartbeat: heartbeat,
		route:     route,
		setup:     &setup{options: options, config: config, log: log},
		services: &services{
			config:           config,
			executor:         identity{index: options.ID.Executor, host: options.Host},
			folders:          folders,
			log:              log,
			pipeline:         pipeline,
			restorer:         restorer,
			parent:           &parentFolder{dir: folders.parent(), restorer: restorer},
			rows:             rows,
			inputs:           data.NewInputs(folders.inputs(), downloader),
			outputs:          newOutputFolders(options, config, route, heartbeat.reportNow),
			printed:          &atomic.Int64{},
			moved:            moved,
			reportNow:        heartbeat.reportNow,
			newestAssignment: heartbeat.current,
			sendReturned:     options.Driver.SendReturned,
		},
		base: protocol.Report{
			AgentID:       options.ID,
			Host:          options.Host,
			SparkExecutor: options.SparkExecutor,
			PID:           os.Getpid(),
			Address:       address,
			State:         protocol.AgentStarting,
		},
	}
}

// describe returns the agent's whole state.
func (a *agent) describe() protocol.Report {
	a.mu.Lock()
	report := a.base
	attempt := a.attempt
	a.mu.Unlock()
	if attempt != nil {
		attempt.describe(&report)
		a.services.outputs.describe(&report)
	}
	// This follows the ranks, so that a report with the exception of a failed read has the cause too. It replaces the
	// failure of a script that has caught that exception.
	dataFailure := a.services.rows.Failure(report)
	if dataFailure != nil {
		report.Failure = a.services.executor.failure(dataFailure, api.FailInput)
	}
	report.Awaits = a.services.rows.Awaited()
	if report.State != protocol.AgentReady || a.heartbeat.current().GroupRank > 0 {
		report.Packages = nil
	}
	report.Route, report.RouteReason = a.route.describe()
	report.Devices = a.setup.devices.Load().Devices()
	report.Task = a.tasks.describe()
	report.Output = a.services.printed.Load()
	report.Moved = a.services.moved.Load()
	report.Goroutines = runtime.NumGoroutine()
	report.DiskFull = report.Failure != nil && report.Failure.IsDiskFull || a.services.folders.isFull()
	// Eviction is checked last, so that a report never has a failure that the eviction caused without having this too.
	_, err := os.Stat(a.services.folders.evictionMark())
	report.Evicted = errors.Is(err, os.ErrNotExist)
	return report
}

// work sets the executor up and, if that succeeds, runs attempts until ctx ends.
func (a *agent) work(ctx context.Context) {
	env, err := a.setup.run(ctx)
	var packages map[string]string
	if err == nil {
		packages = env.launcher.Packages(ctx)
	}
	a.services.log.Drain(time.Second)
	a.mu.Lock()
	if err != nil {
		a.base.Failure = a.services.executor.failure(err, api.FailEnvironment)
	} else {
		a.base.State = protocol.AgentIdle
		a.base.Inventory = takeInventory(env, a.services.config.Work, a.services.folders)
		a.base.Packages = withLibraries(packages, a.base.Inventory)
	}
	a.mu.Unlock()
	a.heartbeat.reportNow()
	if err == nil {
		a.runAttempts(ctx, env)
	}
}

// runAttempts hands each assignment to its attempt. An attempt has ended altogether before the next one starts.
func (a *agent) runAttempts(ctx context.Context, env *environment) {
	s := a.services
	var current *attempt
	for {
		select {
		case <-a.heartbeat.assigned:
		case <-ctx.Done():
			return
		}
		assignment := a.heartbeat.current()
		s.outputs.follow(assignment)
		s.pipeline.Follow(assignment.Attempt, assignment.Saves)
		s.pipeline.StartFrom(assignment)
		if current == nil || current.number != assignment.Attempt {
			if current != nil {
				current.end()
			}
			current = newAttempt(assignment.Attempt, s.executor, s.log, s.reportNow)
			current.start(ctx, attemptSteps(current, s, env))
			a.mu.Lock()
			a.attempt = current
			a.mu.Unlock()
		}
		current.follow(assignment)
	}
}
