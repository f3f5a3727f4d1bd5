package resourcemanager

import (
	"context"
	"net"
	"net/http"
	"strings"

	"github.com/jcmturner/gokrb5/v8/spnego"

	"torchwick/bridge/hadoop"
)

// authenticate adds the user's Kerberos ticket to a request. It logs in anew each time, so that a ticket from a later
// kinit counts. That is rare, since Hadoop's cookie lasts ten hours by default.
func authenticate(request *http.Request, login hadoop.Login) error {
	done := make(chan error, 1)
	signed := request.Clone(request.Context())
	// The library cannot be interrupted, and takes long over a KDC that does not answer.
	go func() { done <- sign(signed, login) }()
	select {
	case err := <-done:
		request.Header = signed.Header
		return err
	case <-request.Context().Done():
		return request.Context().Err()
	}
}

func sign(request *http.Request, login hadoop.Login) error {
	kerberos, err := login.Client()
	if err != nil {
		return err
	}
	defer kerberos.Destroy()
	for _, host := range serviceHosts(request.Context(), request.URL.Hostname()) {
		err = spnego.SetSPNEGOHeader(kerberos, request, "HTTP/"+strings.ToLower(strings.TrimSuffix(host, ".")))
		if err == nil {
			break
		}
	}
	return err
}

// serviceHosts lists the names that the web server's principal may have: the configured one, and those of its address.
func serviceHosts(ctx context.Context, host string) []string {
	hosts := []string{host}
	addresses, _ := net.DefaultResolver.LookupHost(ctx, host)
	for _, address := range addresses {
		names, _ := net.DefaultResolver.LookupAddr(ctx, address)
		hosts = append(hosts, names...)
	}
	return hosts
}
