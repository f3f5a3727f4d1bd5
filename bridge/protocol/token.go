package protocol

import "context"

// DelegationToken is a secret with which a process that has no Kerberos ticket acts for the user in HDFS.
type DelegationToken struct {
	Identifier []byte `json:"identifier"`
	Password   []byte `json:"password"`
}

// TokenSource returns the newest token for a file system, which is named as in "hdfs://main/".
type TokenSource func(ctx context.Context, system string) (DelegationToken, error)
