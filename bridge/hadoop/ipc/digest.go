package ipc

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/rand"
	"crypto/rc4"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"torchwick/bridge/protocol"
)

// digestLogin is DIGEST-MD5 (RFC 2831), with which Hadoop checks a delegation token.
type digestLogin struct {
	security           *Security
	uri                string
	user, password     string
	clientNonce, nonce string
	level              protection
	// sessionKey is the RFC's H(A1). It is set once the challenge has been answered.
	sessionKey []byte
}

// qualities holds the RFC's name for each level of protection.
var qualities = []string{"auth", "auth-int", "auth-conf"}

func newDigest(security *Security, offer Message, token protocol.DelegationToken) *digestLogin {
	return &digestLogin{
		security:    security,
		uri:         offer.Field("protocol").String() + "/" + offer.Field("serverId").String(),
		user:        base64.StdEncoding.EncodeToString(token.Identifier),
		password:    base64.StdEncoding.EncodeToString(token.Password),
		clientNonce: rand.Text(),
	}
}

var directive = regexp.MustCompile(`([\w-]+)=(?:"([^"]*)"|([^,]*))`)

func parseDirectives(text []byte) map[string]string {
	directives := map[string]string{}
	for _, match := range directive.FindAllStringSubmatch(string(text), -1) {
		directives[match[1]] = match[2] + match[3]
	}
	return directives
}

func lists(list, item string) bool {
	return slices.Contains(strings.Split(strings.ReplaceAll(list, " ", ""), ","), item)
}

func hash(parts ...string) []byte {
	sum := md5.Sum([]byte(strings.Join(parts, ":")))
	return sum[:]
}

func (d *digestLogin) respond(challenge []byte) (response []byte, err error) {
	offered := parseDirectives(challenge)
	if d.sessionKey != nil || offered["nonce"] == "" {
		return nil, errors.New("the NameNode checks tokens by another mechanism than DIGEST-MD5")
	}
	d.level, err = d.security.choose(func(level protection) bool {
		return lists(offered["qop"], qualities[level]) || level == authentication && offered["qop"] == ""
	})
	if err != nil {
		return nil, err
	}
	d.nonce = offered["nonce"]
	d.sessionKey = hash(string(hash(d.user, offered["realm"], d.password)), d.nonce, d.clientNonce)
	response = fmt.Appendf(nil,
		`charset=utf-8,username="%s",realm="%s",nonce="%s",nc=00000001,cnonce="%s",digest-uri="%s",response=%s,qop=%s`,
		d.user, offered["realm"], d.nonce, d.clientNonce, d.uri, d.proof("AUTHENTICATE"), qualities[d.level])
	if d.level < privacy {
		return response, nil
	}
	if !lists(offered["cipher"], "rc4") {
		return nil, fmt.Errorf("the NameNode encrypts with %s only, and the native client with rc4", offered["cipher"])
	}
	return append(response, ",cipher=rc4"...), nil
}

// proof shows that its sender knows the password. The client's and the server's differ in the verb.
func (d *digestLogin) proof(verb string) string {
	request := []string{verb, d.uri}
	if d.level > authentication {
		request = append(request, strings.Repeat("0", 32))
	}
	return hex.EncodeToString(hash(hex.EncodeToString(d.sessionKey), d.nonce, "00000001", d.clientNonce,
		qualities[d.level], hex.EncodeToString(hash(request...))))
}

func (d *digestLogin) finish(last []byte) (layer, error) {
	if !hmac.Equal([]byte(parseDirectives(last)["rspauth"]), []byte(d.proof(""))) {
		return nil, errors.New("the server does not know the token's password, so it is not the NameNode")
	}
	if d.level == authentication {
		return nil, nil
	}
	return &digestLayer{sent: d.direction("client-to-server"), received: d.direction("server-to-client")}, nil
}

func (d *digestLogin) direction(name string) direction {
	key := string(d.sessionKey)
	way := direction{signingKey: hash(key + "Digest session key to " + name + " signing key magic constant")}
	if d.level == privacy {
		// The only error is for a key of the wrong size.
		way.cipher, _ = rc4.NewCipher(hash(key + "Digest H(A1) to " + name + " sealing key magic constant"))
	}
	return way
}

// direction protects the messages that go one way. cipher is nil if they are only signed.
type direction struct {
	signingKey []byte
	cipher     *rc4.Cipher
	sequence   uint32
}

// A wrapped message is the text and its signature, both encrypted, and then a version and its number.
const (
	signatureSize = 10
	trailerSize   = 6
)

// next returns the signature and the trailer of the next message.
func (d *direction) next(text []byte) (signature, trailer []byte) {
	number := binary.BigEndian.AppendUint32(nil, d.sequence)
	d.sequence++
	mac := hmac.New(md5.New, d.signingKey)
	mac.Write(number)
	mac.Write(text)
	return mac.Sum(nil)[:signatureSize], append([]byte{0, 1}, number...)
}

func (d *direction) crypt(data []byte) {
	if d.cipher != nil {
		d.cipher.XORKeyStream(data, data)
	}
}

type digestLayer struct{ sent, received direction }

func (l *digestLayer) wrap(plain []byte) ([]byte, error) {
	signature, trailer := l.sent.next(plain)
	wrapped := slices.Concat(plain, signature)
	l.sent.crypt(wrapped)
	return append(wrapped, trailer...), nil
}

var errTampered = errors.New("an answer of the NameNode's has been changed on its way")

func (l *digestLayer) unwrap(wrapped []byte) ([]byte, error) {
	size := len(wrapped) - signatureSize - trailerSize
	if size < 0 {
		return nil, errTampered
	}
	l.received.crypt(wrapped[:size+signatureSize])
	signature, trailer := l.received.next(wrapped[:size])
	if !hmac.Equal(wrapped[size:], slices.Concat(signature, trailer)) {
		return nil, errTampered
	}
	return wrapped[:size], nil
}
