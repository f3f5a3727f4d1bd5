package hdfs

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"torchwick/bridge/format"
	"torchwick/bridge/wait"
)

// relocationPause lets the NameNode hear of a block that has just been moved.
const relocationPause = time.Second

// reader tells a block that HDFS has lost from DataNodes that do not answer.
type reader struct {
	io.ReadSeekCloser
	// ctx is that of the call that has opened the file.
	ctx        context.Context
	fileSystem *fileSystem
	name       string
}

func (f *fileSystem) openReader(ctx context.Context, name string) (io.ReadSeekCloser, error) {
	file, err := f.open(ctx, name)
	if err != nil {
		return nil, err
	}
	return &reader{ReadSeekCloser: file, ctx: ctx, fileSystem: f, name: name}, nil
}

// Read fills p from several packets. With Kerberos a DataNode sends packets of only 4 KiB.
func (r *reader) Read(p []byte) (filled int, err error) {
	for n := 1; n > 0 && filled < len(p) && err == nil; filled += n {
		n, err = r.readPacket(p[filled:])
	}
	return filled, err
}

func (r *reader) readPacket(p []byte) (int, error) {
	n, err := r.ReadSeekCloser.Read(p)
	if n > 0 || !lacksReplica(err) || !wait.Sleep(r.ctx, relocationPause) || r.reopen() != nil {
		return n, err
	}
	n, err = r.ReadSeekCloser.Read(p)
	// With every DataNode gone, all blocks look lost, and it is the cluster that has failed.
	if lacksReplica(err) && r.hasDataNodes() {
		err = fmt.Errorf("%w: %w", format.ErrMissingBlock, err)
	}
	return n, err
}

// lacksReplica goes by the client's words, since its errors have no types. They say that the NameNode knows of no
// replica, that a DataNode does not have its own, and that the one it has is corrupt.
func lacksReplica(err error) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	return text == "no available datanodes" || strings.HasPrefix(text, "read failed: ERROR (") ||
		text == "invalid checksum"
}

// reopen asks the NameNode anew where the blocks are.
func (r *reader) reopen() error {
	offset, err := r.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	file, err := r.fileSystem.open(r.ctx, r.name)
	if err != nil {
		return err
	}
	_ = r.Close()
	r.ReadSeekCloser = file
	_, err = file.Seek(offset, io.SeekStart)
	return err
}

func (r *reader) hasDataNodes() bool {
	capacity, err := on(r.ctx, r.fileSystem, r.name, func(c *connection, _ string) (uint64, error) {
		info, err := c.StatFs()
		return info.Capacity, err
	})
	return err == nil && capacity > 0
}
