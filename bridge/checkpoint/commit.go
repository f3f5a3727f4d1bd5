package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"torchwick/bridge"
	"torchwick/bridge/ledger"
	"torchwick/bridge/store"
)

// Draft is a checkpoint whose files are all in staging.
type Draft struct {
	// Manifest needs neither files, sizes nor a URI.
	Manifest Manifest
	// Parts holds the uploads by group rank. That of rank 0 is always there.
	Parts map[int]bridge.Save
}

// ErrUncommittable means that a draft has not been committed, and never can be.
var ErrUncommittable = errors.New("the upload is not whole")

// Commit makes a draft a checkpoint: it checks the files, adds the manifest, and renames once.
// After an error it may be called again with the same draft, wherever the first call stopped.
func Commit(ctx context.Context, fence *ledger.Fence, draft Draft) (*Manifest, error) {
	s, lead := fence.Run.Store, draft.Parts[0]
	manifest := draft.Manifest
	done, err := ReadManifest(ctx, s, manifest.Checkpoint)
	if err == nil && done.Upload != lead.Upload {
		return nil, fence.Explain(ctx, fmt.Errorf("%s exists already, from another upload", done.URI))
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return done, err
	}

	manifest.Format, manifest.Upload = bridge.Format, lead.Upload
	manifest.URI = s.Location().URI(Folder(manifest.Checkpoint))
	err = assemble(ctx, fence, draft, &manifest)
	if err == nil {
		err = seal(ctx, s, fence.Folder()+"/"+lead.Upload, &manifest)
	}
	if errors.Is(err, ErrUncommittable) {
		// The files are also gone if the rename of an earlier call has landed meanwhile.
		if done, readErr := ReadManifest(ctx, s, manifest.Checkpoint); !errors.Is(readErr, fs.ErrNotExist) {
			return done, readErr
		}
	}
	if err != nil {
		return nil, fence.Explain(ctx, err)
	}
	return &manifest, nil
}

// assemble moves the other executors' parts into the lead's upload, and lists the files.
func assemble(ctx context.Context, fence *ledger.Fence, draft Draft, manifest *Manifest) error {
	s, lead := fence.Run.Store, draft.Parts[0]
	folder := fence.Folder() + "/" + lead.Upload
	if err := s.Mkdir(ctx, folder); err != nil {
		return err
	}
	files, moves := merge(manifest.Kind, draft.Parts)
	if err := CheckFiles(files); err != nil {
		return fmt.Errorf("%w: %w", ErrUncommittable, err)
	}
	for _, m := range moves {
		if err := move(ctx, s, fence.Folder()+"/"+m.upload+"/"+storedPath(m.from), folder, m.to); err != nil {
			return err
		}
	}
	manifest.Files = files
	for _, file := range files {
		manifest.Bytes += file.Size
	}
	return nil
}

func move(ctx context.Context, s store.Store, source, folder string, file bridge.File) error {
	if !file.IsRegular() {
		return nil
	}
	target := storedPath(file.Path)
	if err := store.Mkdirs(ctx, s, folder, path.Dir(target)); err != nil {
		return err
	}
	// If it is gone, an earlier call moved it; seal finds out if not.
	if err := s.Rename(ctx, source, folder+"/"+target); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func seal(ctx context.Context, s store.Store, folder string, manifest *Manifest) error {
	if err := checkSizes(ctx, s, folder, manifest.Files); err != nil {
		return err
	}
	name := folder + "/" + ManifestName
	if err := s.RemoveAll(ctx, name); err != nil {
		return err
	}
	if err := s.Create(ctx, name, bytes.NewReader(store.EncodeRecord(manifest)), store.Inherited); err != nil {
		return err
	}
	return s.Rename(ctx, folder, Folder(manifest.Checkpoint))
}

func checkSizes(ctx context.Context, s store.Store, folder string, files []bridge.File) error {
	sizes, listed := map[string]int64{}, map[string]bool{}
	for _, file := range files {
		if !file.IsRegular() {
			continue
		}
		name := folder + "/" + storedPath(file.Path)
		if parent := path.Dir(name); !listed[parent] {
			entries, err := s.List(ctx, parent)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			listed[parent] = true
			for _, entry := range entries {
				sizes[parent+"/"+entry.Name] = entry.Size
			}
		}
		if size, found := sizes[name]; !found || size != file.Size {
			return fmt.Errorf("%w: the store has %d of the %d bytes of %s", ErrUncommittable, size, file.Size, file.Path)
		}
	}
	return nil
}
