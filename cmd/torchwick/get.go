package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"torchwick/bridge/api"
	"torchwick/bridge/catalog"
	"torchwick/bridge/checkpoint"
	"torchwick/bridge/format"
	"torchwick/bridge/human"
	"torchwick/bridge/pipeline"
	"torchwick/bridge/runstore"
	"torchwick/bridge/serving"
	"torchwick/bridge/store"
	"torchwick/bridge/store/locate"
)

type getFlags struct {
	*checkpointFlags
	only     []string
	follows  bool
	interval time.Duration
}

func newGet(common *checkpointFlags) *cobra.Command {
	f := &getFlags{checkpointFlags: common}
	command := &cobra.Command{
		Use:   "get REF DIR",
		Short: "Copy a checkpoint into a new or empty folder, and check it",
		Example: "  torchwick checkpoints get latest ./model -f job.yaml\n" +
			"  torchwick checkpoints get latest ./weights --only 'model.*' -f job.yaml\n" +
			"  torchwick checkpoints get published /srv/ctr --follow -f job.yaml",
		Args: cobra.ExactArgs(2),
		RunE: f.run,
	}
	flags := command.Flags()
	flags.StringArrayVar(&f.only, "only", nil, "only the files and tensors that match this `glob`; may be repeated")
	flags.BoolVar(&f.follows, "follow", false, "keep DIR/current at the published model until stopped")
	flags.DurationVar(&f.interval, "interval", time.Second/4, "the `time` between looks at the store, with --follow")
	return command
}

func (f *getFlags) run(command *cobra.Command, args []string) error {
	ctx := command.Context()
	err := checkpoint.CheckGlobs(f.only)
	switch {
	case err != nil:
		return api.Usagef("--only: %w", err)
	case f.follows:
		return f.follow(ctx, args[0], args[1])
	case command.Flags().Changed("interval"):
		return api.Usagef("--interval needs --follow")
	}
	return f.job.withCatalog(ctx, func(c *catalog.Catalog) error { return f.get(ctx, c, args[0], args[1]) })
}

func (f *getFlags) get(ctx context.Context, c *catalog.Catalog, ref, dir string) error {
	saved, err := c.Checkpoint(ctx, ref, f.executor)
	if err != nil {
		return err
	}
	signals := watchSignals(ctx)
	manifest, export, err := exportTo(signals.first, c.Store, saved, dir, f.only...)
	if checkpoint.IsNoMatch(err) {
		err = api.Usagef("--only: %w", err)
	}
	if err != nil {
		return signals.exit(err)
	}
	if manifest.Partial != nil {
		sayf("version %d has only what publish.include chose; the whole model is its checkpoint, %s",
			manifest.Version, manifest.ID)
	}
	if f.job.json {
		return printJSON(os.Stdout, export.Manifest)
	}
	sayf("checkpoint %s (step %d, %s) is in %s", saved.ID, manifest.Step, human.Bytes(export.Manifest.Bytes), dir)
	return nil
}

// exportTo copies a checkpoint into a folder, and returns the stored manifest beside what was copied.
func exportTo(
	ctx context.Context, from store.Store, saved format.Checkpoint, dir string, only ...string,
) (manifest *format.Manifest, export *checkpoint.Export, err error) {
	manifest, err = checkpoint.Read(ctx, from, saved)
	if err == nil {
		export, err = checkpoint.Exporter{Store: from, Only: only}.Export(ctx, manifest, dir)
	}
	if errors.Is(err, store.ErrDamaged) {
		err = &api.Failure{
			Kind:    api.FailDamaged,
			Message: err.Error(),
			Remedy:  "`torchwick checkpoints verify` finds the whole ones.",
		}
	}
	return manifest, export, err
}

// follow does not wait for the store to answer first, as other commands do, so that it can start during an outage.
func (f *getFlags) follow(ctx context.Context, ref, dir string) error {
	settings, site, _, err := f.job.read()
	if err != nil {
		return err
	}
	location, name, err := settings.Target(site)
	if err != nil {
		return err
	}
	job, ref := pipeline.SplitRef(runstore.Job{Store: locate.Open(location), Name: name}, ref)
	defer job.Store.Close()
	if ref != pipeline.Published {
		return api.Usagef("--follow follows the published model: give `published` or JOB:published, not %q", ref)
	} else if f.interval <= 0 {
		return api.Usagef("--interval must be more than 0, such as 5s")
	}
	report := func(event serving.Event) { sayEvent(event, location.URI(job.Name)) }
	if f.job.json {
		report = printEvent
	}
	signals := watchSignals(ctx)
	follower := serving.Follower{Job: job, Dir: dir, Only: f.only, Interval: f.interval, Report: report}
	return signals.exit(follower.Run(signals.first))
}

func printEvent(event serving.Event) {
	err := json.NewEncoder(os.Stdout).Encode(event)
	if err != nil {
		slog.Warn("cannot print an event", "error", err)
	}
}

func sayEvent(event serving.Event, job string) {
	switch {
	case event.Kind == serving.Swapped:
		sayf("version %d is current: %s (%s, with %s fetched in %.1f s)",
			event.Version, event.Path, human.Bytes(event.Bytes), human.Bytes(event.FetchedBytes), event.Seconds)
	case event.Kind == serving.Current:
		sayf("version %d is current already: %s", event.Version, event.Path)
	case event.Kind == serving.Waiting:
		sayf("%s has no published version: waiting for one", job)
	case event.Serving > 0:
		sayf("warning: %s; version %d stays current, and this is tried again", event.Error, event.Serving)
	default:
		sayf("warning: %s; this is tried again", event.Error)
	}
}
