//go:build full

package e2e

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
)

// withOldest is the flag for the Python that has torch 2.1, Horovod and MPICH.
func (s *sandbox) withOldest() string {
	oldest, err := filepath.EvalSymlinks(filepath.Join(root, ".tools", "oldest"))
	s.NoError(err, "run scripts/setup oldest")
	return "--set python.interpreter=" + filepath.Join(oldest, "bin", "python")
}

const twoByTwo = "--set recovery.hang_timeout=1m --set launcher=mpi --num-executors 2 --nproc-per-node 2"

func (c *command) summed() *command {
	c.s.t.Helper()
	return c.says(
		"[rank 0] sum 6 on executor 0 of 2",
		"[rank 1] sum 6 on executor 0 of 2",
		"[rank 3] sum 6 on executor 1 of 2",
	)
}

// onEachMPI runs a test with MPICH and with Open MPI, and gives it the flags for mpi_sum.py.
func onEachMPI(t *testing.T, test func(s *sandbox, job []string)) {
	plainLanes.enter(t)
	for _, implementation := range []string{"MPICH", "Open MPI"} {
		t.Run(implementation, func(t *testing.T) {
			s := newSandbox(t)
			job := words("--name mpi", twoByTwo, withoutTorch)
			if implementation == "MPICH" {
				job = words(job, s.withOldest())
			} else {
				// Its daemons do not use loopback.
				s.inNamespaces()
			}
			test(s, job)
			s.Contains(s.status().Executors[1].Inventory.Versions["mpi"], implementation)
		})
	}
}

// When one rank fails, MPI ends all the others too.
func TestLongUnderMPITheRankThatFailedFirstIsNamed(t *testing.T) {
	onEachMPI(t, func(s *sandbox, job []string) {
		s.submit(job, "--no-python python mpi_sum.py").exits(0).summed()
		c := s.submit(job, "mpi_sum.py kill raise")
		c.failsWith(api.FailException)
		s.Regexp(`rank 3 on \S+ raised ValueError: bad batch\n  Fix the error at .*\n$`, c.summed().output())
		killed := s.recoveredFrom(api.FailSignal)[0]
		s.Equal(3, *killed.Rank)
		s.Contains(killed.Message, "SIGKILL")
	})
}

// Ranks that wait inside MPI spin, so a hang keeps every core busy until its timeout.
func TestLongUnderMPIAnAbortAndAHangAreNamed(t *testing.T) {
	onEachMPI(t, func(s *sandbox, job []string) {
		c := s.submit(job, "--max-restarts 0 mpi_sum.py abort").exits(1)
		s.Regexp(`rank 3 on \S+ (exited with status 7|raised MPI_Abort\(7\))\n$`, c.output())

		s.submit(job, "--set recovery.hang_timeout=10s mpi_sum.py stuck").exits(0)
		hang := s.recoveredFrom(api.FailHang)[0]
		s.Equal(3, *hang.Rank)
		s.Regexp(`mpi_sum.py:\d+ in <module>.* ranks 0, 1, 2`, hang.Message)
	})
}

func horovodExample() []string {
	return []string{"-f", filepath.Join(root, "examples", "horovod", "job.yaml")}
}

func TestLongHorovodRecoversFromARankAndAnExecutor(t *testing.T) {
	s := parallelSandbox(t)
	endless := []string{"--set", `args=[--steps, 1000000, --out, "{checkpoint_dir}"]`}
	c := s.submit(horovodExample(), s.withOldest(), endless)
	status := c.awaitTraining(0)
	s.Equal(status.Executors[1].PID, s.ancestor(status.Executors[1].Ranks[0].PID, " agent"))
	s.signal(status.Executors[1].Ranks[0].PID, syscall.SIGKILL)
	status = c.awaitTraining(1)
	s.Equal(2, *status.Recovered[0].Rank)
	s.signal(status.Executors[1].PID, syscall.SIGKILL)
	s.Equal(api.FailExecutorLost, c.awaitTraining(2).Recovered[1].Kind)
	s.run("kill")
	s.Equal(8, strings.Count(c.exits(143).stdout(), "continuing after step"))
}
