package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"torchwick/bridge/wait"
)

const (
	transferMiB    = 512
	transferRounds = 5
	transferStore  = "hdfs:///user/ada/bench"
)

// kerberos measures how fast a container stores a checkpoint with its token, and how fast each client reads it back.
func kerberos(b *bench) {
	var insecure map[string]sample
	for _, site := range []struct{ name, flags, protection string }{
		{"insecure", "", ""},
		{"Kerberos", "--secure", "authentication"},
		{"Kerberos with privacy and AES", "--secure --encrypted", "privacy"},
	} {
		rates := b.transferRates(site.flags, site.protection)
		for _, what := range slices.Sorted(maps.Keys(rates)) {
			rates[what].print(site.name+": "+what, "MiB/s")
		}
		if insecure == nil {
			insecure = rates
			continue
		}
		for _, what := range []string{"write", "read"} {
			atLeast(site.name+" / insecure, "+what, rates[what].median()/insecure[what].median(), 0.8)
		}
	}
}

// onSite is the start of a command line that runs on one development cluster.
type onSite []string

func (site onSite) command(line string, more ...string) []string {
	return slices.Concat(site, strings.Fields(line), more)
}

func (b *bench) transferRates(flags, protection string) map[string]sample {
	dir := must(os.MkdirTemp(b.dir, "site"))
	bare := onSite{"env", "DEVCLUSTER_DIR=" + dir + "/c", "DEVCLUSTER_OPTIMIZE=1"}
	bare = append(bare, "DEVCLUSTER_PROTECTION="+protection)
	site := onSite(bare.command("bash -c", `eval "$(scripts/devcluster env)"; exec "$@"`, "-"))
	defer func() { b.start(bare.command("scripts/devcluster down")...).succeeds() }()
	b.start(bare.command("scripts/devcluster up --small " + flags)...).succeeds()

	rates := map[string]sample{}
	if protection == "authentication" {
		rates["write by Hadoop's client"] = b.writeRates(site, "--conf spark.hadoop.torchwick.hdfs.client=hadoop")
	}
	rates["write"] = b.writeRates(site, "")
	const models = transferStore + "/*/runs/*/checkpoints/*/model"
	files := strings.Fields(b.start(site.command("scripts/devcluster dfs -ls -C", models)...).succeeds())
	file := strings.TrimPrefix(files[len(files)-1], "hdfs://")
	web := "http://localhost:" + strings.Fields(string(must(os.ReadFile(dir + "/c/ports"))))[0] + "/webhdfs/v1"
	copied := must(os.MkdirTemp("/dev/shm", "torchwick-bench-"))
	defer os.RemoveAll(copied)
	readers := map[string]string{
		"read":             "torchwick checkpoints get latest " + copied + "/got --store " + transferStore,
		"read by hdfs dfs": "scripts/devcluster dfs -get " + file + " " + copied + "/got",
	}
	// The development cluster's web ports have no Kerberos.
	if protection == "" {
		readers["read by WebHDFS"] = "curl -fsSL -o " + copied + "/got " + web + file + "?op=OPEN"
	}
	for range transferRounds - 1 {
		for name, line := range readers {
			took := seconds(func() { b.start(site.command(line)...).succeeds() })
			rates[name] = append(rates[name], transferMiB/took)
			must(0, os.RemoveAll(copied+"/got"))
		}
	}
	return rates
}

// writeRates leaves the first save out, during which the JVMs compile their code.
func (b *bench) writeRates(site onSite, flags string) sample {
	folder := must(os.MkdirTemp(b.dir, "saves"))
	p := b.start(site.command("torchwick submit --master yarn --deploy-mode cluster --set checkpoints.keep=1 "+
		"--executor-memory 3g --name transfer --store "+transferStore+" "+flags+" --no-python python",
		work("transfer.py"), folder, strconv.Itoa(transferMiB), strconv.Itoa(transferRounds))...)
	for !p.ended() && wait.Sleep(b.ctx, 10*time.Millisecond) {
		commits := strings.Count(p.output(), "committed checkpoint")
		must(0, os.WriteFile(fmt.Sprint(folder, "/committed-", commits), nil, 0o600))
	}
	return measured(p.succeeds())["write"][1:]
}
