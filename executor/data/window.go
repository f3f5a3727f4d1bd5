package data

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"torchwick/bridge/protocol"
	"torchwick/executor/proc"
)

// mostStreamRoom is the most that whole files must leave free of data.disk, if other datasets are streamed.
const mostStreamRoom = 256 << 20

// window is this executor's shards of one window. Until it is closed, the cache knows their files and keeps the whole
// copies that it has fetched.
type window struct {
	id     string
	dir    string
	cache  *cache
	listed protocol.ExecutorInputs
	// shards is sorted by name, so data comes first.
	shards []*shard

	mu   sync.Mutex
	held []*extent
}

// shard is this executor's part of one dataset.
type shard struct {
	*protocol.Shard
	// name is empty for the job's data.
	name string
	// files holds the files by their index. Several ranks may have rows in one.
	files map[int]listedFile
	// isStreamed is true if the job asks for that, or if isTooLarge.
	isStreamed, isTooLarge bool
}

func newWindow(id, dir string, c *cache, listed protocol.ExecutorInputs) *window {
	w := &window{id: id, dir: dir, cache: c, listed: listed}
	all := listed.Shards()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		w.shards = append(w.shards, w.listShard(name, all[name]))
	}
	w.chooseStreams(w.limit())
	if w.streams() {
		w.chooseStreams(w.limit() - w.streamRoom())
	}
	return w
}

// listShard makes a shard's files known to the cache.
func (w *window) listShard(name string, listed *protocol.Shard) *shard {
	s := &shard{Shard: listed, name: name, files: map[int]listedFile{}}
	for _, slice := range slices.Concat(s.Ranks...) {
		_, isListed := s.files[slice.Index]
		if isListed {
			continue
		}
		remote := remoteFile{window: w.id, dataset: name, index: slice.Index, location: s.Location, file: slice.File}
		s.files[slice.Index] = w.cache.list(remote)
	}
	return s
}

// streamRoom is what streams need of the disk.
func (w *window) streamRoom() int64 { return min(w.limit()/4, mostStreamRoom) }

func (w *window) limit() int64 { return int64(w.listed.DiskMiB) << 20 }

// chooseStreams keeps each dataset's files whole if the job allows it and they fit into the room, in order.
func (w *window) chooseStreams(room int64) {
	var whole []*shard
	for _, s := range w.shards {
		isAsked := s.Stream || len(s.Columns) > 0
		s.isTooLarge = !isAsked && sizeOf(append(whole, s)) > room
		s.isStreamed = isAsked || s.isTooLarge
		if !s.isStreamed {
			whole = append(whole, s)
		}
	}
}

func (w *window) streams() bool {
	return slices.ContainsFunc(w.shards, func(s *shard) bool { return s.isStreamed })
}

func (w *window) wholeShards() []*shard {
	return slices.DeleteFunc(slices.Clone(w.shards), func(s *shard) bool { return s.isStreamed })
}

// sizeOf adds up the shards' files, each once.
func sizeOf(shards []*shard) (size int64) {
	counted := map[*cachedFile]bool{}
	for _, s := range shards {
		for _, file := range s.files {
			if !counted[file.cached] {
				counted[file.cached] = true
				size += file.remote.file.Size
			}
		}
	}
	return size
}

func (s *shard) title() string {
	if s.name == "" {
		return "the data"
	}
	return "the dataset " + s.name
}

// spans lists the rows of all the executor's ranks, with each rank's first file first, and so on.
func (s *shard) spans() (spans []span) {
	for turn, isLeft := 0, true; isLeft; turn++ {
		isLeft = false
		for _, own := range s.Ranks {
			if turn < len(own) {
				spans = append(spans, span{s.files[own[turn].Index], own[turn].FirstRow, own[turn].Rows})
				isLeft = true
			}
		}
	}
	return spans
}

// localPath is where a script finds a whole file.
func (w *window) localPath(s *shard, index int) string {
	name := strconv.Itoa(index) + ".parquet"
	if s.name == "" {
		return filepath.Join(w.dir, name)
	}
	return filepath.Join(w.dir, "datasets", s.name, name)
}

// keepCopies holds the whole files that the cache has already, so that they outlast the window that they came for.
func (w *window) keepCopies() {
	for _, s := range w.wholeShards() {
		for _, file := range s.files {
			e := w.cache.holdIfWhole(file.cached)
			if e != nil {
				w.keep(e)
			}
		}
	}
}

func (w *window) keep(e *extent) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = append(w.held, e)
}

// fetchWhole brings the files of the datasets that are not streamed to their local paths.
func (w *window) fetchWhole(ctx context.Context) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFetches)
	for _, s := range w.wholeShards() {
		for _, index := range slices.Sorted(maps.Keys(s.files)) {
			group.Go(func() error {
				err := w.fetchFile(groupCtx, s.files[index], w.localPath(s, index))
				if err != nil {
					return fetchFailure(s.title(), err)
				}
				return nil
			})
		}
	}
	return group.Wait()
}

func (w *window) fetchFile(ctx context.Context, file listedFile, path string) error {
	e, isNew, err := w.cache.hold(ctx, request{file: file, whole: true})
	if err != nil {
		return err
	}
	// The window holds the fetch from its start, so that it goes on when ctx ends, as at a restart.
	w.keep(e)
	err = e.await(ctx)
	if err != nil && !isNew && ctx.Err() == nil {
		// It had been started ahead of the window's turn.
		return w.fetchFile(ctx, file, path)
	}
	if err != nil {
		return err
	}
	err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.Link(e.path, path))
	if err != nil {
		return fmt.Errorf("%w: %w", errDisk, err)
	}
	return nil
}

// close gives the window's files up. Nothing may be using it. It does nothing for nil.
func (w *window) close() {
	if w == nil {
		return
	}
	err := proc.RemoveTree(w.dir)
	if err != nil {
		slog.Warn("a window's rows stay on the disk until the agent ends", "window", w.id, "error", err)
	}
	for _, e := range w.held {
		w.cache.release(e)
	}
	// One dataset never comes back to a file that its windows have left behind, but one with another shift may.
	keep := len(w.shards) > 1
	for _, s := range w.shards {
		for _, file := range s.files {
			w.cache.unlist(file.cached, keep)
		}
	}
}
