// Package launch starts ranks with torchrun's environment: forked from a preloader, or as plain processes.
package launch

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/executor/device"
	"torchwick/executor/mpi"
	"torchwick/executor/output"
	"torchwick/executor/proc"
	"torchwick/executor/sdk"
)

//go:embed python/boot.py python/_torchwick/*.py python/_torchwick/reduce/*.py
var embedded embed.FS

// Config is what holds for all attempts on this executor.
type Config struct {
	Work        job.Work
	Run         string
	Executor    int
	MaxRestarts int
	// Dir takes the launcher's own files.
	Dir, CodeDir, CheckpointDir, ParentDir, TempDir string
	Devices                                         *device.Set
	// Account has the variables that name the ranks' user and home.
	Account map[string]string
}

// Launcher starts this executor's ranks, attempt after attempt.
type Launcher struct {
	Config
	reaper *proc.Reaper
	log    *output.Queue
	env    map[string]string
	// program is the interpreter, or the command's first word.
	program   string
	preloader *preloader
	// plain is true once it is known that ranks cannot be forked, and start as plain processes.
	plain bool
	// versions holds those that executors must agree on, and packages all, as the preloader has found them.
	versions, packages map[string]string
}

// New writes the Python that ranks run, and finds their interpreter or command.
func New(config Config, reaper *proc.Reaper, log *output.Queue) (*Launcher, error) {
	l := &Launcher{Config: config, reaper: reaper, log: log, env: baseEnv(config), versions: map[string]string{}}
	// A script or a command that calls `python` should get the job's.
	needsPythonsFolder := !l.IsPython() || l.Work.Environment != "" || l.Work.MPI || l.Work.Doctor
	if needsPythonsFolder && filepath.IsAbs(l.Work.Python) && l.Work.Env["PATH"] == "" {
		l.env["PATH"] = filepath.Dir(l.Work.Python) + ":" + l.env["PATH"]
	}
	err := os.CopyFS(config.sdkDir(), sdk.Files)
	if err != nil {
		return nil, err
	}
	if !l.IsPython() {
		return l, l.findCommand()
	}
	l.program, err = exec.LookPath(config.Work.Python)
	if err != nil {
		return nil, &api.Failure{
			Kind:    api.FailEnvironment,
			Message: fmt.Sprintf("there is no Python %q", config.Work.Python),
			Remedy:  "Set python.interpreter, or PYSPARK_PYTHON, to a Python with torch that every node has.",
		}
	}
	preload, optional := preloadedModules(config.Work)
	program, err := json.Marshal(map[string]any{
		"script":         config.Work.Script,
		"module":         config.Work.Module,
		"preload":        preload,
		"optional":       optional,
		"needs_torch":    !config.Work.MPI,
		"own":            append([]string{}, config.Work.PreloadModules...),
		"late_variables": config.lateVariables(),
		"no_fast_reduce": config.Work.NoFastReduce,
	})
	python, subErr := fs.Sub(embedded, "python")
	err = errors.Join(err, subErr)
	if err != nil {
		return nil, err
	}
	programFile := filepath.Join(config.Dir, "program.json")
	return l, errors.Join(os.CopyFS(config.Dir, python), os.WriteFile(programFile, program, 0o600))
}

// IsPython reports whether the ranks run under torchwick's Python, which counts their steps.
func (l *Launcher) IsPython() bool { return len(l.Work.Command) == 0 }

func (l *Launcher) findCommand() error {
	name := l.expand(l.Work.Command[0], nil)
	folders := filepath.SplitList(l.env["PATH"])
	if filepath.IsAbs(name) {
		folders = []string{"/"}
	} else if strings.Contains(name, "/") {
		folders = nil
	}
	for _, folder := range append(folders, l.CodeDir) {
		path, err := exec.LookPath(filepath.Join(folder, name))
		if err == nil {
			l.program = path
			if l.Work.Preload && l.Executor == 0 {
				l.log.Notef("a command cannot be preloaded: " +
					"its ranks start as plain processes, and their steps are not counted")
			}
			return nil
		}
	}
	return &api.Failure{
		Kind:    api.FailEnvironment,
		Message: fmt.Sprintf("the command %q is neither on PATH nor an executable in the code folder", name),
		Remedy:  "Install it on every node, or make it executable (chmod +x).",
	}
}

// Warm makes sure that ranks can start: it checks for torch and, unless that is unsafe or
// unwanted, has a preloader running. It is called again for each attempt.
func (l *Launcher) Warm(ctx context.Context) error {
	if !l.IsPython() || l.plain || l.preloader != nil && l.preloader.alive() {
		return nil
	}
	p, unsafe, err := l.startPreloader(ctx)
	if err != nil {
		return err
	}
	l.plain = unsafe != "" || !l.Work.Preload
	if l.plain {
		p.close()
		p = nil
	}
	if unsafe != "" && l.Work.Preload {
		l.log.Notef("forking would be unsafe (%s), so ranks start as plain processes", unsafe)
	}
	l.preloader = p
	return nil
}

// Helpers lists the processes that outlive an attempt.
func (l *Launcher) Helpers() []int {
	if l.preloader == nil {
		return nil
	}
	return []int{l.preloader.process.PID}
}

// Attempt is what the ranks of one attempt share.
type Attempt struct {
	protocol.Assignment
	Network Network
	// Values holds the values of the placeholders that change from attempt to attempt, such as a window's.
	Values map[string]string
	// Socket is where the SDK reaches the agent.
	Socket string
	// Data names the file that describes a rank's rows. It is nil if the job has none.
	Data func(localRank int) string
	// Places holds each local rank's place in the MPI world, if there is one.
	Places map[int]mpi.Place
}

// Rank is what sets one rank of one attempt apart.
type Rank struct {
	Attempt
	LocalRank int
	// Slot is where the rank's counters begin.
	Slot int
	// Files holds "stdout" and "stderr" and, for Python, what _torchwick.rank.run names.
	Files map[string]*os.File
}

// Start starts one rank.
func (l *Launcher) Start(rank Rank) (proc.Process, error) {
	env := l.rankEnv(rank)
	args := l.expandAll(slices.Concat(l.Work.Command, l.Work.Args), rank.Values)
	if rank.RankTable != "" && rank.LocalRank == 0 {
		err := os.WriteFile(l.rankTableFile(), []byte(rank.RankTable), 0o600)
		if err != nil {
			return proc.Process{}, err
		}
	}
	files := []*os.File{rank.Files["stdout"], rank.Files["stderr"]}
	cpus := l.Devices.CPUs(rank.LocalRank)
	pmi := rank.Places[rank.LocalRank].PMI
	if pmi != nil {
		files = append(files, pmi)
		rank.Files["pmi"] = pmi
		env["PMI_FD"] = "3"
	}
	if !l.IsPython() {
		defer bindThread(cpus)()
		return l.spawn(l.program, args, env, files...)
	}
	// These go through a file, since the arguments may be larger than a message on the socket can be.
	call, err := json.Marshal(map[string]any{"env": env, "args": args, "cpus": cpus})
	if err == nil {
		err = os.WriteFile(l.callFile(rank), call, 0o600)
	}
	if err != nil {
		return proc.Process{}, err
	}
	if l.preloader != nil {
		return l.preloader.fork(rank, l.callFile(rank))
	}
	control, process, err := l.spawnPython("rank", env, rank.Files["stdout"], rank.Files["stderr"])
	if err != nil {
		return process, err
	}
	defer control.Close()
	// This fails only if the rank has died, and then its exit tells why.
	_ = sendStart(control, rank, l.callFile(rank))
	return process, nil
}

func (l *Launcher) callFile(rank Rank) string {
	return filepath.Join(l.Dir, fmt.Sprintf("rank-%d.json", rank.LocalRank))
}

// bindThread keeps this goroutine, and so a process that it starts, on the CPUs until it is undone.
func bindThread(cpus []int) (undo func()) {
	var before, bound unix.CPUSet
	for _, cpu := range cpus {
		bound.Set(cpu)
	}
	runtime.LockOSThread()
	changed := len(cpus) > 0 && unix.SchedGetaffinity(0, &before) == nil && unix.SchedSetaffinity(0, &bound) == nil
	return func() {
		if changed {
			_ = unix.SchedSetaffinity(0, &before)
		}
		runtime.UnlockOSThread()
	}
}

// Versions returns the versions of Python and of the packages that executors must agree on. It comes after Warm.
func (l *Launcher) Versions() map[string]string { return maps.Clone(l.versions) }

// RunTool runs a tool from the ranks' PATH, and returns its path and what it has printed.
func (l *Launcher) RunTool(ctx context.Context, tool string, args ...string) (path, output string, err error) {
	ctx, cancel := context.WithTimeout(ctx, device.ToolTimeout)
	defer cancel()
	for _, folder := range filepath.SplitList(l.env["PATH"]) {
		path, err := exec.LookPath(filepath.Join(folder, tool))
		if err == nil && filepath.IsAbs(path) {
			output, err = l.reaper.Output(ctx, environ(l.env), append([]string{path}, args...)...)
			return path, output, err
		}
	}
	return "", "", fmt.Errorf("there is no %s on PATH", tool)
}

// Spawn starts a helper of the ranks, in their environment.
func (l *Launcher) Spawn(argv []string, env map[string]string, output *os.File) (proc.Process, error) {
	return l.spawn(argv[0], argv, env, output, output)
}

// spawn starts a program with no input, and files as its descriptors from 1 on.
func (l *Launcher) spawn(
	program string, argv []string, env map[string]string, files ...*os.File,
) (proc.Process, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return proc.Process{}, err
	}
	defer null.Close()
	return l.reaper.Start(program, argv, environ(l.env, env), l.CodeDir, append([]*os.File{null}, files...)...)
}

// CleanTraceback makes the paths in a traceback or a stack relative to the code folder, and drops the launcher's own
// frames. Those of the gradients' exchange stay, since they show that a rank waits for its peers.
func (l *Launcher) CleanTraceback(text string) string {
	var kept strings.Builder
	text = strings.ReplaceAll(text, l.Dir+"/_torchwick/reduce/", "torchwick/reduce/")
	for line := range strings.Lines(text) {
		if !strings.Contains(line, `File "`+l.Dir+"/") {
			kept.WriteString(strings.NewReplacer(l.CodeDir+"/", "", l.sdkDir()+"/", "").Replace(line))
		}
	}
	return kept.String()
}
