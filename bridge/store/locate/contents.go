package locate

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"path"

	"torchwick/bridge/job"
	"torchwick/bridge/store"
	"torchwick/bridge/store/hdfs"
)

// withHadoopContents is the native client, but for the contents of files that are erasure-coded or encrypted. That is
// a property of each file, which only the NameNode knows. The native client asks before it reads or writes a byte.
type withHadoopContents struct {
	store.Store
	hadoop store.Store
}

func needsHadoop(err error) bool { return errors.As(err, new(hdfs.UnsupportedContents)) }

// Unwrap returns the native client, for what only that can do.
func (s withHadoopContents) Unwrap() store.Store { return s.Store }

func (s withHadoopContents) Create(ctx context.Context, name string, content io.Reader, access store.Access) error {
	err := s.Store.Create(ctx, name, content, access)
	if needsHadoop(err) {
		return s.hadoop.Create(ctx, name, content, access)
	}
	return err
}

func (s withHadoopContents) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	file, err := s.Store.Open(ctx, name)
	if needsHadoop(err) {
		return s.hadoop.Open(ctx, name)
	}
	return file, err
}

func (s withHadoopContents) OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	file, err := s.Store.OpenRange(ctx, name, offset, length)
	if needsHadoop(err) {
		return s.hadoop.OpenRange(ctx, name, offset, length)
	}
	return file, err
}

// ChooseAccess completes a plan's Access with what the NameNodes know of its folders. If one does not answer, the
// configuration's choice stands, and the first real use of that folder reports the fault.
func ChooseAccess(ctx context.Context, plan *job.Plan) {
	systems := map[string]hdfs.Store{}
	plan.ChooseAccess(func(location job.Location) string {
		folder := path.Join(".", location.FixedRoot())
		// Each job has a folder of its own in the store, which may have a policy of its own.
		if location == plan.Store {
			folder = path.Join(".", location.Root, plan.Name)
		}
		location.Root = "/"
		key := location.SystemKey()
		if systems[key] == nil {
			systems[key] = hdfs.Open(location, currentMeans().credentials())
		}
		err := checkNearest(ctx, systems[key], folder)
		if needsHadoop(err) {
			return err.Error()
		}
		if err != nil {
			slog.Debug("cannot tell how a folder's files are stored", "folder", location.URI(folder), "error", err)
		}
		return ""
	})
	for _, system := range systems {
		_ = system.Close()
	}
}

// checkNearest looks at the nearest folder that exists, since new ones take after it.
func checkNearest(ctx context.Context, system hdfs.Store, folder string) error {
	for {
		err := system.CheckContents(ctx, folder)
		if !errors.Is(err, fs.ErrNotExist) || folder == "." {
			return err
		}
		folder = path.Dir(folder)
	}
}
