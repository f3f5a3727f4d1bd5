package data

import (
	"bytes"
	"context"
	"errors"
	"hash/fnv"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/format/inputs"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

const (
	kib          = 1 << 10
	storeTimeout = 2 * time.Minute
)

var errUnreachable = errors.New("unreachable")

// fakeDriver lists windows, and serves files whose content follows from their versions.
type fakeDriver struct {
	mu   sync.Mutex
	list func(window string) protocol.ExecutorInputs
	// size is that of all files.
	size int64
	// spoil may put another reader in place of a range's.
	spoil  func(ctx context.Context, content io.Reader) io.Reader
	opened []protocol.SourceRange
}

func (d *fakeDriver) Inputs(_ context.Context, window string, _ protocol.RankRange) (protocol.ExecutorInputs, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.list(window), nil
}

func (d *fakeDriver) OpenSource(ctx context.Context, wanted protocol.SourceRange) (io.ReadCloser, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.opened = append(d.opened, wanted)
	all := contentOf(wanted.Version, d.size)
	var content io.Reader = io.NewSectionReader(bytes.NewReader(all), wanted.Offset, wanted.Length)
	if d.spoil != nil {
		content = d.spoil(ctx, content)
	}
	return io.NopCloser(content), nil
}

func (d *fakeDriver) setSpoil(spoil func(context.Context, io.Reader) io.Reader) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.spoil = spoil
}

func unreachable(context.Context, io.Reader) io.Reader { return iotest.ErrReader(errUnreachable) }

func contentOf(version string, size int64) []byte {
	hash := fnv.New64()
	_, _ = hash.Write([]byte(version))
	random := rand.New(rand.NewPCG(hash.Sum64(), 0))
	pattern := make([]byte, 251)
	for i := range pattern {
		pattern[i] = byte(random.Uint32())
	}
	return bytes.Repeat(pattern, int(size)/len(pattern)+1)[:size]
}

// failingOpener is a file system that this host cannot read.
type failingOpener struct {
	err   error
	calls atomic.Int64
}

func (o *failingOpener) OpenRange(
	context.Context, job.Location, inputs.SourceFile, int64, int64,
) (io.ReadCloser, error) {
	o.calls.Add(1)
	return nil, o.err
}

func newDownloader(driver Driver) *Downloader {
	return &Downloader{
		Route:   job.RouteAuto,
		Direct:  &failingOpener{err: fs.ErrNotExist},
		Driver:  driver,
		Timeout: storeTimeout,
		Moved:   &atomic.Int64{},
	}
}

func newRowCache(t *testing.T, downloader *Downloader) *RowCache {
	rows := NewRowCache(RowConfig{
		Dir:         t.TempDir(),
		Downloader:  downloader,
		ListTimeout: time.Second,
		Note:        func(string, ...any) {},
		ReportNow:   func() {},
	})
	t.Cleanup(func() {
		rows.server.close()
		rows.stopPrefetch().close()
		rows.current.close()
	})
	return rows
}

func hour(number int) job.Window {
	return job.Window{Start: time.Date(2026, 1, 1, number, 0, 0, 0, time.UTC)}
}

// hourOf is the inverse of hour, for a window's ID.
func hourOf(id string) int {
	number := 0
	for hour(number).ID() != id {
		number++
	}
	return number
}

func assignmentFor(number int) protocol.Assignment {
	return protocol.Assignment{Window: hour(number), Next: hour(number + 1).ID()}
}

// bytesOnDisk adds up a cache's files. It holds the lock, so that none is evicted meanwhile.
func bytesOnDisk(t *testing.T, c *cache) (total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries, _ := os.ReadDir(c.dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			t.Error(err)
			continue
		}
		total += info.Size()
	}
	return total
}

func requireContent(t *testing.T, file inputs.SourceFile, path string) {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, bytes.Equal(contentOf(protocol.FileVersion(file), file.Size), content), "%s differs", file.Path)
}
