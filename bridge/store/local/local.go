// Package local keeps a store in a folder.
package local

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/store"
)

type folder struct {
	location job.Location
}

// Open returns the store at location. It touches nothing.
func Open(location job.Location) store.Store { return &folder{location: location} }

func (f *folder) Location() job.Location { return f.location }

func (f *folder) Close() error { return nil }

func (f *folder) MkdirRoot(context.Context) error { return os.MkdirAll(f.location.Root, 0o777) }

func (f *folder) Mkdir(_ context.Context, name string) error {
	path, err := store.Resolve(f.location.Root, name)
	if err != nil {
		return err
	}
	err = os.Mkdir(path, 0o777)
	if errors.Is(err, fs.ErrExist) {
		info, statErr := os.Stat(path)
		if statErr == nil && info.IsDir() {
			return nil
		}
	}
	if err != nil {
		return err
	}
	return syncParent(path)
}

func (f *folder) Create(ctx context.Context, name string, content io.Reader, access store.Access) error {
	path, err := store.Resolve(f.location.Root, name)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o666)
	if access == store.OwnerOnly {
		mode = 0o600
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, store.Cancellable(ctx, content))
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err != nil {
		return err
	}
	return syncParent(path)
}

func (f *folder) Open(_ context.Context, name string) (io.ReadCloser, error) {
	path, err := store.Resolve(f.location.Root, name)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

func (f *folder) OpenRange(_ context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	path, err := store.Resolve(f.location.Root, name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return store.Narrow(file, offset, length)
}

func (f *folder) Stat(_ context.Context, name string) (store.Entry, error) {
	path, err := store.Resolve(f.location.Root, name)
	if err != nil {
		return store.Entry{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return store.Entry{}, err
	}
	return f.entry(info), nil
}

func (f *folder) List(_ context.Context, name string) ([]store.Entry, error) {
	path, err := store.Resolve(f.location.Root, name)
	if err != nil {
		return nil, err
	}
	children, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var entries []store.Entry
	for _, child := range children {
		info, err := os.Stat(filepath.Join(path, child.Name()))
		if err != nil {
			info, err = child.Info() // A link that leads nowhere.
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, f.entry(info))
	}
	return entries, nil
}

func (f *folder) Rename(_ context.Context, from, to string) error {
	source, sourceErr := store.Resolve(f.location.Root, from)
	target, targetErr := store.Resolve(f.location.Root, to)
	err := errors.Join(sourceErr, targetErr)
	if err != nil {
		return err
	}
	err = os.Rename(source, target)
	if err != nil {
		return err
	}
	return syncParent(target)
}

func (f *folder) RemoveAll(_ context.Context, name string) error {
	path, err := store.Resolve(f.location.Root, name)
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}

func (f *folder) entry(info fs.FileInfo) store.Entry {
	return store.Entry{
		Name:     info.Name(),
		Size:     info.Size(),
		Mode:     info.Mode(),
		Owner:    hadoop.AccountName(int(info.Sys().(*syscall.Stat_t).Uid)),
		Modified: info.ModTime(),
	}
}

// syncParent makes a new name survive a power cut.
func syncParent(path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	// Some network file systems cannot sync a folder, and need not.
	err = parent.Sync()
	if err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
