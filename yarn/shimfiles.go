package yarn

import (
	"embed"
	"io/fs"
	"os"

	"torchwick/bridge/job"
	"torchwick/yarn/stage"
)

// These files are embedded here, and not in package shim, because that package is part of the driver, which the
// gateway's code must not import.
//
//go:embed shim/shim.py shim/torchwick_files.py shim/torchwick_session.py shim/*.properties
var embedded embed.FS

// shimFiles holds what runs inside Spark: the Python programs and their logging configuration.
var shimFiles, _ = fs.Sub(embedded, "shim")

// NewStage makes a run's stage, with this build's shim in it.
func NewStage(plan *job.Plan, bundle *stage.Bundle) (*stage.Stage, error) {
	return stage.New(plan, bundle, shimFiles)
}

// OpenStage takes over a stage that NewStage has made in another process.
func OpenStage(dir string) (*stage.Stage, error) { return stage.Open(dir) }

// WriteShim writes the shim's files into a folder, for a user's session to load.
func WriteShim(dir string) error { return os.CopyFS(dir, shimFiles) }
