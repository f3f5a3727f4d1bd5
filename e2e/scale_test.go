//go:build full

package e2e

import (
	"path/filepath"
	"testing"

	"torchwick/bridge/api"
	"torchwick/e2e/swarm"
)

// The times are the benchmark's business. This test takes no lane, so it runs before those that do:
// a thousand hosts' heartbeats come from one process, which must not compete with JVMs for the cores.
func TestLongTheDriverHoldsAThousandAgents(t *testing.T) {
	newSandbox(t).driverHolds(1000)
}

func TestLongTheDriverHoldsAHundredAgents(t *testing.T) {
	parallelSandbox(t).driverHolds(100)
}

// driverHolds runs a real driver against simulated agents of eight ranks each. The middle agent loses a rank.
func (s *sandbox) driverHolds(agents int) {
	load := filepath.Join(s.top, "load")
	build("0", "-o", load, "./e2e/swarm/load")
	paths := []string{load, "-binary", shippedBinary(), "-dir", s.top, "-store", s.store}
	var result swarm.Result
	s.execWithin(waitLimit, words(paths, "-training 3s -agents", agents)...).exits(0).decode(&result)
	s.Equal(map[api.FailureKind]int{api.FailSignal: 1}, result.Status.Causes)
	s.Equal(agents/2*8, *result.Status.Recovered[0].Rank)
	s.Less(result.DriverBytes, uint64(300e6))
}
