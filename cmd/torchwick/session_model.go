package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"torchwick/bridge/api"
	"torchwick/bridge/catalog"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store/jvm"
	"torchwick/bridge/store/locate"
)

// foundModel is all that a node needs to fetch one checkpoint, with no configuration or login of its own.
type foundModel struct {
	Store      job.Location             `json:"store"`
	Checkpoint format.Checkpoint        `json:"checkpoint"`
	Token      protocol.DelegationToken `json:"token"`
}

// findModel resolves a reference, and copies the checkpoint if the session has named a folder for it.
func findModel(ctx context.Context, j sessionJob) (any, error) {
	hello := j.session.Hello
	var found foundModel
	err := useCatalog(ctx, j.settings, j.site, func(c *catalog.Catalog) (err error) {
		found.Store = c.Store.Location()
		found.Checkpoint, err = c.Checkpoint(ctx, hello.Ref, checkpoint.AnyGroup)
		switch {
		case err != nil:
			return err
		case hello.Into != "":
			_, _, err = exportTo(ctx, c.Store, found.Checkpoint, hello.Into)
			return err
		}
		return j.admitNodes(ctx, &found)
	})
	return found, err
}

// admitNodes checks that the native client can fetch the checkpoint, and gives it a token if it needs one.
func (j sessionJob) admitNodes(ctx context.Context, found *foundModel) (err error) {
	plan := &job.Plan{Store: found.Store, Name: found.Checkpoint.Job}
	locate.ChooseAccess(ctx, plan)
	access := plan.StoreAccess()
	if access.Client == job.ClientHadoop {
		return api.Usagef("the executors cannot fetch a model from %s by themselves (%s): keep it in another store",
			access.URI, access.Reason)
	}
	system := found.Store.HDFS
	if system == nil || system.Kerberos == nil {
		return nil
	}
	client := jvm.Locator(func(context.Context) (string, error) { return j.session.Hello.Running.Files, nil })
	if j.session.Hello.Running == nil {
		client = j.flags.fileServer.Socket
	}
	found.Token, err = client.Token(ctx, system.System())
	return err
}

// fetchModel runs on a node, and reads findModel's answer from its standard input.
func fetchModel(command *cobra.Command, args []string) error {
	var found foundModel
	err := json.NewDecoder(os.Stdin).Decode(&found)
	if err != nil {
		return err
	}
	locate.Use(locate.Means{Tokens: func(context.Context, string) (protocol.DelegationToken, error) {
		return found.Token, nil
	}})
	opened := locate.Open(found.Store)
	defer opened.Close()
	_, _, err = exportTo(command.Context(), opened, found.Checkpoint, args[0])
	return err
}
