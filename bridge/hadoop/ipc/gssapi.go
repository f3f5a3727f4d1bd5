package ipc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/crypto/etype"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/jcmturner/gokrb5/v8/types"

	"torchwick/bridge/api"
)

// gssapiLogin is the login with a Kerberos ticket (RFC 4752).
type gssapiLogin struct {
	security *Security
	// request presents the ticket. It is nil once it has been sent.
	request []byte
	layer   *gssapiLayer
	// isAgreed is true once the server has shown that it can read the ticket, and has been told the level.
	isAgreed bool
	level    protection
}

// newGSSAPI fetches a ticket for the principal that the server names.
func newGSSAPI(security *Security, offer Message) (*gssapiLogin, error) {
	service := offer.Field("protocol").String() + "/" + offer.Field("serverId").String()
	if !security.AdmitsServer(service) {
		return nil, &api.Failure{
			Kind:    api.FailStore,
			Message: "the NameNode is " + service + ", which dfs.namenode.kerberos.principal.pattern does not admit",
			Remedy:  "Check the NameNode's address, and HADOOP_CONF_DIR.",
		}
	}
	client, err := security.Login.Client()
	if err != nil {
		return nil, err
	}
	defer client.Destroy()
	ticket, key, err := client.GetServiceTicket(service)
	if err != nil {
		return nil, err
	}
	if key.KeyType == etypeID.RC4_HMAC || key.KeyType == etypeID.DES3_CBC_SHA1_KD {
		return nil, fmt.Errorf("the ticket for %s has a key that is not AES", service)
	}
	cipher, err := crypto.GetEtype(key.KeyType)
	if err != nil {
		return nil, err
	}
	flags := []int{gssapi.ContextFlagInteg, gssapi.ContextFlagConf}
	token, err := spnego.NewKRB5TokenAPREQ(client, ticket, key, flags, nil)
	if err != nil {
		return nil, err
	}
	request, err := token.Marshal()
	return &gssapiLogin{security: security, request: request, layer: &gssapiLayer{key: key, cipher: cipher}}, err
}

func (g *gssapiLogin) respond(challenge []byte) ([]byte, error) {
	if g.request != nil {
		request := g.request
		g.request = nil
		return request, nil
	}
	// The offer is one bit for each level, and three bytes for the size of the server's buffer.
	offer, err := g.layer.unwrap(challenge)
	if err != nil {
		return nil, err
	}
	if g.isAgreed || len(offer) != 4 {
		return nil, errors.New("the NameNode's answer to the ticket is malformed")
	}
	g.level, err = g.security.choose(func(level protection) bool { return offer[0]&(1<<level) != 0 })
	if err != nil {
		return nil, err
	}
	g.isAgreed = true
	return g.layer.wrap(append([]byte{1 << g.level}, offer[1:]...))
}

func (g *gssapiLogin) finish([]byte) (layer, error) {
	if !g.isAgreed {
		return nil, errors.New("the server has not shown that it can read the ticket, so it is not the NameNode")
	}
	if g.level == authentication {
		return nil, nil
	}
	g.layer.encrypts = g.level == privacy
	return g.layer, nil
}

// gssapiLayer makes and reads the wrap tokens of RFC 4121. gokrb5 has only those that are signed.
type gssapiLayer struct {
	key      types.EncryptionKey
	cipher   etype.EType
	encrypts bool
	sequence uint64
}

// The flags in a token's header.
const (
	flagFromServer = 1
	flagEncrypted  = 2
)

func (l *gssapiLayer) wrap(plain []byte) ([]byte, error) {
	sequence := l.sequence
	l.sequence++
	if !l.encrypts {
		token := gssapi.WrapToken{EC: uint16(l.cipher.GetHMACBitLength() / 8), SndSeqNum: sequence, Payload: plain}
		err := token.SetCheckSum(l.key, keyusage.GSSAPI_INITIATOR_SEAL)
		if err != nil {
			return nil, err
		}
		return token.Marshal()
	}
	header := binary.BigEndian.AppendUint64([]byte{5, 4, flagEncrypted, 0xff, 0, 0, 0, 0}, sequence)
	_, encrypted, err := l.cipher.EncryptMessage(l.key.KeyValue, slices.Concat(plain, header),
		keyusage.GSSAPI_INITIATOR_SEAL)
	return append(header, encrypted...), err
}

func (l *gssapiLayer) unwrap(wrapped []byte) ([]byte, error) {
	var token gssapi.WrapToken
	err := token.Unmarshal(wrapped, true)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errTampered, err)
	}
	if !l.encrypts {
		isValid, _ := token.Verify(l.key, keyusage.GSSAPI_ACCEPTOR_SEAL)
		if !isValid {
			return nil, errTampered
		}
		return token.Payload, nil
	}
	// Java neither pads nor rotates, so the encrypted part is the text and a copy of the header.
	header, encrypted := wrapped[:gssapi.HdrLen], wrapped[gssapi.HdrLen:]
	least := l.cipher.GetConfounderByteSize() + gssapi.HdrLen + l.cipher.GetHMACBitLength()/8
	if token.Flags != flagFromServer|flagEncrypted || len(encrypted) < least {
		return nil, errTampered
	}
	plain, err := l.cipher.DecryptMessage(l.key.KeyValue, encrypted, keyusage.GSSAPI_ACCEPTOR_SEAL)
	text, hasHeader := bytes.CutSuffix(plain, header)
	if err != nil || !hasHeader {
		return nil, errTampered
	}
	return text, nil
}
