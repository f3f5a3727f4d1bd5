package submit

import (
	"context"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
	"torchwick/bridge/store"
	"torchwick/yarn/stage"
)

// This file has what a run needs that a user's PySpark program has asked for.

// PlaceFrames gives each of the session's DataFrames a folder among the run's query results, which go when it ends.
func (s *Submission) PlaceFrames() {
	for _, name := range s.Session.Hello.Frames {
		location := s.Plan.Store
		location.Root += "/" + s.record().QueriesFolder() + "/" + job.DataKey(name)
		data := s.Plan.AllData()[name]
		data.Path = &location
		data.SQL = ""
	}
}

func (s *Submission) checkSpark(ctx context.Context) error {
	if !s.Plan.Spark.InSession {
		return s.Spark.Check(ctx, s.Plan, s.sayf)
	}
	err := s.Session.Hello.Running.Check(s.Plan)
	if err != nil {
		return err
	}
	return stage.CheckBinary(s.Plan)
}

func (s *Submission) writeFrames(ctx context.Context) *api.Failure {
	if s.Session == nil {
		return nil
	}
	defer s.keepAliveWhile(ctx, "writing the DataFrame")()
	for _, name := range s.Session.Hello.Frames {
		s.sayf("writing the DataFrame of %s", job.DataKey(name))
		err := s.Session.WriteFrame(ctx, name, *s.Plan.AllData()[name].Path)
		if err != nil {
			return &api.Failure{
				Kind:    api.FailInput,
				Message: "Spark could not write the DataFrame of " + job.DataKey(name) + ": " + err.Error(),
			}
		}
	}
	return nil
}

// Returned takes what rank 0's function has returned out of the store. It is nil if there is nothing.
func (s *Submission) Returned(ctx context.Context) (value []byte, err error) {
	err = store.Retry(ctx, s.Plan.Recovery.StoreTimeout.Duration, func() error {
		value, err = s.record().TakeReturned(ctx)
		return err
	})
	return value, StoreFailure(s.Plan.Store, err)
}
