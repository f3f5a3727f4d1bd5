// Package cache keeps large files in the user's HDFS home under names made from their content, so
// that each is uploaded once and YARN's nodes keep it.
package cache

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"strings"
	"time"

	"torchwick/bridge/job"
	"torchwick/bridge/store"
)

// Cache is a folder that holds each item as ENTRY/FILE. The time of the empty file used/ENTRY says when a run last
// needed the item.
type Cache struct{ Store store.Store }

// Item is something to ship.
type Item struct {
	// Name is the file's, and Hash stands for its content.
	Name, Hash string
	// Bytes is about its size.
	Bytes int64
	Write func(io.Writer) error
}

// ErrUnsafe means that somebody else could put a file of their own into the cache.
var ErrUnsafe = errors.New("others could plant code there")

// checkOwn returns ErrUnsafe unless a file or folder belongs to the user, and nobody else can write it.
func (c Cache) checkOwn(ctx context.Context, name string) error {
	entry, err := c.Store.Stat(ctx, name)
	location := c.Store.Location()
	if err == nil && (entry.Owner != location.User || entry.Mode&0o022 != 0) {
		uri := location.URI(strings.TrimPrefix(name, "."))
		return fmt.Errorf("%s belongs to %s with mode %o, so %w", uri, entry.Owner, entry.Mode.Perm(), ErrUnsafe)
	}
	return err
}

// Provide returns the item's URI, after uploading it if it is not there. For an upload it calls progress, writes the
// uploaded bytes to the result, and closes that.
func (c Cache) Provide(ctx context.Context, item Item, progress func() io.WriteCloser) (string, error) {
	entry := strings.TrimSuffix(item.Name, ".tar") + "-" + item.Hash[:32]
	file := entry + "/" + item.Name
	err := c.checkOwn(ctx, ".")
	if errors.Is(err, fs.ErrNotExist) {
		err = c.Store.MkdirRoot(ctx)
		if err == nil {
			err = c.checkOwn(ctx, ".")
		}
	}
	if err == nil {
		// The entry is marked as used before it is looked for, so that a prune at the same time leaves it alone.
		err = c.touch(ctx, entry)
	}
	if err != nil {
		return "", err
	}
	err = c.checkOwn(ctx, file)
	if errors.Is(err, fs.ErrNotExist) {
		err = c.upload(ctx, item, entry, progress())
		if err == nil {
			err = c.checkOwn(ctx, file)
		}
	}
	if err == nil {
		err = c.checkOwn(ctx, entry)
	}
	return c.Store.Location().URI(file), err
}

func (c Cache) touch(ctx context.Context, entry string) error {
	draft := "used/." + rand.Text()
	err := c.Store.Mkdir(ctx, "used")
	if err == nil {
		err = c.Store.Create(ctx, draft, bytes.NewReader(nil), store.OwnerOnly)
	}
	if err == nil {
		err = c.Store.Rename(ctx, draft, "used/"+entry)
	}
	return err
}

func (c Cache) upload(ctx context.Context, item Item, entry string, progress io.WriteCloser) error {
	defer progress.Close()
	draft := "upload-" + rand.Text()
	err := c.Store.Mkdir(ctx, draft)
	if err != nil {
		return err
	}
	defer func() {
		err := c.Store.RemoveAll(context.WithoutCancel(ctx), draft)
		if err != nil {
			slog.Debug("cannot remove an upload's draft; `torchwick cache prune` will", "draft", draft, "error", err)
		}
	}()
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(item.Write(writer)) }()
	err = c.Store.Create(ctx, draft+"/"+item.Name, io.TeeReader(reader, progress), store.OwnerOnly)
	if err != nil {
		return err
	}
	// If another submit came first, its file stays: YARN refuses one that has changed since a job was submitted.
	err = c.Store.Rename(ctx, draft, entry)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Entry describes a cached item, or an upload that was abandoned.
type Entry struct {
	Name  string    `json:"name"`
	Bytes int64     `json:"bytes"`
	Used  time.Time `json:"used"`
}

// List describes what the cache holds.
func (c Cache) List(ctx context.Context) ([]Entry, error) {
	folders, err := c.Store.List(ctx, ".")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	entries := []Entry{}
	for _, folder := range folders {
		if folder.Name == "used" || !folder.Mode.IsDir() {
			continue
		}
		entry := Entry{Name: folder.Name, Used: folder.Modified}
		files, listErr := c.Store.List(ctx, folder.Name)
		mark, markErr := c.Store.Stat(ctx, "used/"+folder.Name)
		for _, err := range []error{listErr, markErr} {
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
		for _, file := range files {
			entry.Bytes += file.Size
		}
		if mark.Modified.After(entry.Used) {
			entry.Used = mark.Modified
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// Prune removes what has not been used since that time, and returns it.
func (c Cache) Prune(ctx context.Context, before time.Time) ([]Entry, error) {
	entries, err := c.List(ctx)
	removed := []Entry{}
	for _, entry := range entries {
		if entry.Used.Before(before) && err == nil {
			err = errors.Join(c.Store.RemoveAll(ctx, entry.Name), c.Store.RemoveAll(ctx, "used/"+entry.Name))
			if err == nil {
				removed = append(removed, entry)
			}
		}
	}
	return removed, err
}

// Private returns the location with new files kept to their owner. That also keeps YARN from sharing them between
// users.
func Private(location job.Location) job.Location {
	if location.HDFS != nil {
		location.HDFS = new(*location.HDFS)
		location.HDFS.Private = true
	}
	return location
}
