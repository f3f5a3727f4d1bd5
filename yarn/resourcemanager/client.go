// Package resourcemanager asks YARN's ResourceManager about applications, through its REST API.
package resourcemanager

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"torchwick/bridge/hadoop"
)

// requestTimeout covers one request to one ResourceManager.
const requestTimeout = 5 * time.Second

// ErrNotFound is the active ResourceManager's answer that it has no such application.
var ErrNotFound = errors.New("the ResourceManager does not know the application")

// Client talks to whichever of a cluster's ResourceManagers is active.
type Client struct {
	addresses []url.URL
	// active is the index of the address that answered last.
	active atomic.Int64
	http   *http.Client
	login  hadoop.Login
	// user is whom a web server without Kerberos takes the caller for.
	user string
}

// New makes a client from the site's configuration. overrides is Spark's settings. It sends nothing yet.
func New(overrides map[string]string, login hadoop.Login, user string) (*Client, error) {
	conf, err := hadoop.LoadFiles(overrides, "core-site.xml", "yarn-site.xml")
	if err != nil {
		return nil, err
	}
	c := &Client{addresses: webAddresses(conf), login: login, user: user}
	if len(c.addresses) == 0 {
		return nil, errors.New("yarn-site.xml names no ResourceManager")
	}
	// Like Hadoop's own clients, it uses no proxy.
	transport := &http.Transport{IdleConnTimeout: time.Minute}
	if c.addresses[0].Scheme == "https" {
		transport.TLSClientConfig = siteTLS(conf)
	}
	// Hadoop's cookie spares later requests the Kerberos exchange.
	cookies, err := cookiejar.New(nil)
	c.http = &http.Client{
		Transport: transport,
		Jar:       cookies,
		Timeout:   requestTimeout,
		// A standby redirects to the active one, which is among the addresses anyway.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c, err
}

// Address is that of the ResourceManager that answered last.
func (c *Client) Address() string { return c.addresses[c.active.Load()].String() }

// call tries each ResourceManager once, beginning with the one that answered last.
func (c *Client) call(ctx context.Context, method, path string, query url.Values, body string, answer any) error {
	var problems []string
	first := int(c.active.Load())
	for i := range c.addresses {
		index := (first + i) % len(c.addresses)
		target := c.addresses[index]
		target.Path = "/ws/v1/cluster/" + path
		target.RawQuery = strings.TrimPrefix(query.Encode()+"&user.name="+url.QueryEscape(c.user), "&")
		err := c.exchange(ctx, method, target.String(), body, answer)
		if err == nil || errors.Is(err, ErrNotFound) {
			c.active.Store(int64(index))
			return err
		}
		problems = append(problems, fmt.Sprintf("%s: %v", c.addresses[index].String(), withoutURL(err)))
	}
	return errors.New(strings.Join(problems, "; "))
}

func withoutURL(err error) error {
	wrapped, isWrapped := errors.AsType[*url.Error](err)
	if isWrapped {
		return wrapped.Err
	}
	return err
}

func (c *Client) exchange(ctx context.Context, method, target, body string, answer any) error {
	reply, err := c.send(ctx, method, target, body, false)
	if err == nil && reply.wantsKerberos {
		reply, err = c.send(ctx, method, target, body, true)
	}
	if err != nil {
		return err
	}
	var refusal struct {
		RemoteException struct{ Exception, Message string }
	}
	isJSON := json.Unmarshal(reply.body, &refusal) == nil
	switch {
	case refusal.RemoteException.Exception == "NotFoundException":
		return ErrNotFound
	case reply.code == http.StatusTemporaryRedirect:
		return errors.New("it is a standby")
	case reply.code >= http.StatusMultipleChoices:
		reason := cmp.Or(refusal.RemoteException.Message, http.StatusText(reply.code))
		return fmt.Errorf("it answers %d: %s", reply.code, reason)
	case !isJSON:
		return errors.New("its answer is not JSON")
	}
	return json.Unmarshal(reply.body, answer)
}

type reply struct {
	code          int
	body          []byte
	wantsKerberos bool
}

func (c *Client) send(ctx context.Context, method, target, body string, withKerberos bool) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Content-Type", "application/json")
	// A site's guard against forged requests only wants this header to be there.
	request.Header.Set("X-XSRF-HEADER", "torchwick")
	if withKerberos {
		err = authenticate(request, c.login)
	}
	if err != nil {
		return reply{}, fmt.Errorf("it wants Kerberos: %w", err)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, 4<<20))
	challenge := response.Header.Get("WWW-Authenticate")
	wantsKerberos := response.StatusCode == http.StatusUnauthorized && strings.HasPrefix(challenge, "Negotiate")
	return reply{code: response.StatusCode, body: content, wantsKerberos: wantsKerberos}, err
}
