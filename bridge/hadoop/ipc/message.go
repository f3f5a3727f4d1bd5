package ipc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	// Its import registers Hadoop's messages. Their Go types are internal, so they are used by name.
	_ "github.com/colinmarc/hdfs/v2"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// Message is one of Hadoop's protocol buffers. A name that Hadoop's definitions lack is a bug, and panics.
type Message struct{ protoreflect.Message }

// NewMessage makes an empty message of a type such as "hadoop.hdfs.ConcatRequestProto".
func NewMessage(name string) Message {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(name))
	if err != nil {
		panic(fmt.Errorf("%s: %w", name, err))
	}
	return Message{kind.New()}
}

func (m Message) descriptor(field string) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByName(protoreflect.Name(field))
}

// Field reads a field.
func (m Message) Field(field string) protoreflect.Value { return m.Get(m.descriptor(field)) }

// With sets a field, and returns the message.
func (m Message) With(field string, value any) Message {
	m.Set(m.descriptor(field), protoreflect.ValueOf(value))
	return m
}

// Child returns a field that is a message, and makes it if it is not set.
func (m Message) Child(field string) Message {
	return Message{m.Mutable(m.descriptor(field)).Message()}
}

// Append adds an item to a repeated field.
func (m Message) Append(field string, value any) {
	m.Mutable(m.descriptor(field)).List().Append(protoreflect.ValueOf(value))
}

// maxFrame is the default of Hadoop's ipc.maximum.response.length.
const maxFrame = 128 << 20

// A frame is a length of four bytes, and then messages that each begin with their own length.
func encodeFrame(messages ...Message) ([]byte, error) {
	frame := bytes.NewBuffer(make([]byte, 4))
	for _, m := range messages {
		_, err := protodelim.MarshalTo(frame, m.Interface())
		if err != nil {
			return nil, err
		}
	}
	binary.BigEndian.PutUint32(frame.Bytes(), uint32(frame.Len()-4))
	return frame.Bytes(), nil
}

// readFrame returns a frame with its length.
func readFrame(r io.Reader) ([]byte, error) {
	frame := make([]byte, 4)
	_, err := io.ReadFull(r, frame)
	if err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(frame)
	if length > maxFrame {
		return nil, fmt.Errorf("the answer begins with %q, which is not Hadoop's RPC: is this the RPC port?", frame)
	}
	frame = append(frame, make([]byte, length)...)
	_, err = io.ReadFull(r, frame[4:])
	return frame, err
}

// decodeFrame fills the messages from the start of a frame.
func decodeFrame(frame []byte, messages ...Message) error {
	body := bytes.NewReader(frame[min(4, len(frame)):])
	for _, m := range messages {
		err := protodelim.UnmarshalOptions{MaxSize: maxFrame}.UnmarshalFrom(body, m.Interface())
		if err != nil {
			return fmt.Errorf("a malformed %s: %w", m.Descriptor().Name(), err)
		}
	}
	return nil
}
