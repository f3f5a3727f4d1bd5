package gang

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/api"
)

func failedWith(kind api.FailureKind) failedAttempt {
	return failedAttempt{cause: &api.Failure{Kind: kind, Scope: kind.Scope(), Step: 7}}
}

// restartsUntilVerdict repeats a failure, and counts the restarts that the policy allows, up to 100.
func restartsUntilVerdict(policy *restartPolicy, kind api.FailureKind) int {
	restarts := 0
	for restarts < 100 && policy.verdict(failedWith(kind)) == "" {
		policy.charge(failedWith(kind))
		restarts++
	}
	return restarts
}

func TestEachKindOfFailureGetsItsNumberOfRestarts(t *testing.T) {
	for kind, want := range map[api.FailureKind]struct{ allowed, charged int }{
		api.FailExecutorLost: {3, 3},
		api.FailHang:         {3, 3},
		api.FailException:    {3, 3},
		api.FailPreempted:    {maxPreemptions - 1, 0},
		api.FailDamaged:      {100, 0},
		api.FailPosition:     {100, 0},
		api.FailEnvironment:  {0, 0},
		api.FailCheckpoint:   {0, 0},
		api.FailStore:        {0, 0},
		api.FailInput:        {0, 0},
	} {
		policy := &restartPolicy{maxRestarts: 3}
		require.Equal(t, want.allowed, restartsUntilVerdict(policy, kind), kind)
		require.Equal(t, want.charged, policy.restarts, kind)
	}
}

func TestACommitRenewsThePreemptionsAndARoundTheBudget(t *testing.T) {
	policy := &restartPolicy{maxRestarts: 2}
	restartsUntilVerdict(policy, api.FailHang)
	restartsUntilVerdict(policy, api.FailPreempted)
	policy.committed()
	require.Equal(t, maxPreemptions-1, restartsUntilVerdict(policy, api.FailPreempted))
	require.Zero(t, restartsUntilVerdict(policy, api.FailHang))
	policy.newRound()
	require.Equal(t, 2, restartsUntilVerdict(policy, api.FailHang))
	require.Equal(t, 2, policy.earlierRestarts)
}

func TestAScriptsOwnErrorIsRetriedOnlyIfItMayPass(t *testing.T) {
	for name, c := range map[string]struct {
		policy  restartPolicy
		failed  failedAttempt
		retried bool
	}{
		"before the first step": {restartPolicy{countsSteps: true}, failedAttempt{startStep: 7}, false},
		"after a step":          {restartPolicy{countsSteps: true}, failedAttempt{startStep: 6}, true},
		"in a later attempt":    {restartPolicy{countsSteps: true, stepped: true}, failedAttempt{startStep: 7}, true},
		"in a plain command":    {restartPolicy{}, failedAttempt{startStep: 7}, true},
		"twice at one step":     {restartPolicy{countsSteps: true}, failedAttempt{repeated: true}, false},
	} {
		c.policy.maxRestarts = 3
		c.failed.cause = failedWith(api.FailException).cause
		require.Empty(t, c.policy.verdict(c.failed), "%s, but secondary", name)
		c.failed.scriptError = true
		require.Equal(t, c.retried, c.policy.verdict(c.failed) == "", name)
	}
}

func TestOnlyTheRestartsWithinTheWindowCount(t *testing.T) {
	policy := &restartPolicy{maxRestarts: 2, window: time.Hour}
	failed := failedWith(api.FailHang)
	for range 100 {
		failed.at = failed.at.Add(31 * time.Minute)
		require.Empty(t, policy.verdict(failed))
		policy.charge(failed)
	}
	failed.at = failed.at.Add(time.Minute)
	require.Contains(t, policy.verdict(failed), "restart_window")
	require.Len(t, policy.times, 2)
}
