package hdfs

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/hadoop"
	"torchwick/bridge/hadoop/ipc"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
)

// Credentials is what a process can show to a cluster with Kerberos.
type Credentials struct {
	// Login is nil in a process that has only delegation tokens.
	Login *hadoop.Login
	// Tokens is asked at each new connection, so that a renewed token is used as soon as it is needed.
	Tokens protocol.TokenSource
}

// tokenTimeout is long enough for a JVM to start, which the gateway may need for a token.
const tokenTimeout = 2 * time.Minute

// sessionOpener makes one client's connections to NameNodes.
type sessionOpener struct {
	location    job.Location
	credentials Credentials

	isSecure atomic.Bool
	// refusal is why the newest login has failed. The client keeps only the text of an error.
	refusal atomic.Pointer[api.Failure]
}

func (o *sessionOpener) open(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	amend := map[string]ipc.Amendment{
		"create": {Type: "hadoop.hdfs.CreateRequestProto", Change: o.sendBothModes},
		"mkdirs": {Type: "hadoop.hdfs.MkdirsRequestProto", Change: o.sendBothModes},
	}
	guarded := &loginGuard{Conn: conn, isLoggingIn: true}
	session, err := ipc.Open(guarded, ipc.Options{User: o.location.User, Security: o.security(ctx), Amend: amend})
	o.noteRefusal(err)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	guarded.isLoggingIn = false
	o.isSecure.Store(session.IsSecure)
	return watchedSession{session, o}, nil
}

// sendBothModes is given the mode before the umask, in the only field that the client fills. A NameNode that gets
// the masked mode alone lets the umask cut down a default ACL.
func (o *sessionOpener) sendBothModes(request ipc.Message) {
	masked, unmasked := o.location.HDFS.Modes(uint32(request.Child("masked").Field("perm").Uint()))
	request.Child("masked").With("perm", masked)
	request.Child("unmasked").With("perm", unmasked)
}

func (o *sessionOpener) security(ctx context.Context) *ipc.Security {
	kerberos := o.location.HDFS.Kerberos
	if kerberos == nil {
		return nil
	}
	security := &ipc.Security{
		Login:        o.credentials.Login,
		Protection:   kerberos.RPCProtection,
		AllowsSimple: kerberos.AllowsSimple,
		AdmitsServer: func(service string) bool { return admits(kerberos.ServicePattern, service) },
	}
	if o.credentials.Tokens != nil {
		security.Token = func() (protocol.DelegationToken, error) {
			ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
			defer cancel()
			return o.credentials.Tokens(ctx, o.location.HDFS.System())
		}
	}
	return security
}

var globToRegexp = strings.NewReplacer(`\*`, ".*", `\?`, ".", `\{`, "(", `\}`, ")", ",", "|", `\[`, "[", `\]`, "]")

// admits leaves the realm out of the comparison, since a server does not name its own.
func admits(pattern, service string) bool {
	pattern, _, _ = strings.Cut(pattern, "@")
	matches, _ := regexp.MatchString("^(?:"+globToRegexp.Replace(regexp.QuoteMeta(pattern))+")$", service)
	return pattern == "" || matches
}

func (o *sessionOpener) noteRefusal(err error) {
	failure, _ := errors.AsType[*api.Failure](err)
	server, isServers := errors.AsType[*ipc.ServerError](err)
	switch {
	case isServers && !server.IsPassing():
		failure = &api.Failure{Kind: api.FailStore, Message: "the NameNode refuses the login: " + server.Error()}
		if strings.HasSuffix(server.Exception, "InvalidToken") {
			failure.Remedy = "A run that outlives its delegation tokens needs --principal and --keytab."
		}
	case err != nil && failure == nil:
		// That one NameNode is down does not undo another's refusal.
		return
	}
	o.refusal.Store(failure)
}

// explain puts the refusal of a login, if there was one, in the place of the client's error.
func (o *sessionOpener) explain(err error) error {
	refusal := o.refusal.Load()
	if refusal != nil {
		return refusal
	}
	return err
}

// watchedSession notices a refusal that comes with the first answer, as that of a proxy user does.
type watchedSession struct {
	*ipc.Session
	opener *sessionOpener
}

func (w watchedSession) Read(p []byte) (int, error) {
	n, err := w.Session.Read(p)
	if err != nil {
		w.opener.noteRefusal(err)
	}
	return n, err
}

// loginGuard gives each message of a login its own deadline, since a ticket or a token is fetched between two of them.
// Afterwards the client sets the deadlines.
type loginGuard struct {
	net.Conn
	isLoggingIn bool
}

func (g *loginGuard) Write(p []byte) (int, error) {
	if g.isLoggingIn {
		_ = g.SetDeadline(time.Now().Add(ioTimeout))
	}
	return g.Conn.Write(p)
}
