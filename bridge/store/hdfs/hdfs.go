// Package hdfs keeps a store in HDFS, through the native client.
package hdfs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/colinmarc/hdfs/v2"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/store"
)

type fileSystem struct {
	location job.Location
	dialer   dialer
	// refusesConcat is true once the NameNode has refused to join files.
	refusesConcat atomic.Bool
}

// Open returns the store at location. It connects on first use, and again after a failure.
// What it cannot do gives errors.ErrUnsupported. login may be nil.
func Open(location job.Location, login *hadoop.Login) store.Store {
	return &fileSystem{location: location, dialer: dialer{location: location, login: login}}
}

func (f *fileSystem) Location() job.Location { return f.location }

func (f *fileSystem) Close() error { return f.dialer.close() }

func (f *fileSystem) mode(full fs.FileMode) fs.FileMode {
	return full &^ fs.FileMode(f.location.HDFS.Umask)
}

// on runs one operation on the resolved name. The client takes no context, so a cancelled
// operation is left to run into its timeouts.
func on[T any](
	ctx context.Context, f *fileSystem, name string, operation func(*connection, string) (T, error),
) (T, error) {
	var none T
	path, err := store.Resolve(f.location.Root, name)
	err = errors.Join(err, ctx.Err())
	if err != nil {
		return none, err
	}
	var value T
	done := make(chan error, 1)
	go func() {
		done <- f.dialer.use(ctx, func(c *connection) (err error) {
			value, err = operation(c, path)
			return err
		})
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, &fs.PathError{Op: "no answer for", Path: f.location.URI(name), Err: ctx.Err()}
	}
}

func (f *fileSystem) do(ctx context.Context, name string, operation func(*connection, string) error) error {
	_, err := on(ctx, f, name, func(c *connection, path string) (struct{}, error) {
		return struct{}{}, operation(c, path)
	})
	return err
}

func (f *fileSystem) MkdirRoot(ctx context.Context) error {
	return f.do(ctx, ".", func(c *connection, path string) error { return c.MkdirAll(path, f.mode(0o777)) })
}

func (f *fileSystem) Mkdir(ctx context.Context, name string) error {
	return f.do(ctx, name, func(c *connection, path string) error {
		err := c.Mkdir(path, f.mode(0o777))
		if errors.Is(err, fs.ErrExist) {
			info, statErr := c.Stat(path)
			if statErr == nil && info.IsDir() {
				return nil
			}
		}
		return err
	})
}

func (f *fileSystem) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	return f.open(ctx, name)
}

func (f *fileSystem) OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	file, err := f.open(ctx, name)
	if err != nil {
		return nil, err
	}
	return store.Narrow(file, offset, length)
}

func (f *fileSystem) open(ctx context.Context, name string) (io.ReadSeekCloser, error) {
	return on(ctx, f, name, func(c *connection, path string) (io.ReadSeekCloser, error) {
		file, err := c.Open(path)
		if err != nil {
			return nil, err
		}
		err = checkPlain(file.Stat())
		if err != nil {
			_ = file.Close()
			return nil, err
		}
		return file, nil
	})
}

// The flag of a file or folder in an encryption zone.
const hasCrypt = 2

func checkPlain(info fs.FileInfo) error {
	status := info.Sys().(*hdfs.FileStatus)
	switch {
	case status.GetEcPolicy() != nil && status.GetEcPolicy().GetId() != 0:
		return unsupported("the native client has no erasure coding")
	case status.GetFlags()&hasCrypt != 0 || status.GetFileEncryptionInfo() != nil:
		return unsupported("the native client is not used in encryption zones")
	}
	return nil
}

func (f *fileSystem) Stat(ctx context.Context, name string) (store.Entry, error) {
	return on(ctx, f, name, func(c *connection, path string) (store.Entry, error) {
		info, err := c.Stat(path)
		if err != nil {
			return store.Entry{}, err
		}
		return entry(info), nil
	})
}

func (f *fileSystem) List(ctx context.Context, name string) ([]store.Entry, error) {
	return on(ctx, f, name, func(c *connection, path string) ([]store.Entry, error) {
		infos, err := c.ReadDir(path)
		var entries []store.Entry
		for _, info := range infos {
			entries = append(entries, entry(info))
		}
		slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Name, b.Name) })
		return entries, err
	})
}

func (f *fileSystem) Rename(ctx context.Context, from, to string) error {
	target, err := store.Resolve(f.location.Root, to)
	if err != nil {
		return err
	}
	return f.do(ctx, from, func(c *connection, source string) error {
		err := c.Rename(source, target)
		// The NameNode has no exception class of its own for this.
		var remote hdfs.Error
		if errors.As(err, &remote) && strings.Contains(remote.Message(), "is not empty") {
			return &fs.PathError{Op: "rename", Path: target, Err: fs.ErrExist}
		}
		return err
	})
}

func (f *fileSystem) RemoveAll(ctx context.Context, name string) error {
	return f.do(ctx, name, func(c *connection, path string) error { return c.RemoveAll(path) })
}

func entry(info fs.FileInfo) store.Entry {
	return store.Entry{
		Name:     info.Name(),
		Size:     info.Size(),
		Mode:     info.Mode(),
		Owner:    info.(*hdfs.FileInfo).Owner(),
		Modified: info.ModTime(),
	}
}

// unsupported is a reason why the native client cannot serve.
type unsupported string

func (u unsupported) Error() string      { return string(u) }
func (unsupported) Is(target error) bool { return target == errors.ErrUnsupported }
