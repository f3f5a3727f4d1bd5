package gang

import (
	"slices"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
)

// lateLosses holds the lost executors that an elastic gang has gone on without before the cluster could say why they
// went. Each is put on record once that is known, or will not be.
type lateLosses struct {
	step *step
	// patience is how long the cluster's reason is waited for.
	patience time.Duration
	list     []lateLoss
}

type lateLoss struct {
	sparkExecutor string
	failure       *api.Failure
	since         time.Time
	isExplained   bool
}

func (l *lateLosses) add(failure *failureReport) {
	l.list = append(l.list, lateLoss{sparkExecutor: failure.unexplained, failure: failure.loss, since: l.step.now})
}

func (l *lateLosses) explain(sparkExecutor string, reason diagnose.Loss) {
	for i, late := range l.list {
		if late.sparkExecutor == sparkExecutor {
			l.list[i].failure = reason.Failure(*late.failure.Executor, late.failure.Host)
			l.list[i].failure.Step = late.failure.Step
			l.list[i].isExplained = true
		}
	}
}

// takeDue returns the losses that wait no longer. With isEnding, that is all of them.
func (l *lateLosses) takeDue(isEnding bool) (due []lateLoss) {
	l.list = slices.DeleteFunc(l.list, func(late lateLoss) bool {
		isDue := isEnding || late.isExplained || l.step.since(late.since) > l.patience
		if isDue {
			due = append(due, late)
		}
		return isDue
	})
	return due
}
