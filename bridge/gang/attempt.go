package gang

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/measure"
	"torchwick/bridge/protocol"
	"torchwick/bridge/training"
)

// attempt knows what a group's present attempt started from, and describes what it has trained.
type attempt struct {
	plan   *job.Plan
	group  int
	roster *roster

	round      training.Round
	start      startingPoint
	rendezvous rendezvous
	// started is true once the agents have been told to start their ranks.
	started bool
	// provenance is set from then on.
	provenance *format.Provenance
	// savedSteps is how many of the attempt's steps its newest checkpoint has, which was committed at savedAt.
	savedSteps int64
	savedAt    time.Time
	// steppedAt and workedAt are when a running rank last made a step, and progress of any kind but an exit.
	steppedAt, workedAt time.Time
	// These are when the gang was formed, when its ranks were started, and when rank 0 was seen to have made a step.
	formedAt, runningAt, firstStepAt time.Time
	// terminatedAt is when a rank was seen to have exited after a SIGTERM from outside.
	terminatedAt time.Time
}

// startCost is how long the attempt has taken to its first step, or without one to the start of its ranks.
func (a *attempt) startCost() time.Duration {
	return cmp.Or(a.firstStepAt, a.runningAt).Sub(a.formedAt)
}

func (a *attempt) noteProgress(made progress, now time.Time) {
	if made.stepped {
		a.steppedAt = now
	}
	if a.firstStepAt.IsZero() && a.roster.leadSteps() > 0 {
		a.firstStepAt = now
	}
	if made.worked {
		a.workedAt = now
	}
}

// unfinishedWork describes an attempt that ends before its training does.
func (a *attempt) unfinishedWork() failedWork {
	return failedWork{
		steps:      a.roster.leadSteps(),
		savedSteps: a.savedSteps,
		steppedAt:  a.steppedAt,
		workedAt:   a.workedAt,
		savedAt:    a.savedAt,
	}
}

// reset forgets the last attempt, for a new one of the given round.
func (a *attempt) reset(round training.Round) {
	*a = attempt{plan: a.plan, group: a.group, roster: a.roster, round: round}
}

// windowID is empty for a run's only round, even if that reads a window's data.
func (a *attempt) windowID() string {
	if !a.round.IsOneOfSeveral() {
		return ""
	}
	return a.round.Window.ID()
}

// passes adds up the rows that the ranks have been handed. If the script has come to its end, a pass that it did not
// complete is marked as ended early.
func (a *attempt) passes(scriptEnded bool) []measure.Pass {
	if !a.started {
		if a.start.resumes() {
			return a.start.checkpoint.Passes
		}
		return nil
	}
	var sum []measure.Pass
	for _, s := range a.roster.slots {
		if s.report != nil && s.report.Attempt == a.roster.attempt {
			sum = measure.AddPasses(sum, s.report.Passes)
		}
	}
	if scriptEnded {
		for i, pass := range sum {
			sum[i].EndedEarly = pass.Rows < pass.Offered
		}
	}
	return sum
}

// readings returns the metrics that rank 0 has reported in this round. Their steps are counted from a save that was
// made after so many of the attempt's steps, so a reading that came after the save has a positive count.
func (a *attempt) readings(savedSteps int64) map[string]measure.Reading {
	readings := map[string]measure.Reading{}
	if a.start.resumes() {
		maps.Copy(readings, a.start.checkpoint.Readings)
	}
	// Until a round's ranks have started, the reports are about the round before.
	lead := a.roster.lead().report
	if a.started && lead.Attempt == a.roster.attempt && len(lead.Ranks) > 0 {
		maps.Copy(readings, lead.Ranks[0].Metrics)
	}
	for name, reading := range readings {
		readings[name] = measure.Reading{Value: reading.Value, Steps: reading.Steps - savedSteps}
	}
	return readings
}

// worked reports whether the round has made a step or reported a metric. A plain command is taken to have worked.
func (a *attempt) worked() bool {
	if !countsSteps(a.plan) || a.start.resumes() && a.start.checkpoint.Worked {
		return true
	}
	return a.started && a.roster.anyRank(func(rank protocol.RankReport) bool {
		return rank.Steps > 0 || len(rank.Metrics) > 0
	})
}

// modelFaults is what the executors have found wrong with a model that was saved after so many of the attempt's steps.
func (a *attempt) modelFaults(savedSteps int64) format.ModelFaults {
	var faults format.ModelFaults
	var finiteBefore int64
	reports := a.roster.reports()
	for _, report := range reports {
		for _, rank := range report.Ranks {
			finiteBefore = max(finiteBefore, rank.Weights.FiniteBefore)
			if faults.NonFinite == "" && rank.Weights.NonFinite != "" {
				faults.NonFinite = fmt.Sprintf("rank %d has %s", rank.Rank, rank.Weights.NonFinite)
			}
		}
	}
	// Only the ranks that have written to their folder check their weights after a save. So if any rank found them
	// finite after this save, that holds for all.
	if savedSteps < finiteBefore {
		faults.NonFinite = ""
	}
	if a.start.resumes() {
		faults.ParentUnread = a.start.checkpoint.ParentUnread
		return faults
	}
	// It is enough that one executor has read the parent, since DDP hands rank 0's weights to the others.
	mayHaveRead := func(report *protocol.Report) bool { return !report.ParentUnread }
	faults.ParentUnread = len(reports) > 0 && !a.roster.anyReport(mayHaveRead)
	return faults
}

// draft describes the checkpoint that a staged save will become. The parts are by group rank.
func (a *attempt) draft(parts map[int]protocol.Save, number int, isFinal bool, now time.Time) training.Draft {
	save := parts[0]
	checkpoint := format.Checkpoint{
		ID:            training.CheckpointID(a.plan.Run, a.plan.Mode, a.group, a.windowID(), number),
		Job:           a.plan.Name,
		Run:           a.plan.Run,
		Group:         a.group,
		Number:        number,
		Step:          a.start.step() + save.Steps,
		Committed:     now,
		Kind:          save.Kind,
		Final:         isFinal,
		Window:        a.windowID(),
		WindowAttempt: a.round.WindowAttempt,
		Worked:        a.worked(),
		Readings:      a.readings(save.Steps),
		ModelFaults:   a.modelFaults(save.Steps),
	}
	// A metric that was reported after the save says nothing about the saved model.
	maps.DeleteFunc(checkpoint.Readings, func(_ string, reading measure.Reading) bool { return reading.Steps > 0 })
	for _, part := range parts {
		checkpoint.PositionUnknown = max(checkpoint.PositionUnknown, part.PositionUnknown)
	}
	if save.Step != nil {
		checkpoint.Step = *save.Step
	}
	if a.start.checkpoint != nil {
		checkpoint.Parent = a.start.checkpoint.ID
	}
	if checkpoint.Final {
		checkpoint.Passes = a.passes(true)
	}
	manifest := format.Manifest{
		Checkpoint: checkpoint,
		CodeHash:   a.plan.Code.Hash,
		Executors:  len(a.roster.slots),
		World:      len(a.roster.slots) * a.plan.Work.Ranks,
		Position:   save.Position,
		Provenance: a.provenance,
	}
	return training.Draft{Manifest: manifest, Parts: parts}
}

// result describes a round that has ended well with the given model, which is nil if it saved none.
func (a *attempt) result(model *format.Checkpoint) training.Result {
	result := training.Result{
		Model:    model,
		Readings: a.readings(a.savedSteps),
		Worked:   a.worked(),
		Passes:   a.passes(true),
	}
	if model != nil {
		// What the ranks found as they exited may have been reported after the commit.
		late := a.modelFaults(a.savedSteps)
		result.NonFinite = cmp.Or(model.NonFinite, late.NonFinite)
		result.ParentUnread = model.ParentUnread || late.ParentUnread
	}
	return result
}
