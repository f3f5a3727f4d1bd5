package yarn

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"torchwick/bridge/job"
	"torchwick/yarn/resourcemanager"
)

// Cluster is YARN, as one user reaches it from the gateway.
type Cluster struct {
	spark    Installation
	settings job.Spark
}

// YARN returns the cluster that these settings submit to.
func (spark Installation) YARN(settings job.Spark) Cluster {
	return Cluster{spark: spark, settings: settings}
}

// ResourceManager makes a client of the cluster's REST API.
func (c Cluster) ResourceManager() (*resourcemanager.Client, error) {
	// With Kerberos, an application belongs to the login's user even if the web server asks for no ticket.
	identity := c.spark.identity(c.settings, false)
	user, err := identity.User()
	if err != nil {
		return nil, err
	}
	return resourcemanager.New(identity.Settings, identity.Login, user)
}

// killTimeout covers each of the two ways to kill an application.
const killTimeout = 30 * time.Second

// Kill has YARN kill an application, and waits until it has.
func (c Cluster) Kill(ctx context.Context, id string) error {
	webErr := c.killByREST(ctx, id)
	if webErr == nil {
		return nil
	}
	err := c.killWithHadoopsClient(ctx, id)
	if err != nil {
		const text = "YARN did not confirm the end of %s, on its web port (%w) or to Hadoop's client (%w): " +
			"run `yarn application -kill %[1]s`"
		return fmt.Errorf(text, id, webErr, err)
	}
	return nil
}

func (c Cluster) killByREST(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	manager, err := c.ResourceManager()
	if err != nil {
		return err
	}
	err = manager.Kill(ctx, id)
	if errors.Is(err, resourcemanager.ErrNotFound) {
		return nil
	}
	return err
}

// killWithHadoopsClient needs a JVM, but waits out a failover, and can use every kind of ticket cache.
func (c Cluster) killWithHadoopsClient(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	argv := []string{"yarn", "application", "-kill", id}
	env := os.Environ()
	sparkClass := filepath.Join(c.spark.home, "bin", "spark-class")
	if c.spark.home != "" && found(sparkClass) {
		argv = append([]string{sparkClass, "org.apache.hadoop.yarn.client.cli.ApplicationCLI"}, argv[1:]...)
		// This goes around the site's wrapper, so it needs what that sets.
		for _, name := range []string{"SPARK_HOME", "SPARK_CONF_DIR", "JAVA_HOME"} {
			env = append(env, name+"="+c.spark.env[name])
		}
	}
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Env = env
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	if strings.Contains(string(output), "doesn't exist in RM") {
		return nil
	}
	return err
}
