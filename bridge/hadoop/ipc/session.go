// Package ipc opens sessions of Hadoop's RPC for the native HDFS client.
//
// That client's own logins fall short: it cannot use a delegation token with today's NameNodes, act for a proxy user,
// or encrypt its requests. So it is told that the cluster has no security, and is given a Session for a connection.
// The Session has logged in already, and protects what passes through it.
package ipc

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Options says as whom a session is opened.
type Options struct {
	// User is who the client says it is on a cluster without security.
	User string
	// Security is nil on such a cluster.
	Security *Security
	// Amend holds the methods whose requests are changed on their way.
	Amend map[string]Amendment
}

// Amendment changes a request, which is a message of that Type.
type Amendment struct {
	Type   string
	Change func(request Message)
}

// Session is a connection to a NameNode, as a client without security sees it.
type Session struct {
	net.Conn
	// IsSecure is false if the session has needed no login.
	IsSecure bool

	amend    map[string]Amendment
	clientID []byte
	// layer is nil if messages travel as they are.
	layer layer
	// writes counts the client's. It writes its greeting, its context, and then one request at a time.
	writes int
	unread bytes.Buffer
}

// layer signs or encrypts messages, with the keys that a login has agreed on.
type layer interface {
	wrap(plain []byte) ([]byte, error)
	unwrap(wrapped []byte) ([]byte, error)
}

// The numbers that mark a frame as part of the session, and no call.
const (
	contextCall int32 = -3
	saslCall    int32 = -33
)

const (
	plainGreeting = "hrpc\x09\x00\x00"
	saslGreeting  = "hrpc\x09\x00\xdf"
)

// Open logs in over conn, whose deadline the caller sets.
func Open(conn net.Conn, options Options) (*Session, error) {
	s := &Session{Conn: conn, amend: options.Amend, clientID: []byte(rand.Text()[:16])}
	greeting := plainGreeting
	if options.Security != nil {
		greeting = saslGreeting
	}
	_, err := io.WriteString(conn, greeting)
	if err != nil {
		return nil, err
	}
	user := options.User
	if options.Security != nil {
		user, err = s.logIn(options.Security, user)
		if err != nil {
			return nil, err
		}
	}
	context := NewMessage("hadoop.common.IpcConnectionContextProto")
	context.With("protocol", "org.apache.hadoop.hdfs.protocol.ClientProtocol")
	if user != "" {
		context.Child("userInfo").With("effectiveUser", user)
	}
	frame, err := encodeFrame(s.header(contextCall), context)
	if err != nil {
		return nil, err
	}
	return s, s.send(frame)
}

func (s *Session) header(call int32) Message {
	const protocolBuffers, finalPacket protoreflect.EnumNumber = 2, 0
	header := NewMessage("hadoop.common.RpcRequestHeaderProto")
	header.With("rpcKind", protocolBuffers).With("rpcOp", finalPacket)
	return header.With("callId", call).With("clientId", s.clientID)
}

func (s *Session) send(frame []byte) error {
	if s.layer == nil {
		_, err := s.Conn.Write(frame)
		return err
	}
	wrapped, err := s.layer.wrap(frame)
	if err != nil {
		return err
	}
	return s.sendSASL(newSASL(stateWrap).With("token", wrapped))
}

// Write sends a request. It drops the client's greeting and context, since Open has sent its own.
func (s *Session) Write(frame []byte) (int, error) {
	s.writes++
	if s.writes <= 2 {
		return len(frame), nil
	}
	amended, err := s.amended(frame)
	if err == nil {
		err = s.send(amended)
	}
	if err != nil {
		return 0, err
	}
	return len(frame), nil
}

func (s *Session) amended(frame []byte) ([]byte, error) {
	header := NewMessage("hadoop.common.RpcRequestHeaderProto")
	call := NewMessage("hadoop.common.RequestHeaderProto")
	err := decodeFrame(frame, header, call)
	if err != nil {
		return nil, err
	}
	amendment, isAmended := s.amend[call.Field("methodName").String()]
	if !isAmended {
		return frame, nil
	}
	request := NewMessage(amendment.Type)
	err = decodeFrame(frame, header, call, request)
	if err != nil {
		return nil, err
	}
	amendment.Change(request)
	return encodeFrame(header, call, request)
}

// Read gives the NameNode's answers.
func (s *Session) Read(p []byte) (int, error) {
	if s.unread.Len() == 0 {
		frame, err := s.receive()
		if err != nil {
			return 0, err
		}
		s.unread.Write(frame)
	}
	return s.unread.Read(p)
}

func (s *Session) receive() ([]byte, error) {
	var frame []byte
	var err error
	if s.layer == nil {
		frame, err = readFrame(s.Conn)
	} else {
		frame, err = s.receiveWrapped()
	}
	if err != nil {
		return nil, err
	}
	return frame, fatalError(frame)
}

func (s *Session) receiveWrapped() ([]byte, error) {
	answer, err := s.receiveSASL()
	if err != nil {
		return nil, err
	}
	return s.layer.unwrap(answer.Field("token").Bytes())
}

// ServerError is an exception with which the server has ended a session.
type ServerError struct{ Exception, Message string }

func (e *ServerError) Error() string {
	return fmt.Sprintf("%s (%s)", e.Message, e.Exception[strings.LastIndexAny(e.Exception, ".$")+1:])
}

// IsPassing reports whether the server is a standby, or is not ready yet.
func (e *ServerError) IsPassing() bool {
	return e.Exception == "org.apache.hadoop.ipc.StandbyException" ||
		e.Exception == "org.apache.hadoop.ipc.RetriableException"
}

// fatalError returns the error of an answer that ends the session. The error of a single call is the client's to read.
func fatalError(frame []byte) error {
	const fatal protoreflect.EnumNumber = 2
	header := NewMessage("hadoop.common.RpcResponseHeaderProto")
	err := decodeFrame(frame, header)
	if err != nil || header.Field("status").Enum() != fatal {
		return err
	}
	message, _, _ := strings.Cut(header.Field("errorMsg").String(), "\n")
	return &ServerError{Exception: header.Field("exceptionClassName").String(), Message: message}
}
