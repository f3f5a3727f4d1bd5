package jobfile

import (
	"strings"

	"torchwick/bridge/job"
	"torchwick/bridge/store/locate"
)

// Site describes the gateway on which a job is resolved, which decides some of the defaults.
type Site struct {
	// Cluster is required.
	Cluster Cluster
	// CPUs is how many this machine has.
	CPUs int
	// Packaging is true if the job goes into a package, which somebody else may run later.
	Packaging bool
}

// Cluster resolves the keys under spark and container. This package only parses them: Spark's own settings, masters
// and defaults are known to the implementation, in package yarn.
type Cluster interface {
	// ResolveKeys reads its keys from r, and reports to r what is wrong with them.
	ResolveKeys(r *Resolver, site Site) ClusterSettings
}

// ClusterSettings is what a Cluster makes of its keys, with the defaults that they imply for the other keys.
type ClusterSettings struct {
	Spark job.Spark
	// Identity says as whom, and with which configuration, Hadoop's paths are resolved.
	Identity locate.Identity
	// Python is the interpreter for a job that names none.
	Python string
	// Files names the user's extra files, as the executors will find them.
	Files []string
	// LocalCores is how many cores the executors share if they all run on this machine, and otherwise 0.
	LocalCores int
	// UsesHadoop is true if the store and the upload cache are in the user's HDFS home by default.
	UsesHadoop bool
	// Guessed is set if the master is a guess. It says why, and is an error wherever the master matters.
	Guessed error
}

// cluster resolves the Cluster's keys. It must come before any location is resolved, since those need the identity.
func (r *Resolver) cluster(site Site) ClusterSettings {
	cluster := site.Cluster.ResolveKeys(r, site)
	r.settings.identity = cluster.Identity
	return cluster
}

// SparkSubmit is the program that spark.submit names, or empty. The Cluster depends on it, so it needs no Site.
func (r *Resolver) SparkSubmit() string {
	v, _ := r.Get("spark.submit")
	if strings.Contains(v.Text, "/") {
		return v.Path()
	}
	return v.Text
}

// SparkSubmit is the Resolver's.
func (s *Settings) SparkSubmit() string { return s.resolver().SparkSubmit() }

// Spark resolves the Spark settings alone. Plan and Target report what is wrong with them.
func (s *Settings) Spark(site Site) job.Spark { return s.resolver().cluster(site).Spark }
