package checkpoint

import (
	"bytes"
	"context"
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge"
)

type oneFile []byte

func (oneFile) Location() bridge.Location { return bridge.Location{Root: "/"} }

func (f oneFile) Open(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(f)), nil
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"format": 1, "kind": "per_rank", "world_size": 2, "files": [{"path": "rank-1/a", "size": 1}, {"path": "_executors/1/b", "link": "c"}]}`))
	f.Add([]byte(`{"format": 1, "executors": 2, "lacks": ["x"], "files": [{"path": "_executors/1/d/l", "link": "../x"}, {"path": "e", "folder": true}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		manifest, err := ReadManifest(t.Context(), oneFile(data), bridge.Checkpoint{})
		if err != nil {
			return
		}
		_, _ = manifest.Digest(), manifest.CheckResume(2, 1)
		view, _ := manifest.View(1, 1)
		for _, entry := range append(view, manifest.Entries()...) {
			require.True(t, filepath.IsLocal(entry.Target), entry.Target)
			require.True(t, filepath.IsLocal(filepath.Join(filepath.Dir(entry.Target), entry.Link)), "%s links to %s", entry.Target, entry.Link)
		}
	})
}
