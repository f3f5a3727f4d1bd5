package saves

import (
	"bytes"
	"encoding/binary"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const changes = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_CREATE | unix.IN_DELETE |
	unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_ATTRIB

// Notifier is one inotify queue. The kernel queues an event before the write returns, and the
// ranks look at the same queue, so none can step past a save unnoticed. It is kept from attempt to
// attempt because closing one takes tens of milliseconds.
type Notifier struct {
	// File is nil if the host has no inotify instance to spare. Changes are then found by listing the folder.
	File *os.File
	fd   int
	// parent watches for a script that deletes the folder and makes it again.
	parent int
}

// NewNotifier returns a notifier for the folder at dir, whose parent exists.
func NewNotifier(dir string) *Notifier {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return &Notifier{fd: -1}
	}
	parent, _ := unix.InotifyAddWatch(fd, filepath.Dir(dir), unix.IN_CREATE|unix.IN_MOVED_TO)
	return &Notifier{File: os.NewFile(uintptr(fd), "inotify"), fd: fd, parent: parent}
}

// watchFiles returns a new notifier for the folders that hold the files, and the path below dir of each watch.
func watchFiles(dir string, files []string, events uint32) (*Notifier, map[int]string) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return &Notifier{fd: -1}, nil
	}
	folders := map[int]string{}
	for _, name := range files {
		watch, err := unix.InotifyAddWatch(fd, filepath.Join(dir, path.Dir(name)), events)
		if err == nil {
			folders[watch] = path.Dir(name)
		}
	}
	return &Notifier{File: os.NewFile(uintptr(fd), "inotify"), fd: fd}, folders
}

func (n *Notifier) watch(dir string) { _, _ = unix.InotifyAddWatch(n.fd, dir, changes) }

// await reports whether there are events. It waits for one until the limit.
func (n *Notifier) await(limit time.Duration) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(n.fd), Events: unix.POLLIN}}, int(limit.Milliseconds()))
	return ready > 0
}

// write is a kind of event that gives a file bytes, a name or a new time.
type write int

const (
	noWrite write = iota
	// dataWrite is any write to a file that is no _SUCCESS.
	dataWrite
	// markerBegun creates or fills a _SUCCESS, markerEnded closes it or moves it into place, and markerTouched only
	// changes its times or its mode.
	markerBegun
	markerEnded
	markerTouched
)

// activity sums up the events that were in the queue.
type activity struct {
	// changed is true for any event inside the folder but a touch, and changedContent for one that did more than to
	// close a _SUCCESS.
	changed, changedContent bool
	// last is the last write, and lastBeforeTouch the last that was no touch.
	last, lastBeforeTouch write
}

// drain takes the queued events, and adds them to those that were seen.
func (n *Notifier) drain(seen activity) activity {
	n.read(func(watch int, mask uint32, name string) {
		if watch != n.parent && mask&unix.IN_IGNORED == 0 {
			seen.add(mask, name)
		}
	})
	return seen
}

func (a *activity) add(mask uint32, name string) {
	isMarker := name == successMarker
	if mask&unix.IN_ATTRIB != 0 {
		// Whether it has changed anything shows in the listing.
		if isMarker {
			a.last = markerTouched
		}
		return
	}
	a.changed = true
	a.changedContent = a.changedContent || !isMarker || mask&unix.IN_CLOSE_WRITE == 0
	switch {
	case mask&(unix.IN_DELETE|unix.IN_ISDIR) != 0:
		// Deleting an older save after the marker leaves the new one whole.
		return
	case !isMarker:
		a.last = dataWrite
	case mask&(unix.IN_CREATE|unix.IN_MODIFY) != 0:
		a.last = markerBegun
	default:
		a.last = markerEnded
	}
	a.lastBeforeTouch = a.last
}

func (n *Notifier) read(each func(watch int, mask uint32, name string)) {
	var buffer [16 << 10]byte
	// Bounded, since a busy writer refills the queue.
	for i := 0; i < 64 && n.await(0); i++ {
		size, _ := unix.Read(n.fd, buffer[:])
		for events := buffer[:max(0, size)]; len(events) >= unix.SizeofInotifyEvent; {
			watch := int32(binary.NativeEndian.Uint32(events))
			mask := binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			each(int(watch), mask, string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")))
			events = events[end:]
		}
	}
}
