package api

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// The exit codes, beside 0 and 128 plus a signal's number.
const (
	ExitTraining = 1
	ExitUsage    = 2
	ExitCluster  = 3
	ExitMissing  = 4
	ExitRejected = 5
	ExitHeld     = 6
	ExitKilled   = 143
)

// FailureKind classifies a Failure.
type FailureKind string

// Failures of the training.
const (
	FailException   FailureKind = "exception"
	FailExit        FailureKind = "exit"
	FailSignal      FailureKind = "signal"
	FailHang        FailureKind = "hang"
	FailUneven      FailureKind = "uneven_steps"
	FailOutOfMemory FailureKind = "out_of_memory"
	FailCheckpoint  FailureKind = "checkpoint"
	FailNoProgress  FailureKind = "no_progress"
	// FailPosition is a restart that would lose or repeat rows. The training then starts again.
	FailPosition FailureKind = "position"
	// FailOutput is an output that the script has left empty, or in a state that makes no table.
	FailOutput FailureKind = "output"
)

// Failures of the cluster or the store.
const (
	FailExecutorLost FailureKind = "executor_lost"
	FailPreempted    FailureKind = "preempted"
	FailDriverLost   FailureKind = "driver_lost"
	FailStartTimeout FailureKind = "start_timeout"
	FailEnvironment  FailureKind = "environment"
	FailVersions     FailureKind = "versions"
	FailDevice       FailureKind = "device"
	FailMPI          FailureKind = "mpi"
	FailSpark        FailureKind = "spark"
	FailStore        FailureKind = "store"
	FailInput        FailureKind = "input"
	FailDamaged      FailureKind = "damaged_checkpoint"
)

// Failures with exit codes of their own.
const (
	FailMissing  FailureKind = "missing_input"
	FailRejected FailureKind = "rejected"
	FailHeld     FailureKind = "held"
)

// ExitCode is the result of a run that this kind of failure ended.
func (k FailureKind) ExitCode() int {
	switch k {
	case FailException, FailExit, FailSignal, FailHang, FailUneven, FailOutOfMemory, FailCheckpoint, FailNoProgress,
		FailPosition, FailOutput:
		return ExitTraining
	case FailMissing:
		return ExitMissing
	case FailRejected:
		return ExitRejected
	case FailHeld:
		return ExitHeld
	default:
		return ExitCluster
	}
}

// Scope says what a failure is a fault of, and so what may mend it.
type Scope string

// The scopes.
const (
	// ScopeScript is mended, if at all, by starting the ranks again.
	ScopeScript Scope = "script"
	// ScopeNode is mended by another container.
	ScopeNode Scope = "node"
	// ScopeStore is mended by another checkpoint, or by whoever runs the store.
	ScopeStore Scope = "store"
	// ScopeJob would come again wherever the job ran.
	ScopeJob Scope = "job"
)

// Scope is what this kind of failure is a fault of, unless more is known.
func (k FailureKind) Scope() Scope {
	switch k {
	case FailException, FailExit, FailSignal, FailHang, FailUneven, FailOutOfMemory, FailNoProgress, FailPosition,
		FailOutput:
		return ScopeScript
	case FailExecutorLost, FailPreempted, FailDriverLost, FailDevice, FailMPI:
		return ScopeNode
	case FailStore, FailDamaged:
		return ScopeStore
	default:
		return ScopeJob
	}
}

// AskDoctor is how a remedy names the command that checks a cluster.
const AskDoctor = "`torchwick doctor --cluster`"

// Failure is the root cause of a failed attempt or run.
type Failure struct {
	Kind     FailureKind `json:"kind"`
	Scope    Scope       `json:"scope,omitempty"`
	Executor *int        `json:"executor,omitempty"`
	Host     string      `json:"host,omitempty"`
	Rank     *int        `json:"rank,omitempty"`
	Step     int64       `json:"step"`
	Message  string      `json:"message"`
	// Detail is the traceback, the stack or the last output.
	Detail string `json:"detail,omitempty"`
	// Cause says what a known error means.
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
	// Verdict says why no further attempt was made.
	Verdict string `json:"verdict,omitempty"`
	// Origin is the exception's type and the line that raised it. It shows when a restart has met the same one again.
	Origin string `json:"origin,omitempty"`
	// Line is the innermost line of the user's own code in the traceback, for an error that has ended the run.
	Line string `json:"line,omitempty"`
	// IsDiskFull is true, within an agent, if the executor's own disk had no room.
	IsDiskFull bool `json:"-"`
}

// Error makes a Failure usable as an error that keeps its kind and remedy.
func (f *Failure) Error() string {
	text := f.Message
	for _, more := range []string{f.Cause, f.Remedy} {
		if more != "" {
			text += "\n  " + more
		}
	}
	return text
}

// Explain is the failure with its detail. The cause comes last, because the end of the output is what users see.
func (f *Failure) Explain() string {
	if f.Detail == "" {
		return f.Error()
	}
	return strings.TrimRight(f.Detail, "\n") + "\n" + f.Error()
}

// AsFailure returns the Failure in err, or else one of the given kind.
func AsFailure(err error, kind FailureKind) *Failure {
	var failure *Failure
	if errors.As(err, &failure) {
		return failure
	}
	return &Failure{Kind: kind, Message: err.Error(), IsDiskFull: IsDiskFull(err)}
}

// IsDiskFull reports whether a write to a local file has found no room.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// UsageError is bad input, found before anything was started.
type UsageError struct{ error }

// Usagef makes a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Unwrap returns the cause.
func (e UsageError) Unwrap() error { return e.error }
