package hdfs

import (
	"reflect"

	"github.com/colinmarc/hdfs/v2"
	"google.golang.org/protobuf/proto"

	"torchwick/bridge/hadoop/ipc"
)

// The client has no methods for what this file does, so it reaches private fields. An upgrade of the client that
// renames them fails every test that uses HDFS.

func (c *connection) field(name string) reflect.Value {
	field := reflect.ValueOf(c.Client).Elem().FieldByName(name)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// call makes a call over the client's connection, with its failover.
func (c *connection) call(method string, request, answer ipc.Message) error {
	nameNode := c.field("namenode").Interface().(interface {
		Execute(method string, request, answer proto.Message) error
	})
	return nameNode.Execute(method, request.Interface(), answer.Interface())
}

func (c *connection) options() *hdfs.ClientOptions {
	return c.field("options").Addr().Interface().(*hdfs.ClientOptions)
}

// setEncryptionKey keeps the client from asking for one at each block. An empty key says that none is needed.
func (c *connection) setEncryptionKey(key ipc.Message) {
	c.field("encryptionKey").Set(reflect.ValueOf(key.Interface()))
}
