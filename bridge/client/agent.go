package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"

	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
)

// Agent is an agent's way to its driver.
type Agent struct {
	*connection
	id protocol.AgentID
}

// NewAgent returns a client for one agent. It connects on first use.
func NewAgent(credentials protocol.Credentials, id protocol.AgentID) *Agent {
	return &Agent{connect(credentials), id}
}

func (a *Agent) query(name string, value int64) url.Values {
	return url.Values{
		"executor":    {strconv.Itoa(a.id.Executor)},
		"incarnation": {strconv.FormatInt(a.id.Incarnation, 10)},
		name:          {strconv.FormatInt(value, 10)},
	}
}

// Config fetches the agent's configuration, and says from which local address the driver was reached.
func (a *Agent) Config(ctx context.Context) (config protocol.AgentConfig, address string, err error) {
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		address, _, _ = net.SplitHostPort(info.Conn.LocalAddr().String())
	}})
	err = a.call(ctx, http.MethodGet, protocol.PathAgentConfig, nil, nil, &config)
	return config, address, err
}

// Report sends a report, and returns the assignment that follows from it.
func (a *Agent) Report(ctx context.Context, report protocol.Report) (assignment protocol.Assignment, err error) {
	body, err := json.Marshal(report)
	if err == nil {
		err = a.call(ctx, http.MethodPost, protocol.PathReport, nil, bytes.NewReader(body), &assignment)
	}
	return assignment, err
}

// Assignment waits a while for an assignment newer than the version given.
func (a *Agent) Assignment(ctx context.Context, after int64) (assignment protocol.Assignment, err error) {
	err = a.call(ctx, http.MethodGet, protocol.PathAssignment, a.query("after", after), nil, &assignment)
	return assignment, err
}

// SendLog sends a batch of log lines. The driver drops a batch whose number it has seen.
func (a *Agent) SendLog(ctx context.Context, batch int64, lines []byte) error {
	return a.call(ctx, http.MethodPost, protocol.PathAgentLogs, a.query("batch", batch), bytes.NewReader(lines), nil)
}

// Put sends one file of an upload through the driver.
func (a *Agent) Put(ctx context.Context, upload, name string, content io.Reader) error {
	// The transport may read a body after it has returned an error; through a pipe, content is safe from that.
	reader, writer := io.Pipe()
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, err := io.Copy(writer, content)
		writer.CloseWithError(err)
	}()
	err := a.call(ctx, http.MethodPut, protocol.PathUpload, url.Values{"upload": {upload}, "path": {name}}, reader, nil)
	_ = reader.Close()
	<-copied
	return err
}

// Open reads a checkpoint's file through the driver.
func (a *Agent) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	return a.download(ctx, protocol.PathDownload, url.Values{"path": {name}})
}

// OpenRange is Open for length bytes from offset on.
func (a *Agent) OpenRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if offset < 0 || length < 0 || offset+length < 0 {
		return nil, fmt.Errorf("no file has %d bytes at offset %d: %w", length, offset, fs.ErrInvalid)
	}
	return a.download(ctx, protocol.PathDownload, url.Values{
		"path":   {name},
		"offset": {strconv.FormatInt(offset, 10)},
		"length": {strconv.FormatInt(length, 10)},
	})
}

// Inputs waits until the driver has listed a window's inputs, and returns this agent's part of them.
func (a *Agent) Inputs(
	ctx context.Context, window string, ranks protocol.RankRange,
) (inputs protocol.ExecutorInputs, err error) {
	query := url.Values{
		"window": {window},
		"first":  {strconv.Itoa(ranks.First)},
		"count":  {strconv.Itoa(ranks.Count)},
		"world":  {strconv.Itoa(ranks.World)},
	}
	err = a.call(ctx, http.MethodGet, protocol.PathInputs, query, nil, &inputs)
	return inputs, err
}

// OpenSource reads a range of a file of a window's inputs through the driver.
func (a *Agent) OpenSource(ctx context.Context, wanted protocol.SourceRange) (io.ReadCloser, error) {
	return a.download(ctx, protocol.PathSource, url.Values{
		"window":  {wanted.Window},
		"input":   {wanted.Input},
		"dataset": {wanted.Dataset},
		"file":    {strconv.FormatInt(wanted.Index, 10)},
		"version": {wanted.Version},
		"offset":  {strconv.FormatInt(wanted.Offset, 10)},
		"length":  {strconv.FormatInt(wanted.Length, 10)},
	})
}

// Token fetches the application's newest delegation token for a file system.
func (a *Agent) Token(ctx context.Context, system string) (token protocol.DelegationToken, err error) {
	err = a.call(ctx, http.MethodGet, protocol.PathToken, url.Values{"system": {system}}, nil, &token)
	return token, err
}

// SendReturned sends what rank 0's function has returned in an attempt.
func (a *Agent) SendReturned(ctx context.Context, attempt int, value []byte) error {
	query := a.query("attempt", int64(attempt))
	return a.call(ctx, http.MethodPut, protocol.PathReturned, query, bytes.NewReader(value), nil)
}

func (a *Agent) download(ctx context.Context, path string, query url.Values) (io.ReadCloser, error) {
	response, err := a.do(ctx, http.MethodGet, path, query, nil) //nolint:bodyclose // The caller closes the fileBody.
	if err != nil {
		return nil, err
	}
	return fileBody{response}, nil
}

// fileBody is a file that the driver sends. It may end early, with the reason after it.
type fileBody struct{ response *http.Response }

func (b fileBody) Read(p []byte) (int, error) {
	n, err := b.response.Body.Read(p)
	if errors.Is(err, io.EOF) && b.response.Trailer.Get(protocol.TrailerError) != "" {
		return n, format.ErrMissingBlock
	}
	return n, err
}

func (b fileBody) Close() error { return b.response.Body.Close() }
