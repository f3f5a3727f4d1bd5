//go:build full

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"torchwick/bridge/api"
	"torchwick/yarn/doctor"
)

// closedWebPort is the flag with which the ResourceManager's web server cannot be reached, as behind a firewall.
const closedWebPort = "--conf spark.hadoop.yarn.resourcemanager.webapp.address=127.0.0.1:1"

// silenceSpark has the site's spark-env.sh keep spark-submit from printing anything about its application. What
// torchwick then knows of it can only have come from the ResourceManager.
func (s *sandbox) silenceSpark() {
	// Spark would replace a configuration that has no appender with its own.
	shims := s.read(filepath.Join(root, "yarn", "shim", "log4j2.properties"))
	s.write("../conf/quiet.properties", strings.Replace(shims, "rootLogger.level = info", "rootLogger.level = off", 1))
	quiet := filepath.Join(s.top, "conf", "quiet.properties")
	s.write("../conf/spark-env.sh", `SPARK_SUBMIT_OPTS="$SPARK_SUBMIT_OPTS -Dlog4j2.configurationFile=`+quiet+`"`)
}

func TestLongYARNsMemoryKillOfTheDriverNamesTheSetting(t *testing.T) {
	s := clusterSandbox(t)
	const tooLittle = "--conf spark.driver.memory=480m --conf spark.driver.memoryOverhead=16m"
	// The heap alone then fills the container.
	const fullHeap = "spark.driver.defaultJavaOptions=-Xms480m -XX:+AlwaysPreTouch"
	for _, way := range []string{closedWebPort, ""} {
		if way == "" {
			s.silenceSpark()
		}
		c := s.submitWaiter(s.onYARN("cluster"), tooLittle, []string{"--conf", fullHeap}, way).exits(3)
		failure := s.status().Failure
		const killed = `^YARN killed the driver.* for exceeding its memory \(.* of 512 MB physical memory\)$`
		s.Regexp(killed, failure.Message)
		s.Contains(failure.Remedy, "--conf spark.driver.memoryOverhead=2g")
		s.Contains(c.lastScreen(), failure.Message)
	}
	s.Contains(findings(s.doctor(0, "--master yarn", closedWebPort), "warning", "resourcemanager"), "refused")
}

func TestLongAnApplicationIsFollowedWithoutSparkSubmit(t *testing.T) {
	s := clusterSandbox(t)
	s.silenceSpark()
	c := s.submitWaiter(s.onYARN("cluster")).await("[rank 0] waiting")
	id := s.status().ApplicationID
	s.NotContains(s.sparkLog(), id)
	for pid, commandLine := range s.processes() {
		if strings.Contains(commandLine, "deploy.SparkSubmit") {
			s.signal(pid, syscall.SIGKILL)
		}
	}
	s.askYARN(http.MethodPut, "apps/"+id+"/state", map[string]string{"state": "KILLED"}, nil)
	c.exits(143)
	s.Equal(api.Killed, s.status().State)
}

// addProperties adds settings, given as key=value, to one of Hadoop's files.
func (s *sandbox) addProperties(file string, settings ...string) {
	content, err := os.ReadFile(file)
	if err != nil {
		content = []byte("<configuration></configuration>")
	}
	properties := ""
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		properties += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>\n", key, value)
	}
	const end = "</configuration>"
	s.NoError(os.WriteFile(file, []byte(strings.Replace(string(content), end, properties+end, 1)), 0o600))
}

// protectWebServer starts the ResourceManager again, with HTTPS only and Kerberos. It returns its certificate's file.
func (s *sandbox) protectWebServer(c cluster) string {
	keys := c.path("keys.p12")
	certificate := c.path("certificate")
	s.keytool("-genkeypair -keyalg RSA -dname CN=localhost -ext SAN=ip:127.0.0.1 -keystore", keys)
	s.keytool("-exportcert -keystore", keys, "-file", certificate)
	s.addProperties(c.path("conf", "ssl-server.xml"),
		"ssl.server.keystore.location="+keys, "ssl.server.keystore.password=secret")
	s.addProperties(c.path("conf", "yarn-site.xml"),
		"yarn.http.policy=HTTPS_ONLY",
		"yarn.resourcemanager.webapp.https.address=${yarn.resourcemanager.webapp.address}",
		"hadoop.http.filter.initializers=org.apache.hadoop.security.AuthenticationFilterInitializer",
		"hadoop.http.authentication.type=kerberos",
		"hadoop.http.authentication.kerberos.principal=HTTP/localhost@DEV.TEST",
		"hadoop.http.authentication.kerberos.keytab="+c.path("kdc", "hadoop.keytab"),
	)
	s.killDaemonOf(c, "resourcemanager")
	c.run(s.t, "start", "resourcemanager")
	return certificate
}

func (s *sandbox) keytool(args ...any) {
	keytool := filepath.Join(os.Getenv("JAVA_HOME"), "bin", "keytool")
	s.exec(words([]string{keytool}, words(args...), "-storepass secret -noprompt")...).exits(0)
}

func TestLongAResourceManagerBehindKerberosAndHTTPS(t *testing.T) {
	secure := secureCluster(t)
	s := secureSandbox(t, secure)
	certificate := s.protectWebServer(secure)
	check := func(severity doctor.Severity, text string) bool {
		return strings.Contains(findings(s.doctor(0, "--master yarn"), severity, "resourcemanager"), text)
	}
	s.poll("the web server", func() bool { return check("warning", "unknown authority") })
	client := secure.path("conf", "ssl-client.xml")
	// JKS is read even without its password.
	for format, password := range map[string]string{"PKCS12": "secret", "JKS": "not-given-out"} {
		store := secure.path("trusted." + format)
		s.keytool("-importcert -file", certificate, "-keystore", store, "-storetype", format)
		s.addProperties(client, "ssl.client.truststore.location="+store, "ssl.client.truststore.password="+password)
		s.poll("trust through "+format, func() bool { return check("ok", "https://") })
	}

	// With no NodeManager, an application stays queued. With no ticket, Hadoop's own client could not kill it.
	s.killDaemonOf(secure, "nodemanager1")
	s.silenceSpark()
	s.setenv("KRB5CCNAME=" + filepath.Join(s.top, "none"))
	login := words("--principal ada@DEV.TEST --keytab", secure.path("kdc", "ada.keytab"))
	c := s.submitWaiter(login, s.onYARN("cluster")).await("queued in YARN")
	id := applicationID.FindString(c.output())
	s.signal(c.process.Process.Pid, syscall.SIGINT)
	c.exits(130)
	s.NotContains(c.output(), "did not confirm")
	s.Contains(secure.run(t, "yarn", "-status", id), "Final-State : KILLED")
	s.Regexp(`USER=ada\S*\s.*OPERATION=Kill Application Request`, s.read(secure.path("logs", "resourcemanager.log")))
}
