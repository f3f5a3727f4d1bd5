package agent

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/checkpoint"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
	"torchwick/bridge/store/locate"
)

// fakeProxy is a driver that keeps what is sent through it.
type fakeProxy struct{ files map[string]string }

func (p *fakeProxy) Put(_ context.Context, _, name string, content io.Reader) error {
	data, err := io.ReadAll(content)
	p.files[name] = string(data)
	return err
}

func (p *fakeProxy) Open(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader("from the driver")), nil
}

func (p *fakeProxy) OpenRange(ctx context.Context, name string, _, _ int64) (io.ReadCloser, error) {
	return p.Open(ctx, name)
}

type routeFixture struct {
	*require.Assertions
	root  string
	route *route
	proxy *fakeProxy
}

// newRouteFixture makes a route to a local store, after the changes given have been made to its staging folder.
func newRouteFixture(t *testing.T, configured job.Route, changes ...func(*checkpoint.Staging)) *routeFixture {
	f := &routeFixture{Assertions: require.New(t), root: t.TempDir(), proxy: &fakeProxy{files: map[string]string{}}}
	f.NoError(os.Mkdir(filepath.Join(f.root, "staging"), 0o700))
	location := job.Location{Root: f.root, User: locate.LocalUser()}
	staging := checkpoint.Staging{Store: locate.Open(location), Folder: "staging"}
	for _, change := range changes {
		change(&staging)
	}
	plan := job.Plan{Store: location, Checkpoints: job.Checkpoints{Route: configured}}
	plan.ChooseAccess(nil)
	config := protocol.AgentConfig{Route: configured, Access: plan.StoreAccess()}
	f.route = newRoute(config, staging, f.proxy, &atomic.Int64{})
	f.route.begin(t.Context())
	return f
}

// upload sends a file, and says which way it has taken.
func (f *routeFixture) upload(name string) job.Route {
	f.NoError(f.route.Put(context.Background(), "upload", name, strings.NewReader("weights")))
	stored := filepath.Join(f.root, "staging", "upload", name)
	if f.proxy.files[name] == "weights" {
		f.NoFileExists(stored)
		return job.RouteDriver
	}
	f.FileExists(stored)
	return job.RouteDirect
}

func TestAnAutomaticRouteIsDirectAndAlternatesAfterErrors(t *testing.T) {
	f := newRouteFixture(t, job.RouteAuto)
	f.Equal(job.RouteDirect, f.upload("first"))
	f.GreaterOrEqual(f.route.moved.Load(), int64(len("weights")))

	f.route.failed(errRefused)
	f.Equal(job.RouteDriver, f.upload("second"))
	_, reason := f.route.describe()
	f.Equal(errRefused.Error(), reason)

	f.route.failed(errRefused)
	f.Equal(job.RouteDirect, f.upload("third"))
}

func TestADetourEndsAndGrowsWhileTheDirectWayKeepsFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newRouteFixture(t, job.RouteAuto)
		for _, minutes := range []time.Duration{1, 2, 4, 8, 16, 30, 30} {
			f.route.failed(errRefused)
			time.Sleep(minutes*time.Minute - time.Second)
			f.False(f.route.isDirect())
			time.Sleep(time.Second)
			f.True(f.route.isDirect())
		}
		time.Sleep(time.Hour)
		f.route.failed(errRefused)
		time.Sleep(time.Minute)
		f.Equal(job.RouteDirect, f.upload("model"))
	})
}

// unansweringHDFS fails the test if it is used.
type unansweringHDFS struct{ store.Store }

func (unansweringHDFS) Location() job.Location { return job.Location{HDFS: &job.HDFS{}} }

func TestTheRouteToHDFSDependsOnNoAnswerOfTheNameNodes(t *testing.T) {
	f := newRouteFixture(t, job.RouteAuto, func(s *checkpoint.Staging) { s.Store = unansweringHDFS{} })
	f.True(f.route.isDirect())
}

func TestAnExecutorThatCannotWriteTheStoreStaysWithTheDriver(t *testing.T) {
	for name, change := range map[string]func(*checkpoint.Staging){
		"no folder": func(s *checkpoint.Staging) { s.Folder = "elsewhere" },
		"another user": func(s *checkpoint.Staging) {
			s.Store = locate.Open(job.Location{Root: s.Store.Location().Root, User: "somebody-else"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newRouteFixture(t, job.RouteAuto, change)
			f.Equal(job.RouteDriver, f.upload("first"))
			f.route.failed(errRefused)
			f.Equal(job.RouteDriver, f.upload("second"))
		})
	}
}

func TestAConfiguredRouteNeverChanges(t *testing.T) {
	for _, configured := range []job.Route{job.RouteDirect, job.RouteDriver} {
		f := newRouteFixture(t, configured)
		f.route.failed(errRefused)
		f.Equal(configured, f.upload("model"))
	}
}

// unsupportedReads is a store whose client cannot read files, as in an encrypted zone.
type unsupportedReads struct{ store.Store }

func (unsupportedReads) Open(context.Context, string) (io.ReadCloser, error) {
	return nil, errors.ErrUnsupported
}

func TestOnlyAReadThatIsUnsupportedFallsBackToTheDriver(t *testing.T) {
	f := newRouteFixture(t, job.RouteDirect)
	_, err := f.route.Open(t.Context(), "missing")
	f.ErrorIs(err, os.ErrNotExist)

	f = newRouteFixture(t, job.RouteDirect, func(s *checkpoint.Staging) { s.Store = unsupportedReads{s.Store} })
	content, err := store.ReadFile(t.Context(), f.route, "model")
	f.NoError(err)
	f.Equal("from the driver", string(content))
}
