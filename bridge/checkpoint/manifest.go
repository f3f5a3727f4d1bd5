// Package checkpoint uploads, commits, finds, fetches and retires checkpoints.
package checkpoint

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"torchwick/bridge"
	"torchwick/bridge/ledger"
	"torchwick/bridge/store"
)

const (
	// ManifestName is the manifest's file in a checkpoint's folder.
	ManifestName = "_torchwick.json"
	// MaxFiles bounds one executor's part of a checkpoint.
	MaxFiles = 20_000
)

// Manifest describes a checkpoint and each file in it.
type Manifest struct {
	Format int `json:"format"`
	bridge.Checkpoint
	CodeHash  string `json:"code_hash"`
	Executors int    `json:"executors"`
	World     int    `json:"world_size"`
	// Upload tells a commit whose outcome was unknown whether it took place.
	Upload string        `json:"upload"`
	Files  []bridge.File `json:"files"`
	// Lacks names files of the gang's other executors that are not in here. Only the first release left any out.
	Lacks []string `json:"lacks,omitempty"`
	// Position is set for a snapshot by a script that reads torchwick.batches.
	Position    *bridge.Position `json:"position,omitempty"`
	Publication Publication      `json:"publication,omitzero"`
}

var idShape = regexp.MustCompile(`^(.+?)(?:-e(\d{1,9})|-w(\d{8}T\d{4}Z))?-c(\d{1,9})$`)

// ID names a run's checkpoint. It has the window, so that finding a window's needs no manifest.
func ID(run string, mode bridge.Mode, group int, window string, number int) string {
	if mode == bridge.Independent {
		run += fmt.Sprint("-e", group)
	} else if window != "" {
		run += "-w" + window
	}
	return fmt.Sprint(run, "-c", number)
}

// parseID fills in what an id says by itself.
func parseID(job, id string) (bridge.Checkpoint, bool) {
	parts := idShape.FindStringSubmatch(id)
	if parts == nil || !ledger.IsRunID(parts[1]) {
		return bridge.Checkpoint{}, false
	}
	group, _ := strconv.Atoi(parts[2])
	number, _ := strconv.Atoi(parts[4])
	return bridge.Checkpoint{ID: id, Job: job, Run: parts[1], Group: group, Window: parts[3], Number: number}, true
}

// Folder is a checkpoint's place in the store.
func Folder(c bridge.Checkpoint) string {
	if c.Version > 0 {
		return ledger.Job{Name: c.Job}.Path("published/" + strconv.Itoa(c.Version))
	}
	return ledger.Job{Name: c.Job}.Run(c.Run).Path("checkpoints/" + c.ID)
}

// storedPath spells a file's path as HDFS allows it.
func storedPath(name string) string { return strings.ReplaceAll(name, ":", "%3A") }

// ReadManifest reads a checkpoint's manifest, and refuses one with a path that leaves its folder.
func ReadManifest(ctx context.Context, source store.Reader, c bridge.Checkpoint) (*Manifest, error) {
	var manifest Manifest
	if err := store.ReadRecord(ctx, source, Folder(c)+"/"+ManifestName, &manifest); err != nil {
		return nil, err
	}
	// The store may have been copied or moved since the commit.
	manifest.Job, manifest.Version, manifest.URI = c.Job, c.Version, source.Location().URI(Folder(c))
	if c.Version == 0 {
		manifest.ID, manifest.Run = c.ID, c.Run
	}
	if err := CheckFiles(manifest.Files); err != nil {
		return nil, fmt.Errorf("the manifest of %s is %w: %w", manifest.URI, store.ErrDamaged, err)
	}
	return &manifest, nil
}

// CheckFiles refuses a path or a link that leads out of the checkpoint, or out of its executor's part.
func CheckFiles(files []bridge.File) error {
	for _, file := range files {
		escapes := !fs.ValidPath(file.Path) || file.Path == "."
		if file.Link != "" {
			escapes = escapes || path.IsAbs(file.Link) || !fs.ValidPath(path.Join(path.Dir(withinPart(file.Path)), file.Link))
		}
		if escapes {
			return fmt.Errorf("the path %q leaves the checkpoint's folder", file.Path)
		}
	}
	return nil
}

// Entry is a file of a checkpoint, and the path that it is fetched to.
type Entry struct {
	bridge.File
	Target string
}

// Entries is the whole checkpoint, as it is stored.
func (m *Manifest) Entries() []Entry {
	entries := make([]Entry, len(m.Files))
	for i, file := range m.Files {
		entries[i] = Entry{file, file.Path}
	}
	return entries
}
