// Package data brings what a training reads to the executor's disk: the job's named inputs, and this executor's
// shards of a window's datasets. The driver says which files those are.
//
// A shard's files are either copied whole before the ranks start, or streamed: the ranks ask for ranges of them
// through a socket. Both kinds lie in one cache, which data.disk bounds.
package data

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"torchwick/bridge/format/inputs"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/retry"
	"torchwick/bridge/store"
)

const (
	copyBufferBytes = 256 << 10
	// minStall is the least time for which one try may stand still. It leaves HDFS's client time to give up on a
	// DataNode and turn to another.
	minStall = time.Minute
	// detourTime is how long reads keep going through the driver after that has succeeded where this host failed.
	detourTime = time.Minute
)

// Driver is the part of the driver's API that lists a window's files, and reads them for an agent.
type Driver interface {
	Inputs(ctx context.Context, window string, ranks protocol.RankRange) (protocol.ExecutorInputs, error)
	OpenSource(ctx context.Context, wanted protocol.SourceRange) (io.ReadCloser, error)
}

// Opener reads a range of a file from where it is stored.
type Opener interface {
	OpenRange(
		ctx context.Context, location job.Location, file inputs.SourceFile, offset, length int64,
	) (io.ReadCloser, error)
}

// Downloader copies ranges of files to the local disk, directly or through the driver.
type Downloader struct {
	Route  job.Route
	Direct Opener
	Driver Driver
	// Timeout is how long a download is tried again while no byte of it comes.
	Timeout time.Duration
	// Moved counts the bytes that are copied.
	Moved *atomic.Int64

	transfers transfers
	// detourEnds is the time, in Unix nanoseconds, until which the direct way is not tried.
	detourEnds atomic.Int64
}

// remoteFile names one file in both ways: by its place in a window's lists for the driver, and by its location for a
// direct read.
type remoteFile struct {
	window, input, dataset string
	index                  int
	location               job.Location
	file                   inputs.SourceFile
}

func (f remoteFile) uri() string { return f.location.URI(f.file.Path) }

// byteRange is consecutive bytes of a file.
type byteRange struct{ offset, length int64 }

func (r byteRange) end() int64 { return r.offset + r.length }

func (r byteRange) contains(offset int64) bool { return r.offset <= offset && offset < r.end() }

var (
	errStalled = errors.New("the store has stalled")
	errNoBytes = errors.New("it does not answer")
	errDisk    = errors.New("cannot write to the executor's disk")
)

// download copies a range of a file to target, which is then read-only. After an error it goes on from the byte that
// it had reached.
func (d *Downloader) download(ctx context.Context, remote remoteFile, wanted byteRange, target string) error {
	t := d.transfers.begin(remote.uri())
	defer d.transfers.end(t)
	err := errors.Join(os.RemoveAll(target), os.MkdirAll(filepath.Dir(target), 0o777))
	if err != nil {
		return fmt.Errorf("%w: %w", errDisk, err)
	}
	err = store.Retry(ctx, retry.Forever, func() error {
		err := d.tryRoutes(ctx, func(direct bool) error { return d.copy(ctx, t, remote, wanted, target, direct) })
		t.noteError(err)
		switch {
		case err == nil || store.IsPermanent(err) || t.silence() < d.Timeout:
			return err
		case errors.Is(err, errDisk):
			return retry.Permanent(err)
		}
		silence := t.silence().Round(time.Second)
		return retry.Permanent(fmt.Errorf("%w, and sent no byte for %v: %w", errStalled, silence, err))
	})
	switch {
	case err == nil:
		return os.Chmod(target, 0o444)
	case errors.Is(err, inputs.ErrReplaced):
		return err
	}
	return fmt.Errorf("%s: %w", remote.uri(), err)
}

func (d *Downloader) tryRoutes(ctx context.Context, try func(direct bool) error) error {
	if d.Route == job.RouteDriver {
		return try(false)
	}
	// A stream has many small reads, and each would wait for the direct way to fail again.
	isDetour := time.Now().UnixNano() < d.detourEnds.Load()
	if !isDetour {
		err := try(true)
		// Only Hadoop's client reads this file. That is no fault, and says nothing about other files.
		if errors.Is(err, errors.ErrUnsupported) {
			return try(false)
		}
		if err == nil || ctx.Err() != nil || d.Route == job.RouteDirect {
			return err
		}
	}
	// The driver may succeed where this host cannot, as with a folder that is on the driver's host alone.
	err := try(false)
	switch {
	case err == nil && !isDetour:
		d.detourEnds.Store(time.Now().Add(detourTime).UnixNano())
	case err != nil && isDetour && ctx.Err() == nil:
		d.detourEnds.Store(0)
		return d.tryRoutes(ctx, try)
	}
	return err
}

// copy makes one try. It does not wait for a read that stands still, since not every file system can cancel one.
func (d *Downloader) copy(
	ctx context.Context, t *transfer, remote remoteFile, wanted byteRange, target string, direct bool,
) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return fmt.Errorf("%w: %w", errDisk, err)
	}
	sink := t.newSink(file, d.Moved)
	missing := byteRange{wanted.offset + sink.offset, wanted.length - sink.offset}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- d.receive(ctx, remote, missing, direct, sink) }()
	err = t.await(ctx, ended, max(minStall, d.Timeout/2))
	return errors.Join(err, sink.close())
}

func (d *Downloader) receive(ctx context.Context, remote remoteFile, r byteRange, direct bool, sink io.Writer) error {
	content, err := d.open(ctx, remote, r, direct)
	if err != nil {
		return err
	}
	defer content.Close()
	size, err := io.CopyBuffer(sink, store.Cancellable(ctx, content), make([]byte, min(copyBufferBytes, r.length+1)))
	if err == nil && size != r.length {
		return retry.Permanent(fmt.Errorf("%s %w", remote.uri(), inputs.ErrReplaced))
	}
	return err
}

func (d *Downloader) open(ctx context.Context, remote remoteFile, r byteRange, direct bool) (io.ReadCloser, error) {
	if direct {
		return d.Direct.OpenRange(ctx, remote.location, remote.file, r.offset, r.length)
	}
	return d.Driver.OpenSource(ctx, protocol.SourceRange{
		Window:  remote.window,
		Input:   remote.input,
		Dataset: remote.dataset,
		Index:   int64(remote.index),
		Version: protocol.FileVersion(remote.file),
		Offset:  r.offset,
		Length:  r.length,
	})
}
