package saves

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"torchwick/executor/proc"
)

// writerError means that a file is still open for writing.
type writerError struct{ path string }

func (e *writerError) Error() string { return e.path + " is still open for writing" }

var errChanged = errors.New("the folder changed while it was copied")

// maxLeases stays well below the limit on open files.
const maxLeases = 512

// freezer copies a folder while training goes on. It holds each file open, which outlasts a rename
// or a deletion, and under a read lease, which makes whoever would overwrite it wait for the copy.
type freezer struct {
	root string
	*snapshot
	open map[string]*os.File
	// toCopy is the files that could not be linked from the previous snapshot.
	toCopy []string
	// leased is true if all files are under leases, so that the ranks may train on during the copy.
	leased bool
}

// freeze opens and leases the entries of root for a snapshot, which the caller then holds. A file that is unchanged
// since the previous snapshot is hard-linked from there, and needs no copy.
func freeze(root, spool string, onLead bool, entries listing, previous *snapshot) (*freezer, error) {
	err := entries.check()
	if err != nil {
		return nil, err
	}
	taken, err := newSnapshot(spool, onLead)
	if err != nil {
		return nil, err
	}
	taken.listing = entries
	taken.files = entries.files()
	taken.partial = !onLead
	f := &freezer{root: root, snapshot: taken, open: map[string]*os.File{}, leased: true}
	for _, file := range f.files {
		if !file.IsRegular() {
			continue
		}
		err := f.secure(file.Path, previous)
		if err != nil {
			return nil, f.discard(err)
		}
	}
	if !f.leased {
		name := findWriter(entries)
		if name != "" {
			return nil, f.discard(&writerError{name})
		}
	}
	return f, nil
}

func (f *freezer) secure(name string, previous *snapshot) error {
	entry := f.listing[name]
	target := filepath.Join(f.dir, name)
	err := os.MkdirAll(filepath.Dir(target), 0o700)
	if err != nil {
		return err
	}
	source, err := os.Open(filepath.Join(f.root, name))
	if errors.Is(err, os.ErrNotExist) {
		return errChanged
	} else if err != nil {
		return unreadable(err)
	}
	leaseErr := lease(source)
	// File times are coarse, so they prove a file unchanged only if it was old when last copied.
	unchanged := previous != nil && previous.listing[name] == entry &&
		previous.taken.Sub(time.Unix(0, entry.changed)) > time.Second
	switch {
	case errors.Is(leaseErr, unix.EAGAIN):
		return errors.Join(source.Close(), &writerError{name})
	case unchanged && os.Link(filepath.Join(previous.dir, name), target) == nil:
		f.leased = f.leased && leaseErr == nil
		return source.Close()
	}
	f.toCopy = append(f.toCopy, name)
	if leaseErr != nil || len(f.open) >= maxLeases {
		f.leased = false
		return source.Close()
	}
	f.open[name] = source
	return nil
}

// lease gives EAGAIN if any process has the file open for writing.
func lease(file *os.File) error {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return err
}

// checkClosed gives a writerError if one of the entries of root is open for writing.
func checkClosed(root string, entries listing) error {
	leased := true
	for _, listed := range entries.files() {
		if !listed.IsRegular() {
			continue
		}
		file, err := os.Open(filepath.Join(root, listed.Path))
		if err != nil {
			return err
		}
		leaseErr := lease(file)
		err = file.Close()
		if err != nil || errors.Is(leaseErr, unix.EAGAIN) {
			return cmp.Or[error](err, &writerError{listed.Path})
		}
		leased = leased && leaseErr == nil
	}
	if leased {
		return nil
	}
	name := findWriter(entries)
	if name != "" {
		return &writerError{name}
	}
	return nil
}

// findWriter is for file systems without leases: it looks through the open files of the ranks and their children.
func findWriter(entries listing) string {
	byInode := map[uint64]string{}
	for name, entry := range entries {
		byInode[entry.inode] = name
	}
	for _, process := range proc.Descendants() {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", process.PID))
		for _, descriptor := range descriptors {
			// The link's own mode says how the file was opened.
			link, linkErr := os.Lstat(descriptor)
			file, fileErr := os.Stat(descriptor)
			if linkErr == nil && fileErr == nil && link.Mode()&syscall.S_IWUSR != 0 && file.Mode().IsRegular() {
				name, found := byInode[entryOf(file).inode]
				if found && entries[name].size == file.Size() {
					return name
				}
			}
		}
	}
	return ""
}

func (f *freezer) discard(cause error) error {
	for _, file := range f.open {
		_ = file.Close()
	}
	f.release()
	return cause
}

// copy copies the small files first, so that a rank that rewrites one waits the least.
func (f *freezer) copy(moved *atomic.Int64) error {
	slices.SortStableFunc(f.toCopy, func(a, b string) int { return int(f.listing[a].size - f.listing[b].size) })
	for _, name := range f.toCopy {
		err := f.copyFile(name, moved)
		if err != nil {
			return f.discard(err)
		}
	}
	return nil
}

func (f *freezer) copyFile(name string, moved *atomic.Int64) (err error) {
	source, held := f.open[name]
	if !held {
		source, err = os.Open(filepath.Join(f.root, name))
		if err != nil {
			return errChanged
		}
	}
	defer source.Close()
	target, err := os.Create(filepath.Join(f.dir, name))
	if err != nil {
		return err
	}
	for err == nil {
		var n int64
		n, err = io.CopyN(target, source, 64<<20)
		moved.Add(n)
	}
	closeErr := target.Close()
	if !errors.Is(err, io.EOF) || closeErr != nil {
		return errors.Join(err, closeErr)
	}
	// The file may have changed all the same: the kernel breaks a lease after lease-break-time, and
	// some files had none.
	info, err := source.Stat()
	if err != nil {
		return err
	}
	now := entryOf(info)
	then := f.listing[name]
	// An empty file, such as a marker, is the same whenever it was touched.
	if now.inode != then.inode || now.size != then.size || now.size > 0 && now.modified != then.modified {
		return errChanged
	}
	return nil
}
