package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"torchwick/bridge/job"
)

var (
	moduleName = regexp.MustCompile(`^[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)*$`)
	// rankVariable matches the variables that the agent sets for each rank.
	rankVariable = regexp.MustCompile(`^((LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|` +
		`TORCHWICK_(RUN|EXECUTOR|CHECKPOINT_DIR|START|AGENT|WINDOW|DATA))$`)
)

// work resolves what the ranks run, and the folder that is shipped to them.
func (r *Resolver) work(cluster ClusterSettings) (job.Work, string) {
	work := job.Work{
		Args:             r.templates("args"),
		Command:          r.templates("command"),
		Env:              r.env(),
		Python:           cluster.Python,
		SparkFiles:       cluster.Files,
		MPI:              r.choice("launcher", "torch", "mpi") == "mpi",
		MasterPort:       r.integer("master_port", 0, 0, 65535),
		NetworkInterface: r.Text("network_interface"),
	}
	v, set := r.Get("python.interpreter")
	if set && strings.Contains(v.Text, "/") {
		work.Python = v.Path()
	} else if set && v.Text != "" {
		work.Python = v.Text
	}
	work.UsesParent = uses(work, job.PlaceholderParentDir)
	r.devices(&work)
	work.Preload, work.PreloadModules = r.preload()
	code := r.entryPoint(&work)
	return work, code
}

// entryPoint resolves the script, the module or the command, and returns the code folder.
func (r *Resolver) entryPoint(work *job.Work) string {
	code := cmp.Or(r.settings.fileDir, r.settings.cwd)
	codeValue, codeSet := r.Get("code")
	if codeSet {
		code = codeValue.Path()
		info, err := os.Stat(code)
		if err != nil || !info.IsDir() {
			r.Refuse(codeValue, "there is no folder %s", code)
			return code
		}
	}
	var entries []Value
	for _, key := range entryPoints {
		v, set := r.Get(key)
		if set && (v.Text != "" || len(v.items) > 0) {
			entries = append(entries, v)
		}
	}
	switch {
	case len(entries) == 0:
		r.Report(errors.New("there is nothing to run: name a script on the command line, " +
			"or set script in a job file (-f)"))
	case len(entries) > 1:
		r.Refuse(entries[1], "%s is set too (%s): keep one of script, module and command",
			entries[0].Key, entries[0].Origin)
	case entries[0].Key == "module":
		work.Module = entries[0].Text
		if !moduleName.MatchString(work.Module) {
			r.Refuse(entries[0], "%q is not a module's name, such as pkg.train: for a file, use script", work.Module)
		}
	case entries[0].Key == "script":
		work.Script, code = r.script(entries[0], code, codeSet)
	}
	return code
}

// uses reports whether the ranks are given a placeholder.
func uses(work job.Work, placeholder string) (found bool) {
	for _, text := range slices.Concat(work.Args, work.Command, slices.Collect(maps.Values(work.Env))) {
		job.Expand(text, func(word string) string {
			found = found || word == placeholder
			return ""
		})
	}
	return found
}

// script returns the script's path within the code folder, and that folder. If the script lies outside the default code
// folder, the script's own folder is shipped instead. If it lies outside one that the job names, that is a mistake.
func (r *Resolver) script(v Value, code string, codeSet bool) (script, folder string) {
	path := v.Path()
	_, err := os.Stat(path)
	if err != nil && strings.Contains(v.Text, `\`) {
		v.Text = strings.ReplaceAll(v.Text, `\`, "/")
		path = v.Path()
	}
	info, err := os.Stat(path)
	if err != nil || info.IsDir() {
		r.Refuse(v, "there is no file %s%s", path, scriptHint(v, code))
		return "", code
	}
	realCode, _ := filepath.EvalSymlinks(code)
	realParent, _ := filepath.EvalSymlinks(filepath.Dir(path))
	for _, pair := range [][2]string{{code, path}, {realCode, filepath.Join(realParent, filepath.Base(path))}} {
		within, err := filepath.Rel(pair[0], pair[1])
		if err == nil && filepath.IsLocal(within) {
			return within, code
		}
	}
	if codeSet {
		r.Refuse(v, "%s is outside the code folder %s, so it would not be shipped: move it, or change code",
			path, code)
	}
	return filepath.Base(path), filepath.Dir(path)
}

func scriptHint(v Value, code string) string {
	inCode := filepath.Join(code, v.Text)
	info, err := os.Stat(inCode)
	if err == nil && !info.IsDir() {
		meant, _ := filepath.Rel(v.dir, inCode)
		return ": paths start from the job file's folder, or in a flag from the current one, so write " + meant
	}
	var scripts []string
	siblings, _ := os.ReadDir(filepath.Dir(v.Path()))
	for _, sibling := range siblings {
		if strings.HasSuffix(sibling.Name(), ".py") {
			scripts = append(scripts, sibling.Name())
		}
	}
	if len(scripts) == 0 {
		return ": check the path"
	}
	return ": the nearest there is " + Nearest(filepath.Base(v.Text), scripts)
}

// maxFastReduceRanks bounds the sockets on an executor, which has one between each two ranks.
const maxFastReduceRanks = 64

func (r *Resolver) whyNoFastReduce(plan *job.Plan) string {
	_, set := r.Get("python.fast_reduce")
	switch {
	case set && !r.boolean("python.fast_reduce"):
		return "python.fast_reduce is false"
	case plan.Work.Ranks > maxFastReduceRanks:
		return fmt.Sprintf("an executor has more than %d ranks", maxFastReduceRanks)
	case slices.Contains(plan.MayDiffer, "torch"):
		// Executors that differed in whether their torch is a tested one would not agree on the way.
		return "versions.may_differ names torch"
	}
	return ""
}

func (r *Resolver) preload() (bool, []string) {
	v, set := r.Get("python.preload")
	enabled, isBoolean := booleans[strings.ToLower(v.Text)]
	if isBoolean || !set {
		return enabled || !set, nil
	}
	var modules []string
	for _, module := range r.Words("python.preload") {
		if !moduleName.MatchString(module.Text) {
			r.Refuse(module, "%q is not true, false or a list of modules", module.Text)
		}
		modules = append(modules, module.Text)
	}
	return true, modules
}

func (r *Resolver) templates(key string) (texts []string) {
	for _, word := range r.Words(key) {
		texts = append(texts, r.template(word))
	}
	return texts
}

func (r *Resolver) template(v Value) string {
	placeholders := []string{
		job.PlaceholderCheckpointDir, job.PlaceholderParentDir, job.PlaceholderExecutor, job.PlaceholderRun,
	}
	placeholders = append(placeholders, job.WindowPlaceholders...)
	for _, name := range slices.Sorted(maps.Keys(r.settings.tables["inputs"])) {
		placeholders = append(placeholders, job.PlaceholderInput+name)
	}
	for _, name := range r.outputNames() {
		placeholders = append(placeholders, job.PlaceholderOutput+name)
	}
	return r.checkPlaceholders(v, placeholders)
}

func (r *Resolver) checkPlaceholders(v Value, placeholders []string) string {
	job.Expand(v.Text, func(word string) string {
		if !slices.Contains(placeholders, word) {
			r.Refuse(v, "unknown placeholder {%s}: the nearest valid one is {%s}; write {{%[1]s}} to keep the braces",
				word, Nearest(word, placeholders))
		}
		return ""
	})
	return v.Text
}

func (r *Resolver) env() map[string]string {
	env := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(r.settings.tables["env"])) {
		v := r.settings.tables["env"][name]
		if name == "" || strings.ContainsAny(name, "= \x00") {
			r.Refuse(v, "this is no variable's name: write NAME: VALUE")
		} else if rankVariable.MatchString(name) {
			r.Refuse(v, "torchwick sets it for each rank: remove it "+
				"(master_port and nproc_per_node are keys of their own)")
		}
		env[name] = r.template(v)
	}
	return env
}
