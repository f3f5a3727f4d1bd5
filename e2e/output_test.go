package e2e

import (
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

func (s *sandbox) peakMemory(pid int) uint64 {
	process, err := procfs.NewProc(pid)
	s.NoError(err)
	status, err := process.NewStatus()
	s.NoError(err)
	return status.VmHWM
}

func TestLongAnyOutputIsBytesAndBounded(t *testing.T) {
	s := parallelSandbox(t)
	s.binary = shippedBinary()
	s.write("noisy.py", `
import os, sys, time
os.write(1, b"bad \xff\xfe bytes\n")
for i in range(100_001):
    sys.stderr.write(f"\r{i / 1000}%")
sys.stderr.write("\n")
sys.stdout.write("y" * 100_000_000 + "\n")
print("before the flood")
time.sleep(1)
for _ in range(200):
    sys.stdout.write(("flood " * 40 + "\n") * 4000)
print("after the flood")
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
`)
	// The flood is filtered out here, not by the product, to keep this process small.
	c := s.exec("bash", "-o", "pipefail", "-c", `"$@" 2>&1 | grep --line-buffered -av 'flood flood'`, "-",
		s.binary, "submit", "--store", s.store, "--set", "python.preload=false", "noisy.py", s.gate())
	c.await("after the flood")
	status := s.status()
	s.Less(s.peakMemory(status.Executors[0].PID), uint64(100<<20), "the agent")
	s.Less(s.peakMemory(status.Driver.PID), uint64(150<<20), "the driver")
	s.open()
	c.exits(0).says("[rank 0] bad \xff\xfe bytes\n", "[rank 0] 100.0%\n", "yyy [99934464 more bytes cut]\n")
	s.Less(strings.Count(c.output(), "%\n"), 100)
	s.exec("bash", "-o", "pipefail", "-c", `"$@" | grep -av 'flood flood'`, "-", s.binary, "logs", "--store", s.store).
		exits(0).says("bad \xff\xfe bytes", "after the flood")
}
