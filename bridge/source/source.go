// Package source freezes and reads files that are outside the store: a job's inputs and its data.
package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync"
	"time"

	"torchwick/bridge/format/inputs"
	"torchwick/bridge/job"
	"torchwick/bridge/retry"
	"torchwick/bridge/store"
	"torchwick/bridge/store/locate"
)

// MaxFiles bounds one source.
const MaxFiles = 100_000

// ErrTooMany refuses a source with more than MaxFiles files.
var ErrTooMany = retry.Permanent(fmt.Errorf("has more than %d files: merge some", MaxFiles))

// Files reads sources, with one connection for each file system. Its zero value is ready.
type Files struct {
	mu      sync.Mutex
	systems map[string]store.Store
}

// at returns a location's file system, and the name there of a path below the location.
func (f *Files) at(location job.Location, below string) (store.Store, string) {
	name := path.Join(".", location.Root, below)
	location.Root = "/"
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.systems == nil {
		f.systems = map[string]store.Store{}
	}
	key := location.SystemKey()
	if f.systems[key] == nil {
		f.systems[key] = locate.Open(location)
	}
	return f.systems[key], name
}

// Stat describes the file or folder at a location.
func (f *Files) Stat(ctx context.Context, location job.Location) (store.Entry, error) {
	system, name := f.at(location, "")
	return system.Stat(ctx, name)
}

// Changed is when the file or folder at a location was last changed, or zero if that is not kept.
func (f *Files) Changed(ctx context.Context, location job.Location) (time.Time, error) {
	entry, err := f.Stat(ctx, location)
	return changeOf(location, entry), err
}

// changeOf leaves out the time of an object store's folder, which its client makes up, often from the clock.
func changeOf(location job.Location, entry store.Entry) time.Time {
	if entry.Mode.IsDir() && locate.IsObjectStore(location) {
		return time.Time{}
	}
	return entry.Modified
}

// Names lists the entries of the folder at a location.
func (f *Files) Names(ctx context.Context, location job.Location) ([]string, error) {
	system, name := f.at(location, "")
	return store.Names(ctx, system, name)
}

// Freeze lists the file at a location, or the files below it but for those whose path from there skip matches.
func (f *Files) Freeze(
	ctx context.Context, location job.Location, skip func(below string) bool,
) (inputs.Source, error) {
	top, err := f.Stat(ctx, location)
	if err != nil {
		return inputs.Source{}, err
	}
	frozen := inputs.Source{Location: location, Single: !top.Mode.IsDir()}
	if frozen.Single {
		frozen.Location.Root = path.Dir(location.Root)
		frozen.Files = []inputs.SourceFile{{Path: path.Base(location.Root), Size: top.Size, Modified: top.Modified}}
		return frozen, nil
	}
	for folders := []string{"."}; len(folders) > 0; folders = folders[1:] {
		system, name := f.at(location, folders[0])
		entries, err := system.List(ctx, name)
		if err != nil {
			return frozen, err
		}
		for _, entry := range entries {
			below := path.Join(folders[0], entry.Name)
			switch {
			case skip != nil && skip(below):
			case len(frozen.Files)+len(folders) > MaxFiles:
				return frozen, fmt.Errorf("%s %w", location.URI(""), ErrTooMany)
			case entry.Mode.IsDir():
				folders = append(folders, below)
			default:
				frozen.Files = append(frozen.Files, inputs.SourceFile{
					Path:     below,
					Size:     entry.Size,
					Modified: entry.Modified,
				})
			}
		}
	}
	return frozen, nil
}

// LastChange is the newest time of the file or folder at a location, and of all below it.
// A folder's own time shows that a file was removed, or moved in with an old time.
func (f *Files) LastChange(ctx context.Context, location job.Location) (time.Time, error) {
	top, err := f.Stat(ctx, location)
	if err != nil || !top.Mode.IsDir() {
		return top.Modified, err
	}
	last, seen := changeOf(location, top), 0
	for folders := []string{"."}; len(folders) > 0; folders = folders[1:] {
		system, name := f.at(location, folders[0])
		entries, err := system.List(ctx, name)
		if err != nil {
			return last, err
		}
		// Hadoop keeps a checksum file beside each local one.
		seen += len(entries)
		if seen > 2*MaxFiles {
			return last, fmt.Errorf("%s %w", location.URI(""), ErrTooMany)
		}
		for _, entry := range entries {
			changed := changeOf(location, entry)
			if changed.After(last) {
				last = changed
			}
			if entry.Mode.IsDir() {
				folders = append(folders, path.Join(folders[0], entry.Name))
			}
		}
	}
	return last, nil
}

// Open reads a frozen file. It gives inputs.ErrReplaced if that is no longer what was listed.
func (f *Files) Open(ctx context.Context, location job.Location, file inputs.SourceFile) (io.ReadCloser, error) {
	if !fs.ValidPath(file.Path) || strings.ContainsRune(file.Path, 0) {
		return nil, fmt.Errorf("the path %q leaves its folder: %w", file.Path, fs.ErrInvalid)
	}
	system, name := f.at(location, file.Path)
	content, err := system.Open(ctx, name)
	// In this order, what was opened is what is checked, or older.
	var now store.Entry
	if err == nil {
		now, err = system.Stat(ctx, name)
		if err == nil && now.Size == file.Size && now.Modified.Equal(file.Modified) {
			return content, nil
		}
		_ = content.Close()
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = retry.Permanent(fmt.Errorf("%s %w", location.URI(file.Path), inputs.ErrReplaced))
	}
	return nil, err
}
