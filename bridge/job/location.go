package job

import (
	"cmp"
	"path"
	"strings"
)

// Location is all that a process needs to open a store, on any host and without Hadoop's files.
type Location struct {
	// Root is an absolute path, in one of Hadoop's file systems if HDFS is set and in the local one if not.
	Root string `json:"root"`
	User string `json:"user"`
	HDFS *HDFS  `json:"hdfs,omitempty"`
}

// HDFS names a file system and the client settings that the gateway's configuration gives it.
type HDFS struct {
	// Scheme is empty for HDFS itself.
	Scheme    string    `json:"scheme,omitempty"`
	Kerberos  *Kerberos `json:"kerberos,omitempty"`
	Authority string    `json:"authority"`
	// Mount is set for a ViewFS path that lies in one HDFS. NameNodes are then those of that HDFS.
	Mount               *Mount   `json:"mount,omitempty"`
	NameNodes           []string `json:"name_nodes"`
	Umask               uint32   `json:"umask"`
	UseDataNodeHostname bool     `json:"use_data_node_hostname,omitempty"`
	// Unsupported is the setting of the site's that the native client cannot follow, if there is one.
	Unsupported string `json:"unsupported,omitempty"`
	// Private keeps new files to their owner, whatever the umask and the folder's default ACL say.
	Private bool `json:"-"`
}

// Mount is an entry of a ViewFS mount table: the folder Path is the folder Target in hdfs://Authority.
type Mount struct {
	Path      string `json:"path"`
	Authority string `json:"authority"`
	Target    string `json:"target"`
}

// Kerberos is what a client must know of a secure HDFS.
type Kerberos struct {
	Service string `json:"service"`
	// ServicePattern is a glob for the principals that a NameNode may have. If it is empty, any will do.
	ServicePattern string `json:"service_pattern,omitempty"`
	// RPCProtection and DataProtection are the least that the client accepts.
	RPCProtection  string `json:"rpc_protection,omitempty"`
	DataProtection string `json:"data_protection,omitempty"`
	// AllowsSimple lets the client use a NameNode that has no security.
	AllowsSimple bool `json:"allows_simple,omitempty"`
	// UserAlias is the principal's first component, if auth_to_local makes another name of it. A job in the store
	// may be recorded as that user's.
	UserAlias string `json:"user_alias,omitempty"`
}

// URI spells a path in the store as Hadoop's tools or a shell take it.
func (l Location) URI(path string) string {
	full := l.Root
	if path != "" {
		full = strings.TrimSuffix(full, "/") + "/" + path
	}
	if l.HDFS == nil {
		return full
	}
	return cmp.Or(l.HDFS.Scheme, "hdfs") + "://" + l.HDFS.Authority + full
}

// FixedRoot is the deepest folder that the location lies in, whatever its placeholders and wildcards stand for.
func (l Location) FixedRoot() string {
	variable := strings.IndexAny(l.Root, "{*?[")
	if variable < 0 {
		return l.Root
	}
	return path.Dir(l.Root[:variable] + "x")
}

// SystemKey is the same for all locations that one connection, rooted at "/", can serve.
func (l Location) SystemKey() string {
	l.Root = "/"
	if l.HDFS != nil && l.HDFS.Mount != nil {
		l.Root = l.HDFS.Mount.Path
	}
	return l.URI("")
}

// System names the file system that holds the files, as in "hdfs://main/". Delegation tokens are for one of these.
func (h *HDFS) System() string {
	if h.Mount != nil {
		return "hdfs://" + h.Mount.Authority + "/"
	}
	return Location{Root: "/", HDFS: h}.URI("")
}

// NeedsHadoopClient says why the native client cannot serve this file system. It is empty if it can.
func (h *HDFS) NeedsHadoopClient() string {
	switch {
	case h.Unsupported != "":
		return h.Unsupported
	case h.Scheme == "viewfs" && h.Mount == nil:
		return "the mount table does not lead the path into one HDFS"
	case h.Scheme != "" && h.Mount == nil:
		return "the native client does not know " + h.Scheme + "://"
	}
	return ""
}

// Modes returns the permissions of a new file or folder. HDFS takes the unmasked ones under a default ACL.
func (h *HDFS) Modes(wanted uint32) (masked, unmasked uint32) {
	if h.Private {
		return wanted & 0o700, wanted & 0o700
	}
	return wanted &^ h.Umask, wanted
}

// SparkURI always has a scheme, since Spark would look for a path without one in the cluster's default file system.
func (l Location) SparkURI() string {
	if l.HDFS == nil {
		return "file://" + l.URI("")
	}
	return l.URI("")
}
