package locate

import (
	"cmp"
	"sync/atomic"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
	"torchwick/bridge/store/hdfs"
	"torchwick/bridge/store/jvm"
	"torchwick/bridge/store/local"
)

// Means is what this process has to reach Hadoop with, beyond the native client without Kerberos.
type Means struct {
	// Login is nil in a process that has only delegation tokens.
	Login *hadoop.Login
	// JVM is nil in one that cannot use Hadoop's own client.
	JVM jvm.Locator
	// Tokens is for a process without a JVM to get them from.
	Tokens protocol.TokenSource
}

var means atomic.Pointer[Means]

// Use sets the means of the stores that are opened from now on.
func Use(m Means) { means.Store(&m) }

func currentMeans() *Means { return cmp.Or(means.Load(), &Means{}) }

func (m *Means) credentials() hdfs.Credentials {
	if m.JVM != nil {
		return hdfs.Credentials{Login: m.Login, Tokens: m.JVM.Token}
	}
	return hdfs.Credentials{Login: m.Login, Tokens: m.Tokens}
}

// wrap is replaced in builds for tests that stop the program between two writes.
var wrap = func(s store.Store) store.Store { return s }

// Open returns the store at location. If that needs Hadoop's client and this process has none, every use of it gives
// errors.ErrUnsupported.
func Open(location job.Location) store.Store {
	m := currentMeans()
	switch {
	case location.HDFS == nil:
		return wrap(local.Open(location))
	case location.HDFS.NeedsHadoopClient() != "":
		return wrap(jvm.Open(location, m.JVM))
	case m.JVM == nil:
		return wrap(hdfs.Open(location, m.credentials()))
	}
	return wrap(withHadoopContents{Store: hdfs.Open(location, m.credentials()), hadoop: jvm.Open(location, m.JVM)})
}
