package launch

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"torchwick/bridge/job"
)

// workerOnly lists the variables that Spark sets for its own Python workers. Ranks must not inherit them.
var workerOnly = []string{
	"PYTHON_WORKER_FACTORY_SECRET", "PYTHON_WORKER_FACTORY_PORT", "PYSPARK_GATEWAY_SECRET", "PYSPARK_GATEWAY_PORT",
	"_SPARK_AUTH_SECRET", "PYTHONHASHSEED",
}

// baseEnv is the variables that all ranks of all attempts have in common. The preloader imports torch under these.
func baseEnv(c Config) map[string]string {
	env := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if !slices.Contains(workerOnly, name) {
			env[name] = value
		}
	}
	maps.Copy(env, c.Account)
	// A large table's gradient is allocated anew in every step, and with huge pages that takes far fewer page faults.
	env["GLIBC_TUNABLES"] = cmp.Or(env["GLIBC_TUNABLES"], "glibc.malloc.hugetlb=1")
	threads := strconv.Itoa(c.Work.Threads)
	for _, name := range []string{"MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"} {
		delete(env, name) // Each would override OMP_NUM_THREADS.
	}
	maps.Copy(env, map[string]string{
		"OMP_NUM_THREADS":                 threads,
		"PYTHONUNBUFFERED":                "1",
		"TMPDIR":                          c.TempDir,
		"PWD":                             c.CodeDir,
		"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
		"TORCHWICK_RUN":                   c.Run,
		"TORCHWICK_EXECUTOR":              strconv.Itoa(c.Executor),
		"TORCHWICK_CHECKPOINT_DIR":        c.CheckpointDir,
	})
	env["TORCHWICK_PARENT_DIR"] = ""
	if c.Work.UsesParent {
		env["TORCHWICK_PARENT_DIR"] = c.ParentDir
	}
	if c.Work.ChecksWeights {
		env["TORCHWICK_CHECK_WEIGHTS"] = "1"
	}
	maps.Copy(env, c.Devices.Env())
	if c.Work.ReadsData {
		// The one thread that importing pyarrow starts would rule out forking.
		env["JE_ARROW_MALLOC_CONF"] = "background_thread:false"
	}
	for name, value := range c.Work.Env {
		env[name] = c.expand(value, nil)
	}
	c.addSDK(env)
	return env
}

func (c Config) sdkDir() string { return filepath.Join(filepath.Dir(c.Dir), "sdk") }

func (c Config) rankTableFile() string { return filepath.Join(c.TempDir, "rank_table.json") }

// addSDK puts the agent's copy of the SDK before any installed one, which may speak another version of the protocol.
func (c Config) addSDK(env map[string]string) {
	env["PYTHONPATH"] = strings.TrimSuffix(c.sdkDir()+":"+env["PYTHONPATH"], ":")
}

func (c Config) expand(text string, more map[string]string) string {
	values := map[string]string{
		job.PlaceholderCheckpointDir: c.CheckpointDir,
		job.PlaceholderParentDir:     c.ParentDir,
		job.PlaceholderExecutor:      strconv.Itoa(c.Executor),
		job.PlaceholderRun:           c.Run,
	}
	maps.Copy(values, more)
	return job.Expand(text, func(word string) string { return values[word] })
}

func (c Config) expandAll(texts []string, more map[string]string) []string {
	expanded := make([]string, len(texts))
	for i, text := range texts {
		expanded[i] = c.expand(text, more)
	}
	return expanded
}

// rankEnv is torchrun's environment for one rank of one attempt.
func (c Config) rankEnv(r Rank) map[string]string {
	a := r.Assignment
	localRank := r.LocalRank
	networkInterface := r.Network.Interface
	rank := strconv.Itoa(a.GroupRank*c.Work.Ranks + localRank)
	world := strconv.Itoa(a.GroupSize * c.Work.Ranks)
	env := map[string]string{
		"RANK":             rank,
		"ROLE_RANK":        rank,
		"LOCAL_RANK":       strconv.Itoa(localRank),
		"GROUP_RANK":       strconv.Itoa(a.GroupRank),
		"WORLD_SIZE":       world,
		"ROLE_WORLD_SIZE":  world,
		"LOCAL_WORLD_SIZE": strconv.Itoa(c.Work.Ranks),
		"GROUP_WORLD_SIZE": strconv.Itoa(a.GroupSize),
		"ROLE_NAME":        "default",
		"MASTER_ADDR":      a.Master.Addr,
		"MASTER_PORT":      strconv.Itoa(a.Master.Port),

		"TORCHELASTIC_RESTART_COUNT": strconv.Itoa(a.Restarts),
		"TORCHELASTIC_MAX_RESTARTS":  strconv.Itoa(c.MaxRestarts),
		"TORCHELASTIC_RUN_ID":        c.Run,
		"TORCHELASTIC_ERROR_FILE":    c.TempDir + "/error-" + strconv.Itoa(a.Attempt) + "-" + rank + ".json",
		// Rank 0 hosts the rendezvous store, which under torchrun its agent would.
		"TORCHELASTIC_USE_AGENT_STORE": "False",

		"TORCHWICK_START":  string(a.Start),
		"TORCHWICK_AGENT":  r.Socket,
		"TORCHWICK_WINDOW": a.Window.ID(),
		"TORCHWICK_DATA":   "",
		// The SDK reads its rank from here, because a rank's workers may overwrite RANK for a group of their own.
		"TORCHWICK_PLACE": strings.Join([]string{strconv.Itoa(localRank), rank, world}, " "),
	}
	if r.Data != nil {
		env["TORCHWICK_DATA"] = r.Data(localRank)
	}
	for name, value := range c.Work.Env {
		expanded := c.expand(value, r.Values)
		if expanded != c.expand(value, nil) {
			env[name] = expanded
		}
	}
	_, varies := env["PYTHONPATH"]
	if varies {
		c.addSDK(env)
	}
	// NCCL and HCCL take a name as a prefix, unless it starts with "=".
	defaults := map[string]string{
		"GLOO_SOCKET_IFNAME": networkInterface,
		"NCCL_SOCKET_IFNAME": "=" + networkInterface,
	}
	if a.RankTable != "" {
		maps.Copy(defaults, map[string]string{
			"RANK_TABLE_FILE":    c.rankTableFile(),
			"RANK_ID":            rank,
			"RANK_SIZE":          world,
			"HCCL_SOCKET_IFNAME": "=" + networkInterface,
		})
	}
	maps.Copy(defaults, r.Places[localRank].Env)
	for name, value := range defaults {
		_, chosen := c.Work.Env[name]
		if !chosen {
			env[name] = value
		}
	}
	return env
}

// lateVariables names the variables that have no useful value until a rank starts. A module that reads one while it is
// imported cannot be preloaded.
func (c Config) lateVariables() []string {
	names := []string{"TORCHWICK_CHECKPOINT_DIR", "TORCHWICK_PARENT_DIR", "RANK_TABLE_FILE", "RANK_ID", "RANK_SIZE"}
	names = slices.AppendSeq(names, maps.Keys(c.rankEnv(Rank{})))
	for name, value := range c.Work.Env {
		// Any placeholder stands for a folder, or for a value, that is filled later.
		if job.Expand(value, func(string) string { return "" }) != value {
			names = append(names, name)
		}
	}
	if c.Work.MPI {
		names = append(names, "OMPI_COMM_WORLD_*", "PMI_*", "PMIX_*", "MPI_LOCAL*")
	}
	return names
}

func environ(layers ...map[string]string) (entries []string) {
	env := map[string]string{}
	for _, layer := range layers {
		maps.Copy(env, layer)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}
