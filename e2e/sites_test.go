//go:build full

package e2e

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
)

// siteSandbox has a small cluster of its own with these flags, and chain.py's job for two hours.
func siteSandbox(t *testing.T, flags string) (*sandbox, cluster) {
	site := ownCluster(t, flags)
	s := sparkSandbox(t)
	s.useCluster(site)
	s.chainJob(0, 1)
	return s, site
}

// trainsTwoWindows runs on YARN, with the data and the store in a folder. It returns the run's status as it trains.
func (s *sandbox) trainsTwoWindows(site cluster, folder string) api.Status {
	s.store = folder + "/models"
	site.run(s.t, "dfs", "-put", filepath.Join(s.top, "clicks"), folder+"/clicks")
	s.plan("01", `{"pause": true}`)
	c := s.hourly(s.onYARN("cluster"), "--to @1 --set data.path="+folder+"/clicks/dt={date}/hour={hour}")
	c.await("01 starts warm with 10 rows")
	status := s.status()
	s.open()
	c.gives(0, "published published")
	s.Equal("00 01", s.lineage("published"))
	s.Contains(site.run(s.t, "dfs", "-cat", s.store+"/chain/published/2/lineage"), "00 01")
	s.run("checkpoints", "verify")
	return status
}

func TestLongAnHDFSRouter(t *testing.T) {
	s, site := siteSandbox(t, "--router")
	site.run(t, "dfs", "-mkdir", "-p", "/real/ml")
	site.run(t, "routeradmin", "-add", "/teams/ml", "plain", "/real/ml")
	s.poll("the mount point", func() bool {
		_, err := site.command(nil, "dfs", "-touchz", "hdfs://routed/teams/ml/probe")
		return err == nil
	})
	status := s.trainsTwoWindows(site, "hdfs://routed/teams/ml")
	s.Equal(job.RouteDirect, status.Executors[0].Route, status.Executors[0].RouteReason)
	s.Contains(site.run(t, "dfs", "-cat", "/real/ml/models/chain/published/2/lineage"), "00 01")
}

func TestLongViewFSAsTheDefaultUnderKerberos(t *testing.T) {
	s, site := siteSandbox(t, "--secure")
	const link = "fs.viewfs.mounttable.all.link."
	_, rest, _ := strings.Cut(s.read(site.path("conf", "core-site.xml")), "hdfs://")
	authority, _, _ := strings.Cut(rest, "<")
	s.addProperties(site.path("conf", "core-site.xml"), "fs.defaultFS=viewfs://all/",
		link+"/user=hdfs://"+authority+"/user", link+"/teams/ml=hdfs://"+authority+"/user/ada")
	status := s.trainsTwoWindows(site, "viewfs:///teams/ml")
	s.Equal("native", status.Driver.Route)
	s.Equal(job.RouteDirect, status.Executors[0].Route, status.Executors[0].RouteReason)
}

func TestLongAnEncryptionZone(t *testing.T) {
	s, site := siteSandbox(t, "--secure --kms")
	const zone = "/user/ada/zone"
	site.run(t, "key", "create", "models")
	site.run(t, "dfs", "-mkdir", zone)
	site.run(t, "crypto", "-createZone", "-keyName", "models", "-path", zone)
	status := s.trainsTwoWindows(site, "hdfs://"+zone)
	s.Equal("hadoop", status.Driver.Route)
	s.Equal(job.RouteDriver, status.Executors[0].Route)
	s.Contains(site.run(t, "crypto", "-getFileEncryptionInfo", "-path", zone+"/models/chain/published/2/lineage"),
		"keyName: models")
	s.Contains(findings(s.doctor(0, "-f job.yaml --master yarn"), "warning", "store route"), "encryption zones")
}

func TestLongAResourceManagersFailover(t *testing.T) {
	s, site := siteSandbox(t, "--rm-ha")
	s.store = "hdfs:///models"
	c := s.submit(s.onYARN("cluster"), s.slowTraining())
	status := c.awaitTraining(0)

	s.killDaemonOf(site, "resourcemanager")
	c.commitsAgain()
	site.run(t, "rmadmin", "-transitionToActive", "--forceactive", "resourcemanager2")
	// Only a ResourceManager that has taken the application over can replace an executor.
	s.signal(s.ancestor(status.Executors[0].PID, executorJVM), syscall.SIGKILL)
	c.awaitTraining(1)
	s.Contains(findings(s.doctor(0, "--master yarn"), "ok", "resourcemanager"), "answers")
	s.open()
	c.exits(0).resumedTogether(1, 1)
	s.Equal(1, s.status().Driver.Epoch)
	s.Contains(site.run(t, "yarn", "-status", status.ApplicationID), "Final-State : SUCCEEDED")
}
