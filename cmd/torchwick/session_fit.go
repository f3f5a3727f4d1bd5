package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"torchwick/bridge/api"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/job"
)

// fitAnswer is the end of a run, whether or not it has succeeded.
type fitAnswer struct {
	Status   api.Status `json:"status"`
	ExitCode int        `json:"exit_code"`
	Store    string     `json:"store"`
	// Returned is the pickle of what rank 0's function has returned.
	Returned []byte `json:"returned,omitempty"`
}

// fit is `submit` for a PySpark program.
func fit(ctx context.Context, j sessionJob) (any, error) {
	plan, err := j.plan()
	if err != nil {
		return nil, err
	}
	s := j.flags.submission(plan, j.flags.spark, false)
	defer s.Store.Close()
	s.Session = j.session
	s.PlaceFrames()
	signals := watchSignals(ctx)
	if j.session.Hello.Resume != "" {
		err = s.ResolveResume(signals.first, j.session.Hello.Resume, checkpoint.AnyGroup)
	}
	if err == nil {
		err = s.Prepare(signals.first)
	}
	if err != nil {
		return nil, err
	}
	control := signals.control()
	var interrupt context.CancelFunc
	control.Interrupt, interrupt = context.WithCancel(control.Interrupt)
	defer interrupt()
	go func() {
		// Nobody is left to want the result.
		<-j.session.Gone
		interrupt()
	}()
	status := s.Run(ctx, control)
	// The program raises the failure, and need not see it twice.
	printLastCheckpoints(os.Stderr, status.Checkpoints)
	printRunEnd(os.Stderr, status)
	answer := fitAnswer{Status: status, ExitCode: status.ExitCode(), Store: plan.Store.URI("")}
	if status.State == api.Succeeded {
		answer.Returned, err = s.Returned(ctx)
	}
	return answer, err
}

func (j sessionJob) plan() (*job.Plan, error) {
	hello := j.session.Hello
	var err error
	for _, name := range hello.Frames {
		err = errors.Join(err, j.settings.SetFrame(keywordOrigin, name))
	}
	if err != nil {
		return nil, err
	}
	plan, err := j.settings.Plan(j.site)
	if err != nil {
		return nil, err
	}
	plan.Code.Call = hello.Call
	if hello.Running != nil {
		plan.Spark.InSession = true
		plan.Spark.Cache = nil
	}
	if len(j.ignored) > 0 {
		sayf("the session has started already, so these have no effect: %s", strings.Join(j.ignored, ", "))
	}
	return plan, planOneTraining(j.settings, plan, hello.Window)
}
