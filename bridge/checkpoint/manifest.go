// Package checkpoint uploads, commits, finds, fetches and retires checkpoints.
package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"torchwick/bridge/format"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store"
)

const (
	// ManifestName is the manifest's file in a checkpoint's folder.
	ManifestName = "_torchwick.json"
	// MaxFiles bounds one executor's part of a checkpoint.
	MaxFiles = 20_000
	// maxManifest has room for so many files with the longest paths.
	maxManifest = 256 << 20
)

var idShape = regexp.MustCompile(`^(.+?)(?:-e(\d{1,9})|-w(\d{8}T\d{4}Z))?-c(\d{1,9})$`)

// parseID fills in what an id says by itself.
func parseID(job, id string) (format.Checkpoint, bool) {
	parts := idShape.FindStringSubmatch(id)
	if parts == nil || !runstore.IsRunID(parts[1]) {
		return format.Checkpoint{}, false
	}
	group, _ := strconv.Atoi(parts[2])
	number, _ := strconv.Atoi(parts[4])
	return format.Checkpoint{ID: id, Job: job, Run: parts[1], Group: group, Window: parts[3], Number: number}, true
}

// Folder is a checkpoint's place in the store.
func Folder(c format.Checkpoint) string {
	if c.Version > 0 {
		return runstore.Job{Name: c.Job}.Path("published/" + strconv.Itoa(c.Version))
	}
	return runstore.Job{Name: c.Job}.Run(c.Run).Path("checkpoints/" + c.ID)
}

// storedPath spells a file's path as HDFS allows it.
func storedPath(name string) string { return strings.ReplaceAll(name, ":", "%3A") }

// ReadManifest reads a checkpoint's manifest, and refuses one with a path that leaves its folder.
func ReadManifest(ctx context.Context, source store.Reader, c format.Checkpoint) (*format.Manifest, error) {
	manifest, err := readManifestFile(ctx, source, Folder(c)+"/"+ManifestName)
	if err != nil {
		return nil, err
	}
	// The store may have been copied or moved since the commit.
	manifest.Job, manifest.Version, manifest.URI = c.Job, c.Version, source.Location().URI(Folder(c))
	if c.Version == 0 {
		manifest.ID, manifest.Run = c.ID, c.Run
	}
	err = CheckFiles(manifest.Files)
	if err != nil {
		return nil, fmt.Errorf("the manifest of %s is %w: %w", manifest.URI, store.ErrDamaged, err)
	}
	return manifest, nil
}

func readManifestFile(ctx context.Context, source store.Reader, name string) (*format.Manifest, error) {
	data, err := store.ReadFileUpTo(ctx, source, name, maxManifest)
	if err != nil {
		return nil, err
	}
	uri := source.Location().URI(name)
	var manifest format.Manifest
	err = json.Unmarshal(data, &manifest)
	switch {
	case manifest.Format > format.Incremental:
		return nil, fmt.Errorf("%s has format %d, and this torchwick reads up to %d: %w", uri, manifest.Format,
			format.Incremental, store.ErrNewer)
	case manifest.Format < format.Version:
		// The decoder may have stopped before the format, which store.DecodeRecord reads by itself.
		return nil, cmp.Or(store.DecodeRecord(data, uri, &manifest), err)
	case err == nil && manifest.IsIncremental() && manifest.Bytes > 0 && len(manifest.Packs()) == 0:
		return nil, fmt.Errorf("%s has format %d, but keeps its files in a way that this torchwick does not know: %w",
			uri, manifest.Format, store.ErrNewer)
	}
	for i := 0; err == nil && manifest.IsIncremental() && i < len(manifest.Files); i++ {
		err = manifest.Files[i].CheckRegions()
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %w: %w", uri, store.ErrDamaged, err)
	}
	return &manifest, nil
}

// CheckFiles refuses a path or a link that leads out of the checkpoint, or out of its executor's part.
func CheckFiles(files []format.File) error {
	for _, file := range files {
		escapes := !fs.ValidPath(file.Path) || file.Path == "."
		if file.Link != "" {
			target := path.Join(path.Dir(withinPart(file.Path)), file.Link)
			escapes = escapes || path.IsAbs(file.Link) || !fs.ValidPath(target)
		}
		if escapes {
			return fmt.Errorf("the path %q leaves the checkpoint's folder", file.Path)
		}
	}
	return nil
}

// Entry is a file of a checkpoint, and the path that it is fetched to.
type Entry struct {
	format.File
	Target string
}

// Entries is the whole checkpoint, as it is stored.
func Entries(m *format.Manifest) []Entry {
	entries := make([]Entry, len(m.Files))
	for i, file := range m.Files {
		entries[i] = Entry{file, file.Path}
	}
	return entries
}
