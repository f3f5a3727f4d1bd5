package httpapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/api"
	"torchwick/bridge/client"
	"torchwick/bridge/format/inputs"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store"
	"torchwick/bridge/store/locate"
	"torchwick/bridge/store/storetest"
	"torchwick/bridge/ui/metrics"
)

// fakeDriver implements every interface of a Backend.
type fakeDriver struct {
	status   api.Status
	file     io.Reader
	fileErr  error
	reports  int
	fetches  int
	uploaded int64
	store    store.Store
}

func (d *fakeDriver) Report(protocol.Report) (protocol.Assignment, error) {
	d.reports++
	return protocol.Assignment{}, nil
}

func (d *fakeDriver) AwaitAssignment(ctx context.Context, _ protocol.AgentID, seen int64) (protocol.Assignment, error) {
	if seen > 0 {
		<-ctx.Done()
	}
	return protocol.Assignment{Version: 1}, nil
}

func (d *fakeDriver) History() (api.History, error) { return api.NewHistory(), nil }
func (d *fakeDriver) DumpStacks() []api.Stack       { return nil }
func (d *fakeDriver) Kill()                         {}
func (d *fakeDriver) Public() (api.Status, error)   { return d.status, nil }
func (d *fakeDriver) ResultFetched()                { d.fetches++ }

func (d *fakeDriver) Metrics(context.Context) (metrics.Job, error) { return metrics.Job{}, nil }

func (d *fakeDriver) Read(_ context.Context, position int64, timeout time.Duration) (runstore.Segment, bool) {
	time.Sleep(timeout)
	return runstore.Segment{Offset: position, Lines: []byte("line\n")}, true
}

func (d *fakeDriver) AppendBatch(context.Context, protocol.AgentID, int64, []byte) {}

func (d *fakeDriver) ForRanks(string, protocol.RankRange) (protocol.ExecutorInputs, error) {
	return protocol.ExecutorInputs{}, nil
}

func (d *fakeDriver) OpenFile(ctx context.Context, _ protocol.SourceRange) (io.ReadCloser, error) {
	return d.Download(ctx, "")
}

func (d *fakeDriver) Upload(_ context.Context, _, _ string, content io.Reader) (err error) {
	d.uploaded, err = io.Copy(io.Discard, content)
	return err
}

func (d *fakeDriver) Download(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(d.file), d.fileErr
}

func (d *fakeDriver) DownloadRange(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	return d.store.OpenRange(ctx, path, offset, length)
}

func newFakeDriver() *fakeDriver { return &fakeDriver{file: strings.NewReader("")} }

func (d *fakeDriver) handler() http.Handler {
	backend := Backend{Coordinator: d, Status: d, Log: d, Inputs: d, Checkpoints: d}
	backend.Tokens = func(context.Context, string) (protocol.DelegationToken, error) {
		return protocol.DelegationToken{}, nil
	}
	backend.KeepReturned = func(context.Context, int, int, []byte) error { return nil }
	return NewHandler(backend, Tokens{Read: "read", Control: "control", Agent: "agent"})
}

func (d *fakeDriver) send(token, method, target string, body io.Reader) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, target, body)
	request.Header.Set("Authorization", "Bearer "+token)
	answer := httptest.NewRecorder()
	d.handler().ServeHTTP(answer, request)
	return answer
}

func TestEachRouteAdmitsOnlyItsTokens(t *testing.T) {
	for _, route := range []struct{ method, path, tokens string }{
		{"GET", protocol.PathStatus, "read control"},
		{"GET", protocol.PathLogs, "read control"},
		{"GET", protocol.PathHistory, "read control"},
		{"GET", protocol.PathMetrics, "read control"},
		{"POST", protocol.PathStacks, "read control"},
		{"POST", protocol.PathKill, "control"},
		{"GET", protocol.PathAgentConfig, "agent"},
		{"POST", protocol.PathReport, "agent"},
		{"GET", protocol.PathAssignment, "agent"},
		{"POST", protocol.PathAgentLogs, "agent"},
		{"PUT", protocol.PathUpload, "agent"},
		{"GET", protocol.PathDownload, "agent"},
		{"GET", protocol.PathInputs, "agent"},
		{"GET", protocol.PathSource, "agent"},
		{"GET", protocol.PathToken, "agent"},
		{"PUT", protocol.PathReturned, "agent"},
	} {
		code := func(token string) int {
			return newFakeDriver().send(token, route.method, route.path, strings.NewReader("{}\n")).Code
		}
		require.Equal(t, http.StatusUnauthorized, code(""), route.path)
		require.Equal(t, http.StatusUnauthorized, code("wrong"), route.path)
		for _, token := range []string{"read", "control", "agent"} {
			if strings.Contains(route.tokens, token) {
				require.Less(t, code(token), http.StatusMultipleChoices, "%s with %s", route.path, token)
			} else {
				require.Equal(t, http.StatusForbidden, code(token), "%s with %s", route.path, token)
			}
		}
	}
}

func TestBadRequestsDoNotReachTheDriver(t *testing.T) {
	d := newFakeDriver()
	for _, request := range []struct{ method, target, body string }{
		{"POST", protocol.PathReport, "no JSON"},
		{"POST", protocol.PathReport, `{"saves": {"shares": [{"upload": "../../x"}]}}`},
		{"POST", protocol.PathAgentLogs, "half a line"},
		{"GET", protocol.PathAssignment + "?after=-1", ""},
		{"GET", protocol.PathDownload + "?offset=1", ""},
		{"GET", protocol.PathDownload + "?offset=1&length=-1", ""},
		{"GET", protocol.PathInputs + "?first=one", ""},
		{"GET", protocol.PathSource + "?file=-1", ""},
	} {
		answer := d.send("agent", request.method, request.target, strings.NewReader(request.body))
		require.Equal(t, http.StatusBadRequest, answer.Code, request)
	}
	require.Zero(t, d.reports)
}

func TestOnlyAnUploadMayBeLarge(t *testing.T) {
	d := newFakeDriver()
	huge := bytes.Repeat([]byte(" "), protocol.MaxRequest+1)
	answer := d.send("agent", "POST", protocol.PathAgentLogs, bytes.NewReader(huge))
	require.Equal(t, http.StatusRequestEntityTooLarge, answer.Code)
	ofUnknownLength := io.MultiReader(bytes.NewReader(huge))
	answer = d.send("agent", "POST", protocol.PathAgentLogs, ofUnknownLength)
	require.Equal(t, http.StatusRequestEntityTooLarge, answer.Code)
	require.Equal(t, http.StatusOK, d.send("agent", "PUT", protocol.PathUpload, bytes.NewReader(huge)).Code)
	require.EqualValues(t, len(huge), d.uploaded)
}

func TestAnErrorsTypeDecidesTheStatusCode(t *testing.T) {
	for err, code := range map[error]int{
		fs.ErrInvalid:           http.StatusBadRequest,
		fs.ErrNotExist:          http.StatusNotFound,
		inputs.ErrReplaced:      http.StatusConflict,
		errors.New("safe mode"): http.StatusServiceUnavailable,
	} {
		d := &fakeDriver{fileErr: err}
		require.Equal(t, code, d.send("agent", "GET", protocol.PathSource, nil).Code, err)
	}
}

func TestAFileThatBreaksOffIsNotSentAsWhole(t *testing.T) {
	d := &fakeDriver{file: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("no DataNode")))}
	require.PanicsWithValue(t, http.ErrAbortHandler, func() { d.send("agent", "GET", protocol.PathDownload, nil) })
}

func TestOnlyAFinalStatusLetsTheDriverExit(t *testing.T) {
	for state, fetches := range map[api.State]int{api.Running: 0, api.Succeeded: 1} {
		d := &fakeDriver{status: api.Status{State: state}}
		d.send("read", "GET", protocol.PathStatus, nil)
		require.Equal(t, fetches, d.fetches)
	}
}

func TestNoRequestWaitsBeyondTheLongestPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newFakeDriver()
		began := time.Now()
		require.Equal(t, http.StatusOK, d.send("agent", "GET", protocol.PathAssignment+"?after=1", nil).Code)
		require.Equal(t, longestPoll, time.Since(began))

		answer := d.send("read", "GET", protocol.PathLogs+"?from=7&wait=9223372036854775807", nil)
		require.Equal(t, 2*longestPoll, time.Since(began))
		require.Equal(t, "7", answer.Header().Get(protocol.HeaderLogOffset))
		require.Equal(t, "true", answer.Header().Get(protocol.HeaderLogEnded))
	})
}

func TestClientsTrustOnlyTheirDriversCertificate(t *testing.T) {
	start := func() api.Endpoint {
		server, err := Listen("127.0.0.1", "127.0.0.1")
		require.NoError(t, err)
		server.Start(newFakeDriver().handler())
		t.Cleanup(server.Stop)
		return server.Endpoint
	}
	credentials := protocol.Credentials{Endpoint: start(), Token: "agent"}
	_, _, err := client.NewAgent(credentials, protocol.AgentID{}).Config(t.Context())
	require.NoError(t, err)
	credentials.Certificate = start().Certificate
	_, _, err = client.NewAgent(credentials, protocol.AgentID{}).Config(t.Context())
	require.ErrorContains(t, err, "certificate")
}

func TestRangesComeThroughTheDriver(t *testing.T) {
	d := &fakeDriver{store: locate.Open(job.Location{Root: t.TempDir()})}
	server, err := Listen("127.0.0.1", "127.0.0.1")
	require.NoError(t, err)
	server.Start(d.handler())
	defer server.Stop()
	agent := client.NewAgent(protocol.Credentials{Endpoint: server.Endpoint, Token: "agent"}, protocol.AgentID{})
	storetest.RunRanges(t, d.store, agent.OpenRange)
}
