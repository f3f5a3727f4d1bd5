package driver

import (
	"context"
	"errors"
	"io"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store"
	"torchwick/bridge/store/local"
)

var errSafeMode = errors.New("the NameNode is in safe mode")

// flakyStore is a store whose writes can be made to fail.
type flakyStore struct {
	store.Store
	down atomic.Bool
}

func (s *flakyStore) Create(ctx context.Context, name string, content io.Reader, access store.Access) error {
	if s.down.Load() {
		return errSafeMode
	}
	return s.Store.Create(ctx, name, content, access)
}

func (s *flakyStore) RemoveAll(ctx context.Context, name string) error {
	if s.down.Load() {
		return errSafeMode
	}
	return s.Store.RemoveAll(ctx, name)
}

// idleCluster starts no agents.
type idleCluster struct {
	ctx     context.Context
	attempt int
	// result is the message of Finish.
	result string
}

func (c *idleCluster) Application() Application     { return Application{Attempt: c.attempt} }
func (c *idleCluster) KeepAlive()                   {}
func (c *idleCluster) Launch(protocol.Credentials)  {}
func (c *idleCluster) Replace(string)               {}
func (c *idleCluster) Avoid([]string)               {}
func (c *idleCluster) Finish(_ int, message string) { c.result = message }

func (c *idleCluster) Listen(ClusterListener) error {
	<-c.ctx.Done()
	return c.ctx.Err()
}

func (c *idleCluster) Query(context.Context, job.Query) error {
	return errors.ErrUnsupported
}

// fixture is a submitted run in a folder of its own.
type fixture struct {
	*require.Assertions
	t     *testing.T
	plan  *job.Plan
	store *flakyStore
	run   runstore.Run
}

func newFixture(t *testing.T) *fixture {
	minute := job.Duration{Duration: time.Minute}
	plan := &job.Plan{
		Run:       runstore.NewRunID(time.Now()),
		Name:      "job",
		Executors: 1,
		Work:      job.Work{Ranks: 1},
		Store:     job.Location{Root: t.TempDir()},
		Recovery: job.Recovery{
			MaxRestarts:      2,
			StartTimeout:     job.Duration{Duration: time.Hour},
			HeartbeatTimeout: minute,
			StoreTimeout:     minute,
		},
	}
	plan.ChooseAccess(nil)
	f := &fixture{Assertions: require.New(t), t: t, plan: plan, store: &flakyStore{Store: local.Open(plan.Store)}}
	f.run = runstore.Job{Store: f.store, Name: plan.Name}.Run(plan.Run)
	_, err := f.run.Create(t.Context(), api.NewStatus(plan, time.Now()))
	f.NoError(err)
	return f
}

// newDriver takes the run over, and returns a driver that is not started, with the context that it lasts for.
func (f *fixture) newDriver() (*driver, context.Context) {
	ctx, stop := context.WithCancelCause(f.t.Context())
	stored, err := takeOver(ctx, f.plan, f.run, 1)
	f.NoError(err)
	return newDriver(ctx, stop, f.plan, &idleCluster{ctx: ctx, attempt: 1}, stored, api.Endpoint{}), ctx
}

func (f *fixture) storedStatus() api.Status {
	status, err := f.run.Status(f.t.Context())
	f.NoError(err)
	return status
}

func (f *fixture) storedLog() string {
	var lines []byte
	f.NoError(f.run.ReadLog(f.t.Context(), 0, func(segment runstore.Segment) bool {
		lines = append(lines, segment.Lines...)
		return true
	}))
	return string(lines)
}

// askAsAgent returns the status code of the driver's answer.
func askAsAgent(d *driver, method, target string, body io.Reader) int {
	request := httptest.NewRequest(method, target, body)
	request.Header.Set("Authorization", "Bearer "+d.stored.tokens.Agent)
	answer := httptest.NewRecorder()
	d.handler.ServeHTTP(answer, request)
	return answer.Code
}
