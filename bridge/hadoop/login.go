package hadoop

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/keytab"

	"torchwick/bridge/api"
)

// Login is how a process proves itself to Kerberos: by a keytab or, if that is empty, by its ticket cache.
type Login struct{ Principal, Keytab string }

// unsupported is a reason why the native client cannot serve.
type unsupported string

func (u unsupported) Error() string      { return string(u) }
func (unsupported) Is(target error) bool { return target == errors.ErrUnsupported }

const kinit = "Run kinit, or give --principal and --keytab."

// ticketCache loads the user's Kerberos tickets. It returns nil for a kind of cache, such as KEYRING, that only
// Kerberos's own library can read.
func ticketCache() (cache *credentials.CCache, err error) {
	path := strings.TrimPrefix(cmp.Or(os.Getenv("KRB5CCNAME"), "/tmp/krb5cc_"+strconv.Itoa(os.Getuid())), "FILE:")
	if strings.Contains(path, ":") {
		return nil, nil
	}
	defer func() {
		if recover() != nil {
			cache, err = nil, &api.Failure{
				Kind:    api.FailStore,
				Message: path + " is no Kerberos ticket cache",
				Remedy:  kinit,
			}
		}
	}()
	cache, err = credentials.LoadCCache(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &api.Failure{
			Kind:    api.FailStore,
			Message: "Hadoop uses Kerberos, and there is no ticket in " + path,
			Remedy:  kinit,
		}
	} else if err != nil {
		return nil, nil
	}
	var expiry time.Time
	for _, ticket := range cache.GetEntries() {
		names := ticket.Server.PrincipalName.NameString
		if len(names) > 0 && names[0] == "krbtgt" && ticket.EndTime.After(expiry) {
			expiry = ticket.EndTime
		}
	}
	if time.Now().After(expiry) {
		return nil, &api.Failure{
			Kind: api.FailStore, Remedy: kinit,
			Message: fmt.Sprintf("the Kerberos ticket of %s expired at %s",
				cache.GetClientPrincipalName().PrincipalNameString(), expiry.Format(time.RFC3339)),
		}
	}
	return cache, nil
}

// User is the short name that the login stands for, or empty if that cannot be told. A ticket that is missing or has
// expired is an error.
func (l Login) User() (string, error) {
	if l.Keytab != "" {
		return shortName(l.Principal), nil
	}
	cache, err := ticketCache()
	if cache == nil {
		return "", err
	}
	return shortName(cache.GetClientPrincipalName().PrincipalNameString()), nil
}

func shortName(principal string) string {
	end := strings.IndexAny(principal, "/@")
	if end >= 0 {
		return principal[:end]
	}
	return principal
}

// Client logs in as the user. Every failure but an expired ticket is errors.ErrUnsupported, since Hadoop's own client
// may still succeed.
func (l *Login) Client(user string) (*client.Client, error) {
	if l == nil {
		return nil, unsupported("the native client cannot use Kerberos delegation tokens")
	}
	own, err := l.User()
	if err != nil {
		return nil, err
	} else if own != user {
		return nil, unsupported("the native client cannot use this Kerberos ticket cache, or act for another user")
	}
	settings, err := config.Load(strings.Split(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"), ":")[0])
	if err != nil && !errors.As(err, new(config.UnsupportedDirective)) {
		return nil, unsupported("the native client cannot read krb5.conf: " + err.Error())
	}
	var loggedIn *client.Client
	if l.Keytab != "" {
		loggedIn, err = l.logInWithKeytab(settings)
	} else {
		var cache *credentials.CCache
		cache, err = ticketCache()
		if cache == nil {
			return nil, cmp.Or[error](err, unsupported("the ticket cache has changed"))
		}
		loggedIn, err = client.NewFromCCache(cache, settings, client.DisablePAFXFAST(true))
	}
	if err != nil {
		return nil, unsupported("the native client cannot log in to Kerberos: " + err.Error())
	}
	return loggedIn, nil
}

func (l *Login) logInWithKeytab(settings *config.Config) (*client.Client, error) {
	keys, err := keytab.Load(l.Keytab)
	if err != nil {
		return nil, err
	}
	name, realm, _ := strings.Cut(l.Principal, "@")
	realm = cmp.Or(realm, settings.LibDefaults.DefaultRealm)
	loggedIn := client.NewWithKeytab(name, realm, keys, settings, client.DisablePAFXFAST(true))
	return loggedIn, loggedIn.Login()
}
