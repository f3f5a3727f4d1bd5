// Package store is the small file system that runs and checkpoints are kept in.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"torchwick/bridge/format"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/retry"
)

// Store is a tree of files. Names are slash-separated and relative to its root, which is ".".
// Every method refuses a name that would leave the root, with fs.ErrInvalid.
//
// Errors match fs.ErrNotExist, fs.ErrExist and fs.ErrPermission where those apply. After any
// other error the operation may or may not have happened: read back before trying again.
//
// Only MkdirRoot makes parent folders. Fencing depends on that: once a folder has been renamed
// away, no write into it can bring it back.
type Store interface {
	Reader
	// MkdirRoot makes the root and its parents, if they are missing.
	MkdirRoot(ctx context.Context) error
	// Mkdir makes a folder. That it exists already is no error.
	Mkdir(ctx context.Context, name string) error
	// Create writes a new file from content, and returns once it is durable. Of several calls
	// for one name, one succeeds and the others get fs.ErrExist. A failure may leave part of it.
	Create(ctx context.Context, name string, content io.Reader, access Access) error
	// Stat describes a file or a folder.
	Stat(ctx context.Context, name string) (Entry, error)
	// List describes a folder's entries, sorted by name.
	List(ctx context.Context, name string) ([]Entry, error)
	// Rename moves a file or a folder in one atomic step. It replaces a file, and gives
	// fs.ErrExist for a folder that is not empty.
	Rename(ctx context.Context, from, to string) error
	// RemoveAll deletes a file or a tree. That it is missing is no error.
	RemoveAll(ctx context.Context, name string) error
	// Close frees the store's connections.
	Close() error
}

// Reader is the part of a Store that the driver also offers to agents.
type Reader interface {
	// Location says where the store is.
	Location() job.Location
	// Open reads a file.
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// OpenRange reads length bytes of a file, from offset on. It gives fewer, or none, if the file ends before.
	OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)
}

// Access says who may read a new file.
type Access bool

// The kinds of access.
const (
	// Inherited leaves it to the umask, and to the folder's group and ACLs.
	Inherited Access = false
	OwnerOnly Access = true
)

// Entry is a file or a folder.
type Entry struct {
	Name     string
	Size     int64
	Mode     fs.FileMode
	Owner    string
	Modified time.Time
}

// Resolve joins a name to a store's root, and refuses one that would leave it.
func Resolve(root, name string) (string, error) {
	if !fs.ValidPath(name) || strings.ContainsRune(name, 0) {
		return "", fmt.Errorf("%q is not a path inside the store: %w", name, fs.ErrInvalid)
	}
	return path.Join(root, name), nil
}

// Mkdirs makes name and its parents below base, and fails if base itself is missing.
func Mkdirs(ctx context.Context, s Store, base, name string) error {
	for part := range strings.SplitSeq(name, "/") {
		if part == "." {
			continue
		}
		base += "/" + part
		err := s.Mkdir(ctx, strings.TrimPrefix(base, "./"))
		if err != nil {
			return err
		}
	}
	return nil
}

// Names lists a folder's entries by name. A missing folder has none.
func Names(ctx context.Context, s Store, folder string) ([]string, error) {
	entries, err := s.List(ctx, folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name
	}
	return names, nil
}

// Exists reports whether there is a file or a folder of that name.
func Exists(ctx context.Context, s Store, name string) (bool, error) {
	_, err := s.Stat(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Usage is what a file or a tree takes up. Inodes counts files and folders, as HDFS's name quota does.
type Usage struct{ Inodes, Bytes int64 }

// Measure adds up a file or a tree. What is missing counts as nothing.
func Measure(ctx context.Context, s Store, name string) (Usage, error) {
	entry, err := s.Stat(ctx, name)
	var usage Usage
	if err == nil {
		err = usage.add(ctx, s, name, entry)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return usage, nil
	}
	return usage, err
}

func (u *Usage) add(ctx context.Context, s Store, name string, entry Entry) error {
	u.Inodes++
	if !entry.Mode.IsDir() {
		u.Bytes += entry.Size
		return nil
	}
	children, err := s.List(ctx, name)
	for i := 0; err == nil && i < len(children); i++ {
		err = u.add(ctx, s, name+"/"+children[i].Name, children[i])
	}
	return err
}

// MaxRecord bounds a file that is read into memory.
const MaxRecord = 64 << 20

// ErrDamaged marks stored data that was read, and is not what was written.
var ErrDamaged = retry.Permanent(errors.New("damaged"))

// IsUnreadable reports whether a file is damaged or lacks a block, so that a run should start from another checkpoint.
func IsUnreadable(err error) bool {
	return errors.Is(err, ErrDamaged) || errors.Is(err, format.ErrMissingBlock)
}

// ReadFile reads a file of at most MaxRecord bytes.
func ReadFile(ctx context.Context, s Reader, name string) ([]byte, error) {
	return ReadFileUpTo(ctx, s, name, MaxRecord)
}

// ReadFileUpTo is ReadFile with another limit.
func ReadFileUpTo(ctx context.Context, s Reader, name string, limit int64) ([]byte, error) {
	file, err := s.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is %w: it is larger than %s", s.Location().URI(name), ErrDamaged, human.Bytes(limit))
	}
	return data, err
}

// ErrNewer marks a record that a later release has written.
var ErrNewer = retry.Permanent(errors.New("upgrade torchwick"))

// ReadRecord reads a JSON record, and refuses one of a format that this build does not know.
func ReadRecord(ctx context.Context, s Reader, name string, record any) error {
	data, err := ReadFile(ctx, s, name)
	if err != nil {
		return err
	}
	return DecodeRecord(data, s.Location().URI(name), record)
}

// DecodeRecord is ReadRecord for bytes that came from uri by another way.
func DecodeRecord(data []byte, uri string, record any) error {
	var header struct{ Format int }
	if json.Unmarshal(data, &header) == nil && header.Format > format.Version {
		return fmt.Errorf("%s has format %d, and this torchwick reads up to %d: %w", uri, header.Format, format.Version,
			ErrNewer)
	}
	err := json.Unmarshal(data, record)
	if err != nil {
		return fmt.Errorf("%s is %w: %w", uri, ErrDamaged, err)
	}
	if header.Format < 1 {
		return fmt.Errorf("%s is %w: it has no format version", uri, ErrDamaged)
	}
	return nil
}

// EncodeRecord is the stored form of a JSON record.
func EncodeRecord(record any) []byte {
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		panic(err) // Records are plain data of ours.
	}
	return append(data, '\n')
}

// Cancellable makes a copy from r end with ctx.
func Cancellable(ctx context.Context, r io.Reader) io.Reader { return cancellable{ctx, r} }

type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	err := c.ctx.Err()
	if err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
