// Package jvm keeps a store in any file system that Hadoop's own client can reach. That client runs in a
// Spark JVM, behind the socket that yarn/shim/torchwick_files.py serves. Bytes go through a named pipe.
package jvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
)

// Locator returns the socket, once there is one.
type Locator func(context.Context) (socket string, err error)

type fileSystem struct {
	location job.Location
	locate   Locator
}

// Open returns the store at location. It connects on each use. If locate is nil, each gives errors.ErrUnsupported.
func Open(location job.Location, locate Locator) store.Store {
	if locate == nil {
		locate = func(context.Context) (string, error) {
			return "", fmt.Errorf("%s, and this process has no JVM: %w", location.HDFS.NeedsHadoopClient(),
				errors.ErrUnsupported)
		}
	}
	return &fileSystem{location, locate}
}

// Token is a protocol.TokenSource. It returns the token that Spark has given the JVM, as last renewed. A JVM that has
// none fetches one with its Kerberos ticket.
func (locate Locator) Token(ctx context.Context, system string) (protocol.DelegationToken, error) {
	c, err := locate.send(ctx, request{Op: "token", Root: system, Path: "/"}, system)
	if err != nil {
		return protocol.DelegationToken{}, err
	}
	defer c.Close()
	answer, err := c.await(ctx)
	return answer.Token, err
}

type request struct {
	Op     string `json:"op"`
	Root   string `json:"root"`
	Path   string `json:"path"`
	To     string `json:"to,omitempty"`
	Pipe   string `json:"pipe,omitempty"`
	Offset int64  `json:"offset"`
	Length *int64 `json:"length,omitempty"`
	Mode   uint32 `json:"mode"`
}

type reply struct {
	Error, Kind string
	Token       protocol.DelegationToken
	Entries     []struct {
		Name, Owner    string
		Size, Modified int64
		Mode           fs.FileMode
		Folder         bool
	}
}

// callTimeout bounds all but the bytes of a transfer. Hadoop's client would retry a NameNode for much longer.
const callTimeout = time.Minute

type call struct {
	net.Conn
	replies *json.Decoder
	uri     string
}

func (f *fileSystem) dial(ctx context.Context, name string, r request) (*call, error) {
	var err error
	r.Path, err = store.Resolve(f.location.Root, name)
	if err != nil || ctx.Err() != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	r.Root = job.Location{HDFS: f.location.HDFS}.URI("") + "/"
	// Hadoop's client applies the umask itself.
	_, r.Mode = f.location.HDFS.Modes(r.Mode)
	return f.locate.send(ctx, r, f.location.URI(name))
}

// send opens a connection for one request, which is about uri.
func (locate Locator) send(ctx context.Context, r request, uri string) (*call, error) {
	socket, err := locate(ctx)
	if err != nil {
		return nil, err
	}
	// A socket's address is short, and a container's folder is not.
	dir, err := os.Open(filepath.Dir(socket))
	if err == nil && len(socket) > 100 {
		defer dir.Close()
		socket = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket))
	} else if err == nil {
		_ = dir.Close()
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, fmt.Errorf("Hadoop's client is gone: %w", err)
	}
	err = json.NewEncoder(conn).Encode(r)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &call{conn, json.NewDecoder(conn), uri}, nil
}

var kinds = map[string]error{
	"missing": fs.ErrNotExist,
	"exists":  fs.ErrExist,
	"denied":  fs.ErrPermission,
	"invalid": fs.ErrInvalid,
}

func (c *call) await(ctx context.Context) (answer reply, err error) {
	_ = c.SetReadDeadline(time.Now().Add(callTimeout))
	defer context.AfterFunc(ctx, func() { _ = c.SetReadDeadline(time.Now()) })()
	err = c.replies.Decode(&answer)
	if err != nil {
		return answer, fmt.Errorf("no answer from Hadoop's client for %s: %w", c.uri, errors.Join(ctx.Err(), err))
	}
	kind, known := kinds[answer.Kind]
	if known {
		return answer, fmt.Errorf("%s: %w", answer.Error, kind)
	} else if answer.Error != "" {
		return answer, fmt.Errorf("%s: %s", c.uri, answer.Error)
	}
	return answer, nil
}

func (f *fileSystem) do(ctx context.Context, name string, r request) (entries []store.Entry, err error) {
	c, err := f.dial(ctx, name, r)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	answer, err := c.await(ctx)
	for _, e := range answer.Entries {
		if e.Folder {
			e.Mode |= fs.ModeDir
		}
		entries = append(entries, store.Entry{
			Name:     e.Name,
			Size:     e.Size,
			Mode:     e.Mode,
			Owner:    e.Owner,
			Modified: time.UnixMilli(e.Modified),
		})
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

func (f *fileSystem) Location() job.Location { return f.location }

func (f *fileSystem) Close() error { return nil }

func (f *fileSystem) MkdirRoot(ctx context.Context) error {
	_, err := f.do(ctx, ".", request{Op: "mkdirs", Mode: 0o777})
	return err
}

func (f *fileSystem) Mkdir(ctx context.Context, name string) error {
	_, err := f.do(ctx, name, request{Op: "mkdir", Mode: 0o777})
	return err
}

func (f *fileSystem) Stat(ctx context.Context, name string) (store.Entry, error) {
	entries, err := f.do(ctx, name, request{Op: "stat"})
	if err != nil {
		return store.Entry{}, err
	}
	return entries[0], nil
}

func (f *fileSystem) List(ctx context.Context, name string) ([]store.Entry, error) {
	return f.do(ctx, name, request{Op: "list"})
}

func (f *fileSystem) Rename(ctx context.Context, from, to string) error {
	target, err := store.Resolve(f.location.Root, to)
	if err == nil {
		_, err = f.do(ctx, from, request{Op: "rename", To: target})
	}
	return err
}

func (f *fileSystem) RemoveAll(ctx context.Context, name string) error {
	_, err := f.do(ctx, name, request{Op: "remove"})
	return err
}
