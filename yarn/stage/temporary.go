package stage

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"torchwick/bridge/job"
)

// prefix starts the name of every temporary stage.
const prefix = "torchwick-submit-"

var plainPath = regexp.MustCompile(`^/[\w./-]*$`)

// tempDir is the folder for temporary stages. spark-submit splits paths at commas and reads them as URIs, so a TMPDIR
// with unusual characters is not used.
func tempDir() string {
	if plainPath.MatchString(os.TempDir()) {
		return os.TempDir()
	}
	return "/tmp"
}

// Dir is where a run's stage goes.
func Dir(run string) string { return filepath.Join(tempDir(), prefix+run) }

// New makes a run's stage, which only its owner can read, and records the code's hash in the plan.
// shim holds ShimFile, FileServerFile and the logging files. PackEnvironment and WritePlan complete the stage.
func New(plan *job.Plan, bundle *Bundle, shim fs.FS) (*Stage, error) {
	removeAbandoned()
	err := os.Mkdir(Dir(plan.Run), 0o700)
	if err != nil {
		return nil, err
	}
	s, err := Open(Dir(plan.Run))
	if err != nil {
		return nil, err
	}
	err = s.fill(plan, bundle, shim)
	if plan.Spark.LinuxBinary != "" {
		// A detached submit runs from the stage, and the nodes' binary may not run on the gateway.
		err = errors.Join(err, s.copyBinary(gatewayFile, openOwnBinary))
	}
	if err != nil {
		s.Remove()
		return nil, err
	}
	return s, nil
}

// NewEmpty makes a temporary stage that belongs to no run. The purpose becomes part of its name.
func NewEmpty(purpose string) (*Stage, error) {
	dir, err := os.MkdirTemp(tempDir(), prefix+purpose+"-")
	if err != nil {
		return nil, err
	}
	return Open(dir)
}

// Open takes over a temporary stage that exists, and marks it as in use.
func Open(dir string) (*Stage, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	// If the file system has no locks, removeAbandoned cannot get one either, and leaves the stage alone.
	_ = syscall.Flock(int(lock.Fd()), syscall.LOCK_SH)
	return &Stage{Dir: dir, lock: lock}, nil
}

// Remove deletes a temporary stage.
func (s *Stage) Remove() {
	remove(s.Dir)
	_ = s.lock.Close()
}

// removeAbandoned deletes the stages that this user's killed submits have left: those over an hour old and not locked.
func removeAbandoned() {
	dirs, _ := filepath.Glob(filepath.Join(tempDir(), prefix+"*"))
	for _, dir := range dirs {
		info, err := os.Lstat(dir)
		if err != nil || !info.IsDir() {
			continue
		}
		isOwn := int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid()
		if !isOwn || time.Since(info.ModTime()) < time.Hour {
			continue
		}
		lock, err := os.Open(dir)
		if err != nil {
			continue
		}
		if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			remove(dir)
		}
		_ = lock.Close()
	}
}

func remove(dir string) {
	err := os.RemoveAll(dir)
	if err != nil {
		slog.Debug("cannot remove a stage; a later submit will try again", "dir", dir, "error", err)
	}
}
