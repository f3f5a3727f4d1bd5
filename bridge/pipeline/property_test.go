package pipeline

import (
	"errors"
	"flag"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/training"
)

// hours is how far a story's clock may get.
const hours = 9

// A call may fail with the cluster's exit code only with one of these messages.
const (
	// unfitParent matches a parent that retention has removed, or that --force finds in an earlier time zone.
	unfitParent = "no model to start from|its parent was trained with hourly.timezone"
	// lateRefusal matches an edit of the schedule that passed the first check, and is refused once a crashed run's
	// decision has been applied.
	lateRefusal = "the schedule has been edited|from before the schedule was edited"
)

var remedyWindow = regexp.MustCompile(`--window (\w+)`)

// A story is a random series of commands, faults and edits in one world. It remembers as much of its past as is needed
// to check the package's rule after each step.
type story struct {
	*world
	// mustTrain holds the hours that a call has reported as missing or failed while they could still reach the served
	// model. No later window may pass over them.
	mustTrain map[int]bool
	// resumed holds the hours at which a user has asked for a new lineage.
	resumed map[int]bool
	// scheduleSince is the first hour whose models are certainly of the present schedule. Stories roll back no further,
	// because the chain refuses such a parent, and another test covers that.
	scheduleSince int
	// last is the head at the last check.
	last *format.Manifest
	// userPublished is true if `checkpoints publish` has run since that check.
	userPublished bool
}

// byDefault sets a flag for one test, unless it was given.
func byDefault(t *testing.T, name, value string) {
	f := flag.Lookup(name)
	if f.Value.String() == f.DefValue {
		require.NoError(t, f.Value.Set(value))
		t.Cleanup(func() { require.NoError(t, f.Value.Set(f.DefValue)) })
	}
}

func TestTheServedModelHasEachWindowOnce(t *testing.T) {
	// The race detector makes stories slow, so the default is few. -rapid.checks and -rapid.seed ask for others.
	byDefault(t, "rapid.checks", "8")
	byDefault(t, "rapid.seed", "1")
	rapid.Check(t, func(t *rapid.T) {
		s := &story{world: newWorld(t), mustTrain: map[int]bool{}, resumed: map[int]bool{}}
		s.pretrain()
		s.onLesson = s.checkLateFilesAreGiven
		s.now = at(2)
		s.rules.Keep = rapid.SampledFrom([]int{48, 48, 2}).Draw(t, "keep")
		s.serves.Include = rapid.SampledFrom([][]string{nil, {"model"}}).Draw(t, "publish.include")
		s.serves.Incremental = rapid.Bool().Draw(t, "publish.incremental")
		for hour := range hours + 2 {
			// Two hours in a row always land. Otherwise a table could lack every other hour, and would rightly be taken
			// for one that has a partition each two hours.
			if hour == 4 || hour == 5 || rapid.IntRange(0, 7).Draw(t, "lateness") < 7 {
				s.land(hour)
			}
		}
		for range rapid.IntRange(4, 14).Draw(t, "steps") {
			s.step(t)
			s.check()
			s.checkLateData()
		}
		s.recover()
	})
}

func (s *story) drawHour(t *rapid.T) int { return rapid.IntRange(0, hourOf(s.now)-1).Draw(t, "hour") }

// drawWindow returns the id of a window that is due, or of the first if none is.
func (s *story) drawWindow(t *rapid.T) string {
	schedule := NewSchedule(&s.rules)
	last := max(0, schedule.LastDue(s.now))
	return schedule.Window(last - rapid.IntRange(0, last).Draw(t, "windows back")).ID()
}

func (s *story) step(t *rapid.T) {
	s.now = at(min(hours, hourOf(s.now)+rapid.IntRange(0, 2).Draw(t, "hours pass")))
	actions := []string{
		"cron", "late", "challenge", "cron", "window", "window", "force", "rebuild", "range",
		"rollback", "edit", "data", "resume", "pretrained", "late", "skip", "challenge", "overrule",
	}
	switch rapid.SampledFrom(actions).Draw(t, "action") {
	case "cron":
		s.call(t, Selection{}, "")
	case "window":
		s.call(t, Selection{Window: s.drawWindow(t)}, "")
	case "force":
		s.call(t, Selection{Window: s.drawWindow(t), Force: true}, "")
	case "rebuild":
		s.call(t, Selection{From: s.drawWindow(t), Force: true}, "")
	case "range":
		s.call(t, Selection{From: s.drawWindow(t), To: s.drawWindow(t), Force: rapid.Bool().Draw(t, "force")}, "")
	case "resume":
		s.resume(t, s.drawWindow(t))
	case "rollback":
		s.rollBack(t)
	case "pretrained":
		s.userPublished = s.publish("other:latest")
	case "edit":
		s.edit(t)
	case "data":
		s.changeData(t)
	case "late":
		s.addLateFile(t)
		s.call(t, Selection{}, "")
	case "skip":
		skip := &job.Skip{By: "ada"}
		s.call(t, Selection{Window: s.drawWindow(t), Skip: skip, Force: rapid.Bool().Draw(t, "force")}, "")
	case "challenge":
		s.challenge(t)
	case "overrule":
		s.overruleChallenger()
	}
}

func (s *story) changeData(t *rapid.T) {
	if rapid.Bool().Draw(t, "is being overwritten") {
		s.tear(s.drawHour(t))
	} else {
		s.land(s.drawHour(t))
	}
}

func (s *story) rollBack(t *rapid.T) {
	hour := s.drawHour(t)
	if hour >= s.scheduleSince && s.publish(id(hour)) {
		s.userPublished = true
	}
}

func (s *story) resume(t *rapid.T, window string) {
	s.resumed[hourOf(job.WindowStart(window))] = true
	force := rapid.Bool().Draw(t, "force")
	from := rapid.SampledFrom([]string{"none", Published, "other:latest"}).Draw(t, "from")
	s.call(t, Selection{Window: window, Force: force}, from)
}

// call runs `hourly` with random settings and faults, and checks the rule during each training and afterwards.
func (s *story) call(t *rapid.T, selection Selection, resume string) {
	s.rules.SkipMissing = rapid.IntRange(0, 2).Draw(t, "skips") == 2
	s.rules.MaxSkips = rapid.IntRange(0, 2).Draw(t, "max skips")
	s.rules.TrainLate = rapid.IntRange(0, 3).Draw(t, "late") < 3
	s.packaged = rapid.IntRange(0, 4).Draw(t, "packaged") == 4 && selection.Skip == nil
	s.retries = rapid.Bool().Draw(t, "retries")
	if rapid.IntRange(0, 2).Draw(t, "dies") == 2 {
		// rapid prefers small numbers, so a multiplicative hash spreads the deaths over all writes.
		s.writesLeft = int(rapid.Uint32().Draw(t, "at write") * 2654435761 % 200)
		s.diesAfter = rapid.Bool().Draw(t, "after it")
	}
	s.train = func(training.Round) ending {
		s.check()
		switch rapid.IntRange(0, 15).Draw(t, "during the training") {
		case 9:
			s.rollBack(t)
			s.check()
		case 10:
			s.changeData(t)
		case 11, 12:
			return scoresLow
		case 13:
			return crashes
		case 14:
			s.addLateFile(t)
		case 15:
			return losesAnExecutor
		}
		return passes
	}
	status, err := s.hourly(selection, resume)
	s.check()
	failure := status.Failure
	if failure != nil && failure.Kind.ExitCode() == api.ExitCluster && failure.Kind != api.FailExecutorLost {
		s.Regexp(unfitParent+"|"+lateRefusal, failure.Message)
	} else if err != nil && !errors.Is(err, errDied) {
		s.Contains([]int{api.ExitUsage, api.ExitMissing}, exitCode(status, err), "%v", err)
	}
	for _, window := range status.Windows {
		s.checkSkip(window)
		isUnfinished := !window.State.Final() && !window.Challenger
		if isUnfinished && window.ID() > windowOf(s.head()) && s.result(hourOf(window.Window)) == nil {
			s.mustTrain[hourOf(window.Window)] = true
		}
	}
}

// edit changes the schedule. If that is refused, the user either begins a new lineage as the error says, or goes back.
func (s *story) edit(t *rapid.T) {
	before := s.rules
	switch rapid.IntRange(0, 2).Draw(t, "key") {
	case 0:
		s.rules.Every.Duration = 3*time.Hour - s.rules.Every.Duration
	case 1:
		s.rules.Start = at(s.drawHour(t))
	case 2:
		s.rules.Timezone = map[string]string{"UTC": "Europe/Berlin", "Europe/Berlin": "UTC"}[s.rules.Timezone]
	}
	_, _, err := s.chain.checkSchedule(s.ctx, s.plan(), s.head(), job.Window{})
	t.Logf("edited to %v, %v, %s: %v", s.rules.Start, s.rules.Every, s.rules.Timezone, err)
	if err == nil {
		// With nothing published any edit is taken, and the models that were rejected before it are of another
		// schedule.
		if s.head() == nil || windowOf(s.head()) == "" {
			s.scheduleSince = hourOf(s.now)
		}
		s.call(t, Selection{}, "")
	} else if rapid.Bool().Draw(t, "begins anew") {
		s.now = at(min(hours, hourOf(s.now)+2))
		s.beginAnew(t, remedyWindow.FindStringSubmatch(err.Error())[1])
	}
	_, change, err := s.chain.checkSchedule(s.ctx, s.plan(), s.head(), job.Window{})
	if err != nil {
		s.rules = before
	} else if s.rules.Timezone != before.Timezone {
		s.scheduleSince = hourOf(s.now)
		t.Logf("the zone has changed: %v", change)
	}
}

// beginAnew follows the remedy of a refused edit, until it is clear whether the new schedule holds.
func (s *story) beginAnew(t *rapid.T, window string) {
	s.resume(t, window)
	s.scheduleSince = hourOf(s.now)
	attempt, err := s.chain.Attempt(s.ctx, window)
	s.NoError(err)
	if attempt != nil && attempt.Decision != nil {
		// The run has died with its decision stored, which any later run would apply.
		s.train = func(training.Round) ending { return passes }
		_, _ = s.hourly(Selection{Window: window}, "none")
		s.check()
	}
}

func (s *story) result(hour int) *Result {
	result, err := s.chain.Result(s.ctx, id(hour))
	s.NoError(err)
	return result
}

// check holds the served model to the package's rule. It goes by the lessons in the model's file, and compares the
// lineage and the results with those.
func (s *story) check() {
	head := s.head()
	defer func() {
		s.last = head
		s.userPublished = false
	}()
	// Windows that the job no longer has need no training.
	maps.DeleteFunc(s.mustTrain, func(hour int, _ bool) bool {
		return hour < hourOf(s.rules.Start) || !NewSchedule(&s.rules).startsAt(at(hour))
	})
	lineage := lineageOf(head)
	if head == nil {
		return
	}
	s.NotNil(lineage)
	_, err := checkpoint.ReadWhole(s.ctx, s.chain.Store, head.Checkpoint)
	s.NoError(err, "the chain cannot go on from the served model")
	s.checkNoneIsPassedOver(head)
	lessons := s.lessonsOf(head.Checkpoint)
	if lineage.End.IsZero() {
		s.Empty(lessons)
		return
	}
	first := len(lessons) - 1
	for first > 0 && lessons[first].From != hourOf(lineage.Start) {
		first--
	}
	s.Equal(hourOf(lineage.Start), lessons[first].From)
	s.Equal(hourOf(lineage.End), lessons[len(lessons)-1].To)
	s.True(first == 0 || lineage.Origin != "", "it has learnt from before its lineage")
	learnt := s.checkLessons(lessons[first:])
	isPromoting := s.isPromotionUnderWay(head)
	for hour := hourOf(lineage.Start); hour < hourOf(lineage.End); hour++ {
		has, known := lineage.Has(at(hour))
		s.True(known)
		s.Equal(learnt[hour], has, "the lineage is wrong about hour %d", hour)
		result := s.result(hour)
		if result == nil || isPromoting {
			continue
		}
		shown := result.CurrentStatus(head).State
		if has {
			s.NotEqual(format.WindowRolledBack, shown, "hour %d is shown as rolled back, and the model has it", hour)
		} else {
			s.NotEqual(format.WindowPublished, shown, "hour %d is shown as published, and the model lacks it", hour)
		}
	}
	s.checkLineageStart(lineage)
}

// checkNoneIsPassedOver fails if the head has moved past a missing or failed hour, unless a user has moved it there.
func (s *story) checkNoneIsPassedOver(head *format.Manifest) {
	start := lineageOf(head).Start
	for hour := range s.mustTrain {
		isPassed := id(hour) < windowOf(head)
		isLeftByUser := s.userPublished || s.resumed[hourOf(start)] && start.After(at(hour))
		if s.result(hour) != nil || isPassed && isLeftByUser {
			delete(s.mustTrain, hour)
		} else {
			s.False(isPassed, "hour %d was missing or failed, and has been passed over", hour)
		}
	}
}

// checkLineageStart fails if the lineage has dropped accepted hours by a cold start that no user has asked for.
func (s *story) checkLineageStart(lineage *format.Lineage) {
	before := lineageOf(s.last)
	start := hourOf(lineage.Start)
	if before == nil || before.End.IsZero() || s.userPublished || s.resumed[start] || lineage.Origin != "" {
		return
	}
	resumed := slices.Collect(maps.Keys(s.resumed))
	for hour := hourOf(before.Start); hour < start; hour++ {
		result := s.result(hour)
		if result != nil && result.CurrentStatus(s.last).State.Accepted() {
			wasAskedFor := slices.ContainsFunc(resumed, func(h int) bool { return hour < h && h <= start })
			s.True(wasAskedFor, "the lineage has lost hour %d by beginning anew", hour)
		}
	}
}

// checkLessons checks that no rows were repeated or read half written. It returns the hours that the lessons cover.
func (s *story) checkLessons(lessons []lesson) map[int]bool {
	learnt := map[int]bool{}
	read := map[string]bool{}
	for i, l := range lessons {
		for _, name := range l.Names {
			s.False(read[name], "%s was trained twice", name)
			read[name] = true
		}
		if i > 0 {
			s.GreaterOrEqual(l.From, lessons[i-1].To, "rows are repeated")
			s.Equal(lessons[i-1].Offset, l.Offset, "the partitions have shifted")
		}
		for hour, files := range l.Files {
			s.Equal(2, files, "hour %d was read while it was written", hour)
			s.Less(hour-l.Offset, l.To)
			// A partition that an earlier window went without comes late as a whole.
			s.True(l.From <= hour-l.Offset || learnt[hour-l.Offset] && !hasPartition(lessons[:i], hour))
		}
		if len(l.Files) < l.To-l.From {
			result := s.result(l.From)
			if result != nil && result.Run == l.Run && result.Model != nil {
				s.Regexp("goes without 1 partition|seems to have 1 partition", result.Warnings)
			}
		}
		for hour := l.From; hour < l.To; hour++ {
			learnt[hour] = true
		}
	}
	return learnt
}

// recover checks that nothing which has happened keeps the chain from going on, or from being rebuilt whole.
func (s *story) recover() {
	s.now = s.now.Add(3 * time.Hour)
	s.packaged = false
	s.rules.SkipMissing = false
	s.rules.TrainLate = false
	s.train = func(training.Round) ending { return passes }
	for hour := range hourOf(s.now) + 1 {
		s.land(hour)
	}
	status, err := s.hourly(Selection{}, "")
	s.NoError(err)
	s.check()
	s.Contains([]int{0, api.ExitRejected}, status.ExitCode())
	lineage := *lineageOf(s.head())
	s.Less(s.now.Sub(lineage.End), s.rules.Every.Duration)

	stored, _, err := s.chain.checkSchedule(s.ctx, s.plan(), s.head(), job.Window{})
	s.NoError(err)
	status, err = s.hourly(Selection{From: stored.first().ID(), Force: true}, "")
	s.NoError(err)
	s.check()
	if status.Failure != nil {
		s.Regexp(unfitParent, status.Failure.Message)
		return
	}
	for _, gap := range lineageOf(s.head()).Gaps {
		for hour := max(hourOf(gap.Start), hourOf(stored.first().Start)); hour < hourOf(gap.End); hour++ {
			result := s.result(hourOf(stored.schedule().At(at(hour)).Start))
			s.NotEmpty(result.SkippedBy, "the rebuilt model lacks hour %d, which no user has skipped", hour)
		}
	}
}
