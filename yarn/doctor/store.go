package doctor

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"path"

	"torchwick/bridge/job"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store/locate"
	"torchwick/yarn/submit"
)

// CheckStore writes, renames and reads a file where the job would. It renames the plan's job to a hidden one, so that
// the doctor's run does not count among the real job's runs. The result removes that hidden job again.
func (r *Report) CheckStore(ctx context.Context, s *submit.Submission) (remove func()) {
	checking, cancel := submit.WithStoreTimeout(ctx, s.Plan.Store)
	defer cancel()
	err := useHiddenJob(checking, s)
	if err == nil {
		err = probe(checking, runstore.Job{Store: s.Store, Name: s.Plan.Name})
	}
	writable := err == nil
	if writable {
		r.Add(OK, "store", s.Plan.Store.URI("")+" is writable", "")
		r.checkAccess(checking, s.Plan)
	} else {
		r.Fail("store", submit.StoreFailure(s.Plan.Store, err), "Choose another with --store.")
	}
	return func() {
		removing, cancel := submit.WithStoreTimeout(context.WithoutCancel(ctx), s.Plan.Store)
		defer cancel()
		err := s.Store.RemoveAll(removing, s.Plan.Name)
		// If the store is not writable, the report says so already.
		if err != nil && writable {
			slog.Warn("cannot remove the doctor's folder", "folder", s.Plan.Store.URI(s.Plan.Name), "error", err)
		}
	}
}

// checkAccess warns of each location whose bytes would all pass through the driver's JVM.
func (r *Report) checkAccess(ctx context.Context, plan *job.Plan) {
	locate.ChooseAccess(ctx, plan)
	for _, access := range plan.Access {
		if access.Client == job.ClientHadoop {
			r.Add(Warning, "store route", access.URI+" is reached through Hadoop's own client: "+access.Reason,
				"That works, but all its bytes pass through the driver. Executors reach a plain HDFS folder directly.")
		}
	}
}

// useHiddenJob puts the hidden job inside the real one if that exists, where the real job's permissions apply.
func useHiddenJob(ctx context.Context, s *submit.Submission) error {
	job := runstore.Job{Store: s.Store, Name: s.Plan.Name}
	s.Plan.Name = ".doctor-" + s.Plan.Run
	if job.Name == "" {
		return nil
	}
	err := job.CheckOwner(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		s.Plan.Name = path.Join(job.Name, s.Plan.Name)
	}
	return err
}

func probe(ctx context.Context, job runstore.Job) error {
	err := job.Claim(ctx)
	if err != nil {
		return err
	}
	return job.CheckOwner(ctx)
}
