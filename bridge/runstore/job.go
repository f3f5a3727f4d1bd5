// Package runstore lays jobs and runs out in a store, and fences their writers.
// docs/store.md describes the layout.
package runstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"torchwick/bridge/format"
	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/store"
)

// Job is one named job's folder.
type Job struct {
	Store store.Store
	Name  string
}

type jobRecord struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	Owner  string `json:"owner"`
}

// Path names something in the job's folder.
func (j Job) Path(name string) string { return j.Name + "/" + name }

// Run returns one of the job's runs, which need not exist.
func (j Job) Run(id string) Run { return Run{Job: j, ID: id} }

// Jobs lists the names of a store's jobs.
func Jobs(ctx context.Context, s store.Store) ([]string, error) {
	entries, err := s.List(ctx, ".")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if !entry.Mode.IsDir() || strings.HasPrefix(entry.Name, ".") {
			continue
		}
		isJob, err := store.Exists(ctx, s, entry.Name+"/job.json")
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		if isJob {
			names = append(names, entry.Name)
		}
	}
	return names, nil
}

var runID = regexp.MustCompile(`^\d{8}-\d{6}-\d{3}[a-z2-7]{4}$`)

// IsRunID reports whether text has the shape of a run's id.
func IsRunID(text string) bool { return runID.MatchString(text) }

const runIDTime = "20060102-150405"

// NewRunID makes an id that sorts by time, to the millisecond.
func NewRunID(now time.Time) string {
	return strings.Replace(now.UTC().Format(runIDTime+".000"), ".", "-", 1) + strings.ToLower(rand.Text()[:4])
}

// BeganAfter reports whether the time in the run's id, to the second, is after t.
func (r Run) BeganAfter(t time.Time) bool { return r.ID[:len(runIDTime)] > t.UTC().Format(runIDTime) }

// Runs lists the job's runs, newest first.
func (j Job) Runs(ctx context.Context) ([]Run, error) {
	names, err := store.Names(ctx, j.Store, j.Path("runs"))
	var runs []Run
	for _, name := range slices.Backward(names) {
		if IsRunID(name) {
			runs = append(runs, j.Run(name))
		}
	}
	return runs, err
}

// NotOwnerError refuses a write to another user's job.
type NotOwnerError struct{ URI, Owner, User string }

func (e *NotOwnerError) Error() string {
	return fmt.Sprintf("the job at %s belongs to %s, and you are %s", e.URI, e.Owner, e.User)
}

// CheckOwner gives a NotOwnerError if the job is another user's.
func (j Job) CheckOwner(ctx context.Context) error {
	var record jobRecord
	err := store.ReadRecord(ctx, j.Store, j.Path("job.json"), &record)
	if err != nil {
		return err
	}
	location := j.Store.Location()
	if record.Owner != location.User && record.Owner != alias(location) {
		return &NotOwnerError{URI: location.URI(j.Name), Owner: record.Owner, User: location.User}
	}
	return nil
}

// alias is another name under which the user's own jobs may be recorded: by a process that could not look its number
// up, or did not apply auth_to_local.
func alias(location job.Location) string {
	switch {
	case location.HDFS == nil && location.User == hadoop.LocalUser():
		return strconv.Itoa(os.Getuid())
	case location.HDFS != nil && location.HDFS.Kerberos != nil:
		return cmp.Or(location.HDFS.Kerberos.UserAlias, location.User)
	}
	return location.User
}

// IsOwn reports whether the job is this user's.
func (j Job) IsOwn(ctx context.Context) (bool, error) {
	err := j.CheckOwner(ctx)
	if errors.As(err, new(*NotOwnerError)) {
		return false, nil
	}
	return err == nil, err
}

// Claim makes the job this user's, unless it is another's already.
func (j Job) Claim(ctx context.Context) error {
	err := j.CheckOwner(ctx)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err = j.Store.MkdirRoot(ctx)
	if err != nil {
		return err
	}
	err = j.Store.Mkdir(ctx, j.Name)
	if err != nil {
		return err
	}
	// Renamed into place, so that a first submit beside this one never reads half a record.
	draft := j.Path(".job-" + rand.Text())
	record := jobRecord{Format: format.Version, Name: j.Name, Owner: j.Store.Location().User}
	err = j.Store.Create(ctx, draft, bytes.NewReader(store.EncodeRecord(record)), store.Inherited)
	if err != nil {
		return err
	}
	return j.Store.Rename(ctx, draft, j.Path("job.json"))
}
