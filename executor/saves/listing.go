package saves

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"
	"unicode/utf8"

	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
)

// entry has enough of a file, a link or an empty folder to tell whether it has changed.
type entry struct {
	inode             uint64
	size              int64
	modified, changed int64
	link              string
	folder            bool
}

func entryOf(info fs.FileInfo) entry {
	stat := info.Sys().(*syscall.Stat_t)
	return entry{inode: stat.Ino, size: info.Size(), modified: info.ModTime().UnixNano(), changed: stat.Ctim.Nano()}
}

// content is what stays the same when a file is renamed, or gets another link.
func (e entry) content() entry {
	e.changed = 0
	return e
}

// listing is a folder's entries, by path.
type listing map[string]entry

// unsavableError is a folder that no further try could make a checkpoint of.
type unsavableError struct{ error }

// scan is one walk through a folder.
type scan struct {
	root    string
	watch   func(dir string)
	entries listing
	// leftOut says, by path, why something has no place in a checkpoint.
	leftOut map[string]string
}

// list calls watch, unless that is nil, with each folder before it reads it, so that no change goes unseen.
// A link that stays inside is kept as one. One that leads outside stands for the file or folder there.
func list(root string, watch func(dir string)) (*scan, error) {
	s := &scan{root: root, watch: watch, entries: listing{}, leftOut: map[string]string{}}
	top, err := os.Stat(root)
	if err == nil {
		err = s.walk(".", []fs.FileInfo{top}, false)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	return s, err
}

// walk reads dir. folders is the chain from the root down to it, by which loops are found, and isOutside is true if a
// link on the way has led out of the root.
func (s *scan) walk(dir string, folders []fs.FileInfo, isOutside bool) error {
	if s.watch != nil {
		s.watch(filepath.Join(s.root, dir))
	}
	children, err := os.ReadDir(filepath.Join(s.root, dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return unreadable(err)
	}
	if len(children) == 0 && dir != "." {
		s.entries[dir] = entry{folder: true}
	}
	for _, child := range children {
		if len(s.entries) > checkpoint.MaxFiles {
			return nil
		}
		name := path.Join(dir, child.Name())
		isLink := child.Type()&fs.ModeSymlink != 0
		if isLink && !isOutside {
			target := linkInside(s.root, name)
			if target != "" {
				s.entries[name] = entry{link: target}
				continue
			}
		}
		info, err := os.Stat(filepath.Join(s.root, name))
		switch {
		case err != nil && isLink && !errors.Is(err, fs.ErrPermission):
			s.leftOut[name] = "it is a link that leads nowhere"
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return unreadable(err)
		case info.Mode().IsRegular():
			s.entries[name] = entryOf(info)
		case !info.IsDir():
			s.leftOut[name] = "it is a socket, a pipe or a device"
		case slices.ContainsFunc(folders, func(above fs.FileInfo) bool { return os.SameFile(above, info) }):
			s.leftOut[name] = "it leads back to a folder that holds it"
		default:
			err := s.walk(name, append(folders, info), isOutside || isLink)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func unreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return unsavableError{err}
	}
	return err
}

// linkInside returns a link's target as a relative path, or is empty if that is outside root.
func linkInside(root, name string) string {
	target, err := os.Readlink(filepath.Join(root, name))
	if err == nil && filepath.IsAbs(target) {
		target, err = filepath.Rel(filepath.Join(root, path.Dir(name)), target)
	}
	if err != nil || !fs.ValidPath(path.Join(path.Dir(name), target)) {
		return ""
	}
	return target
}

func (l listing) names() []string { return slices.Sorted(maps.Keys(l)) }

func (l listing) files() []format.File {
	files := []format.File{}
	for _, name := range l.names() {
		e := l[name]
		file := format.File{Path: name, Size: e.size, Link: e.link, Folder: e.folder}
		if file.IsRegular() {
			file.Modified = time.Unix(0, e.modified).UTC()
		}
		files = append(files, file)
	}
	return files
}

// check refuses what the store cannot take.
func (l listing) check() error {
	if len(l) > checkpoint.MaxFiles {
		const text = "it has more than the %d files that a checkpoint may have; delete older saves"
		return unsavableError{fmt.Errorf(text, checkpoint.MaxFiles)}
	}
	if len(store.EncodeRecord(l.names())) > protocol.MaxReport/3 {
		return unsavableError{errors.New("its files' paths are too long to be listed; save fewer files")}
	}
	for name := range l {
		if !utf8.ValidString(name) {
			return unsavableError{fmt.Errorf("the name %q is not UTF-8, which the store needs; rename it", name)}
		}
	}
	return nil
}

// since returns the files and links that earlier lacks, or has in another state.
func (l listing) since(earlier listing) listing {
	written := listing{}
	for name, e := range l {
		if !e.folder && e != earlier[name] {
			written[name] = e
		}
	}
	return written
}

func (l listing) hasFiles() bool { return len(l.since(nil)) > 0 }

// largest is the size of the largest file.
func (l listing) largest() (size int64) {
	for _, e := range l {
		size = max(size, e.size)
	}
	return size
}

// lastChange is when the newest file was changed, or the start of Unix time if there are no files.
func (l listing) lastChange() time.Time {
	var last int64
	for _, e := range l {
		last = max(last, e.changed)
	}
	return time.Unix(0, last)
}

// firstDifference names an entry in which the two listings differ, or is empty.
func (l listing) firstDifference(other listing) string {
	for _, name := range slices.Concat(l.names(), other.names()) {
		if l[name].content() != other[name].content() {
			return name
		}
	}
	return ""
}
