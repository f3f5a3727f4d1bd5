package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"torchwick/bridge/checkpoint"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
	"torchwick/bridge/store/locate"
)

// After a direct transfer has failed, those of the next minute go through the driver. That time doubles for as long as
// the direct way keeps failing, as it does behind a firewall.
const (
	firstDetour   = time.Minute
	longestDetour = 30 * time.Minute
)

// storeProxy is the part of the driver's API that reads and writes the store for an agent.
type storeProxy interface {
	checkpoint.Sink
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)
}

// route carries checkpoint files to and from the store, by the way that the plan has chosen: directly, so that
// bandwidth grows with the executors, or through the driver. Both ways end in the same staging folder.
type route struct {
	direct checkpoint.Staging
	driver storeProxy
	moved  *atomic.Int64
	// mayDetour is true under `checkpoints.route: auto`.
	mayDetour bool
	isDoctor  bool
	// begun is closed once begin has returned. Transfers wait for it.
	begun chan struct{}

	mu      sync.Mutex
	planned job.Access
	detour  detour
}

// detour is a time in which a direct route goes through the driver.
type detour struct {
	ends   time.Time
	length time.Duration
	reason string
}

var (
	_ store.Reader    = (*route)(nil)
	_ checkpoint.Sink = (*route)(nil)
)

func newRoute(config protocol.AgentConfig, direct checkpoint.Staging, driver storeProxy, moved *atomic.Int64) *route {
	return &route{
		direct:    direct,
		driver:    driver,
		moved:     moved,
		mayDetour: config.Route == job.RouteAuto,
		isDoctor:  config.Work.Doctor,
		begun:     make(chan struct{}),
		planned:   config.Access,
	}
}

// begin must be called once. It asks HDFS nothing, unless the run is the doctor's.
func (r *route) begin(ctx context.Context) {
	defer close(r.begun)
	if !r.mayDetour || r.planned.Route != job.RouteDirect {
		return
	}
	err := r.checkFolder(ctx)
	if err == nil && r.isDoctor {
		err = r.direct.Put(ctx, "upload-doctor-"+rand.Text(), "test", strings.NewReader("a test"))
	}
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.planned.Route = job.RouteDriver
		r.planned.Reason = err.Error()
	}
}

// checkFolder is for a store that is a plain folder. No configuration says which hosts have that, or as whom.
func (r *route) checkFolder(ctx context.Context) error {
	location := r.Location()
	if location.HDFS != nil {
		return nil
	}
	user := locate.LocalUser()
	if user != location.User {
		return fmt.Errorf("the executor runs as %s, and the store's files must belong to %s", user, location.User)
	}
	_, err := r.direct.Store.Stat(ctx, r.direct.Folder)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return errors.New("this host does not see the store's folder")
	}
	return nil
}

// describe returns the way that files take now, and why it is not the direct one. The way is empty before begin has
// returned.
func (r *route) describe() (job.Route, string) {
	select {
	case <-r.begun:
	default:
		return "", ""
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Now().Before(r.detour.ends) {
		return job.RouteDriver, r.detour.reason
	}
	return r.planned.Route, r.planned.Reason
}

// failed makes the next try take the other way, where there is a choice.
func (r *route) failed(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	since := time.Since(r.detour.ends)
	switch {
	case !r.mayDetour || r.planned.Route != job.RouteDirect:
	case since < 0:
		// The driver does no better, so the fault is the store's.
		r.detour = detour{}
	default:
		length := firstDetour
		if since < longestDetour {
			length = min(2*r.detour.length, longestDetour)
		}
		r.detour = detour{ends: time.Now().Add(length), length: length, reason: err.Error()}
	}
}

func (r *route) isDirect() bool {
	<-r.begun
	current, _ := r.describe()
	return current == job.RouteDirect
}

func (r *route) Location() job.Location { return r.direct.Store.Location() }

func (r *route) Put(ctx context.Context, upload, name string, content io.Reader) error {
	// An empty file counts as progress too.
	defer r.moved.Add(1)
	content = store.Counted(content, r.moved)
	if r.isDirect() {
		return r.direct.Put(ctx, upload, name, content)
	}
	return r.driver.Put(ctx, upload, name, content)
}

func (r *route) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	if r.isDirect() {
		file, err := r.direct.Store.Open(ctx, name)
		if !errors.Is(err, errors.ErrUnsupported) {
			return file, err
		}
	}
	return r.driver.Open(ctx, name)
}

func (r *route) OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if r.isDirect() {
		file, err := r.direct.Store.OpenRange(ctx, name, offset, length)
		if !errors.Is(err, errors.ErrUnsupported) {
			return file, err
		}
	}
	return r.driver.OpenRange(ctx, name, offset, length)
}
