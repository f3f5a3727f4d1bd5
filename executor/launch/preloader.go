package launch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/executor/output"
	"torchwick/executor/proc"
)

// preloader is a Python process that has imported torch, and forks ranks.
type preloader struct {
	process proc.Process
	control *net.UnixConn
	started chan proc.Process
	gone    chan struct{}
}

// preloaderMessage has the fields of all that the preloader sends: first the result of its imports, and then the
// process id of each rank that has started or ended.
type preloaderMessage struct {
	NoTorch                   bool `json:"no_torch"`
	Failed, Traceback, Unsafe string
	Versions, Packages        map[string]string
	Started, Ended            int
	Status                    syscall.WaitStatus
}

// SocketPair returns the agent's end of a new connection, and the end to hand to a child.
func SocketPair(kind int) (*net.UnixConn, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, kind|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours := os.NewFile(uintptr(fds[0]), "agent")
	theirs := os.NewFile(uintptr(fds[1]), "child")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// spawnPython starts boot.py as a "preloader" or a "rank", and returns the agent's end of its control socket.
func (l *Launcher) spawnPython(
	role string, env map[string]string, stdout, stderr *os.File,
) (*net.UnixConn, proc.Process, error) {
	control, theirs, err := SocketPair(syscall.SOCK_SEQPACKET)
	if err != nil {
		return nil, proc.Process{}, err
	}
	defer theirs.Close()
	argv := []string{
		l.program, "-u", filepath.Join(l.Dir, "boot.py"), role, filepath.Join(l.Dir, "program.json"),
		l.Work.Script + l.Work.Module, // Nothing reads this. It lets ps show what the process runs.
	}
	process, err := l.spawn(l.program, argv, env, stdout, stderr, theirs)
	if err != nil {
		return nil, process, errors.Join(err, control.Close())
	}
	return control, process, nil
}

// startPreloader waits until the imports are done, and says why forking is unsafe if it is.
func (l *Launcher) startPreloader(ctx context.Context) (p *preloader, unsafe string, err error) {
	printed, prints, err := os.Pipe()
	if err != nil {
		return nil, "", err
	}
	p = &preloader{started: make(chan proc.Process), gone: make(chan struct{})}
	p.control, p.process, err = l.spawnPython("preloader", nil, prints, prints)
	_ = prints.Close()
	go func() {
		defer printed.Close()
		lines := output.Splitter{Emit: func(line []byte) { l.log.Add(api.NoIndex, api.Stderr, line) }}
		lines.Pump(printed, func(int) {})
	}()
	if err != nil {
		return nil, "", err
	}
	defer context.AfterFunc(ctx, p.close)()
	first, err := p.receive()
	failure := &api.Failure{Kind: api.FailEnvironment, Detail: l.CleanTraceback(first.Traceback)}
	switch {
	case err != nil:
		failure.Message = fmt.Sprintf("%s ended while it imported torch", l.program)
		failure.Remedy = "Check its output above, that it is Python 3.9 or later, " +
			"and that resources.memory is enough."
	case first.NoTorch:
		failure.Message = fmt.Sprintf("%s has no torch", l.program)
		failure.Remedy = "Install torch on every node, set python.interpreter to a Python that has it, " +
			"or ship one with python.env."
	case first.Failed != "":
		failure.Message = fmt.Sprintf("%s cannot import %s", l.program, first.Failed)
		failure.Remedy = "Repair that installation, or check python.preload."
	default:
		maps.Copy(l.versions, first.Versions)
		l.packages = first.Packages
		go p.listen()
		return p, first.Unsafe, nil
	}
	p.close()
	return nil, "", failure
}

func (p *preloader) receive() (message preloaderMessage, err error) {
	buffer := make([]byte, 64<<10)
	n, err := p.control.Read(buffer)
	if err == nil {
		err = json.Unmarshal(buffer[:n], &message)
	}
	return message, err
}

func (p *preloader) listen() {
	ranks := map[int]chan syscall.WaitStatus{}
	for {
		message, err := p.receive()
		if err != nil {
			break
		}
		if message.Started != 0 {
			ranks[message.Started] = make(chan syscall.WaitStatus, 1)
			p.started <- proc.Process{PID: message.Started, Ended: ranks[message.Started]}
			continue
		}
		ended, isRank := ranks[message.Ended]
		if isRank {
			ended <- message.Status
			delete(ranks, message.Ended)
		}
	}
	close(p.gone)
	p.close()
	// The kernel kills the ranks of a preloader that has died.
	for _, ended := range ranks {
		ended <- syscall.WaitStatus(syscall.SIGKILL)
	}
}

func (p *preloader) alive() bool {
	select {
	case <-p.gone:
		return false
	default:
		return true
	}
}

// close makes the preloader exit, which it does when its control socket ends.
func (p *preloader) close() { _ = p.control.Close() }

func (p *preloader) fork(rank Rank, callFile string) (proc.Process, error) {
	err := sendStart(p.control, rank, callFile)
	if err != nil {
		return proc.Process{}, fmt.Errorf("the preloader has died: %w", err)
	}
	select {
	case process := <-p.started:
		return process, nil
	case <-p.gone:
		return proc.Process{}, errors.New("the preloader has died")
	}
}

// sendStart asks a preloader to fork a rank, or a plain process to become one, and passes it the rank's files.
func sendStart(control *net.UnixConn, rank Rank, callFile string) error {
	var names []string
	var fds []int
	for name, file := range rank.Files {
		names = append(names, name)
		fds = append(fds, int(file.Fd()))
	}
	request, err := json.Marshal(map[string]any{"call": callFile, "files": names, "slot": rank.Slot})
	if err == nil {
		_, _, err = control.WriteMsgUnix(request, syscall.UnixRights(fds...), nil)
	}
	return err
}

// preloadedModules are what the preloader imports for every script. An optional one may fail to be imported.
func preloadedModules(work job.Work) (required, optional []string) {
	if !work.Preload {
		return []string{}, []string{}
	}
	// torch._dynamo is what the first optimizer would import, which takes as long as torch.
	required = []string{"torch", "torch.distributed", "torch.optim", "torch._dynamo"}
	optional = []string{"_torchwick.reduce.ddp", "_torchwick.reduce.hook"}
	if work.ReadsData {
		optional = append(optional, "pyarrow.parquet", "pyarrow.compute")
	}
	if work.Module == job.CallModule {
		// The function's pickle needs it, and Python compiles all of PySpark anew whenever that comes from its archive.
		optional = append(optional, "pyspark.cloudpickle")
	}
	return required, optional
}
