package hdfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"torchwick/bridge/api"
	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/retry"
)

// The client has no timeouts of its own.
const (
	dialTimeout = 3 * time.Second
	ioTimeout   = 30 * time.Second
)

type connection struct {
	*hdfs.Client
	defaults hdfs.ServerDefaults
}

// dialer connects on first use. The client then reconnects by itself.
type dialer struct {
	location job.Location
	login    *hadoop.Login
	mu       sync.Mutex
	// refusal is why the native client will never serve, once that is known.
	refusal error
	current *connection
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
		// A new client does not shun the NameNodes that have just failed, and has the ticket that is in the cache now.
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
	case errors.Is(err, errors.ErrUnsupported) || errors.As(err, new(*api.Failure)):
		return c, err
	}
	nameNodes := strings.Join(d.location.HDFS.NameNodes, " or ")
	return c, fmt.Errorf("cannot reach the NameNode at %s: %w", nameNodes, err)
}

func (d *dialer) forget(c *connection) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if c != nil && d.current == c {
		d.current = nil
		// Not at once: a file may still be written through it.
		time.AfterFunc(time.Hour, func() { _ = c.Close() })
	}
}

func (d *dialer) connect() (*connection, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current == nil && d.refusal == nil {
		var err error
		d.current, err = d.dial()
		if errors.Is(err, errors.ErrUnsupported) {
			d.refusal = err
		} else if err != nil {
			return nil, err
		}
	}
	return d.current, d.refusal
}

func (d *dialer) dial() (*connection, error) {
	scheme := d.location.HDFS.Scheme
	if scheme != "" {
		return nil, unsupported("the native client does not know " + scheme + "://")
	}
	network := &net.Dialer{Timeout: dialTimeout}
	options := hdfs.ClientOptions{
		Addresses:            d.location.HDFS.NameNodes,
		User:                 d.location.User,
		UseDatanodeHostname:  d.location.HDFS.UseDataNodeHostname,
		NamenodeDialFunc:     network.DialContext,
		NamenodeReadTimeout:  ioTimeout,
		NamenodeWriteTimeout: ioTimeout,
		DatanodeDialFunc: func(ctx context.Context, kind, address string) (net.Conn, error) {
			conn, err := network.DialContext(ctx, kind, address)
			if err != nil {
				return nil, err
			}
			return stallGuard{conn}, nil
		},
	}
	kerberos := d.location.HDFS.Kerberos
	if kerberos != nil {
		var err error
		options.KerberosClient, err = d.login.Client(d.location.User)
		if err != nil {
			return nil, err
		}
		options.KerberosServicePrincipleName, options.DataTransferProtection = kerberos.Service, kerberos.DataProtection
		options.SkipSaslForPrivilegedDatanodePorts = kerberos.DataProtection != "privacy"
	}
	client, err := hdfs.NewClient(options)
	var defaults hdfs.ServerDefaults
	if err == nil {
		// The client caches the defaults without a lock, so they are fetched before it is shared.
		defaults, err = client.ServerDefaults()
		if err == nil {
			return &connection{client, defaults}, nil
		}
		_ = client.Close()
	}
	if kerberos != nil && !strings.Contains(err.Error(), "dial tcp") && !strings.Contains(err.Error(), "Standby") {
		return nil, unsupported("the native client cannot log in to the NameNode: " + concise(err).Error())
	}
	return nil, err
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

// stallGuard fails a transfer that stands still, however long a moving one takes.
type stallGuard struct{ net.Conn }

func (g stallGuard) Read(p []byte) (int, error) {
	_ = g.SetDeadline(time.Now().Add(ioTimeout))
	return g.Conn.Read(p)
}

func (g stallGuard) Write(p []byte) (int, error) {
	_ = g.SetDeadline(time.Now().Add(ioTimeout))
	return g.Conn.Write(p)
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
