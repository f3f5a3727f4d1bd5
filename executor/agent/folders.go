package agent

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Folders is the layout of an agent's files on its host.
type Folders struct {
	// Scratch is Spark's folder, which has the application's files.
	Scratch string
	// Work and Temp are the agent's own. Temp has a short path, as sockets need.
	Work, Temp string
	// SharedMemory is the folder for MPI's shared memory.
	SharedMemory string
}

// leastRoom is so little that a write which has just failed, and was undone, may have left it.
const leastRoom = 16 << 20

// isFull reports whether the disk of the work folder has next to no room.
func (f Folders) isFull() bool {
	var disk unix.Statfs_t
	err := unix.Statfs(f.Work, &disk)
	return err == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < leastRoom
}

func (f Folders) code() string   { return filepath.Join(f.Work, "code") }
func (f Folders) home() string   { return filepath.Join(f.Work, "home") }
func (f Folders) launch() string { return filepath.Join(f.Work, "launch") }
func (f Folders) spool() string  { return filepath.Join(f.Work, "spool") }
func (f Folders) parent() string { return filepath.Join(f.Work, "parent") }
func (f Folders) loaded() string { return filepath.Join(f.Work, "loaded") }
func (f Folders) rows() string   { return filepath.Join(f.Work, "data") }
func (f Folders) inputs() string { return filepath.Join(f.Work, "inputs") }

// checkpoint is {checkpoint_dir}. It has a parent folder to itself, because some scripts save into a sibling folder
// and rename that over it.
func (f Folders) checkpoint() string { return filepath.Join(f.Work, "state", "checkpoint") }

// evictionMark is a file whose absence shows that the Work folder has been removed under the agent. The folder's own
// presence proves nothing, since a script that saves may make it again.
func (f Folders) evictionMark() string { return filepath.Join(f.Work, "mark") }

func (f Folders) sdkSocket(attempt int) string {
	return filepath.Join(f.Temp, fmt.Sprintf("agent-%d.sock", attempt))
}

func (f Folders) mpi(attempt int) string { return filepath.Join(f.Temp, fmt.Sprint("mpi", attempt)) }
