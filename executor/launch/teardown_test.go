package launch

import (
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/job"
)

func TestTheTeardownPatchesKeepToTheirVersionsAndSwitch(t *testing.T) {
	require.Contains(t, runPythonTests(t, "test_teardown"), "Ran 4 tests")
}

// The preloader patches libc before any rank exists, so the variable must not be among those that come with a rank.
func TestTheTeardownSwitchReachesThePreloader(t *testing.T) {
	const name = "TORCHWICK_TEARDOWN_PATCHES"
	config := Config{Work: job.Work{Env: map[string]string{name: "0"}}}
	require.Equal(t, "0", baseEnv(config)[name])
}
