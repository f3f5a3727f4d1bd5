package ipc

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"torchwick/bridge/api"
	"torchwick/bridge/hadoop"
	"torchwick/bridge/protocol"
)

// Security is how a session logs in to a cluster with Kerberos. It needs a Login, a Token or both.
type Security struct {
	// Login is tried first.
	Login *hadoop.Login
	// Token fetches a delegation token.
	Token func() (protocol.DelegationToken, error)
	// Protection is the least that the client accepts: authentication, integrity or privacy.
	Protection string
	// AdmitsServer judges the principal that the server claims to be.
	AdmitsServer func(principal string) bool
	// AllowsSimple lets the session go on with a server that has no security.
	AllowsSimple bool
}

// protection is a level of hadoop.rpc.protection.
type protection int

const (
	authentication protection = iota
	integrity
	privacy
)

var protectionNames = []string{"authentication", "integrity", "privacy"}

// choose takes the strongest level that the server offers.
func (s *Security) choose(isOffered func(protection) bool) (protection, error) {
	least := protection(max(0, slices.Index(protectionNames, s.Protection)))
	for level := privacy; level >= least; level-- {
		if isOffered(level) {
			return level, nil
		}
	}
	return 0, &api.Failure{
		Kind:    api.FailStore,
		Message: "hadoop.rpc.protection asks for " + protectionNames[least] + ", and the NameNode offers less",
		Remedy:  "Point HADOOP_CONF_DIR at this cluster's configuration.",
	}
}

// mechanism is the client's side of one of SASL's ways to log in.
type mechanism interface {
	// respond answers the server's next challenge.
	respond(challenge []byte) ([]byte, error)
	// finish takes the server's last word, and fails unless the server has proved who it is.
	// The layer is nil if the messages need none.
	finish(last []byte) (layer, error)
}

// The states of Hadoop's RpcSaslProto.
const (
	stateSuccess protoreflect.EnumNumber = iota
	stateNegotiate
	stateInitiate
	stateChallenge
	stateResponse
	stateWrap
)

func newSASL(state protoreflect.EnumNumber) Message {
	return NewMessage("hadoop.common.RpcSaslProto").With("state", state)
}

func (s *Session) sendSASL(m Message) error {
	frame, err := encodeFrame(s.header(saslCall), m)
	if err == nil {
		_, err = s.Conn.Write(frame)
	}
	return err
}

func (s *Session) receiveSASL() (Message, error) {
	answer := NewMessage("hadoop.common.RpcSaslProto")
	frame, err := readFrame(s.Conn)
	if err == nil {
		err = fatalError(frame)
	}
	if err == nil {
		err = decodeFrame(frame, NewMessage("hadoop.common.RpcResponseHeaderProto"), answer)
	}
	return answer, err
}

func (s *Session) exchange(m Message) (Message, error) {
	err := s.sendSASL(m)
	if err != nil {
		return Message{}, err
	}
	return s.receiveSASL()
}

// logIn returns the user that the session's context must name, which is none if the login says it all.
func (s *Session) logIn(security *Security, simpleUser string) (user string, err error) {
	answer, err := s.exchange(newSASL(stateNegotiate))
	if err != nil {
		return "", err
	}
	offers := map[string]Message{}
	list := answer.Field("auths").List()
	for i := range list.Len() {
		offer := Message{list.Get(i).Message()}
		offers[offer.Field("method").String()] = offer
	}
	_, hasKerberos := offers["KERBEROS"]
	if !hasKerberos {
		return simpleUser, s.goOnWithoutSecurity(security, answer, offers["SIMPLE"])
	}
	s.IsSecure = true
	var ticketErr error
	if security.Login != nil {
		var ticket *gssapiLogin
		ticket, ticketErr = newGSSAPI(security, offers["KERBEROS"])
		if ticketErr == nil {
			return security.Login.ProxyUser, s.authenticate(ticket, offers["KERBEROS"])
		}
	}
	// Hadoop's client, which gives the token, knows more of Kerberos. It cannot make up for a missing ticket, though.
	offer, takesTokens := offers["TOKEN"]
	if security.Token == nil || !takesTokens || errors.As(ticketErr, new(*api.Failure)) {
		return "", loginFailure(ticketErr)
	}
	token, err := security.Token()
	if err != nil {
		return "", errors.Join(ticketErr, err)
	}
	return "", s.authenticate(newDigest(security, offer, token), offer)
}

func loginFailure(err error) error {
	if err == nil {
		err = errors.New("it takes no delegation tokens, and this process has no ticket")
	}
	if errors.As(err, new(*api.Failure)) {
		return err
	}
	return &api.Failure{
		Kind:    api.FailStore,
		Message: "cannot log in to the NameNode: " + err.Error(),
		Remedy:  "Check krb5.conf, and the ticket or the keytab.",
	}
}

func (s *Session) goOnWithoutSecurity(security *Security, answer, offer Message) error {
	isDone := answer.Field("state").Enum() == stateSuccess
	if !security.AllowsSimple || !isDone && offer.Message == nil {
		return &api.Failure{
			Kind:    api.FailStore,
			Message: "Hadoop's configuration asks for Kerberos, and the NameNode does not offer it",
			Remedy:  "If that cluster has no security, set ipc.client.fallback-to-simple-auth-allowed.",
		}
	}
	if isDone {
		return nil
	}
	initiate := newSASL(stateInitiate)
	initiate.Append("auths", offer.Message)
	_, err := s.exchange(initiate)
	return err
}

func (s *Session) authenticate(m mechanism, offer Message) error {
	challenge := offer.Field("challenge").Bytes()
	offer.Clear(offer.descriptor("challenge"))
	request := newSASL(stateInitiate)
	request.Append("auths", offer.Message)
	for {
		response, err := m.respond(challenge)
		if err != nil {
			return err
		}
		answer, err := s.exchange(request.With("token", response))
		if err != nil {
			return err
		}
		challenge = answer.Field("token").Bytes()
		state := answer.Field("state").Enum()
		if state == stateSuccess {
			s.layer, err = m.finish(challenge)
			return err
		}
		if state != stateChallenge {
			return fmt.Errorf("the NameNode has left the login in state %d", state)
		}
		request = newSASL(stateResponse)
	}
}
