package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"torchwick/bridge/api"
)

// statesAreResharded runs the property test of resharding with that Python.
func (s *sandbox) statesAreResharded(python, worldSizes, seeds string) {
	s.setenv("PYTHONPATH="+filepath.Join(root, "executor", "sdk"), "OMP_NUM_THREADS=1")
	s.exec(python, "-B", "test_resharding.py", filepath.Join(s.top, "states"), worldSizes, seeds).exits(0).
		says("all states were resharded")
}

func TestLongShardedStateLoadsAtAnotherWorldSize(t *testing.T) {
	parallelSandbox(t).statesAreResharded("python", "2,4", "2")
}

func TestLongShardedStateLoadsAtEveryWorldSize(t *testing.T) {
	parallelSandbox(t).statesAreResharded("python", "1,2,3,4", "10")
}

func TestLongShardedStateLoadsAtEveryWorldSizeOnTheOldestTorch(t *testing.T) {
	parallelSandbox(t).statesAreResharded(filepath.Join(root, ".tools", "oldest", "bin", "python"), "1,2,3,4", "4")
}

// filesByRank saves a file of 1 MiB from each rank, twice. Given a checkpoint, it reads its own file, and the lead has
// another program read the other's.
const filesByRank = `
import subprocess
folder = torchwick.load_folder()
for version in () if folder else (1, 2):
    with torchwick.checkpoint() as target:
        (target / f"{rank}.bin").write_bytes(bytes([version, rank]) * (1 << 19))
    torchwick.load_folder()
if folder:
    version = (folder / f"{rank}.bin").read_bytes()[0]
    other = folder / f"{1 - rank}.bin"
    assert other.stat().st_size == 1 << 20 and other.stat().st_blocks == 0
    if rank == 0:
        assert subprocess.check_output(["cat", other]) == bytes([version, 1]) * (1 << 19)
    print("has version", version)
`

func TestAnotherExecutorsFileIsFetchedWhenItIsOpened(t *testing.T) {
	s := parallelSandbox(t)
	s.sdkScript("--num-executors 2", filesByRank).exits(0)
	const onDemand = "--resume --set checkpoints.fetch=needed"
	damaged := filepath.Join(s.lastCheckpoint().URI, "1.bin")
	s.sdkScript(onDemand+" --num-executors 2", filesByRank).exits(0).
		says("[rank 0] has version 2", "[rank 1] has version 2")
	// The file's arrival was not taken for a save.
	s.Empty(s.status().Checkpoints)

	// In another gang no file is fetched before the start, so it is the script that runs into the damage.
	s.NoError(os.WriteFile(damaged, make([]byte, 1<<20), 0o600))
	const readsBoth = `print("has", [(torchwick.load_folder() / f"{n}.bin").read_bytes()[:2].hex() for n in (0, 1)])`
	c := s.sdkScript(onDemand+" --num-executors 3", readsBoth).exits(0).says("[rank 2] has ['0100', '0101']")
	s.NotContains(c.output(), "'0000'")
	s.Contains(s.recoveredFrom(api.FailDamaged)[0].Message, "1.bin")
}

// tar does not wait for a placeholder, so a rank fetches them all before it starts a shell. A command gets none.
func TestLongTarReadsEveryExecutorsFiles(t *testing.T) {
	s := parallelSandbox(t)
	const job = "--name job --num-executors 2 --resume"
	s.sdkScript(job, filesByRank).exits(0)
	s.write("count", `#!/bin/sh
tar -C "$TORCHWICK_CHECKPOINT_DIR" -cf - 0.bin 1.bin | tar -xOf - | tr -d '\0' | wc -c`)
	s.NoError(os.Chmod(filepath.Join(s.dir, "count"), 0o700))
	s.write("system.py", "import os\nos.system('./count')")
	s.write("run.py", "import subprocess\nsubprocess.run(['./count'])")
	for _, work := range []string{"system.py", "run.py", "--no-python ./count"} {
		s.submit(job, work).exits(0).says("[rank 0] 1572864", "[rank 1] 1572864")
	}
}

func TestLongAnExecutorFetchesOnlyItsRanksRows(t *testing.T) {
	plainLanes.enter(t)
	for name, job := range map[string]string{"plain": "", "incremental": "--set checkpoints.incremental=true"} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.submit(job, "--name state --num-executors 2 big_shards.py save state").exits(0)
			s.submit(job, "--name state --resume --num-executors 3 big_shards.py load state").exits(0).
				says("[rank 0] has 0.4 of", "[rank 1] has 0.4 of", "[rank 2] has 0.4 of")

			s.submit(job, "--name dcp --num-executors 2 --nproc-per-node 2 big_shards.py save dcp").exits(0)
			s.submit(job, "--name dcp --resume --num-executors 2 big_shards.py load dcp").exits(0).
				says("[rank 0] has 0.5 of", "[rank 1] has 0.5 of")
		})
	}
}
