package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torchwick/bridge/catalog"
	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/jobfile"
	"torchwick/bridge/runstore"
	"torchwick/bridge/store/locate"
	"torchwick/yarn"
	"torchwick/yarn/submit"
)

// jobFlags is the flags with which every command names its job.
type jobFlags struct {
	file string
	json bool
	// overrides is in the order of the command line, so that the last one wins.
	overrides []override
	// spark and fileServer are set by read. close ends the latter.
	spark      yarn.Installation
	fileServer *yarn.FileServer
}

type override struct{ flag, key, text string }

// everyCommandsFlags names those of jobfile.Flags that locate a job. The others matter only to commands that start one.
var everyCommandsFlags = []string{"name", "store", "master", "spark-submit", "proxy-user", "principal", "keytab"}

func newJobFlags(flags *pflag.FlagSet) *jobFlags {
	job := &jobFlags{}
	flags.StringVarP(&job.file, "file", "f", "", "the job `file`")
	flags.BoolVar(&job.json, "json", false,
		"print one JSON document on standard output, and all else on standard error")
	job.addKeyFlags(flags, true)
	job.addPairFlag(flags, "set", "", "set any key of the job file, as `key=value`")
	return job
}

// addJobFlags adds the flags that describe a job, for the commands that start or package one.
func (j *jobFlags) addJobFlags(flags *pflag.FlagSet) {
	j.addKeyFlags(flags, false)
	j.addPairFlag(flags, "conf", "spark.conf.", "a Spark setting, as `key=value`")
	j.addPairFlag(flags, "env", "env.", "an environment variable for the ranks, as `NAME=value`")
}

func (j *jobFlags) addKeyFlags(flags *pflag.FlagSet, common bool) {
	for _, flag := range jobfile.Flags {
		if slices.Contains(everyCommandsFlags, flag.Name) == common {
			flags.Func(flag.Name, flag.Usage, func(text string) error {
				j.overrides = append(j.overrides, override{"--" + flag.Name, flag.Key, text})
				return nil
			})
		}
	}
}

func (j *jobFlags) addPairFlag(flags *pflag.FlagSet, name, prefix, usage string) {
	flags.Func(name, usage, func(pair string) error {
		key, text, found := strings.Cut(pair, "=")
		if !found || key == "" {
			return errors.New("write it as key=value")
		}
		j.overrides = append(j.overrides, override{"--" + name, prefix + key, text})
		return nil
	})
}

// read gathers the file, the flags and the gateway's own defaults.
func (j *jobFlags) read() (*jobfile.Settings, jobfile.Site, yarn.Installation, error) {
	settings, settingsErr := j.readSettings()
	site, err := j.findSite(settings)
	return settings, site, j.spark, errors.Join(settingsErr, err)
}

func (j *jobFlags) readSettings() (*jobfile.Settings, error) {
	cwd, cwdErr := os.Getwd()
	settings := jobfile.New(cwd)
	problems := []error{cwdErr}
	if j.file != "" {
		problems = append(problems, settings.ReadFile(j.file))
	}
	for _, o := range j.overrides {
		problems = append(problems, settings.Set(o.flag, o.key, o.text))
	}
	return settings, errors.Join(problems...)
}

func (j *jobFlags) findSite(settings *jobfile.Settings) (site jobfile.Site, err error) {
	j.spark, err = yarn.FindInstallation(settings.SparkSubmit())
	site = jobfile.Site{Cluster: j.spark, CPUs: runtime.GOMAXPROCS(0)}
	j.fileServer = reachHadoop(j.spark, settings.Spark(site))
	return site, err
}

// reachHadoop gives this process the user's login, and Hadoop's own client for when it needs that.
func reachHadoop(spark yarn.Installation, settings job.Spark) *yarn.FileServer {
	files := &yarn.FileServer{Spark: spark, Settings: settings}
	login := &hadoop.Login{Principal: settings.Principal, Keytab: settings.Keytab, ProxyUser: settings.ProxyUser}
	locate.Use(locate.Means{Login: login, JVM: files.Socket})
	return files
}

func (j *jobFlags) close() {
	if j.fileServer != nil {
		j.fileServer.Close()
	}
}

// withCatalog opens the store that the flags name while use runs, and adds a remedy to the store's errors.
func (j *jobFlags) withCatalog(ctx context.Context, use func(*catalog.Catalog) error) error {
	settings, site, _, err := j.read()
	if err != nil {
		return err
	}
	return useCatalog(ctx, settings, site, use)
}

// useCatalog is withCatalog for a command that has read the settings already.
func useCatalog(
	ctx context.Context, settings *jobfile.Settings, site jobfile.Site, use func(*catalog.Catalog) error,
) error {
	location, name, err := settings.Target(site)
	if err != nil {
		return err
	}
	store := locate.Open(location)
	defer store.Close()
	opening, cancel := submit.WithStoreTimeout(ctx, location)
	defer cancel()
	c, err := catalog.Open(opening, store, name)
	if err == nil {
		err = use(c)
	}
	if errors.As(err, new(exitCode)) {
		return err
	}
	return submit.StoreFailure(location, err)
}

// runAction is the action of a command that takes an optional run's id, and otherwise means the job's newest run.
func (j *jobFlags) runAction(act func(context.Context, runstore.Run) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		id := catalog.Latest
		if len(args) > 0 {
			id = args[0]
		}
		return j.withCatalog(command.Context(), func(c *catalog.Catalog) error {
			run, err := c.Run(command.Context(), id)
			if err != nil {
				return err
			}
			return act(command.Context(), run)
		})
	}
}
