// Package stage writes the folder of files that spark-submit is given: torchwick itself, the shim, the user's code and
// the plan. A run's stage is a temporary folder, and a package is a stage that is kept.
package stage

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"torchwick/bridge/job"
	"torchwick/yarn/cache"
)

// The files of a stage. shim.py knows these names too.
const (
	BinaryFile     = "torchwick-bin"
	BundleFile     = "torchwick-code.tar.gz"
	PlanFile       = "torchwick-plan.json"
	ShimFile       = "shim.py"
	FileServerFile = "torchwick_files.py"
	LoggingFile    = "log4j2.properties"
	OldLoggingFile = "log4j.properties"
	DiscoveryFile  = "torchwick-discover.sh"
	// gatewayFile is a copy of this program, for when --linux-binary gives the nodes a different one.
	gatewayFile = "torchwick-gateway"
)

// The modes of a stage's files, unless it is shared.
const (
	Data       fs.FileMode = 0o600
	Executable fs.FileMode = 0o700
)

// Stage is a folder with the files that spark-submit is given.
type Stage struct {
	Dir       string
	Locations Locations
	// shared gives the group and others the owner's permissions, less the umask, so that they can run a package.
	shared bool
	// lock tells later submits that a temporary stage is still in use.
	lock *os.File
}

// Locations says where spark-submit finds the large files, such as in the upload cache. An empty field means that the
// file comes from the stage, or is not shipped.
type Locations struct{ Binary, Jars, Environment string }

// Path is the path of a file in the stage.
func (s *Stage) Path(name string) string { return filepath.Join(s.Dir, name) }

// fill writes all that the nodes need except the environment and the plan, and records the code's hash in the plan.
func (s *Stage) fill(plan *job.Plan, bundle *Bundle, shim fs.FS) error {
	openBinary := openOwnBinary
	if plan.Spark.LinuxBinary != "" {
		openBinary = func() (*os.File, error) { return os.Open(plan.Spark.LinuxBinary) }
	}
	packCode := func(w io.Writer) (err error) {
		plan.Code.Hash, err = bundle.Write(w)
		return err
	}
	return errors.Join(
		s.copyBinary(BinaryFile, openBinary),
		s.CopyFrom(shim, ShimFile, FileServerFile, LoggingFile, OldLoggingFile),
		s.writeDiscovery(plan),
		s.write(BundleFile, Data, packCode),
	)
}

// CopyFrom copies files into the stage.
func (s *Stage) CopyFrom(source fs.FS, names ...string) error {
	for _, name := range names {
		content, err := fs.ReadFile(source, name)
		if err != nil {
			return err
		}
		err = s.WriteText(name, Data, string(content))
		if err != nil {
			return err
		}
	}
	return nil
}

// NeedsDiscovery reports whether executors must run a script to find their devices. Only those on YARN must: a
// standalone worker assigns the devices itself, and in local mode the agents choose them.
func NeedsDiscovery(plan *job.Plan) bool { return plan.Work.Devices > 0 && plan.Spark.IsYARN() }

func (s *Stage) writeDiscovery(plan *job.Plan) error {
	if !NeedsDiscovery(plan) {
		return nil
	}
	script := fmt.Sprintf("#!/bin/sh\nexec ./%s discover %s %d\n", BinaryFile, plan.Work.Device, plan.Work.Devices)
	return s.WriteText(DiscoveryFile, Executable, script)
}

// EnvironmentItem describes the plan's Python environment as one archive.
func EnvironmentItem(plan *job.Plan) (cache.Item, error) {
	path := plan.Work.Environment
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return cache.Tree(path, "python-env.tar", false)
	}
	// Spark and YARN tell how to unpack a file by its name.
	if strings.HasSuffix(strings.ToLower(path), ".tar") {
		return cache.File(path, "python-env.tar")
	}
	return cache.File(path, "python-env.tar.gz")
}

// PackEnvironment puts the plan's Python environment into the stage, unless it is cached already or used in place.
func (s *Stage) PackEnvironment(plan *job.Plan) error {
	if plan.Work.Environment == "" || s.Locations.Environment != "" || plan.Work.EnvironmentInPlace {
		return nil
	}
	item, err := EnvironmentItem(plan)
	if err != nil {
		return err
	}
	s.Locations.Environment = s.Path(item.Name)
	return s.write(item.Name, Data, item.Write)
}

// Binary is the stage's copy of this program.
func (s *Stage) Binary() string {
	_, err := exec.LookPath(s.Path(gatewayFile))
	if err == nil {
		return s.Path(gatewayFile)
	}
	return s.Path(BinaryFile)
}

// WritePlan writes the plan, and replaces one that was written before.
func (s *Stage) WritePlan(plan *job.Plan) error {
	err := os.Remove(s.Path(PlanFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.WriteJSON(PlanFile, plan)
}

// Plan reads the stage's plan.
func (s *Stage) Plan() (*job.Plan, error) { return ReadPlan(s.Path(PlanFile)) }

// WriteJSON adds a file that holds a value as JSON.
func (s *Stage) WriteJSON(name string, value any) error {
	return s.write(name, Data, func(w io.Writer) error { return json.NewEncoder(w).Encode(value) })
}

// WriteText adds a file.
func (s *Stage) WriteText(name string, mode fs.FileMode, text string) error {
	return s.write(name, mode, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

func (s *Stage) copyBinary(name string, open func() (*os.File, error)) error {
	return s.write(name, Executable, func(w io.Writer) error {
		source, err := open()
		if err != nil {
			return err
		}
		defer source.Close()
		_, err = io.Copy(w, source)
		return err
	})
}

// write creates a file with its final mode, so that a private one is never readable by others.
func (s *Stage) write(name string, mode fs.FileMode, fill func(io.Writer) error) error {
	if s.shared {
		mode |= mode>>3 | mode>>6
	}
	file, err := os.OpenFile(s.Path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

// ReadPlan reads the file in which submit hands a plan on.
func ReadPlan(path string) (*job.Plan, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// Spark puts the bundle beside the plan, wherever the driver runs.
	plan := job.Plan{Code: job.Code{Bundle: filepath.Join(filepath.Dir(path), BundleFile)}}
	return &plan, json.Unmarshal(data, &plan)
}
