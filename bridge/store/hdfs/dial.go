package hdfs

import (
	"bufio"
	"context"
	"net"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"torchwick/bridge/hadoop/ipc"
	"torchwick/bridge/job"
)

// The client has no timeouts of its own.
const (
	dialTimeout = 3 * time.Second
	ioTimeout   = 30 * time.Second
)

// connection is a client that is ready to be shared.
type connection struct {
	*hdfs.Client
	defaults hdfs.ServerDefaults
	// staleAfter is set where the DataNodes want a key, which the client would keep beyond its end.
	staleAfter time.Time
}

func (c *connection) isStale() bool { return !c.staleAfter.IsZero() && time.Now().After(c.staleAfter) }

func dial(location job.Location, credentials Credentials) (*connection, error) {
	sessions := &sessionOpener{location: location, credentials: credentials}
	client, err := hdfs.NewClient(hdfs.ClientOptions{
		Addresses:            location.HDFS.NameNodes,
		User:                 location.User,
		UseDatanodeHostname:  location.HDFS.UseDataNodeHostname,
		NamenodeDialFunc:     sessions.open,
		NamenodeReadTimeout:  ioTimeout,
		NamenodeWriteTimeout: ioTimeout,
		DatanodeDialFunc:     dialDataNode,
	})
	if err != nil {
		return nil, sessions.explain(err)
	}
	c := &connection{Client: client}
	// The client caches the defaults and the key without a lock, so they are fetched before it is shared.
	c.defaults, err = client.ServerDefaults()
	if err == nil {
		err = c.protectTransfers(location.HDFS.Kerberos, sessions.isSecure.Load())
	}
	if err != nil {
		_ = client.Close()
		return nil, sessions.explain(err)
	}
	return c, nil
}

// protectTransfers follows Hadoop's client. If the NameNode says that transfers are encrypted, all are. Otherwise
// dfs.data.transfer.protection applies, except to a DataNode that has proved itself by its privileged port.
func (c *connection) protectTransfers(kerberos *job.Kerberos, isSecure bool) error {
	answer := ipc.NewMessage("hadoop.hdfs.GetDataEncryptionKeyResponseProto")
	if c.defaults.EncryptDataTransfer {
		err := c.call("getDataEncryptionKey", ipc.NewMessage("hadoop.hdfs.GetDataEncryptionKeyRequestProto"), answer)
		if err != nil {
			return err
		}
	}
	key := answer.Child("dataEncryptionKey")
	c.setEncryptionKey(key)
	options := c.options()
	switch {
	case c.defaults.EncryptDataTransfer:
		options.DataTransferProtection = hdfs.DataTransferProtectionPrivacy
		expiry := time.UnixMilli(int64(key.Field("expiryDate").Uint()))
		c.staleAfter = time.Now().Add(max(time.Minute, time.Until(expiry)/2))
	case isSecure:
		options.DataTransferProtection = kerberos.DataProtection
		options.SkipSaslForPrivilegedDatanodePorts = true
	}
	return nil
}

func dialDataNode(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	guarded := stallGuard{conn}
	return bufferedConn{Conn: guarded, in: bufio.NewReaderSize(guarded, 32<<10)}, nil
}

// bufferedConn spares the client four system calls for each packet that it reads.
type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

// stallGuard fails a transfer that stands still, however long a moving one takes.
type stallGuard struct{ net.Conn }

func (g stallGuard) Read(p []byte) (int, error) {
	_ = g.SetDeadline(time.Now().Add(ioTimeout))
	return g.Conn.Read(p)
}

func (g stallGuard) Write(p []byte) (int, error) {
	_ = g.SetDeadline(time.Now().Add(ioTimeout))
	return g.Conn.Write(p)
}
