package driver

import (
	"context"
	"fmt"
	"io/fs"
	"slices"

	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
	"torchwick/bridge/store/jvm"
	"torchwick/bridge/store/locate"
)

// hadoopClient is the cluster's own, which has the application's delegation tokens. It is nil if there is none.
func hadoopClient(application Application) jvm.Locator {
	if application.FilesSocket == "" {
		return nil
	}
	return func(context.Context) (string, error) { return application.FilesSocket, nil }
}

// openStore opens the plan's store.
func openStore(plan *job.Plan, application Application) store.Store {
	if application.FilesSocket != "" {
		locate.Use(locate.Means{JVM: hadoopClient(application)})
	}
	if plan.Package != nil {
		// A package acts as whoever submits it, not as whoever built it.
		for _, location := range plan.Locations() {
			if location.HDFS != nil {
				location.User = application.User
			} else {
				location.User = locate.LocalUser()
			}
		}
	}
	return locate.Open(plan.Store)
}

// delegationTokens gives the agents tokens for the run's own file systems. Their containers got the same ones when they
// started, but Spark hands a renewed token only to JVMs.
func delegationTokens(plan *job.Plan, application Application) protocol.TokenSource {
	client := hadoopClient(application)
	return func(ctx context.Context, system string) (protocol.DelegationToken, error) {
		isUsed := slices.ContainsFunc(plan.Locations(), func(location *job.Location) bool {
			return location.HDFS != nil && location.HDFS.Kerberos != nil && location.HDFS.System() == system
		})
		if !isUsed || client == nil {
			return protocol.DelegationToken{}, fmt.Errorf("the run has no token for %q: %w", system, fs.ErrInvalid)
		}
		return client.Token(ctx, system)
	}
}

// describeClient says for the status whether the driver needs Hadoop's own client for any files, and why.
func describeClient(plan *job.Plan) (client, reason string) {
	for _, access := range plan.Access {
		if access.Client == job.ClientHadoop {
			return string(job.ClientHadoop), access.Reason
		}
	}
	return string(job.ClientNative), ""
}
