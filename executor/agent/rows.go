package agent

import (
	"fmt"
	"sync"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/protocol"
	"torchwick/executor/passes"
)

// startOverFailure makes the driver give up this training's checkpoints, and train again from the beginning.
func startOverFailure(checkpointID, why string) *api.Failure {
	const text = "going on from checkpoint %s would lose or repeat rows, so the training starts again: %s"
	return &api.Failure{Kind: api.FailPosition, Message: fmt.Sprintf(text, checkpointID, why)}
}

// rowCheck keeps a rank from counting as a success, or as an ordinary crash, when it has missed rows.
type rowCheck struct {
	status func(local int) passes.Status
	// checkpointID names the checkpoint that the ranks have started from.
	checkpointID string
	note         func(format string, args ...any)
	noted        sync.Once
}

// check returns the failure of the first rank that has missed rows, or nil.
func (c *rowCheck) check(ranks []protocol.RankReport, resumes bool) *api.Failure {
	for local, rank := range ranks {
		status := c.status(local)
		exitedCleanly := rank.Exit.Clean() && !rank.Terminated
		hasRaised := rank.Exception != nil && !diagnose.IsSecondary(rank)
		switch {
		case exitedCleanly && status.Error != "":
			const text = "torchwick.batches raised in rank %d, and the script went on without those rows: %s"
			return &api.Failure{
				Kind:    api.FailInput,
				Rank:    new(rank.Rank),
				Message: fmt.Sprintf(text, rank.Rank, status.Error),
				Remedy:  "Mend the data or the call, and do not catch this error.",
			}
		case diagnose.Failing(rank) && status.Conflict != "":
			return &api.Failure{Kind: api.FailInput, Rank: new(rank.Rank), Message: status.Conflict}
		case exitedCleanly && status.Missing != "" && resumes:
			return startOverFailure(c.checkpointID, status.Missing)
		case exitedCleanly && status.Missing != "" && rank.Rank == 0:
			c.noted.Do(func() { c.note("rows may have been left out: %s", status.Missing) })
		case hasRaised && status.EmptyPass != "" && status.Error == "" && resumes:
			const text = "rank %d raised %s after the pass %s came back empty"
			why := fmt.Sprintf(text, rank.Rank, rank.Exception.Summary, status.EmptyPass)
			return startOverFailure(c.checkpointID, why)
		}
	}
	return nil
}
