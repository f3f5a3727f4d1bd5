package hdfs

import (
	"context"
	"errors"

	"github.com/colinmarc/hdfs/v2"

	"torchwick/bridge/hadoop/ipc"
	"torchwick/bridge/store"
)

var _ store.Joiner = (*fileSystem)(nil)

// BlockSize is the cluster's. A file that is joined from whole blocks is just like one that was written as one stream.
func (f *fileSystem) BlockSize(ctx context.Context, folder string) int64 {
	if f.refusesConcat.Load() {
		return 0
	}
	// An error shows again when the file is written.
	size, _ := on(ctx, f, folder, func(c *connection, path string) (int64, error) {
		info, err := c.Stat(path)
		if err != nil || checkPlain(info) != nil {
			return 0, err
		}
		return c.defaults.BlockSize, nil
	})
	return size
}

// Join is the NameNode's concat.
func (f *fileSystem) Join(ctx context.Context, first string, others []string) error {
	request := ipc.NewMessage("hadoop.hdfs.ConcatRequestProto")
	for _, name := range others {
		source, err := f.resolve(name)
		if err != nil {
			return err
		}
		request.Append("srcs", source)
	}
	err := f.do(ctx, first, func(c *connection, target string) error {
		return c.call("concat", request.With("trg", target), ipc.NewMessage("hadoop.hdfs.ConcatResponseProto"))
	})
	// A router or a policy would refuse the next file too, once that has been uploaded.
	if errors.As(err, new(hdfs.Error)) {
		f.refusesConcat.Store(true)
	}
	return err
}
