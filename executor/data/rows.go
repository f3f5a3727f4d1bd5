package data

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
	"torchwick/bridge/protocol"
	"torchwick/bridge/retry"
)

// RowCache gives the ranks this executor's shards of a window. While that window is trained it prefetches the next
// one's, as far as data.disk allows. One attempt at a time uses it.
type RowCache struct {
	cache  *cache
	config RowConfig

	// ranks is the executor's place in the world for which current and next were listed.
	ranks   protocol.RankRange
	current *window
	// isFetched is true once the current window's whole files are all on the disk.
	isFetched bool
	next      *prefetch

	mu sync.Mutex
	// server is that of the attempt that was prepared with this assignment.
	server     *server
	assignment protocol.Assignment
}

// RowConfig is what a RowCache needs.
type RowConfig struct {
	Dir string
	// Ranks is how many this executor runs.
	Ranks      int
	Downloader *Downloader
	// ListTimeout is how long the driver is asked again for the list of a window's files.
	ListTimeout time.Duration
	// Note writes to the run's log, and ReportNow has the agent's state sent to the driver.
	Note      func(format string, args ...any)
	ReportNow func()
}

// NewRowCache returns an empty cache.
func NewRowCache(config RowConfig) *RowCache {
	return &RowCache{cache: newCache(filepath.Join(config.Dir, "cache"), config.Downloader), config: config}
}

// RankFile is the path of the file that tells a rank which rows are its own.
func (c *RowCache) RankFile(window string, local int) string {
	return rankFile(c.windowDir(window), local)
}

func (c *RowCache) windowDir(window string) string { return filepath.Join(c.config.Dir, "rows"+window) }

// Obtain waits until the ranks can read the assignment's window, and returns what the driver has listed for it. It
// gives up all other windows but the assignment's next, and starts to prefetch that one.
func (c *RowCache) Obtain(ctx context.Context, assignment protocol.Assignment) (protocol.ExecutorInputs, error) {
	c.replaceServer(nil, assignment)
	ranks := assignment.Ranks(c.config.Ranks)
	if ranks != c.ranks {
		c.ranks = ranks
		c.isFetched = false
	}
	if !c.has(assignment) {
		err := c.fetch(ctx, assignment)
		if err != nil {
			return protocol.ExecutorInputs{}, err
		}
	}
	if c.next != nil && c.next.id != assignment.Next {
		c.stopPrefetch().close()
	}
	if c.next == nil && assignment.Next != "" {
		list := func(ctx context.Context, id string) (*window, error) { return c.listWindow(ctx, id, ranks) }
		c.next = startPrefetch(assignment.Next, c.current, list)
	}
	s := newServer(c.current, c.next, c.list, c.config.ReportNow)
	err := c.current.writeRankFiles(s)
	if err == nil && len(c.current.shards) > 0 {
		err = s.listen()
	}
	if err != nil {
		return protocol.ExecutorInputs{}, fetchFailure("the data", fmt.Errorf("%w: %w", errDisk, err))
	}
	c.replaceServer(s, assignment)
	return c.current.listed, nil
}

// has reports whether the window is the one of the last attempt.
func (c *RowCache) has(assignment protocol.Assignment) bool {
	return c.isFetched && c.current.id == assignment.Window.ID() && isListedAs(c.current, assignment)
}

func isListedAs(w *window, assignment protocol.Assignment) bool {
	return assignment.InputsID == "" || w.listed.InputsID == assignment.InputsID
}

// fetch makes the assignment's window the current one. It lists the window anew, since a prefetch may have failed or
// its files may have been written again since. All that still holds is found in the cache.
func (c *RowCache) fetch(ctx context.Context, assignment protocol.Assignment) error {
	w, err := c.listWindow(ctx, assignment.Window.ID(), c.ranks)
	if err != nil {
		return err
	}
	w.keepCopies()
	c.stopPrefetch().close()
	c.current.close()
	c.current = w
	c.isFetched = false
	if !isListedAs(w, assignment) {
		return errors.New("the driver has listed other files for the window than it has sent")
	}
	c.cache.setLimit(w.limit())
	for _, s := range w.shards {
		if s.isTooLarge {
			c.config.Note("%s, so they are streamed, and only torchwick.batches can read them", w.whyTooLarge(s))
		}
	}
	defer c.config.Downloader.transfers.noteWaiting()()
	err = w.fetchWhole(ctx)
	c.isFetched = err == nil
	return err
}

func (w *window) whyTooLarge(s *shard) string {
	size := human.Bytes(sizeOf([]*shard{s}))
	text := fmt.Sprintf("this executor's rows of %s are in %s of files, and data.disk allows %s",
		s.title(), size, human.Bytes(w.limit()))
	if len(w.shards) > 1 {
		text += " for all datasets"
	}
	return text
}

// lister asks the driver for some ranks' rows of a window.
type lister func(ctx context.Context, window string, ranks protocol.RankRange) (protocol.ExecutorInputs, error)

func (c *RowCache) list(ctx context.Context, id string, ranks protocol.RankRange) (protocol.ExecutorInputs, error) {
	var listed protocol.ExecutorInputs
	err := retry.Do(ctx, c.config.ListTimeout, func() (err error) {
		listed, err = c.config.Downloader.Driver.Inputs(ctx, id, ranks)
		return err
	})
	if err == nil && listed.Failure != nil {
		return listed, listed.Failure
	}
	return listed, err
}

func (c *RowCache) listWindow(ctx context.Context, id string, ranks protocol.RankRange) (*window, error) {
	listed, err := c.list(ctx, id, ranks)
	if err != nil {
		return nil, err
	}
	return newWindow(id, c.windowDir(id), c.cache, listed), nil
}

func (c *RowCache) stopPrefetch() *window {
	w := c.next.stop()
	c.next = nil
	return w
}

func (c *RowCache) replaceServer(s *server, assignment protocol.Assignment) {
	c.mu.Lock()
	old := c.server
	c.server = s
	c.assignment = assignment
	c.mu.Unlock()
	old.close()
}

// Awaited names the file, of the data or of an input, that keeps the start or a rank waiting. It is empty if none does.
// It may be called at any time.
func (c *RowCache) Awaited() string { return c.config.Downloader.transfers.awaited() }

// Failure returns what is wrong with the data of the attempt that a report is about, or nil. It may be called at any
// time.
func (c *RowCache) Failure(report protocol.Report) *api.Failure {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.server
	if s == nil || c.assignment.Attempt != report.Attempt {
		return nil
	}
	failure := s.failure.Load()
	if failure != nil || s.isUsed.Load() || c.assignment.Start == protocol.StartResume {
		return failure
	}
	// The job has not asked for a stream. A script with a reader of its own may pass over files that it cannot open.
	shards := s.window.shards
	isUnfinished := func(rank protocol.RankReport) bool { return !rank.Exit.Clean() }
	hasFinished := len(report.Ranks) > 0 && !slices.ContainsFunc(report.Ranks, isUnfinished)
	if !hasFinished || len(shards) == 0 || shards[0].name != "" || !shards[0].isTooLarge {
		return nil
	}
	return &api.Failure{
		Kind:    api.FailInput,
		Message: s.window.whyTooLarge(shards[0]) + ", so they were streamed, and the script has not read them",
		Remedy:  "Raise data.disk, use more executors, or read the rows with torchwick.batches.",
	}
}
