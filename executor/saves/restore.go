package saves

import (
	"context"
	"errors"
	"os"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
	"torchwick/bridge/retry"
	"torchwick/bridge/store"
	"torchwick/executor/deferred"
	"torchwick/executor/proc"
)

// Restorer brings checkpoints into local folders.
type Restorer struct {
	Pipeline *Pipeline
	// Store is tried again until Timeout, and StoreFailed is called with each of its errors.
	Store       store.Reader
	Timeout     time.Duration
	StoreFailed func(error)
	// Ranks is how many this executor runs.
	Ranks int
	// FetchAll keeps any file from being deferred.
	FetchAll bool
}

// Restored is a checkpoint in a local folder, as this executor sees it. It is zero for none.
type Restored struct {
	ID   string          `json:"-"`
	Kind format.SaveKind `json:"kind"`
	Dir  string          `json:"folder"`
	// Incidental marks what a script that began cold has put into the folder before its first SDK save.
	Incidental      bool             `json:"incidental"`
	Position        *format.Position `json:"position"`
	PositionUnknown string           `json:"position_unknown"`
	// Checksums has those of the files, by path, if the ranks are to reshard the state.
	Checksums map[string]string `json:"checksums,omitempty"`
	// Deferred is the files that are fetched only when they are read. It is nil if there are none.
	Deferred *deferred.Files `json:"-"`

	files []format.File
	// own names the files that this executor wrote, and the lead does not have.
	own []string
}

// Files lists the checkpoint's paths.
func (r Restored) Files() (paths []string) {
	for _, file := range r.files {
		paths = append(paths, file.Path)
	}
	return paths
}

// Restore resets a folder to a checkpoint, or empties it if c is nil.
func (r Restorer) Restore(
	ctx context.Context, assignment protocol.Assignment, c *protocol.Checkpoint, dir string,
) (result Restored, err error) {
	isRefusal := func(err error) bool { return errors.As(err, new(*api.Failure)) }
	err = retry.Do(ctx, r.Timeout, func() error {
		err := errors.Join(proc.RemoveTree(dir), os.MkdirAll(dir, 0o777))
		if err != nil || c == nil {
			return err
		}
		result, err = r.fetch(ctx, assignment, *c, dir)
		if err != nil {
			result.Deferred.Close()
		}
		if isDamaged(err) || isRefusal(err) || api.IsDiskFull(err) {
			return retry.Permanent(err)
		}
		if err != nil {
			r.StoreFailed(err)
		}
		return err
	})
	if c == nil || isRefusal(err) {
		return result, err
	}
	return result, fetchFailure(c.ID, c.URI, err)
}

func (r Restorer) fetch(
	ctx context.Context, assignment protocol.Assignment, c protocol.Checkpoint, dir string,
) (Restored, error) {
	result := Restored{
		ID:              c.ID,
		Kind:            c.Kind,
		Dir:             dir,
		Incidental:      assignment.BeganCold && c.Kind == format.SaveSnapshot,
		PositionUnknown: c.PositionUnknown,
	}
	// The executor's own copy saves a download. It is not used while ranks run, since their next save needs its memory,
	// nor for a checkpoint() of several executors, since any rank may want any executor's files.
	if assignment.Action == protocol.ActionPrepare && (assignment.GroupSize == 1 || c.Kind != format.SaveFiles) {
		kept, save := r.Pipeline.holdKept(c.ID)
		defer kept.release()
		if kept != nil && kept.isEnough(assignment.GroupSize) {
			result.files = kept.files
			result.Position = save.Position
			return result, checkpoint.Copy(ctx, kept.dir, checkpoint.Entries(&format.Manifest{Files: kept.files}), dir)
		}
	}
	manifest, err := checkpoint.ReadManifest(ctx, r.Store, c.Stored())
	if err == nil {
		err = checkpoint.CheckResume(manifest, assignment.GroupSize, r.Ranks)
	}
	if err != nil {
		return result, err
	}
	var entries []checkpoint.Entry
	entries, result.own = checkpoint.ViewInGang(manifest, assignment.GroupRank, assignment.GroupSize, r.Ranks)
	for _, entry := range entries {
		// These may go into a new checkpoint, so they say nothing of how this one stores them.
		result.files = append(result.files, format.File{
			Path:     entry.Target,
			Size:     entry.Size,
			Modified: entry.Modified,
			Link:     entry.Link,
			Folder:   entry.Folder,
		})
	}
	result.Kind = manifest.Kind
	result.Position = manifest.Position
	entries, err = r.deferUnneeded(assignment, manifest, entries, &result)
	if err != nil {
		return result, err
	}
	return result, r.Pipeline.fetch(ctx, r.Store, manifest, entries, dir)
}

// isEnough reports whether a committed snapshot has all that this executor needs of its checkpoint.
func (s *snapshot) isEnough(executors int) bool {
	for name := range s.listing {
		// Loading a torch.distributed.checkpoint needs the other executors' shards too.
		if executors > 1 && isDCPMetadata(name) {
			return false
		}
	}
	return !s.partial && s.checkUnchanged() == nil
}
