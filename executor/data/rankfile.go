package data

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"torchwick/bridge/format"
)

func rankFile(dir string, local int) string {
	return filepath.Join(dir, fmt.Sprintf("rank-%d.json", local))
}

// writeRankFiles tells each rank which rows are its own. docs/data.md has the form.
func (w *window) writeRankFiles(served *server) error {
	if len(w.shards) == 0 {
		return nil
	}
	err := os.MkdirAll(w.dir, 0o777)
	for local := range w.shards[0].Ranks {
		top := map[string]any{"id": "", "total_rows": 0, "partition_types": map[string]string{}, "files": []any{}}
		datasets := map[string]any{}
		for _, s := range w.shards {
			if s.name == "" {
				top = s.describe(local, served)
			} else {
				datasets[s.name] = s.describe(local, served)
			}
		}
		top["format"] = format.Version
		top["chained"] = w.listed.Chained
		if len(datasets) > 0 {
			top["datasets"] = datasets
		}
		text, encodeErr := json.Marshal(top)
		path := rankFile(w.dir, local)
		err = errors.Join(err, encodeErr, os.RemoveAll(path), os.WriteFile(path, text, 0o444))
	}
	return err
}

func (s *shard) describe(local int, served *server) map[string]any {
	files := []map[string]any{}
	for _, slice := range s.Ranks[local] {
		files = append(files, map[string]any{
			"path":      served.pathOf(s, slice.Index),
			"uri":       s.Location.URI(slice.File.Path),
			"first_row": slice.FirstRow,
			"rows":      slice.Rows,
			"partition": slice.Partition,
		})
	}
	described := map[string]any{"id": s.ID, "total_rows": s.Rows, "partition_types": s.PartitionTypes, "files": files}
	described["socket"] = served.socket
	if s.IsDealt {
		described["dealt"] = true
	}
	if len(s.Columns) > 0 {
		described["columns"] = s.Columns
	}
	if len(s.Schemas) > 0 {
		described["schemas"] = s.Schemas
	}
	if s.isStreamed {
		described["streamed"] = true
	}
	return described
}
