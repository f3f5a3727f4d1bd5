package hdfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/retry"
)

// dialer connects on first use. The client then reconnects by itself. No failure is remembered, since a new ticket or
// a new token may have come by the next use.
type dialer struct {
	location    job.Location
	credentials Credentials
	mu          sync.Mutex
	current     *connection
}

// failoverWait is how long an operation waits while none of several NameNodes is active.
const failoverWait = 20 * time.Second

// use runs an operation on the active NameNode, and waits for one while a failover is under way.
func (d *dialer) use(ctx context.Context, operation func(*connection) error) error {
	limit := failoverWait
	if len(d.location.HDFS.NameNodes) == 1 {
		limit = 0
	}
	var last error
	// Only the lack of an active NameNode is retried here. Any other outcome is for the caller to judge.
	err := retry.Do(ctx, limit, func() error {
		var c *connection
		c, last = d.try(operation)
		// The client has no error type for this. No NameNode has carried the request out.
		if last == nil || !strings.Contains(last.Error(), "no available namenodes") {
			return nil
		}
		// A new client does not shun the NameNodes that have just failed, and says why it cannot log in.
		d.forget(c)
		return last
	})
	return concise(cmp.Or(err, last))
}

// try runs an operation once, and returns the connection that it used, if there was one.
func (d *dialer) try(operation func(*connection) error) (*connection, error) {
	c, err := d.connect()
	switch {
	case err == nil:
		return c, operation(c)
	case errors.As(err, new(*api.Failure)):
		return c, err
	}
	nameNodes := strings.Join(d.location.HDFS.NameNodes, " or ")
	return c, fmt.Errorf("cannot reach the NameNode at %s: %w", nameNodes, err)
}

func (d *dialer) forget(c *connection) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if c != nil && d.current == c {
		d.retire()
	}
}

func (d *dialer) retire() {
	c := d.current
	d.current = nil
	// Not at once: a file may still be written through it.
	time.AfterFunc(time.Hour, func() { _ = c.Close() })
}

func (d *dialer) connect() (c *connection, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current != nil && d.current.isStale() {
		d.retire()
	}
	if d.current == nil {
		d.current, err = dial(d.location, d.credentials)
	}
	return d.current, err
}

func (d *dialer) close() error {
	// Closing must not wait for a NameNode that does not answer.
	go func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.current != nil {
			_ = d.current.Close()
			d.current = nil
		}
	}()
	return nil
}

// concise adds the NameNode's reason, which the client leaves out, less its Java stack trace.
func concise(err error) error {
	var remote hdfs.Error
	if !errors.As(err, &remote) {
		return err
	}
	reason, _, _ := strings.Cut(remote.Message(), "\n")
	if strings.HasSuffix(remote.Exception(), "FileNotFoundException") {
		return fmt.Errorf("%s: %w", reason, fs.ErrNotExist)
	}
	return fmt.Errorf("%w: %s", err, reason)
}
