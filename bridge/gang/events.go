package gang

import (
	"cmp"

	"torchwick/bridge/api"
	"torchwick/bridge/diagnose"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
	"torchwick/bridge/training"
)

// Event is something that happened.
type Event interface{ isEvent() }

type (
	// Tick lets time limits take effect.
	Tick struct{}
	// Reported brings an agent's report.
	Reported struct{ Report protocol.Report }
	// ExecutorRemoved says that the cluster has lost one of its executors.
	ExecutorRemoved struct {
		SparkExecutor string
		// Reason is the cluster's own text. It is shown to users, and nothing is decided by it.
		Reason string
		// Loss is what the reason means. If it is zero, this is an ordinary loss.
		Loss diagnose.Loss
	}
	// Committed is the outcome of a Commit that took place.
	Committed struct {
		Checkpoint format.Checkpoint
		// WhyFixed says why no gang of another size can start from it, or is empty.
		WhyFixed string
	}
	// CommitFailed is the outcome of a Commit that returned an error. The commit may have taken place all the same.
	CommitFailed struct {
		Group int
		Err   error
	}
	// Retired is the outcome of a Retire. Kept says that the checkpoint is pinned, or could not be removed.
	Retired struct {
		Checkpoint format.Checkpoint
		Kept       bool
	}
	// Dump is a user's request for the ranks' stacks.
	Dump struct{}
	// Kill is a user's request to stop the run.
	Kill struct{}
	// Abort ends the run for a reason outside the training.
	Abort struct{ Failure *api.Failure }
	// Begin starts a round.
	Begin struct{ Round training.Round }
	// Finish ends a run of several rounds after its last.
	Finish struct{}
)

func (e ExecutorRemoved) loss() diagnose.Loss { return cmp.Or(e.Loss, diagnose.LostBecause(e.Reason)) }

// Effect is something to do.
type Effect interface{ isEffect() }

type (
	// Assign says that these executors' assignments have changed.
	Assign struct{ Executors []int }
	// Commit makes a staged save a checkpoint. It is answered by Committed or CommitFailed.
	Commit struct{ Draft training.Draft }
	// Retire removes a checkpoint that is no longer needed. It is answered by Retired.
	Retire struct{ Checkpoint format.Checkpoint }
	// Inspect looks for the other checkpoints that share the damage of this one.
	Inspect struct{ Checkpoint format.Checkpoint }
	// Discard removes what is left of an upload in staging.
	Discard struct{ Upload string }
	// Replace asks the cluster for another executor in place of this one.
	Replace struct{ SparkExecutor string }
	// Avoid asks the cluster to place no more executors on these hosts. The list replaces any earlier one.
	Avoid struct{ Hosts []string }
	// Say adds a line to the run's log.
	Say struct {
		Stream api.Stream
		Text   string
	}
	// Trained says that one of several rounds has ended well, and the agents wait for the next.
	Trained struct{ Training training.Result }
	// SaveStatus says that the status should be stored now.
	SaveStatus struct{}
)

func (Tick) isEvent()            {}
func (Reported) isEvent()        {}
func (ExecutorRemoved) isEvent() {}
func (Committed) isEvent()       {}
func (CommitFailed) isEvent()    {}
func (Retired) isEvent()         {}
func (Dump) isEvent()            {}
func (Kill) isEvent()            {}
func (Begin) isEvent()           {}
func (Finish) isEvent()          {}
func (Abort) isEvent()           {}

func (Assign) isEffect()     {}
func (Commit) isEffect()     {}
func (Retire) isEffect()     {}
func (Inspect) isEffect()    {}
func (Discard) isEffect()    {}
func (Replace) isEffect()    {}
func (Avoid) isEffect()      {}
func (Say) isEffect()        {}
func (Trained) isEffect()    {}
func (SaveStatus) isEffect() {}
