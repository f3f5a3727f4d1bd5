package hdfs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"torchwick/bridge/store"
)

// The NameNode offers a dead DataNode for ten minutes, and the client cannot ask for another. So a
// file whose pipeline cannot be set up is begun again, with fewer replicas each second time, until
// it lands on live nodes. The NameNode then makes the missing replicas.
const (
	pipelineTries = 24
	// Each block needs a pipeline of its own, which may meet the dead node again. Large blocks make that rare.
	narrowBlockSize = 1 << 30
	headSize        = 64 << 10
)

func (f *fileSystem) Create(ctx context.Context, name string, content io.Reader, access store.Access) error {
	mode := fs.FileMode(0o666)
	if access == store.OwnerOnly {
		mode = 0o600
	}
	err := f.do(ctx, name, func(c *connection, full string) error { return c.checkContents(path.Dir(full)) })
	if err != nil {
		return err
	}
	content = store.Cancellable(ctx, content)
	head, err := io.ReadAll(io.LimitReader(content, headSize))
	if err != nil {
		return err
	}
	file, err := on(ctx, f, name, func(c *connection, path string) (*upload, error) {
		return begin(ctx, c, path, mode, head)
	})
	if err != nil {
		return err
	}
	// The copy stays in this goroutine, so that content is never read after Create has returned.
	if len(head) == headSize {
		_, err = io.CopyBuffer(file, content, make([]byte, 256<<10))
		if err != nil {
			_ = file.Abandon()
			return concise(err)
		}
	}
	return f.do(ctx, name, func(c *connection, path string) error {
		err := file.complete()
		if err != nil || !file.narrowed {
			return err
		}
		return c.SetReplication(path, uint16(c.defaults.Replication))
	})
}

type upload struct {
	*hdfs.FileWriter
	narrowed bool
}

func begin(ctx context.Context, c *connection, path string, mode fs.FileMode, head []byte) (*upload, error) {
	for try, began := 0, time.Now(); ; try++ {
		replication, blockSize := max(1, c.defaults.Replication-try/2), c.defaults.BlockSize
		narrowed := replication < c.defaults.Replication
		if narrowed {
			blockSize = max(blockSize, narrowBlockSize)
		}
		file, err := c.CreateFile(path, replication, blockSize, mode)
		if err != nil {
			return nil, err
		}
		_, err = io.Copy(file, bytes.NewReader(head))
		if err == nil {
			return &upload{file, narrowed}, nil
		}
		_ = file.Abandon()
		// An error of the NameNode's own, such as a full quota, would only come again.
		_, fromNameNode := errors.AsType[*fs.PathError](err)
		isLastTry := fromNameNode || try == pipelineTries || time.Since(began) > ioTimeout || ctx.Err() != nil
		if c.Remove(path) != nil || isLastTry {
			return nil, err
		}
	}
}

// complete closes the file, which the NameNode allows only once the DataNodes have reported its last block.
func (u *upload) complete() error {
	deadline := time.Now().Add(ioTimeout)
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := u.Close()
		if !hdfs.IsErrReplicating(err) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
