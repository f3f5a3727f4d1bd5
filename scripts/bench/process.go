package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"torchwick/bridge/wait"
)

// bench is one benchmark's folder and processes.
type bench struct {
	ctx  context.Context
	dir  string
	undo []func()
}

func (b *bench) tearDown() {
	for _, undo := range slices.Backward(b.undo) {
		undo()
	}
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

// work is a workload's script.
func work(name string) string {
	return must(filepath.Abs(filepath.Join("scripts", "bench", "work", name)))
}

type process struct {
	*exec.Cmd
	log  string
	done chan struct{}
	// stop ends the process and waits for it.
	stop func()
}

func (b *bench) start(argv ...string) *process {
	ctx, cancel := context.WithCancel(b.ctx)
	output := must(os.CreateTemp(b.dir, "output"))
	defer output.Close()
	p := &process{Cmd: exec.CommandContext(ctx, argv[0], argv[1:]...), log: output.Name(), done: make(chan struct{})}
	p.Stdout, p.Stderr, p.WaitDelay = output, output, time.Minute
	p.Cancel = func() error { return p.Process.Signal(syscall.SIGTERM) }
	must(0, p.Start())
	go func() {
		defer close(p.done)
		_ = p.Wait()
	}()
	p.stop = func() {
		cancel()
		<-p.done
	}
	b.undo = append(b.undo, p.stop)
	return p
}

func (p *process) output() string { return string(must(os.ReadFile(p.log))) }

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// await waits until the process has printed the text.
func (p *process) await(b *bench, text string) {
	for !strings.Contains(p.output(), text) {
		if p.ended() || !wait.Sleep(b.ctx, 10*time.Millisecond) {
			panic(p.output())
		}
	}
}

// succeeds waits for the process, and returns what it printed.
func (p *process) succeeds() string {
	<-p.done
	if !p.ProcessState.Success() {
		panic(fmt.Sprintf("%s: %s\n%s", strings.Join(p.Args, " "), p.ProcessState, p.output()))
	}
	return p.output()
}

func torchrun(ranks int) []string {
	return []string{"torchrun", "--standalone", "--local-addr", "localhost", "--nproc-per-node", strconv.Itoa(ranks)}
}
