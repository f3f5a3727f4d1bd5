// Package hdfs keeps a store in HDFS, through the native client.
package hdfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/colinmarc/hdfs/v2"

	"torchwick/bridge/job"
	"torchwick/bridge/store"
)

type fileSystem struct {
	location job.Location
	dialer   dialer
	// refusesConcat is true once the NameNode has refused to join files.
	refusesConcat atomic.Bool
}

// Store is a store in HDFS.
type Store interface {
	store.Store
	// CheckContents gives UnsupportedContents for a file, or a folder of files, that this client cannot read or write.
	CheckContents(ctx context.Context, name string) error
}

// Open returns the store at location. It connects on first use, and again after a failure.
func Open(location job.Location, credentials Credentials) Store {
	return &fileSystem{location: location, dialer: dialer{location: location, credentials: credentials}}
}

func (f *fileSystem) Location() job.Location { return f.location }

func (f *fileSystem) Close() error { return f.dialer.close() }

// resolve returns the path that the NameNode knows a name by.
func (f *fileSystem) resolve(name string) (string, error) {
	full, err := store.Resolve(f.location.Root, name)
	mount := f.location.HDFS.Mount
	if err != nil || mount == nil {
		return full, err
	}
	below, isMounted := strings.CutPrefix(full+"/", strings.TrimSuffix(mount.Path, "/")+"/")
	if !isMounted {
		return "", fmt.Errorf("%s is outside the mount point %s: %w", f.location.URI(name), mount.Path, fs.ErrNotExist)
	}
	return path.Join(mount.Target, below), nil
}

// on runs one operation on the resolved name. The client takes no context, so a cancelled
// operation is left to run into its timeouts.
func on[T any](
	ctx context.Context, f *fileSystem, name string, operation func(*connection, string) (T, error),
) (T, error) {
	var none T
	path, err := f.resolve(name)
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
	return f.do(ctx, ".", func(c *connection, path string) error { return c.MkdirAll(path, 0o777) })
}

func (f *fileSystem) Mkdir(ctx context.Context, name string) error {
	return f.do(ctx, name, func(c *connection, path string) error {
		err := c.Mkdir(path, 0o777)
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
	return f.openReader(ctx, name)
}

func (f *fileSystem) OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	file, err := f.openReader(ctx, name)
	if err != nil {
		return nil, err
	}
	return store.Narrow(file, offset, length)
}

func (f *fileSystem) open(ctx context.Context, name string) (io.ReadSeekCloser, error) {
	return on(ctx, f, name, func(c *connection, path string) (io.ReadSeekCloser, error) {
		file, err := c.Open(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			// In an encryption zone the client has asked the key server, to which it has no login.
			contentsErr := c.checkContents(path)
			if errors.Is(contentsErr, errors.ErrUnsupported) {
				return nil, contentsErr
			}
		}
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
	target, err := f.resolve(to)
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
