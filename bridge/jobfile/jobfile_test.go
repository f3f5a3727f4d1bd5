package jobfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/jobfile"
	"torchwick/yarn"
)

// resolve plans a job file that stands beside train.py. sets are key=value flags.
func resolve(t *testing.T, dir, content string, sets ...string) (*job.Plan, error) {
	require.NoError(t, os.WriteFile(filepath.Join(dir, "train.py"), nil, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "job.yaml"), []byte(content), 0o600))
	settings := jobfile.New(dir)
	err := settings.ReadFile("job.yaml")
	if err != nil {
		return nil, err
	}
	for _, set := range sets {
		key, text, _ := strings.Cut(set, "=")
		err := settings.Set("--set", key, text)
		if err != nil {
			return nil, err
		}
	}
	return settings.Plan(jobfile.Site{Cluster: yarn.Installation{}, CPUs: 8})
}

const clean = `name: 点击 a,b
script: train.py
args: ["--id", "007", "--lr", "1e-3", "true", "{checkpoint_dir}", "--to={checkpoint_dir}/m.pt", "null", ` +
	`"${HOME}", "{{x}}"]
env: {A: "1.10", B: "no", C: "{checkpoint_dir}"}
store: models
nproc_per_node: 2
resources:
  memory: 8g
spark:
  master: yarn
  deploy_mode: cluster
  conf: {spark.a.b: "010"}
recovery: {start_timeout: 1h30m}
`

func TestAFileAsPeopleSaveItReadsAsACleanOne(t *testing.T) {
	dir := t.TempDir()
	want, err := resolve(t, dir, clean)
	require.NoError(t, err)
	require.Equal(t, []string{
		"--id", "007", "--lr", "1e-3", "true", "{checkpoint_dir}", "--to={checkpoint_dir}/m.pt", "null",
		"${HOME}", "{{x}}",
	}, want.Work.Args)
	require.Equal(t, map[string]string{"A": "1.10", "B": "no", "C": "{checkpoint_dir}"}, want.Work.Env)
	require.Equal(t, job.Resources{Cores: 2, MemoryMiB: 8192}, want.Resources)
	require.Equal(t, 90*time.Minute, want.Recovery.StartTimeout.Duration)
	require.Equal(t, filepath.Join(dir, "models"), want.Store.Root)

	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, bom).NewEncoder().String(replace("\n", "\r\n"))
		require.NoError(t, err)
		return text
	}
	legacyComment, err := simplifiedchinese.GBK.NewEncoder().String("# 训练\n")
	require.NoError(t, err)
	for name, content := range map[string]string{
		"BOM":                   "\ufeff" + clean,
		"CRLF":                  replace("\n", "\r\n"),
		"CR":                    replace("\n", "\r"),
		"no last newline":       strings.TrimSpace(clean),
		"UTF-16LE":              utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":              utf16(unicode.BigEndian, unicode.UseBOM),
		"GBK comment":           legacyComment + clean,
		"unquoted":              replace(`"`, ""),
		"8G":                    replace("8g", "8G"),
		"8GiB":                  replace("8g", "8GiB"),
		"8192m":                 replace("8g", "8192m"),
		"8 GB":                  replace("8g", "8 GB"),
		"dashes":                replace("nproc_per_node", "nproc-per-node", "deploy_mode", "deploy-mode"),
		"capitals":              replace("yarn", "YARN", "cluster", "Cluster", "script:", "Script:"),
		"quoted number":         replace(": 2\n", ": '2'\n"),
		"old master":            replace("master: yarn\n  deploy_mode: cluster", "master: yarn-cluster"),
		"minutes":               replace("1h30m", "90 min"),
		"document marks":        "---\n" + clean + "---\n",
		"pasted spaces":         replace("\n  ", "\n\u00a0\u00a0", "store: ", "store:\u00a0"),
		"blank lines with tabs": replace("\nstore", "\n\t\n\t# note\nstore"),
		"empty keys":            clean + "checkpoints:\nmaster_port:\n",
		"dotted":                replace("resources:\n  memory", "resources.memory"),
		"nested conf":           replace(`{spark.a.b: "010"}`, "{spark: {a: {b: 010}}}"),
		"anchors":               "x-base: &base {memory: 8g}\n" + replace("  memory: 8g", "  <<: *base"),
		"Windows path":          replace("train.py", `.\train.py`),
		"env as a list": replace(`{A: "1.10", B: "no", C: "{checkpoint_dir}"}`,
			"[A=1.10, B=no, C={checkpoint_dir}]"),
		"args as a line": replace(strings.Split(clean, "\n")[2],
			"args: --id 007 --lr 1e-3 true {checkpoint_dir} '--to={checkpoint_dir}/m.pt' null ${HOME} {{x}}"),
	} {
		got, err := resolve(t, dir, content)
		require.NoError(t, err, name)
		require.Equal(t, want, got, name)
	}
}

func TestUTF16WithoutAByteOrderMarkIsRefused(t *testing.T) {
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		content, err := unicode.UTF16(order, unicode.IgnoreBOM).NewEncoder().String(clean)
		require.NoError(t, err)
		_, err = resolve(t, t.TempDir(), content)
		require.ErrorAs(t, err, &api.UsageError{})
		require.ErrorContains(t, err, "UTF-16 without a byte order mark: save it as UTF-8")
	}
}

func TestBadInputNamesItsPlaceAndRemedy(t *testing.T) {
	bomb := "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for content, want := range map[string]string{
		"nproc_per_nod: 2": `job.yaml:2: unknown key "nproc_per_nod": the nearest valid one is "nproc_per_node"`,
		"resources:\n  memroy: 1g": `job.yaml:3: unknown key "resources.memroy": ` +
			`the nearest valid one is "resources.memory"`,
		"mode: indepndent": `job.yaml:2: mode: "indepndent" is not one of gang, independent: ` +
			`the nearest is "independent"`,
		"args:\n- a\n- '{checkpoint_dri}'": "job.yaml:4: args: unknown placeholder {checkpoint_dri}: " +
			"the nearest valid one is {checkpoint_dir}",

		"queue: ml":                                `the nearest valid one is "spark.queue"`,
		"num_executors: 2":                         `the nearest valid one is "executors"`,
		"spark.sql.x: 2":                           "go under spark.conf",
		"spark: {master: yran}":                    `the nearest is "yarn"`,
		"spark: {deploy_mode: cluster}":            "add --master yarn",
		"spark: {conf: {dfs.x: 1}}":                "spark.hadoop.",
		"executors: 0":                             `job.yaml:2: executors: "0" is not a whole number from 1`,
		"resources: {memory: 8}":                   "write it with its unit",
		"recovery: {hang_timeout: 600}":            "write it with its unit",
		"recovery: {stop_grace: -1s}":              "recovery.stop_grace",
		"resources: {cores: 1}\nnproc_per_node: 2": "1 core cannot run 2 ranks",
		`args: [{"a": 1}]`:                         "put single quotes around it",
		"args: --x 'open":                          "close the quote",
		"env: {RANK: 1}":                           "torchwick sets it",
		"env: {A: \xd1\xb5\xc1\xb7}":               "save it as UTF-8",
		"name: ../x":                               "cannot name a folder",
		"module: pkg":                              "keep one of script, module and command",
		"code: nowhere":                            "there is no folder",
		"script: other.py":                         "job.yaml:2: script: it is set on line 1 too",
		"resources:\n\tcores: 1":                   "job.yaml:3: the line is indented with a tab",
		"args: [a":                                 "not valid YAML",
		"---\nname: x":                             "job.yaml:3: a second document",
		"python: {env: x}":                         "job.yaml:2: python.env: there is no ",
		"resources: {gpus: 1, npus: 1}":            "resources.gpus is set too",
		"resources: {npus: 1}\nnproc_per_node: 2":  "one rank for each NPU",
		"versions: {may_differ: [drivers]}":        `the nearest is "driver"`,
		"store: s3a://bucket/x":                    "job.yaml:2: store: s3a:// has no atomic rename",
		bomb:                                       "use fewer aliases",
		"x-a: &a [*a]":                             "use fewer aliases",
		strings.Repeat("#", jobfile.MaxFileBytes):  "larger than 1.0 MiB",
	} {
		_, err := resolve(t, t.TempDir(), "script: train.py\n"+content)
		require.ErrorContains(t, err, want)
		require.ErrorAs(t, err, &api.UsageError{})
	}
	_, err := resolve(t, t.TempDir(), "script: trian.py")
	require.ErrorContains(t, err, "the nearest there is train.py")
	_, err = resolve(t, t.TempDir(), "")
	require.ErrorContains(t, err, "nothing to run")
}

func TestDefaults(t *testing.T) {
	dir := t.TempDir()
	plan, err := resolve(t, dir, "script: train.py\nnproc_per_node: 3")
	require.NoError(t, err)
	require.Equal(t, "train", plan.Name)
	require.Equal(t, filepath.Join(dir, ".torchwick"), plan.Store.Root)
	require.Equal(t, "local", plan.Spark.Master)
	require.Equal(t, 2, plan.Work.Threads, "3 ranks on 8 cores")
	require.Equal(t, 3, plan.Recovery.MaxRestarts)
	require.Equal(t, 3, plan.Checkpoints.Keep)
	require.True(t, plan.Work.Preload)
}

func TestWhichJobsLeaveTheGradientsToTorch(t *testing.T) {
	for line, why := range map[string]string{
		"nproc_per_node: 64":              "",
		"python: {fast_reduce: true}":     "",
		"python: {fast_reduce: false}":    "python.fast_reduce is false",
		"nproc_per_node: 65":              "an executor has more than 64 ranks",
		"versions: {may_differ: [torch]}": "versions.may_differ names torch",
	} {
		plan, err := resolve(t, t.TempDir(), "script: train.py\n"+line)
		require.NoError(t, err, line)
		require.Equal(t, why, plan.Work.NoFastReduce, line)
	}
	_, err := resolve(t, t.TempDir(), "script: train.py\npython: {fast_reduce: maybe}")
	require.ErrorContains(t, err, "job.yaml:2: python.fast_reduce")
}

func TestFlagsOverrideTheFile(t *testing.T) {
	plan, err := resolve(t, t.TempDir(), clean,
		"nproc-per-node=4", "env.B=a=b", "spark.conf.spark.A-b=c", "args=[007, {run}]", "module=pkg.main")
	require.NoError(t, err)
	require.Equal(t, 4, plan.Work.Ranks)
	require.Equal(t, map[string]string{"A": "1.10", "B": "a=b", "C": "{checkpoint_dir}"}, plan.Work.Env)
	require.Equal(t, map[string]string{"spark.a.b": "010", "spark.A-b": "c"}, plan.Spark.Conf)
	require.Equal(t, []string{"007", "{run}"}, plan.Work.Args)
	require.Equal(t, "pkg.main", plan.Work.Module)
	require.Empty(t, plan.Work.Script)
}

func TestPlaceholders(t *testing.T) {
	got := job.Expand(`{run}/{{run}} ${run} {"a": {"b": 1}} {} {0} {"o":{run}}`, strings.ToUpper)
	require.Equal(t, `RUN/{run} ${run} {"a": {"b": 1}} {} {0} {"o":RUN}`, got)
}

func FuzzJobFile(f *testing.F) {
	f.Add(clean)
	f.Add("<<: [*a]\nenv: [a]\nargs: {a}")
	f.Fuzz(func(t *testing.T, content string) {
		_, err := resolve(t, t.TempDir(), content)
		if err != nil {
			require.ErrorAs(t, err, &api.UsageError{})
		}
	})
}
