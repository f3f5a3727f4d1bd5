// Package locate turns the store that a user names into a Location, and opens Locations.
package locate

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/store"
	"torchwick/bridge/store/hdfs"
	"torchwick/bridge/store/jvm"
	"torchwick/bridge/store/local"
)

// Home is the default store on YARN, and CacheHome the default cache: folders in the user's home on the default file
// system.
const (
	Home       = homeScheme + ":torchwick"
	CacheHome  = homeScheme + ":.torchwick-cache"
	homeScheme = "defaultfs"
)

// Means is what this process has to reach Hadoop with, beyond the native client without Kerberos.
type Means struct {
	// Login is nil in a process that has only delegation tokens.
	Login *hadoop.Login
	// JVM is nil in one that cannot use Hadoop's own client.
	JVM jvm.Locator
}

var means atomic.Pointer[Means]

// Use sets the means of the stores that are opened from now on.
func Use(m Means) { means.Store(&m) }

// wrap is replaced in builds for tests that stop the program between two writes.
var wrap = func(s store.Store) store.Store { return s }

// Open returns the store at location.
func Open(location job.Location) store.Store {
	if location.HDFS == nil {
		return wrap(local.Open(location))
	}
	m := cmp.Or(means.Load(), &Means{})
	s := &fallback{native: hdfs.Open(location, m.Login)}
	if m.JVM != nil {
		s.hadoop = jvm.Open(location, m.JVM)
	}
	return wrap(s)
}

// Identity is who uses Hadoop, and how.
type Identity struct {
	hadoop.Login
	ProxyUser string
	// Settings is Spark's, which may override Hadoop's configuration.
	Settings map[string]string
	// Later is true if somebody else will log in, at another time.
	Later bool
}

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
	if scheme == "hdfs" {
		system.Scheme, system.NameNodes = "", conf.NameNodes(authority)
		_, _, err := net.SplitHostPort(authority)
		if len(system.NameNodes) == 0 && err == nil {
			system.NameNodes = []string{authority}
		} else if len(system.NameNodes) == 0 {
			system.NameNodes = []string{authority + ":8020"}
		}
	}
	user := os.Getenv("HADOOP_USER_NAME")
	if strings.EqualFold(conf.Get("hadoop.security.authentication"), "kerberos") {
		system.Kerberos = kerberos(conf)
		user, err = identity.User()
		if err != nil && !identity.Later {
			return job.Location{}, err
		}
	}
	user = cmp.Or(identity.ProxyUser, user, LocalUser())
	if root != "" && !path.IsAbs(root) {
		root = path.Join("/user", user, root)
	}
	return job.Location{Root: path.Clean("/" + root), User: user, HDFS: system}, nil
}

func kerberos(conf *hadoop.Configuration) *job.Kerberos {
	service, _, _ := strings.Cut(conf.Get("dfs.namenode.kerberos.principal"), "@")
	// The levels (authentication, integrity, privacy) happen to sort from the weakest to the strongest.
	protection := slices.Max(append(conf.List("dfs.data.transfer.protection"), ""))
	if conf.Get("dfs.encrypt.data.transfer") == "true" {
		protection = "privacy"
	}
	return &job.Kerberos{Service: service, DataProtection: strings.ToLower(protection)}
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
