package hdfs

import (
	"context"
	"errors"
	"io/fs"

	"github.com/colinmarc/hdfs/v2"
)

// UnsupportedContents is why only Hadoop's client can read or write a file. It matches errors.ErrUnsupported.
type UnsupportedContents string

func (u UnsupportedContents) Error() string { return string(u) }

// Is implements errors.Is.
func (UnsupportedContents) Is(target error) bool { return target == errors.ErrUnsupported }

func (f *fileSystem) CheckContents(ctx context.Context, name string) error {
	return f.do(ctx, name, func(c *connection, path string) error { return c.checkContents(path) })
}

func (c *connection) checkContents(path string) error {
	info, err := c.Stat(path)
	if err != nil {
		return err
	}
	return checkPlain(info)
}

// The flag of a file or folder in an encryption zone.
const hasCrypt = 2

func checkPlain(info fs.FileInfo) error {
	status := info.Sys().(*hdfs.FileStatus)
	switch {
	case status.GetEcPolicy() != nil && status.GetEcPolicy().GetId() != 0:
		return UnsupportedContents("the native client has no erasure coding")
	case status.GetFlags()&hasCrypt != 0 || status.GetFileEncryptionInfo() != nil:
		return UnsupportedContents("the native client is not used in encryption zones")
	}
	return nil
}
