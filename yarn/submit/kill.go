package submit

import (
	"context"
	"fmt"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/catalog"
	"torchwick/bridge/runstore"
	"torchwick/bridge/runview"
	"torchwick/yarn"
)

// killTimeout is how long a driver gets to stop its run, before Kill fences it out and stores the result itself.
const killTimeout = 2 * time.Minute

// Kill stops a run that has not ended, whoever has submitted it, and returns its final status.
// The driver is the one in the run's status, and may be nil.
func Kill(
	ctx context.Context, cluster yarn.Cluster, run runstore.Run, driver *api.DriverStatus,
) (api.Status, error) {
	token, err := run.Token(ctx, runstore.Control)
	if err != nil {
		return api.Status{}, &api.Failure{
			Kind:    api.FailStore,
			Message: fmt.Sprintf("cannot read the run's control token: %v", err),
			Remedy:  "Only the run's owner can kill it.",
		}
	}
	_, err = runview.Kill(ctx, run, driver, token)
	if err != nil {
		return api.Status{}, err
	}
	began := time.Now()
	status, err := catalog.AwaitStatus(ctx, runview.NewRun(run), func(s api.Status) bool {
		return s.Over() || s.Driver == nil || time.Since(began) > killTimeout
	})
	if err != nil || status.State.Ended() {
		return status, err
	}
	status, err = runview.Conclude(ctx, run, nil, api.Killed, nil)
	if err != nil || status.Master != "yarn" || status.ApplicationID == "" || status.InSession {
		return status, err
	}
	err = cluster.Kill(ctx, status.ApplicationID)
	if err != nil {
		return status, api.AsFailure(err, api.FailSpark)
	}
	return status, nil
}
