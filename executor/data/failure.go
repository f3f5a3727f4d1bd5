package data

import (
	"errors"
	"fmt"

	"torchwick/bridge/api"
)

// fetchFailure explains why something could not be brought to the executor.
func fetchFailure(what string, err error) *api.Failure {
	failure := &api.Failure{Kind: api.FailInput, Message: fmt.Sprintf("cannot fetch %s: %v", what, err)}
	failure.IsDiskFull = api.IsDiskFull(err)
	switch {
	case errors.Is(err, errStalled):
		failure.Kind = api.FailStore
		failure.Remedy = "Check the file system that holds it, or raise recovery.store_timeout."
	case errors.Is(err, errDisk):
		failure.Remedy = "Free the executor's disk, or lower data.disk."
	default:
		failure.Remedy = "Keep the files unchanged and readable until the training on them has ended."
	}
	return failure
}
