package resourcemanager

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"torchwick/bridge/wait"
)

// Report is what YARN says of an application.
type Report struct {
	ID    string `json:"id"`
	State string `json:"state"`
	// FinalStatus is UNDEFINED, or empty, until the application has ended.
	FinalStatus string `json:"finalStatus"`
	// Diagnostics explains the state, and may have many lines.
	Diagnostics string `json:"diagnostics"`
}

// Ended reports whether YARN is done with the application.
func (r Report) Ended() bool {
	return r.State == "FINISHED" || r.State == "FAILED" || r.State == "KILLED"
}

// Killed reports whether somebody has stopped the application.
func (r Report) Killed() bool { return r.State == "KILLED" || r.FinalStatus == "KILLED" }

// Application reports on one application.
func (c *Client) Application(ctx context.Context, id string) (Report, error) {
	var answer struct{ App Report }
	// Listing the requests for containers would take the scheduler's lock.
	query := url.Values{"deSelects": {"resourceRequests"}}
	err := c.call(ctx, http.MethodGet, "apps/"+id, query, "", &answer)
	return answer.App, err
}

// Tagged finds the application with a tag. That costs the ResourceManager a pass over all that it has.
func (c *Client) Tagged(ctx context.Context, tag string) (Report, error) {
	var answer struct{ Apps struct{ App []Report } }
	query := url.Values{"applicationTags": {tag}, "deSelects": {"resourceRequests"}}
	err := c.call(ctx, http.MethodGet, "apps", query, "", &answer)
	if err != nil {
		return Report{}, err
	}
	if len(answer.Apps.App) == 0 {
		return Report{}, ErrNotFound
	}
	return answer.Apps.App[0], nil
}

// Kill returns once the application has ended.
func (c *Client) Kill(ctx context.Context, id string) error {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		var report Report
		err := c.call(ctx, http.MethodPut, "apps/"+id+"/state", nil, `{"state":"KILLED"}`, &report)
		if err != nil || report.Ended() {
			return err
		}
		if !wait.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// Ping checks that an active ResourceManager answers this user.
func (c *Client) Ping(ctx context.Context) error {
	// A standby answers "info" too, but not this.
	return c.call(ctx, http.MethodGet, "metrics", nil, "", new(struct{}))
}
