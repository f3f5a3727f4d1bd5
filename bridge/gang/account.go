package gang

import (
	"fmt"
	"maps"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
)

// account keeps the figures that people look at: where the run's time has gone, its restarts, commits and metrics.
// No decision depends on it. The timeline follows the run's first group.
type account struct {
	step     *step
	timeline api.Timeline
	causes   map[api.FailureKind]int
	commits  api.Commits
	history  api.History
	sizes    []api.WorldSize
}

// newAccount continues from the stored status. What a lost driver's ranks trained after their last checkpoint is lost
// work, and the time without a driver counts as waiting in the queue.
func newAccount(step *step, stored api.Status) *account {
	a := &account{
		step:     step,
		timeline: stored.Timeline.Clone(),
		causes:   map[api.FailureKind]int{},
		commits:  stored.Commits,
		history:  api.NewHistory(),
		sizes:    stored.WorldSizes,
	}
	maps.Copy(a.causes, stored.Causes)
	if len(a.timeline.Spans) == 0 || a.timeline.Seconds == nil {
		a.timeline = api.NewTimeline(stored.Submitted)
	} else if a.isTraining() {
		var lastCommit time.Time
		for _, c := range stored.Checkpoints {
			lastCommit = c.Committed
		}
		a.timeline.Reclassify(lastCommit, api.InLostWork)
	}
	a.advance(api.InQueue)
	return a
}

// advance counts the time since its last call towards the activity.
func (a *account) advance(activity api.Activity) { a.timeline.Advance(activity, a.step.now) }

// isTraining reports whether the latest time was counted as training.
func (a *account) isTraining() bool { return a.timeline.Last().Activity == api.InTraining }

// countAsTraining moves the time since then to training.
func (a *account) countAsTraining(since time.Time) { a.timeline.Reclassify(since, api.InTraining) }

// failedWork is how far a failed attempt had come, and how much of that its last checkpoint has.
type failedWork struct {
	steps, savedSteps int64
	// steppedAt is the time of the last step, and workedAt that of the last progress of any kind but a rank's exit.
	steppedAt, workedAt time.Time
	savedAt             time.Time
}

// loseWork moves the time since the last checkpoint from training to lost work, with any hang and the time that the
// stop took.
func (a *account) loseWork(work failedWork) {
	began := a.timeline.Last().From
	if !a.isTraining() || work.workedAt.Before(began) {
		return
	}
	// A commit comes some time after its save, even as late as the stop, so it only bounds how much is kept.
	keptUntil := work.workedAt
	if work.savedSteps < work.steps {
		keptFraction := float64(work.savedSteps) / float64(work.steps)
		keptUntil = began.Add(time.Duration(float64(work.steppedAt.Sub(began)) * keptFraction))
	}
	if work.savedAt.Before(keptUntil) {
		keptUntil = work.savedAt
	}
	a.timeline.Reclassify(keptUntil, api.InLostWork)
}

func (a *account) recordRestart(cause *api.Failure) {
	a.causes[cause.Kind]++
	a.history.Mark(a.step.now, "restart", cause.Message)
}

// maxSizes bounds the world sizes that the status lists.
const maxSizes = 200

// recordSize reports whether the gang has had another size before.
func (a *account) recordSize(executors, ranksEach int, step int64) (isResized bool) {
	size := api.WorldSize{Ranks: executors * ranksEach, Executors: executors, From: a.step.now, Step: step}
	count := len(a.sizes)
	if count > 0 && a.sizes[count-1].Executors == executors {
		return false
	}
	a.sizes = append(a.sizes[max(0, count+1-maxSizes):], size)
	return count > 0
}

func (a *account) recordCommit(c format.Checkpoint, took time.Duration) {
	a.commits = api.Commits{Count: a.commits.Count + 1, LastSeconds: took.Seconds()}
	a.history.Mark(a.step.now, "checkpoint", fmt.Sprintf("%s (step %d)", c.ID, c.Step))
}

// recordMetrics plots those of the first rank's metrics that have changed since the agent's previous report.
func (a *account) recordMetrics(previous, report *protocol.Report, startStep int64) {
	if len(report.Ranks) == 0 {
		return
	}
	isFirst := len(previous.Ranks) == 0 || previous.Attempt != report.Attempt
	// A NaN that came and went between two reports is plotted too.
	for name, reading := range report.Ranks[0].NonFinite {
		isNew := isFirst || fmt.Sprint(previous.Ranks[0].NonFinite[name]) != fmt.Sprint(reading)
		if isNew && report.Ranks[0].Metrics[name].Value.IsFinite() {
			a.history.Plot(name, a.step.now, startStep+reading.Steps, reading.Value)
		}
	}
	for name, reading := range report.Ranks[0].Metrics {
		// The readings are compared as text, since NaN does not equal itself.
		if isFirst || fmt.Sprint(previous.Ranks[0].Metrics[name]) != fmt.Sprint(reading) {
			a.history.Plot(name, a.step.now, startStep+reading.Steps, reading.Value)
		}
	}
}

func (a *account) recordStacks(stacks []api.Stack) {
	a.history.Stacks = stacks
	a.history.Dumped = a.step.now
}
