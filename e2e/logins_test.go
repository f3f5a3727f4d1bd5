//go:build full

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	hadoopconf "torchwick/bridge/hadoop"
	"torchwick/bridge/job"
	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
	"torchwick/bridge/store/hdfs"
	"torchwick/bridge/store/jvm"
	"torchwick/bridge/store/locate"
	"torchwick/bridge/store/storetest"
	"torchwick/yarn"
)

// These tests set the process's own environment, so they take no lane.

// useInProcess gives this process the environment that `devcluster env` prints, until the test ends.
func (c cluster) useInProcess(t *testing.T) {
	s := newSandbox(t)
	s.env = os.Environ()
	for _, entry := range s.clusterEnv(c) {
		name, value, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "KRB5") || strings.HasSuffix(name, "_CONF_DIR") || name == "JAVA_TOOL_OPTIONS" {
			t.Setenv(name, value)
		}
	}
}

func TestLongEveryLoginWithEveryProtection(t *testing.T) {
	for name, cluster := range map[string]struct{ flags, protection string }{
		"authentication": {"--secure", "authentication"},
		"integrity":      {"--secure", "integrity"},
		"privacy":        {"--secure", "privacy"},
		"encrypted":      {"--secure --encrypted", "privacy"},
	} {
		t.Run(name, func(t *testing.T) {
			secure := startCluster(t, cluster.flags, "DEVCLUSTER_PROTECTION="+cluster.protection)
			secure.useInProcess(t)
			secure.run(t, "dfs", "-chmod", "777", "/user/ada")
			tryEveryLogin(t, secure)
		})
	}
}

func tryEveryLogin(t *testing.T, secure cluster) {
	spark, err := yarn.FindInstallation("")
	require.NoError(t, err)
	files := &yarn.FileServer{Spark: spark}
	defer files.Close()
	capitals := &hadoopconf.Login{Principal: "ADA", Keytab: secure.path("kdc", "capitals.keytab")}
	open := func(t *testing.T, credentials hdfs.Credentials) store.Store {
		identity := locate.Identity{}
		if credentials.Login != nil {
			identity.Login = *credentials.Login
		}
		location, err := locate.Resolve("hdfs:///user/ada/"+rand.Text(), "", identity)
		require.NoError(t, err)
		return hdfs.Open(location, credentials)
	}
	for name, credentials := range map[string]hdfs.Credentials{
		"ticket":     {Login: &hadoopconf.Login{}},
		"keytab":     {Login: capitals},
		"proxy user": {Login: &hadoopconf.Login{ProxyUser: "bob"}},
		"token":      {Tokens: jvm.Locator(files.Socket).Token},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T) store.Store { return open(t, credentials) })
			agreesWithHadoopsClient(t, open(t, credentials), files.Socket)
		})
	}

	forged := func(context.Context, string) (protocol.DelegationToken, error) {
		token, err := jvm.Locator(files.Socket).Token(t.Context(), open(t, hdfs.Credentials{}).Location().HDFS.System())
		token.Password = []byte("guessed")
		return token, err
	}
	require.ErrorContains(t, open(t, hdfs.Credentials{Tokens: forged}).MkdirRoot(t.Context()), "refuses the login")
	stranger := open(t, hdfs.Credentials{Login: &hadoopconf.Login{ProxyUser: "eve"}})
	require.ErrorContains(t, stranger.MkdirRoot(t.Context()), "not allowed to impersonate eve")
}

// agreesWithHadoopsClient has the native client write a file in pieces, and Hadoop's read it.
func agreesWithHadoopsClient(t *testing.T, native store.Store, hadoopsClient jvm.Locator) {
	defer native.Close()
	content := make([]byte, 3<<20+17)
	_, _ = rand.Read(content)
	require.NoError(t, native.MkdirRoot(t.Context()))
	require.NoError(t, native.Create(t.Context(), "file", bytes.NewReader(content[:1<<20]), store.Inherited))
	require.NoError(t, native.Create(t.Context(), "rest", bytes.NewReader(content[1<<20:]), store.Inherited))
	require.NoError(t, native.(store.Joiner).Join(t.Context(), "file", []string{"rest"}))
	other := jvm.Open(native.Location(), hadoopsClient)
	entry, err := other.Stat(t.Context(), "file")
	require.NoError(t, err)
	require.Equal(t, native.Location().User, entry.Owner)
	file, err := other.Open(t.Context(), "file")
	require.NoError(t, err)
	defer file.Close()
	got, err := io.ReadAll(file)
	require.NoError(t, err)
	require.True(t, bytes.Equal(content, got))
}

func TestLongShortNamesAreHadoops(t *testing.T) {
	const rules = `
		RULE:[2:$1@$0](nn@.*)s/.*/hdfs/
		RULE:[2:$1%$2](.*%admin)s/(.*)%(.*)/$2_$1/
		RULE:[1:$1@$0](.*@CORP\.TEST)s/@.*///L
		RULE:[1:$1@$0](.*@DOTS\.TEST)s/[.@]/-/g
		RULE:[1:$1@$0](.*@FIRST\.TEST)s/[.@]/-/
		RULE:[1:$1](svc.*)
		RULE:[1:x$1@$0](.*@OTHER\.TEST)s/@OTHER.TEST//
		DEFAULT`
	principals := words("nn/a.b@X.TEST joe/admin@DEV.TEST joe/host@DEV.TEST ADA@CORP.TEST ADA@DEV.TEST a.b@DOTS.TEST",
		"a.b@FIRST.TEST svc-ml@OTHER.TEST Eve@OTHER.TEST")
	secure := startCluster(t, "--secure")
	secure.useInProcess(t)
	newSandbox(t).addProperties(secure.path("conf", "secure.xml"), "hadoop.security.auth_to_local="+rules,
		"hadoop.security.auth_to_local.mechanism=MIT")
	conf, err := hadoopconf.LoadConfiguration(nil)
	require.NoError(t, err)
	oracle := secure.run(t, append([]string{"kerbname"}, principals...)...)
	for _, principal := range principals {
		name := conf.ShortName(hadoopconf.ParsePrincipal(principal), hadoopconf.DefaultRealm())
		require.Contains(t, oracle, "Name: "+principal+" to "+name+"\n")
	}
}

// A directory's users are in no /etc/passwd, and only getent knows them.
func TestADirectorysUserHasAName(t *testing.T) {
	s := strangerSandbox(t)
	s.write("../bin/getent", "#!/bin/sh\necho \"ada:*:$2:$2::/home/ada:/bin/sh\"\n")
	s.setenv("PATH=" + filepath.Join(s.top, "bin") + ":" + os.Getenv("PATH"))
	var dryRun struct{ Plan job.Plan }
	const submit = "submit --dry-run --json --store hdfs://127.0.0.1:1/m --no-python true"
	s.exec(words(asStranger, []string{s.binary}, submit)...).exits(0).decode(&dryRun)
	s.Equal("ada", dryRun.Plan.Store.User)
}
