package main

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"torchwick/bridge/jobfile"
	"torchwick/bridge/store/locate"
	"torchwick/yarn"
)

// newSession has the commands behind torchwick.spark, which users never run. Those that talk to the PySpark program do
// so on a socket that is their standard input.
func newSession(job *jobFlags) *cobra.Command {
	command := &cobra.Command{Use: "session", Hidden: true, RunE: showHelp}
	command.AddCommand(
		&cobra.Command{
			Use: "shim DIR", Args: cobra.ExactArgs(1),
			RunE: func(_ *cobra.Command, args []string) error { return yarn.WriteShim(args[0]) },
		},
		&cobra.Command{Use: "fit", Args: cobra.NoArgs, RunE: job.sessionAction(fit)},
		&cobra.Command{Use: "find", Args: cobra.NoArgs, RunE: job.sessionAction(findModel)},
		&cobra.Command{Use: "fetch DIR", Args: cobra.ExactArgs(1), RunE: fetchModel},
	)
	for _, one := range command.Commands() {
		one.Hidden = true
	}
	return command
}

// sessionJob is the job that a PySpark program has described.
type sessionJob struct {
	flags    *jobFlags
	session  *yarn.Session
	settings *jobfile.Settings
	site     jobfile.Site
	// ignored holds the job's keys that a running session has no use for.
	ignored []string
}

// keywordOrigin is where an error says that a value comes from.
const keywordOrigin = "a keyword"

// sessionAction sends the program the action's answer, or its error.
func (j *jobFlags) sessionAction(
	act func(context.Context, sessionJob) (any, error),
) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		connection, err := net.FileConn(os.Stdin)
		if err != nil {
			return err
		}
		session, err := yarn.ConnectSession(connection)
		if err != nil {
			return err
		}
		var answer any
		job, err := j.readSession(session)
		if err == nil {
			answer, err = act(command.Context(), job)
		}
		if err != nil {
			answer = map[string]any{"error": strings.TrimSpace(err.Error()), "exit_code": exitCodeOf(err)}
		}
		return session.Answer(answer)
	}
}

func (j *jobFlags) readSession(session *yarn.Session) (sessionJob, error) {
	hello := session.Hello
	j.file = hello.JobFile
	for _, pair := range hello.Keys {
		j.overrides = append(j.overrides, override{keywordOrigin, pair[0], pair[1]})
	}
	settings, err := j.readSettings()
	job := sessionJob{flags: j, session: session, settings: settings}
	if hello.Running != nil {
		job.ignored = settings.DropApplicationKeys()
	}
	for _, pair := range hello.Defaults {
		// The default for the ranks' Python would contradict an environment that the job ships.
		if pair[0] != "python.interpreter" || !settings.Has("python.env") {
			err = errors.Join(err, settings.SetDefault("the session", pair[0], pair[1]))
		}
	}
	if hello.Running == nil {
		var siteErr error
		job.site, siteErr = j.findSite(settings)
		return job, errors.Join(err, siteErr)
	}
	j.spark = hello.Running.Installation()
	job.site = jobfile.Site{Cluster: j.spark, CPUs: hello.Running.CPUs}
	// Like a driver, this process acts with the application's tokens. In cluster mode there is no ticket.
	locate.Use(locate.Means{JVM: func(context.Context) (string, error) { return hello.Running.Files, nil }})
	return job, err
}
