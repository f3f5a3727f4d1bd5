package saves

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"torchwick/executor/proc"
)

// A step proves only that the stepping thread is not saving. The kernel counts what each thread
// writes, so if the stepping threads have written less than the folder has gained, someone else
// is saving, and is waited for.

// meter reads the kernel's counts.
type meter struct {
	// filesOnly is true if the folder's file system counts the pages that are written to it.
	// Elsewhere, as in tmpfs, the count of all bytes must do, which has pipes and sockets too.
	filesOnly bool
}

func newMeter(spool string) meter {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	m := meter{filesOnly: true}
	before := m.thread(os.Getpid(), unix.Gettid())
	probe, err := os.CreateTemp(spool, "probe")
	if err != nil {
		return m
	}
	defer os.Remove(probe.Name())
	defer probe.Close()
	_, _ = probe.WriteString("x")
	return meter{filesOnly: m.thread(os.Getpid(), unix.Gettid()) > before}
}

// unknownBytes is the count of a task that is gone, and of all on a kernel that does not count.
const unknownBytes = -1

func (m meter) read(task procfs.Proc, err error) int64 {
	var counts procfs.ProcIO
	if err == nil {
		counts, err = task.IO()
	}
	switch {
	case err != nil:
		return unknownBytes
	case m.filesOnly:
		return int64(counts.WriteBytes)
	}
	return int64(counts.WChar)
}

func (m meter) thread(pid, id int) int64 {
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return unknownBytes
	}
	return m.read(system.Thread(pid, id))
}

// process includes its threads and children that have ended.
func (m meter) process(pid int) int64 { return m.read(procfs.NewProc(pid)) }

// written is how many bytes a stepper has written: with its stepping thread, and with all of them.
type written struct{ thread, process int64 }

// reading is the steppers' counts at one step.
type reading struct {
	steps  int64
	counts map[*Stepper]written
}

// writers tells who has written the folder's new files.
type writers struct {
	meter    meter
	steppers steppers
	// base is from before the save under way, next will replace it once a step has followed, and last has every count that could be read.
	base, next reading
	last       map[*Stepper]written
}

func (w *writers) read() reading {
	now := reading{steps: w.steppers.foremost(), counts: map[*Stepper]written{}}
	for _, stepper := range w.steppers.active() {
		counts := written{thread: w.meter.thread(stepper.pid, stepper.thread), process: w.meter.process(stepper.pid)}
		if counts.thread != unknownBytes && !stepper.exited && !stepper.gone {
			w.last[stepper] = counts
		}
		if last, known := w.last[stepper]; known {
			now.counts[stepper] = last
		}
	}
	return now
}

// reset hears that the folder has no save under way any more.
func (w *writers) reset() {
	w.base = w.read()
	w.next = w.base
}

// rest hears that the folder has no save under way. What was written before the last step is then
// no part of the next one, while a file that is being written elsewhere may yet be renamed into it.
func (w *writers) rest() {
	if w.steppers.foremost() > w.next.steps {
		w.base, w.next = w.next, w.read()
	}
}

// sinceBase adds up the steppers' counts. known is false if there are none.
func (w *writers) sinceBase() (sum written, known bool) {
	now := w.read()
	for stepper, counts := range now.counts {
		sum.thread += counts.thread - w.base.counts[stepper].thread
		sum.process += counts.process - w.base.counts[stepper].process
	}
	return sum, len(now.counts) > 0
}

// inBackground reports whether the stepping threads cannot have written so many bytes.
func (w *writers) inBackground(bytes int64) bool {
	sum, known := w.sinceBase()
	return known && sum.thread < bytes
}

// savingThread names one of a stepper's busy threads that is saving, or may be. It is empty if there is none.
func (w *writers) savingThread(stepper *Stepper, busy []Thread, inBackground bool) string {
	for _, thread := range busy {
		if thread.Saving || inBackground && w.meter.thread(stepper.pid, thread.ID) > 0 {
			return fmt.Sprintf("the thread %q", thread.Name)
		}
	}
	return ""
}

// busyProcess names a live process that the ranks have started, and that may have written some of the files.
func (w *writers) busyProcess(files listing, helpers []int) string {
	var bytes, smallest int64
	for _, file := range files {
		if bytes += file.size; file.size > 0 && (smallest == 0 || file.size < smallest) {
			smallest = file.size
		}
	}
	if sum, _ := w.sinceBase(); bytes == 0 || w.meter.filesOnly && sum.process >= bytes {
		return ""
	}
	active := w.steppers.active()
	for _, process := range proc.Descendants() {
		isIt := func(stepper *Stepper) bool { return stepper.pid == process.PID }
		if process.State == "Z" || slices.Contains(helpers, process.PID) || slices.ContainsFunc(active, isIt) || slices.ContainsFunc(w.steppers.ranks, isIt) {
			continue
		}
		if w.meter.process(process.PID) >= smallest {
			return fmt.Sprintf("process %d (%s)", process.PID, process.Comm)
		}
	}
	return ""
}
