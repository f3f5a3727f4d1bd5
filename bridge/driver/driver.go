// Package driver is the service that runs the coordinator of package gang, and connects it to the world.
//
//	Cluster ── clusterListener ──┐                ┌──► Cluster
//	httpapi ─────────────────────┼─► eventLoop ─► effectRunner ─► the store (commits, retention)
//	workflow ────────────────────┘       │        └──► runLog
//	                                     ▼               │
//	                                statusBoard ──► recorder ───► the store (status, history, log)
//
// The workflow lists the inputs, launches the agents and begins each round. When the coordinator has a result, the
// finisher stores and announces it. Run puts these parts together.
package driver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"

	"torchwick/bridge/api"
	"torchwick/bridge/driver/httpapi"
	"torchwick/bridge/gang"
	"torchwick/bridge/job"
	"torchwick/bridge/pipeline"
	"torchwick/bridge/protocol"
	"torchwick/bridge/runstore"
	"torchwick/bridge/source"
	"torchwick/bridge/store/locate"
	"torchwick/bridge/training"
	"torchwick/bridge/wait"
)

// Run drives the plan's run to its end, and returns its exit code. An error means that the run has no result yet, so
// that the cluster may start another driver to continue it.
func Run(ctx context.Context, plan *job.Plan, cluster Cluster) (int, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The event loop shows the cluster that the driver is alive. Until it runs, this goroutine does. Only the store can
	// hold the driver up meanwhile, and that has timeouts.
	starting, started := context.WithCancel(ctx)
	defer started()
	go func() {
		for wait.Sleep(starting, plan.Recovery.Heartbeat()) {
			cluster.KeepAlive()
		}
	}()

	application := cluster.Application()
	jobStore := runstore.Job{Store: openStore(plan, application), Name: plan.Name}
	if plan.Package != nil {
		locate.ChooseAccess(ctx, plan)
		err := preparePackage(ctx, plan, jobStore, application)
		if err != nil {
			return finishWithoutRun(cluster, err), nil
		}
	}
	stored, err := takeOver(ctx, plan, jobStore.Run(plan.Run), application.Attempt)
	if err != nil {
		return 0, fmt.Errorf("cannot take up run %s in %s: %w", plan.Run, plan.Store.URI(""), err)
	}
	if stored.status.State.Ended() {
		return finishApplication(cluster, stored.status), nil
	}
	server, err := httpapi.Listen(application.Bind, application.Host)
	if err != nil {
		return 0, err
	}
	d := newDriver(ctx, stop, plan, cluster, stored, server.Endpoint)
	server.Start(d.handler)
	defer server.Stop()
	started()
	status, err := d.run(ctx)
	if err != nil {
		return 0, err
	}
	return finishApplication(cluster, status), nil
}

// finishApplication tells the cluster the run's result, and returns its exit code.
func finishApplication(cluster Cluster, status api.Status) int {
	message := "run " + status.Run + " " + string(status.State)
	if status.Failure != nil {
		message += ": " + status.Failure.Message
	}
	cluster.Finish(status.ExitCode(), message)
	return status.ExitCode()
}

// finishWithoutRun ends the application of a package whose run could not be made, and returns its exit code.
func finishWithoutRun(cluster Cluster, err error) int {
	code := api.AsFailure(err, api.FailStore).Kind.ExitCode()
	if errors.As(err, new(api.UsageError)) {
		code = api.ExitUsage
	}
	cluster.Finish(code, err.Error())
	return code
}

// driver holds the parts that serve a run which has not ended.
type driver struct {
	plan    *job.Plan
	cluster Cluster
	stored  storedRun
	// stop ends the driver before the run has a result.
	stop context.CancelCauseFunc

	loop     *eventLoop
	log      *runLog
	board    *statusBoard
	recorder *recorder
	effects  *effectRunner
	workflow *workflow
	handler  http.Handler
}

// newDriver connects the parts, and starts none of them. ctx lasts as long as the driver, and stop ends it.
func newDriver(
	ctx context.Context, stop context.CancelCauseFunc,
	plan *job.Plan, cluster Cluster, stored storedRun, endpoint api.Endpoint,
) *driver {
	application := cluster.Application()
	if application.CanAvoidHosts {
		stored.coordinator.EnableHostAvoidance()
	}
	fence := stored.fence
	files := &source.Files{}
	trained := make(chan training.Result, 1)
	d := &driver{plan: plan, cluster: cluster, stored: stored, stop: stop}
	d.loop = newEventLoop(ctx, stored.coordinator)
	d.log = newRunLog(fence)
	d.board = &statusBoard{
		plan:          plan,
		loop:          d.loop,
		applicationID: application.ID,
		driver: api.DriverStatus{
			Endpoint: endpoint,
			Epoch:    fence.Epoch,
			Host:     application.Host,
			PID:      os.Getpid(),
			SparkUI:  application.UI,
		},
		fetched: make(chan struct{}, 1),
		windows: stored.status.Windows,
	}
	d.board.driver.Route, d.board.driver.RouteReason = describeClient(plan)
	d.recorder = &recorder{
		fence:      fence,
		checkFence: stopWhenFenced(stop),
		log:        d.log,
		status:     d.board.current,
		history:    d.loop.History,
		kill:       d.loop.Kill,
		statusDue:  make(chan struct{}, 1),
	}
	d.effects = &effectRunner{
		ctx:          ctx,
		fence:        fence,
		checkFence:   stopWhenFenced(stop),
		cluster:      cluster,
		log:          d.log,
		code:         &codeKeeper{plan: plan, fence: fence, log: d.log},
		packs:        newPackKeeper(fence.Run.Job, d.log),
		outputs:      newOutputRunner(ctx, d),
		post:         d.loop.post,
		saveStatus:   d.recorder.requestStatus,
		trained:      trained,
		removalSlots: make(chan struct{}, parallelRemovals),
	}
	inputs := &inputServer{ctx: ctx, plan: plan, files: files}
	d.workflow = d.newWorkflow(inputs, endpoint, trained)
	backend := httpapi.Backend{
		AgentConfig: protocol.AgentConfig{
			Run:         plan.Run,
			Work:        plan.Work,
			CodeHash:    plan.Code.Hash,
			Recovery:    plan.Recovery,
			Store:       plan.Store,
			Route:       plan.Checkpoints.Route,
			Access:      plan.StoreAccess(),
			Uploads:     fence.Folder(),
			Job:         plan.Name,
			Incremental: plan.Checkpoints.Incremental,
			FetchAll:    plan.Checkpoints.FetchAll,
		},
		Coordinator: d.loop,
		Status:      d.board,
		Log:         d.log,
		Inputs:      inputs,
		Tokens:      delegationTokens(plan, application),
		Checkpoints: checkpointProxy{plan: plan, fence: fence},
	}
	backend.KeepReturned = func(ctx context.Context, executor, attempt int, value []byte) error {
		// Each gang of an independent run has a rank 0.
		if plan.Mode == job.Independent && executor > 0 {
			return nil
		}
		return fence.PutReturned(ctx, attempt, value)
	}
	d.handler = httpapi.NewHandler(backend, stored.tokens)
	return d
}

// newWorkflow makes the workflow of a single or an hourly run. It also tells the input server how that kind of run
// lists its inputs.
func (d *driver) newWorkflow(inputs *inputServer, endpoint api.Endpoint, trained <-chan training.Result) *workflow {
	application := d.cluster.Application()
	credentials := protocol.Credentials{Endpoint: endpoint, Token: d.stored.tokens.Agent}
	queries := queryRunner{cluster: d.cluster, board: d.board}
	lister := &pipeline.InputLister{Plan: d.plan, Files: inputs.files, Host: application.Host, Query: queries.run}
	w := &workflow{
		plan:       d.plan,
		loop:       d.loop,
		checkFence: stopWhenFenced(d.stop),
		board:      d.board,
		lister:     lister,
		notef:      d.log.notef,
		inputs:     inputs,
		launch:     sync.OnceFunc(func() { d.cluster.Launch(credentials) }),
	}
	if d.plan.Hourly == nil {
		freezer := inputFreezer{
			plan:           d.plan,
			fence:          d.stored.fence,
			checkFence:     w.checkFence,
			lister:         w.lister,
			showStoreError: d.board.setStoreError,
		}
		inputs.list = freezer.freeze
		return w
	}
	observer := windowObserver{
		log:        d.log,
		board:      d.board,
		inputs:     inputs,
		post:       d.loop.post,
		saveStatus: d.recorder.requestStatus,
	}
	w.windows = pipeline.NewLoop(d.stored.fence, w.lister, observer, pipeline.OnDriver)
	w.windows.Delegate(d.newExecutorWorker(w))
	w.trainer = windowTrainer{
		applicationID: application.ID,
		inputs:        inputs,
		launch:        w.launch,
		post:          d.loop.post,
		status:        d.board.current,
		trained:       trained,
	}
	inputs.list = w.windows.Preview
	d.board.published = w.windows.Head
	return w
}

// serveEvents runs the event loop until the driver ends.
func (d *driver) serveEvents() {
	first := gang.Event(gang.Tick{})
	if d.stored.killRequested {
		first = gang.Kill{}
	}
	hooks := loopHooks{apply: d.effects.apply, keepAlive: d.cluster.KeepAlive, heartbeat: d.plan.Recovery.Heartbeat()}
	d.loop.serve(first, hooks)
}

// run starts the parts, and returns the run's final status.
func (d *driver) run(ctx context.Context) (api.Status, error) {
	var printing, writers sync.WaitGroup
	if d.plan.Package != nil {
		d.log.notef("run %s of %s; store %s", d.plan.Run, d.plan.Name, d.plan.Store.URI(""))
		printing.Go(func() { printLog(ctx, d.log, d.plan.Mode, os.Stderr) })
	}
	go d.serveEvents()
	go func() { d.stop(d.cluster.Listen(clusterListener{loop: d.loop, log: d.log})) }()
	working, stopWorkflow := context.WithCancel(ctx)
	defer stopWorkflow()
	writers.Go(func() { d.workflow.run(working) })
	recording, stopRecording := context.WithCancel(ctx)
	defer stopRecording()
	writers.Go(func() { d.recorder.run(ctx, recording) })

	if d.plan.Checkpoints.Incremental {
		go d.effects.packs.noteTimes(ctx)
	}
	finisher := &finisher{
		plan:          d.plan,
		fence:         d.stored.fence,
		log:           d.log,
		board:         d.board,
		recorder:      d.recorder,
		awaitRemovals: d.effects.finishRemovals,
		stopWriters: func() {
			stopRecording()
			writers.Wait()
		},
	}
	select {
	case <-d.loop.ended:
	case <-ctx.Done():
		finisher.abandon(ctx)
		return api.Status{}, context.Cause(ctx)
	}
	stopWorkflow()
	status, err := finisher.finish(ctx)
	if err != nil {
		return status, err
	}
	printing.Wait()
	if d.plan.Package != nil && status.Failure != nil {
		fmt.Fprintln(os.Stderr, status.Failure.Explain())
	}
	return status, nil
}
