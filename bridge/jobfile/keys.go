// Package jobfile turns a job file and flags into a Plan, and refuses bad ones with their origin.
package jobfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

type shape int

const (
	scalar shape = iota
	list
	table
	checkList
)

// keys lists every key of a job file, with the shape of its value.
var keys = map[string]shape{
	"name": scalar, "script": scalar, "module": scalar, "command": list, "args": list, "code": scalar,
	"env": table, "inputs": table, "outputs": table, "store": scalar, "cache": scalar, "webhook": scalar,
	"executors": scalar, "executors.min": scalar, "executors.max": scalar,
	"nproc_per_node": scalar, "mode": scalar, "launcher": scalar,
	"master_port": scalar, "network_interface": scalar, "versions.may_differ": list,

	"python.interpreter": scalar, "python.preload": list, "python.env": scalar, "python.fast_reduce": scalar,

	"resources.cores": scalar, "resources.memory": scalar, "resources.gpus": scalar, "resources.npus": scalar,

	"spark.master": scalar, "spark.deploy_mode": scalar, "spark.queue": scalar, "spark.conf": table,
	"spark.jars": list, "spark.files": list, "spark.proxy_user": scalar,
	"spark.principal": scalar, "spark.keytab": scalar, "spark.linux_binary": scalar, "spark.submit": scalar,

	"container.image": scalar, "container.mounts": list,

	"recovery.max_restarts": scalar, "recovery.start_timeout": scalar, "recovery.hang_timeout": scalar,
	"recovery.heartbeat_timeout": scalar, "recovery.stop_grace": scalar, "recovery.store_timeout": scalar,
	"recovery.outputs": scalar, "recovery.restart_window": scalar,

	"checkpoints.keep": scalar, "checkpoints.route": scalar, "checkpoints.incremental": scalar,
	"checkpoints.fetch": scalar, "publish.include": list, "publish.incremental": scalar, "retention.runs": scalar,

	"data.path": list, "data.sql": scalar, "data.sql_timeout": scalar, "data.min_rows": scalar, "data.disk": scalar,
	"data.columns": list, "data.stream": scalar, "data.shift": scalar, "data.lookback": scalar, "data.marker": scalar,

	"hourly.every": scalar, "hourly.timezone": scalar, "hourly.start": scalar, "hourly.marker": scalar,
	"hourly.wait": scalar, "hourly.on_missing": scalar, "hourly.keep": scalar, "hourly.settle": scalar,
	"hourly.on_failure": scalar, "hourly.max_skips": scalar, "hourly.late": scalar,

	"gate.metric": scalar, "gate.min": scalar, "gate.max": scalar, "gate.max_drop": scalar, "gate.max_rise": scalar,
	"gate.allow_nan": scalar, "gate.checks": checkList, "gate.file": scalar,

	"webhook.url": scalar, "webhook.events": list, "webhook.format": scalar,
	"mlflow.uri": scalar, "mlflow.model": scalar,
}

// KeyPrefixes lists the completions of `--set`: "key=" for a value, and "key." for a table.
func KeyPrefixes() (prefixes []string) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if keys[key] == table {
			prefixes = append(prefixes, key+".")
		} else {
			prefixes = append(prefixes, key+"=")
		}
	}
	return prefixes
}

// Flag is a command-line flag that sets one key.
type Flag struct{ Name, Key, Usage string }

// Flags lists them. Those that spark-submit or torchrun have keep their names.
var Flags = []Flag{
	{"name", "name", "the job's `name` (default: the script's)"},
	{"store", "store",
		"`folder` or hdfs:// URI for runs and checkpoints (default: .torchwick; on YARN, in your HDFS home)"},
	{"master", "spark.master", "Spark's master `URL`: local, yarn or spark://HOST:PORT"},
	{"spark-submit", "spark.submit", "the `program` to use as spark-submit, such as spark3-submit"},
	{"proxy-user", "spark.proxy_user", "the `user` to act as on the cluster"},
	{"principal", "spark.principal", "the Kerberos `principal` to log in as, with --keytab"},
	{"keytab", "spark.keytab", "the principal's keytab `file`, with which Spark renews a long run's tokens"},
	{"linux-binary", "spark.linux_binary", "a torchwick `binary` for the nodes, if their OS or CPU is not this one's"},
	{"deploy-mode", "spark.deploy_mode", "`mode` of Spark's driver: client or cluster"},
	{"queue", "spark.queue", "YARN `queue`"},
	{"jars", "spark.jars", "comma-separated `list`, passed to spark-submit"},
	{"files", "spark.files", "comma-separated `list`, passed to spark-submit"},
	{"num-executors", "executors", "`number` of executors, or MIN:MAX for an elastic run (default 1)"},
	{"executor-cores", "resources.cores", "`cores` for the training on each executor"},
	{"executor-memory", "resources.memory", "`memory` for the training on each executor, such as 8g"},
	{"nproc-per-node", "nproc_per_node", "`ranks` on each executor (default: one for each device, else 1)"},
	{"master-port", "master_port", "the DDP `port` to prefer (default: any free one)"},
	{"max-restarts", "recovery.max_restarts", "`restarts` before the run fails (default 3)"},
}

// canonical returns a key as the keys map spells it: in lower case, with underscores.
// A dataset's name keeps its spelling.
func canonical(key string) string {
	name, rest, isDataset := cutDataset(strings.TrimSpace(key))
	if isDataset && name != "" {
		return strings.TrimSuffix("datasets."+name+"."+canonical(rest), ".")
	}
	return strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(strings.TrimSpace(key)))
}

func isSection(key string) bool {
	_, rest, isDataset := cutDataset(key)
	if isDataset {
		return rest == ""
	}
	for known := range keys {
		if strings.HasPrefix(known, key+".") {
			return true
		}
	}
	return false
}

// tableEntry splits a key such as env.FOO, and keeps the entry's own spelling.
func tableEntry(key string) (name, entry string, ok bool) {
	for name, kind := range keys {
		if kind == table && len(key) > len(name)+1 && canonical(key[:len(name)+1]) == name+"." {
			return name, key[len(name)+1:], true
		}
	}
	return "", "", false
}

// unknownKey names the key that was most likely meant, wherever in the file it belongs.
func unknownKey(key string) error {
	name, rest, isDataset := cutDataset(key)
	if isDataset {
		return unknownDatasetKey(name, rest)
	}
	spellings := map[string]string{"datasets": "datasets"}
	for _, known := range slices.Backward(slices.Sorted(maps.Keys(keys))) {
		section, leaf, nested := strings.Cut(known, ".")
		spellings[known] = known
		spellings[section] = section
		_, taken := keys[leaf]
		if nested && !taken {
			spellings[leaf] = known
		}
	}
	for _, flag := range Flags {
		spellings[canonical(flag.Name)] = flag.Key
	}
	all := slices.Sorted(maps.Keys(spellings))
	leaf := key[strings.LastIndex(key, ".")+1:]
	meant := Nearest(key, all)
	_, misplaced := spellings[leaf]
	if misplaced && levenshtein.ComputeDistance(key, meant) > 2 {
		meant = leaf
	}
	if strings.HasPrefix(key, "spark.") && strings.Count(key, ".") > 1 {
		return fmt.Errorf("unknown key %q: Spark's own settings go under spark.conf", key)
	}
	return fmt.Errorf("unknown key %q: the nearest valid one is %q", key, spellings[meant])
}

// Nearest returns the choice that is spelled most like word.
func Nearest(word string, choices []string) string {
	return slices.MinFunc(choices, func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(word, a), levenshtein.ComputeDistance(word, b))
	})
}
