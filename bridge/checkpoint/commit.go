package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"torchwick/bridge/checkpoint/delta"
	"torchwick/bridge/format"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store"
	"torchwick/bridge/training"
)

// Commit makes a draft a checkpoint: it checks the files, adds the manifest, and renames once.
// After an error it may be called again with the same draft, wherever the first call stopped.
func Commit(ctx context.Context, fence *runstore.Fence, draft training.Draft) (*format.Manifest, error) {
	s, lead := fence.Run.Store, draft.Parts[0]
	manifest := draft.Manifest
	done, err := ReadManifest(ctx, s, manifest.Checkpoint)
	if err == nil && done.Upload != lead.Upload {
		return nil, fence.Explain(ctx, fmt.Errorf("%s exists already, from another upload", done.URI))
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return done, err
	}

	manifest.Format, manifest.Upload = format.Version, lead.Upload
	manifest.URI = s.Location().URI(Folder(manifest.Checkpoint))
	err = assemble(ctx, fence, draft, &manifest)
	if err == nil {
		err = seal(ctx, s, fence.Folder()+"/"+lead.Upload, &manifest)
	}
	if errors.Is(err, training.ErrUncommittable) || errors.Is(err, training.ErrBaseLost) {
		// The files are also gone if the rename of an earlier call has landed meanwhile.
		done, readErr := ReadManifest(ctx, s, manifest.Checkpoint)
		if !errors.Is(readErr, fs.ErrNotExist) {
			return done, readErr
		}
	}
	if err != nil {
		return nil, fence.Explain(ctx, err)
	}
	return &manifest, nil
}

// assemble moves the other executors' parts into the lead's upload, and lists the files.
func assemble(ctx context.Context, fence *runstore.Fence, draft training.Draft, manifest *format.Manifest) error {
	s, lead := fence.Run.Store, draft.Parts[0]
	folder := fence.Folder() + "/" + lead.Upload
	err := s.Mkdir(ctx, folder)
	if err != nil {
		return err
	}
	files, moves := merge(manifest.Kind, draft.Parts)
	err = CheckFiles(files)
	if err != nil {
		return fmt.Errorf("%w: %w", training.ErrUncommittable, err)
	}
	manifest.Files = files
	for _, file := range files {
		manifest.Bytes += file.Size
	}
	if draft.IsIncremental() {
		manifest.Format = format.Incremental
		return assemblePacks(ctx, fence, draft, manifest)
	}
	for _, m := range moves {
		err := move(ctx, s, fence.Folder()+"/"+m.upload+"/"+storedPath(m.from), folder, m.to)
		if err != nil {
			return err
		}
	}
	return nil
}

// assemblePacks moves the new packs that the manifest names into the lead's upload, and counts their bytes.
func assemblePacks(ctx context.Context, fence *runstore.Fence, draft training.Draft, manifest *format.Manifest) error {
	uploads := map[string]string{}
	for _, part := range draft.Parts {
		uploads[part.Packs] = part.Upload
	}
	for pack, size := range manifest.Packs() {
		upload, isNew := uploads[delta.SaveOf(pack)]
		if isNew {
			manifest.Written += size
		}
		if !isNew || upload == manifest.Upload {
			continue
		}
		name := "/" + pack + delta.PackSuffix
		// If it is gone, an earlier call moved it; seal finds out if not.
		err := fence.Run.Store.Rename(ctx, fence.Folder()+"/"+upload+name, fence.Folder()+"/"+manifest.Upload+name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func move(ctx context.Context, s store.Store, source, folder string, file format.File) error {
	if !file.IsRegular() {
		return nil
	}
	target := storedPath(file.Path)
	err := store.Mkdirs(ctx, s, folder, path.Dir(target))
	if err != nil {
		return err
	}
	// If it is gone, an earlier call moved it; seal finds out if not.
	err = s.Rename(ctx, source, folder+"/"+target)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// seal adds the manifest to a staged folder, and renames that into place. The folder of a plain manifest has its files.
// That of an incremental one has its new packs, and seal gives training.ErrBaseLost if an older one cannot be used.
func seal(ctx context.Context, s store.Store, folder string, manifest *format.Manifest) (err error) {
	record := store.EncodeRecord(manifest)
	switch {
	case manifest.IsIncremental():
		err = checkIncremental(manifest, len(record))
	case len(record) > maxManifest:
		err = fmt.Errorf("%w: it has more files than a manifest can list; save fewer", training.ErrUncommittable)
	default:
		err = checkSizes(ctx, s, folder, manifest.Files)
	}
	if err != nil {
		return err
	}
	name := folder + "/" + ManifestName
	err = s.RemoveAll(ctx, name)
	if err != nil {
		return err
	}
	err = s.Create(ctx, name, bytes.NewReader(record), store.Inherited)
	if err == nil && manifest.IsIncremental() {
		err = securePacks(ctx, s, folder, manifest)
	}
	if err != nil {
		return err
	}
	return s.Rename(ctx, folder, Folder(manifest.Checkpoint))
}

// checkIncremental refuses a manifest of that size which could not be read back.
func checkIncremental(manifest *format.Manifest, size int) error {
	hasDeltas := false
	for _, file := range manifest.Files {
		err := file.CheckRegions()
		if err != nil {
			return fmt.Errorf("%w: %w", training.ErrUncommittable, err)
		}
		for _, region := range file.Regions {
			hasDeltas = hasDeltas || len(region.Deltas) > 0
		}
	}
	switch {
	case size <= maxManifest:
		return nil
	case hasDeltas:
		return fmt.Errorf("%w: it has more deltas than a manifest can list", training.ErrBaseLost)
	}
	return fmt.Errorf("%w: it has more tensors than a manifest can list; turn checkpoints.incremental off",
		training.ErrUncommittable)
}

func checkSizes(ctx context.Context, s store.Store, folder string, files []format.File) error {
	sizes, listed := map[string]int64{}, map[string]bool{}
	for _, file := range files {
		if !file.IsRegular() {
			continue
		}
		name := folder + "/" + storedPath(file.Path)
		parent := path.Dir(name)
		if !listed[parent] {
			entries, err := s.List(ctx, parent)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			listed[parent] = true
			for _, entry := range entries {
				sizes[parent+"/"+entry.Name] = entry.Size
			}
		}
		size, found := sizes[name]
		if !found || size != file.Size {
			return fmt.Errorf("%w: the store has %d of the %d bytes of %s", training.ErrUncommittable, size, file.Size,
				file.Path)
		}
	}
	return nil
}
