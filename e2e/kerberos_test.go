//go:build full

package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
)

// secureCluster is a small Kerberized cluster of the test's own. env has settings for devcluster.
func secureCluster(t *testing.T, env ...string) cluster { return ownCluster(t, "--secure", env...) }

// secureSandbox has ada's ticket, and a store in her home folder.
func secureSandbox(t *testing.T, secure cluster) *sandbox {
	s := sparkSandbox(t)
	s.useCluster(secure)
	s.store = "hdfs:///user/ada/" + filepath.Base(t.Name())
	return s
}

// tokenLife leaves YARN the time to start a driver with the first token, on a slow machine too.
const tokenLife = 70 * time.Second

func TestKerberosWithPrivacy(t *testing.T) {
	shortTokens := fmt.Sprint("DEVCLUSTER_TOKEN_SECONDS=", tokenLife.Seconds())
	secure := ownCluster(t, "--secure --encrypted", "DEVCLUSTER_PROTECTION=privacy", shortTokens)
	s := secureSandbox(t, secure)
	s.outlivesTheFirstToken(secure)
	s.setenv("KRB5CCNAME=FILE:" + secure.path("kdc", "ada.ticket"))
	s.readsTheStoreAfterKinit(secure)
}

func TestLongKerberosAfterKinit(t *testing.T) {
	jvmLanes.enter(t)
	for _, protection := range []string{"authentication", "privacy"} {
		t.Run(protection, func(t *testing.T) {
			secure := secureCluster(t, "DEVCLUSTER_PROTECTION="+protection)
			secureSandbox(t, secure).runsEveryCommandAfterKinit(secure)
		})
	}
}

func (s *sandbox) outlivesTheFirstToken(secure cluster) {
	s.setenv("KRB5CCNAME=" + filepath.Join(s.top, "none"))
	login := words("--principal ada@DEV.TEST --keytab", secure.path("kdc", "ada.keytab"))
	c := s.sdkScript(words(login, s.onYARN("cluster")), `
print("starts", os.environ["TORCHWICK_START"])
step = 0
while not os.path.exists(os.environ["E2E_SANDBOX"] + "/gate"):
    step += 1
    with torchwick.checkpoint(step=step) as folder:
        (folder / "step").write_text(str(step))
    time.sleep(3)
`).await("torchwick: application ")
	submitted := time.Now()
	c.await("committed checkpoint")
	s.goesDirectly(login...)

	var keytabs []string
	s.NoError(filepath.WalkDir(secure.path(), func(path string, _ fs.DirEntry, _ error) error {
		if strings.Contains(path, "/container_") && strings.Contains(filepath.Base(path), "keytab") {
			keytabs = append(keytabs, path)
		}
		return nil
	}))
	s.Len(keytabs, 1)
	s.Contains(keytabs[0], "_000001/", "only the driver's container has it")

	c.until("the first token's end", func() bool { return time.Since(submitted) > tokenLife })
	// A connection that is open would go on without any token.
	s.killDaemonOf(secure, "namenode")
	secure.run(s.t, "up")
	c.commitsAgain()
	// While the NameNode was down the agent may have turned to the driver, but not for good.
	c.until("the direct route", func() bool { return s.status(login...).Executors[0].Route == job.RouteDirect })
	c.commitsAgain()
	s.goesDirectly(login...)
	s.open()
	c.exits(0)
	status := s.status(login...)
	s.Zero(status.Restarts)
	s.run(append(login, "checkpoints", "get", "latest", "got")...)
	last := status.Checkpoints[len(status.Checkpoints)-1]
	s.Equal(fmt.Sprint(last.Step), s.read(filepath.Join(s.dir, "got", "step")))
}

func (s *sandbox) runsEveryCommandAfterKinit(secure cluster) {
	// The store and the cache are those of ada, whom auth_to_local makes of this principal.
	s.setenv("KRB5CCNAME=" + filepath.Join(s.top, "ticket"))
	s.kinit(secure, "capitals", "ADA")
	s.chainJob(0, 1)
	secure.run(s.t, "dfs", "-put", filepath.Join(s.top, "clicks"), "/user/ada/clicks")
	s.plan("01", `{"pause": true}`)
	c := s.hourly(s.onYARN("cluster"), "--to @1 --set data.path=hdfs:///user/ada/clicks/dt={date}/hour={hour}")
	c.await("01 starts warm with 10 rows")
	s.goesDirectly()
	s.run("kill")
	s.Equal(api.Killed, c.gives(143, "published failed").State)

	restore := s.withoutSpark()
	s.run("checkpoints", "publish", "2026-03-01T00")
	s.Equal("00", s.lineage("published"))
	restore()
	s.servesAgainAfterKinit(secure)
	s.readsTheStoreAfterKinit(secure)
}

func (s *sandbox) kinit(secure cluster, keytab, principal string) {
	s.exec("kinit", "-kt", secure.path("kdc", keytab+".keytab"), principal).exits(0)
}

// servesAgainAfterKinit has `serve` connect anew while there is no ticket.
func (s *sandbox) servesAgainAfterKinit(secure cluster) {
	c, address := s.serve()
	defer func() { s.signal(c.process.Process.Pid, syscall.SIGTERM) }()
	says := func(text string) func() bool {
		return func() bool {
			_, page := s.get(address + "api/jobs")
			return strings.Contains(page, text)
		}
	}
	s.poll("the job", says("chain"))
	s.exec("kdestroy").exits(0)
	s.killDaemonOf(secure, "namenode")
	secure.run(s.t, "up")
	s.poll("the missing ticket", says("there is no ticket"))
	s.kinit(secure, "capitals", "ADA")
	s.poll("the job again", func() bool { return says("chain")() && !says("there is no ticket")() })
	// The new NameNode lists files before the DataNodes have told it where their blocks are.
	secure.run(s.t, "dfsadmin", "-safemode", "wait")
}

// goesDirectly checks the way to the store that a live run has taken.
func (s *sandbox) goesDirectly(login ...string) {
	status := s.status(login...)
	s.Equal("native", status.Driver.Route, status.Driver.RouteReason)
	s.Equal(job.RouteDirect, status.Executors[0].Route, status.Executors[0].RouteReason)
}

// readsTheStoreAfterKinit uses the gateway's commands on a run that has ended, and then lets the ticket lapse.
func (s *sandbox) readsTheStoreAfterKinit(secure cluster) {
	restore := s.withoutSpark()
	s.run("runs").says(string(s.status().State))
	s.run("logs").says("starts cold")
	s.run("checkpoints", "verify")
	s.run("cache", "ls").says("torchwick-bin")
	restore()

	s.setenv("KRB5CCNAME=" + filepath.Join(s.top, "brief"))
	s.start("runs").exits(3).says("there is no ticket", "Run kinit")
	s.exec("kinit", "-l", "2s", "-kt", secure.path("kdc", "ada.keytab"), "ada").exits(0)
	time.Sleep(3 * time.Second)
	s.start("runs").exits(3).says("the Kerberos ticket of ada expired at")
}
