// Package locate turns the store that a user names into a Location, and opens Locations.
package locate

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
)

// Home is the default store on YARN, and CacheHome the default cache: folders in the user's home on the default file
// system.
const (
	Home       = homeScheme + ":torchwick"
	CacheHome  = homeScheme + ":.torchwick-cache"
	homeScheme = "defaultfs"
)

// As with Hadoop's own paths, there is no percent-encoding: a space is a space.
var uri = regexp.MustCompile(`^(?s)([A-Za-z][A-Za-z0-9+.-]*):(?://([^/]*))?(.*)$`)

// Resolve finds the file or folder that text names. A relative local one is taken from base.
func Resolve(text, base string, identity Identity) (job.Location, error) {
	parts := uri.FindStringSubmatch(text)
	if parts != nil {
		scheme, authority, root := strings.ToLower(parts[1]), parts[2], parts[3]
		switch {
		case scheme == "file" && authority != "" && authority != "localhost":
			return job.Location{}, fmt.Errorf("%s names the host %q: write file:///%s%s", text, authority, authority,
				root)
		case scheme == "file":
			text = root
		case scheme == "hdfs" || scheme == "viewfs" || scheme == homeScheme || strings.Contains(text, "://"):
			return resolveHadoop(scheme, authority, root, identity)
		}
	}
	if !filepath.IsAbs(text) {
		text = filepath.Join(base, text)
	}
	return job.Location{Root: filepath.Clean(text), User: LocalUser()}, nil
}

// LocalUser is the name that the local store reports as the owner of this process's files.
func LocalUser() string { return hadoop.LocalUser() }

func resolveHadoop(scheme, authority, root string, identity Identity) (job.Location, error) {
	conf, err := hadoop.LoadConfiguration(identity.Settings)
	if err != nil {
		return job.Location{}, fmt.Errorf("cannot read Hadoop's configuration: %w", err)
	}
	standard := uri.FindStringSubmatch(cmp.Or(conf.Get("fs.defaultFS"), conf.Get("fs.default.name"), "file:"))
	if standard != nil && standard[1] != "file" && (scheme == homeScheme || authority == "" && scheme == standard[1]) {
		scheme, authority = standard[1], standard[2]
	}
	if scheme == homeScheme || scheme == "hdfs" && authority == "" {
		return job.Location{}, errors.New("no Hadoop configuration names an HDFS in fs.defaultFS: " +
			"set HADOOP_CONF_DIR, or write hdfs://HOST:PORT/PATH")
	}
	umask, err := strconv.ParseUint(conf.Get("fs.permissions.umask-mode"), 8, 32)
	if err != nil {
		umask = symbolicUmask(conf.Get("fs.permissions.umask-mode"))
	}
	system := &job.HDFS{
		Scheme:              scheme,
		Authority:           authority,
		Umask:               uint32(umask),
		UseDataNodeHostname: conf.Get("dfs.client.use.datanode.hostname") == "true",
	}
	user, alias, err := identity.names(conf)
	if err != nil {
		return job.Location{}, err
	}
	if usesKerberos(conf) {
		system.Kerberos = kerberos(conf)
		system.Kerberos.UserAlias = alias
	}
	if root != "" && !path.IsAbs(root) {
		root = path.Join("/user", user, root)
	}
	location := job.Location{Root: path.Clean("/" + root), User: user, HDFS: system}
	switch scheme {
	case "hdfs":
		system.Scheme = ""
		system.NameNodes = nameNodes(conf, authority)
	case "viewfs":
		system.Mount = findMount(conf, authority, location.FixedRoot())
		if system.Mount != nil {
			system.NameNodes = nameNodes(conf, system.Mount.Authority)
		}
	}
	if len(system.NameNodes) > 0 {
		system.Unsupported = unsupportedSetting(conf)
	}
	return location, nil
}

// nameNodes takes an authority for a name service if the configuration has one of that name, and else for a host.
func nameNodes(conf *hadoop.Configuration, authority string) []string {
	addresses := conf.NameNodes(authority)
	if len(addresses) > 0 {
		return addresses
	}
	_, _, err := net.SplitHostPort(authority)
	if err != nil {
		return []string{authority + ":8020"}
	}
	return []string{authority}
}

// objectStores lists the schemes whose rename is a copy, and so is not atomic.
var objectStores = []string{"s3", "s3a", "s3n", "gs", "oss", "cos", "cosn", "obs", "wasb", "wasbs", "swift"}

// IsObjectStore reports whether a location is known to be in one.
func IsObjectStore(location job.Location) bool {
	return location.HDFS != nil && slices.Contains(objectStores, location.HDFS.Scheme)
}

// CheckAtomic refuses a store that is known to have no atomic rename. Hadoop's client checks the others when it writes.
func CheckAtomic(location job.Location) error {
	if IsObjectStore(location) {
		return fmt.Errorf("%s:// has no atomic rename, so no commit would be safe: use hdfs:// or a folder; "+
			"data and inputs may be there", location.HDFS.Scheme)
	}
	return nil
}

// symbolicUmask reads Hadoop's other spelling, such as "u=rwx,g=r-x,o=".
func symbolicUmask(text string) uint64 {
	if !strings.Contains(text, "=") {
		return 0o022
	}
	classes := map[rune]uint64{'u': 0o700, 'g': 0o070, 'o': 0o007, 'a': 0o777}
	rights := map[rune]uint64{'r': 0o444, 'w': 0o222, 'x': 0o111}
	umask := uint64(0o777)
	for clause := range strings.SplitSeq(text, ",") {
		who, what, _ := strings.Cut(clause, "=")
		for _, class := range who {
			for _, right := range what {
				umask &^= classes[class] & rights[right]
			}
		}
	}
	return umask
}
