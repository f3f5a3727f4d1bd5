package resourcemanager

import (
	"cmp"
	"net"
	"net/url"
	"strings"

	"torchwick/bridge/hadoop"
)

const prefix = "yarn.resourcemanager."

// webAddresses lists the ResourceManagers' web servers, with YARN's defaults for what the site leaves out.
func webAddresses(conf *hadoop.Configuration) (addresses []url.URL) {
	scheme, key, port := "http", "webapp.address", "8088"
	if strings.EqualFold(conf.Get("yarn.http.policy"), "HTTPS_ONLY") {
		scheme, key, port = "https", "webapp.https.address", "8090"
	}
	for _, suffix := range idSuffixes(conf) {
		get := func(key string) string { return conf.Get(prefix + key + suffix) }
		webHost, webPort := split(get(key))
		rpcHost, _ := split(get("address"))
		hostname, _ := split(get("hostname"))
		host := cmp.Or(webHost, hostname, rpcHost)
		if host != "" {
			addresses = append(addresses, url.URL{Scheme: scheme, Host: net.JoinHostPort(host, cmp.Or(webPort, port))})
		}
	}
	return addresses
}

// idSuffixes gives what each ResourceManager's keys end in.
func idSuffixes(conf *hadoop.Configuration) (suffixes []string) {
	if !strings.EqualFold(conf.Get(prefix+"ha.enabled"), "true") {
		return []string{""}
	}
	for _, id := range conf.List(prefix + "ha.rm-ids") {
		suffixes = append(suffixes, "."+id)
	}
	return suffixes
}

// split leaves the host empty if it names no machine, as 0.0.0.0 and an unknown ${variable} do.
func split(address string) (host, port string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = address
	}
	if net.ParseIP(host).IsUnspecified() || strings.Contains(host, "${") {
		return "", port
	}
	return host, port
}
