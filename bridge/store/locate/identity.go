package locate

import (
	"cmp"
	"os"

	"torchwick/bridge/hadoop"
)

// Identity is who uses Hadoop, and how.
type Identity struct {
	hadoop.Login
	// Settings is Spark's, which may override Hadoop's configuration.
	Settings map[string]string
	// Later is true if somebody else will log in, at another time.
	Later bool
	// Known is the user's name, where a running Spark application has logged in already.
	Known string
}

// User is the name by which Hadoop knows this identity.
func (i Identity) User() (string, error) {
	conf, err := hadoop.LoadConfiguration(i.Settings)
	if err != nil {
		return "", err
	}
	user, _, err := i.names(conf)
	return user, err
}

// names returns the user, and the first component of its principal if auth_to_local makes another name of that.
func (i Identity) names(conf *hadoop.Configuration) (user, alias string, err error) {
	if i.Known != "" {
		return i.Known, "", nil
	}
	if !usesKerberos(conf) {
		return cmp.Or(i.ProxyUser, os.Getenv("HADOOP_USER_NAME"), LocalUser()), "", nil
	}
	principal, err := i.Name()
	if err != nil && !i.Later {
		return "", "", err
	}
	if i.ProxyUser != "" || len(principal.Components) == 0 {
		return cmp.Or(i.ProxyUser, LocalUser()), "", nil
	}
	user = conf.ShortName(principal, hadoop.DefaultRealm())
	if user != principal.Components[0] {
		alias = principal.Components[0]
	}
	return user, alias, nil
}
