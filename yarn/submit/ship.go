package submit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/human"
	"torchwick/bridge/job"
	"torchwick/bridge/store/locate"
	"torchwick/bridge/ui/terminal"
	"torchwick/bridge/wait"
	"torchwick/yarn/cache"
	"torchwick/yarn/stage"
)

// ship uploads the large files to the cache, or else leaves them to spark-submit, and completes the stage.
func (s *Submission) ship(ctx context.Context) error {
	path := s.Plan.Spark.LinuxBinary
	if path != "" {
		machine, _ := stage.DescribeBinary(path) // Prepare has checked the file.
		s.sayf("the nodes get %s, for %s", path, machine)
	}
	if s.Plan.Spark.Cache != nil {
		stopRenewing := s.keepAliveWhile(ctx, "uploading")
		err := s.useCache(ctx)
		stopRenewing()
		switch {
		case errors.Is(err, cache.ErrUnsafe):
			return &api.Failure{
				Kind:    api.FailStore,
				Message: "the cache is not safe: " + err.Error(),
				Remedy:  "Remove it, or set cache to another folder.",
			}
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			s.sayf("the cache cannot be used, so each run uploads everything: %v", err)
		}
	}
	return errors.Join(s.Stage.PackEnvironment(s.Plan), s.Stage.WritePlan(s.Plan))
}

// keepAliveWhile renews the run's status, which would expire during a long wait, until stop is called.
func (s *Submission) keepAliveWhile(ctx context.Context, waiting string) (stop func()) {
	renewing, cancel := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for wait.Sleep(renewing, job.StatusInterval) {
			s.keepAlive(ctx, "", waiting)
		}
	})
	return func() {
		cancel()
		renewer.Wait()
	}
}

func (s *Submission) useCache(ctx context.Context) error {
	c := cache.Cache{Store: locate.Open(cache.Private(*s.Plan.Spark.Cache))}
	defer c.Store.Close()
	for _, artifact := range s.Spark.Artifacts(s.Plan, s.Stage) {
		item, err := artifact.Item()
		if err != nil {
			return err
		}
		showUpload := func() io.WriteCloser { return newBar(s.Stderr, s.Screen != nil, artifact.What, item.Bytes) }
		uri, err := c.Provide(ctx, item, showUpload)
		if err != nil {
			return err
		}
		*artifact.Location = uri
	}
	return nil
}

// bar shows an upload: redrawn on a terminal, and as a line now and then in a log.
type bar struct {
	out         io.Writer
	what        string
	done, total int64
	terminal    bool
	drawn       time.Time
}

func newBar(out io.Writer, isTerminal bool, what string, total int64) *bar {
	b := &bar{out: out, what: what, total: max(total, 1), terminal: isTerminal}
	b.draw()
	return b
}

func (b *bar) draw() {
	filled := terminal.Bar(float64(b.done) / float64(b.total))
	line := fmt.Sprintf("torchwick: uploading %s %s of %s", b.what, filled, human.Bytes(b.total))
	b.drawn = time.Now()
	if b.terminal {
		fmt.Fprint(b.out, "\r"+line)
	} else {
		fmt.Fprintln(b.out, line)
	}
}

func (b *bar) Write(p []byte) (int, error) {
	b.done += int64(len(p))
	since := time.Since(b.drawn)
	if since > 10*time.Second || b.terminal && since > 100*time.Millisecond {
		b.draw()
	}
	return len(p), nil
}

func (b *bar) Close() error {
	b.draw()
	if b.terminal {
		fmt.Fprintln(b.out)
	}
	return nil
}
