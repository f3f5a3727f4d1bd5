package gang_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/format"
	"torchwick/bridge/gang"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/training"
)

func seconds(n time.Duration) job.Duration { return job.Duration{Duration: n * time.Second} }

func newPlan(executors int, mode job.Mode) *job.Plan {
	return &job.Plan{
		Run:         "20260301-000000-000aaaa",
		Name:        "job",
		Executors:   executors,
		Mode:        mode,
		Work:        job.Work{Ranks: 2},
		Resources:   job.Resources{Cores: 2, MemoryMiB: 4096},
		Checkpoints: job.Checkpoints{Keep: 2},
		Recovery: job.Recovery{
			MaxRestarts:      3,
			StartTimeout:     seconds(60),
			HangTimeout:      seconds(20),
			HeartbeatTimeout: seconds(10),
			StopGrace:        seconds(2),
			StoreTimeout:     seconds(20),
		},
	}
}

// agent is a model of the real one.
type agent struct {
	protocol.Report
	assignment protocol.Assignment
	silent     bool
	// lastSave is the newest that it has made, and uploads counts those that it has staged.
	lastSave protocol.SaveID
	uploads  int
	// unknown makes its next saves have no known position.
	unknown string
	// savesAtExit means that its last snapshot has all that its ranks leave in the folder.
	savesAtExit bool
}

func (a *agent) obey(assignment protocol.Assignment) {
	if assignment.Version <= a.assignment.Version {
		return
	}
	a.assignment = assignment
	if assignment.Action == protocol.ActionExit || assignment.Action == protocol.ActionLeave {
		a.silent = true
		return
	}
	if a.State == protocol.AgentStarting {
		// It takes no attempt up before it has imported torch.
		a.assignment = protocol.Assignment{}
		return
	}
	if a.Attempt != assignment.Attempt {
		a.Attempt = assignment.Attempt
		a.State = protocol.AgentIdle
		a.Ranks = nil
		a.Failure = nil
		a.Saves = protocol.SaveReport{}
		a.lastSave = protocol.SaveID{Attempt: a.Attempt}
	}
	a.Dumped = assignment.Dump
	if !assignment.Hold {
		a.Saves.Held = protocol.SaveID{}
	}
	switch {
	case assignment.Action == protocol.ActionPrepare:
		a.State = protocol.AgentReady
	case assignment.Action == protocol.ActionRun && a.State == protocol.AgentReady:
		a.State = protocol.AgentRunning
		a.Ranks = []protocol.RankReport{{Rank: 2 * assignment.GroupRank}, {Rank: 2*assignment.GroupRank + 1}}
	case assignment.Action == protocol.ActionStop:
		a.State = protocol.AgentStopped
		a.exitAll(&protocol.Exit{Signal: "SIGTERM", Stopped: true})
	case assignment.Action == protocol.ActionFinish && a.State != protocol.AgentFinished:
		a.State = protocol.AgentFinished
		a.Saves.Unsaved = a.Saves.LastPart.IsZero()
	}
	a.follow(assignment.Saves)
}

func (a *agent) hold(part protocol.Save) {
	part.Phase = protocol.SaveReady
	part.PositionUnknown = a.unknown
	if a.Saves.Part(part.ID) == nil {
		a.Saves.Parts = append(slices.Clone(a.Saves.Parts), part)
	}
}

func (a *agent) isTraining() bool {
	return a.State == protocol.AgentRunning && a.Ranks[0].Exit == nil && a.Saves.Held.IsZero()
}

// saveShard is a sharded save of the SDK, by all of this agent's ranks.
func (a *agent) saveShard() {
	if a.isTraining() {
		a.lastSave = a.lastSave.Next(format.SavePerRank)
		a.Saves.LastPart = a.lastSave
		moment := protocol.Moment{Steps: a.Ranks[0].Steps}
		a.hold(protocol.Save{ID: a.lastSave, Kind: format.SavePerRank, Moment: moment})
		if a.assignment.Hold {
			a.Saves.Held = a.lastSave
		}
	}
}

// save is a snapshot of the lead's folder.
func (a *agent) save() {
	if a.isTraining() && a.assignment.GroupRank == 0 {
		a.lastSave = a.lastSave.Next(format.SaveSnapshot)
		a.hold(protocol.Save{ID: a.lastSave, Moment: protocol.Moment{Steps: a.Ranks[0].Steps}})
	}
}

// spoil fails the newest part, unless that is staged.
func (a *agent) spoil() {
	a.Saves.Parts = slices.Clone(a.Saves.Parts)
	part := a.Saves.Part(a.lastSave)
	if part != nil && part.Phase == protocol.SaveReady {
		part.Phase = protocol.SaveFailed
		part.Problem = "log still grows"
	}
}

func (a *agent) follow(decision protocol.SaveDecision) {
	a.Saves.Committed = decision.Committed
	if a.savesAtExit && decision.Committed == a.lastSave {
		a.Saves.Unsaved = false
	}
	for _, asked := range decision.Gather {
		if a.assignment.GroupRank > 0 && len(a.Ranks) > 0 {
			a.hold(protocol.Save{ID: asked.ID, Empty: a.assignment.GroupRank%2 == 0})
		}
	}
	if decision.Final {
		a.hold(protocol.Save{ID: protocol.FinalSave(a.Attempt)})
	}
	a.Saves.Parts = slices.DeleteFunc(slices.Clone(a.Saves.Parts), func(part protocol.Save) bool {
		outdated := decision.Newest.After(part.ID) || !part.ID.After(decision.Committed)
		return part.ID != decision.Upload && (outdated || slices.Contains(decision.Dropped, part.ID))
	})
	part := a.Saves.Part(decision.Upload)
	if part != nil && part.Phase == protocol.SaveReady && !part.Empty {
		a.uploads++
		part.Phase = protocol.SaveStaged
		part.Upload = fmt.Sprint(a.AgentID, a.uploads)
	}
}

func (a *agent) exitAll(exit *protocol.Exit) {
	for i := range a.Ranks {
		if a.Ranks[i].Exit == nil {
			a.Ranks[i].Exit = exit
		}
	}
}

func (a *agent) step() {
	for i := range a.Ranks {
		if a.Ranks[i].Exit == nil && a.Saves.Held.IsZero() {
			a.Ranks[i].Steps++
		}
	}
}

func (a *agent) report() protocol.Report {
	a.Seq++
	report := a.Report
	report.Ranks = slices.Clone(a.Ranks)
	return report
}

// world is a coordinator with its agents and its store. It checks the invariants as it goes.
type world struct {
	*require.Assertions
	plan   *job.Plan
	run    *gang.Run
	now    time.Time
	agents []*agent
	born   int64

	commits []training.Draft
	// stored holds every checkpoint that has been committed, oldest first.
	stored  []format.Checkpoint
	uploads map[string]bool
	// lastCommitted holds each group's newest save in the store.
	lastCommitted map[int]protocol.SaveID
	retiring      map[string]bool
	newest        map[int]string
	prepared      map[int]protocol.Assignment
	effects       []gang.Effect
	storeDown     bool
	// whyFixed goes with each commit.
	whyFixed string
}

func newWorld(t require.TestingT, plan *job.Plan) *world {
	w := &world{
		Assertions:    require.New(t),
		plan:          plan,
		now:           time.Unix(1e9, 0),
		agents:        make([]*agent, plan.Executors),
		uploads:       map[string]bool{},
		lastCommitted: map[int]protocol.SaveID{},
		retiring:      map[string]bool{},
		newest:        map[int]string{},
		prepared:      map[int]protocol.Assignment{},
	}
	w.run = gang.New(plan, api.Status{}, nil, w.now)
	w.run.EnableHostAvoidance()
	for executor := range plan.Executors {
		w.spawn(executor)
	}
	w.send(gang.Begin{})
	return w
}

func (w *world) spawn(executor int) {
	w.born++
	w.agents[executor] = &agent{Report: protocol.Report{
		AgentID: protocol.AgentID{Executor: executor, Incarnation: w.born}, State: protocol.AgentIdle,
		Host: fmt.Sprint("host", executor), SparkExecutor: fmt.Sprint(w.born), Address: "127.0.0.1",
	}}
}

func (w *world) groupOf(executor int) int { return executor * w.plan.Groups() / w.plan.Executors }

func (w *world) isCommitting(group int) bool {
	return slices.ContainsFunc(w.commits, func(d training.Draft) bool { return d.Manifest.Group == group })
}

// removal is the event for a lost executor. Like a real cluster, it tells from the reason what the loss means.
func removal(sparkExecutor, reason string) gang.ExecutorRemoved {
	loss := diagnose.LostBecause(reason)
	switch {
	case strings.Contains(reason, "preempted"):
		loss.Kind = api.FailPreempted
	case strings.Contains(reason, "memory"):
		loss.Kind = api.FailOutOfMemory
	}
	return gang.ExecutorRemoved{SparkExecutor: sparkExecutor, Reason: reason, Loss: loss}
}

func (w *world) send(event gang.Event) {
	committed, isCommit := event.(gang.Committed)
	if isCommit {
		w.stored = append(w.stored, committed.Checkpoint)
	}
	effects := w.run.Step(event, w.now)
	w.effects = append(w.effects, effects...)
	for _, effect := range effects {
		switch effect := effect.(type) {
		case gang.Commit:
			group := effect.Draft.Manifest.Group
			save := effect.Draft.Parts[0]
			w.False(w.isCommitting(group), "two commits at once")
			w.False(w.uploads[save.Upload], "a save is committed twice")
			w.Equal(w.prepared[group].Attempt, save.ID.Attempt, "an attempt commits beside its successor")
			for groupRank := range w.prepared[group].GroupSize {
				hasFiles := save.ID.Snapshot == 0 || groupRank%2 == 1
				hasPart := effect.Draft.Parts[groupRank].ID == save.ID
				w.True(!hasFiles || hasPart, "a commit lacks a part, or mixes saves")
			}
			w.commits = append(w.commits, effect.Draft)
		case gang.Retire:
			w.NotEqual(w.newest[effect.Checkpoint.Group], effect.Checkpoint.ID, "the newest checkpoint is retired")
			w.False(w.retiring[effect.Checkpoint.ID], "a removal is asked for twice")
			w.retiring[effect.Checkpoint.ID] = true
		}
	}
	w.checkRanks()
	for executor, a := range w.agents {
		group := w.groupOf(executor)
		assignment := w.run.Assignment(a.AgentID)
		if assignment.Action != protocol.ActionPrepare || len(w.plan.Resume) > 0 {
			continue
		}
		w.False(w.isCommitting(group), "an attempt starts during a commit")
		start := ""
		if assignment.Checkpoint != nil {
			start = assignment.Checkpoint.ID
		}
		w.Equal(w.newest[group], start, "an executor does not start from the newest checkpoint with a known position")
		w.prepared[group] = assignment
	}
}

// checkRanks checks that a gang is within its bounds, and that no two agents have the same place in it.
func (w *world) checkRanks() {
	taken := map[[2]int]bool{}
	for executor, a := range w.agents {
		assignment := w.run.Assignment(a.AgentID)
		if assignment.Action != protocol.ActionPrepare && assignment.Action != protocol.ActionRun {
			continue
		}
		place := [2]int{w.groupOf(executor), assignment.GroupRank}
		w.False(taken[place], "two agents have the same ranks")
		taken[place] = true
		w.Less(assignment.GroupRank, assignment.GroupSize)
		w.GreaterOrEqual(assignment.GroupSize, w.plan.MinExecutors)
	}
}

func (w *world) finishCommit(succeeds bool) {
	if len(w.commits) == 0 {
		return
	}
	draft := w.commits[0]
	w.commits = w.commits[1:]
	if !succeeds {
		w.send(gang.CommitFailed{Group: draft.Manifest.Group, Err: errors.New("safe mode")})
		return
	}
	w.uploads[draft.Parts[0].Upload] = true
	w.lastCommitted[draft.Manifest.Group] = draft.Parts[0].ID
	if draft.Manifest.PositionUnknown == "" {
		w.newest[draft.Manifest.Group] = draft.Manifest.ID
	}
	w.send(gang.Committed{Checkpoint: draft.Manifest.Checkpoint, WhyFixed: w.whyFixed})
}

// settle lets every message through, with no time passing.
func (w *world) settle() {
	for range 12 {
		for _, a := range w.agents {
			if !a.silent {
				w.send(gang.Reported{Report: a.report()})
				a.obey(w.run.Assignment(a.AgentID))
			}
		}
		w.finishCommit(!w.storeDown)
	}
}

// pass lets time go by, and calls each before every second of it.
func (w *world) pass(duration int, each ...func()) {
	for range duration {
		for _, do := range each {
			do()
		}
		w.now = w.now.Add(time.Second)
		w.settle()
		w.send(gang.Tick{})
	}
	w.settle()
}

func (w *world) status() api.Status { return w.run.Status(w.now) }
