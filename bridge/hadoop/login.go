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
type Login struct {
	Principal, Keytab string
	// ProxyUser is another user to act for, if there is one.
	ProxyUser string
}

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

// Name is the principal that logs in. It has no components if that cannot be told. A ticket that is missing or has
// expired is an error.
func (l Login) Name() (Principal, error) {
	if l.Keytab != "" {
		principal := ParsePrincipal(l.Principal)
		principal.Realm = cmp.Or(principal.Realm, DefaultRealm())
		return principal, nil
	}
	cache, err := ticketCache()
	if cache == nil {
		return Principal{}, err
	}
	return Principal{Components: cache.GetClientPrincipalName().NameString, Realm: cache.GetClientRealm()}, nil
}

func readKerberosSettings() (*config.Config, error) {
	settings, err := config.Load(strings.Split(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"), ":")[0])
	if err != nil && !errors.As(err, new(config.UnsupportedDirective)) {
		return nil, fmt.Errorf("cannot read krb5.conf: %w", err)
	}
	return settings, nil
}

// DefaultRealm is that of krb5.conf, or empty.
func DefaultRealm() string {
	settings, err := readKerberosSettings()
	if err != nil {
		return ""
	}
	return settings.LibDefaults.DefaultRealm
}

// Client logs in anew, with the ticket or the keytab as it is now. The caller destroys the client.
// A ticket that is missing or has expired gives an api.Failure. After any other error Java may still succeed.
func (l Login) Client() (*client.Client, error) {
	if l.Keytab != "" {
		return l.logInWithKeytab()
	}
	cache, err := ticketCache()
	if cache == nil {
		return nil, cmp.Or(err, errors.New("cannot read this kind of Kerberos ticket cache"))
	}
	settings, err := readKerberosSettings()
	if err != nil {
		return nil, err
	}
	return client.NewFromCCache(cache, settings, client.DisablePAFXFAST(true))
}

func (l Login) logInWithKeytab() (*client.Client, error) {
	settings, err := readKerberosSettings()
	if err != nil {
		return nil, err
	}
	keys, err := keytab.Load(l.Keytab)
	if err != nil {
		return nil, err
	}
	name, realm, _ := strings.Cut(l.Principal, "@")
	realm = cmp.Or(realm, settings.LibDefaults.DefaultRealm)
	loggedIn := client.NewWithKeytab(name, realm, keys, settings, client.DisablePAFXFAST(true))
	return loggedIn, loggedIn.Login()
}
