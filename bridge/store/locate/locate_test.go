package locate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/hadoop"
)

func configure(t *testing.T, pairs ...string) {
	xml := "<configuration>"
	for i := 0; i < len(pairs); i += 2 {
		xml += fmt.Sprintf("<property><name>%s</name><value>\n %s </value></property>", pairs[i], pairs[i+1])
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "core-site.xml"), []byte(xml+"</configuration>"), 0o600))
	t.Setenv("HADOOP_CONF_DIR", dir)
	t.Setenv("HADOOP_USER_NAME", "ada")
}

func TestResolve(t *testing.T) {
	configure(t, "fs.defaultFS", "hdfs://main", "dfs.nameservices", "main", "dfs.ha.namenodes.main", "a,b",
		"dfs.namenode.rpc-address.main.a", "nn1:1", "dfs.namenode.rpc-address.main.b", "nn2:1",
		"fs.permissions.umask-mode", "u=rwx,g=r-x,o=")
	for text, want := range map[string]string{
		"models":                "/base/models",
		"file:///a b/模型":        "/a b/模型",
		"v1:models":             "/base/v1:models",
		"hdfs:///models/":       "hdfs://main/models",
		"HDFS:/a%20b#c":         "hdfs://main/a%20b#c",
		"hdfs://other:9000/x/y": "hdfs://other:9000/x/y",
		Home:                    "hdfs://main/user/ada/torchwick",
	} {
		location, err := Resolve(text, "/base", Identity{})
		require.NoError(t, err)
		require.Equal(t, want, location.URI(""))
	}
	location, err := Resolve("hdfs:///m", "", Identity{Login: hadoop.Login{ProxyUser: "proxied"}})
	require.NoError(t, err)
	require.Equal(t, "proxied", location.User)
	require.Equal(t, []string{"nn1:1", "nn2:1"}, location.HDFS.NameNodes)
	require.EqualValues(t, 0o027, location.HDFS.Umask)
}

func TestRefusalsNameTheRemedy(t *testing.T) {
	configure(t)
	for text, want := range map[string]string{"hdfs:///m": "HADOOP_CONF_DIR", "file://tmp/x": "file:///tmp/x"} {
		_, err := Resolve(text, "/", Identity{})
		require.ErrorContains(t, err, want)
	}
	location, err := Resolve("s3a://b/x", "/", Identity{})
	require.NoError(t, err)
	require.Equal(t, "s3a://b/x", location.URI(""))
	require.ErrorContains(t, CheckAtomic(location), "no atomic rename")

	configure(t, "hadoop.security.authentication", "kerberos")
	t.Setenv("KRB5CCNAME", filepath.Join(t.TempDir(), "none"))
	_, err = Resolve("hdfs://nn/m", "/", Identity{})
	require.ErrorContains(t, err, "Run kinit")
}

func TestConfigurationIsReadAsHadoopReadsIt(t *testing.T) {
	configure(t)
	t.Setenv("SECOND", "b.example")
	for name, content := range map[string]string{
		"core-site.xml": "\ufeff" + `<?xml version="1.0" encoding="UTF-8"?>
			<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
			<property><name> fs.defaultFS </name><value>
				hdfs://${service}
			</value><final>true</final></property>
			<xi:include href="more/services.xml"/>
			<xi:include href="none.xml"><xi:fallback><property name="service" value="one"/></xi:fallback></xi:include>
			</configuration>`,
		"more/services.xml": `<?xml version="1.0" encoding="GBK"?><configuration><!-- ` + "\xc4\xa3" + ` -->
			<property><name>dfs.nameservices</name><value>one, two,three</value></property>
			<property><name>dfs.ha.namenodes.one</name><value> a ,
				b </value></property>
			<property><name>dfs.namenode.rpc-address.one.a</name>
				<value>${env.FIRST:-a.example}:${port}</value></property>
			<property><name>dfs.namenode.rpc-address.one.b</name>
				<value><![CDATA[${env.SECOND}:${port}]]></value></property>
			<property><name>dfs.ha.namenodes.two</name><value>a</value></property>
			<property><name>dfs.namenode.rpc-address.two.a</name><value>c.example:1</value></property>
			<property><name>dfs.namenode.rpc-address.three</name><value>d.example:1</value></property></configuration>`,
		"hdfs-site.xml": `<configuration><property><name>fs.defaultFS</name><value>hdfs://two</value></property>
			<property><name>port</name><value>${real.port}</value></property>
			<property><name>real.port</name><value>9</value></property></configuration>`,
	} {
		path := filepath.Join(os.Getenv("HADOOP_CONF_DIR"), name)
		require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700),
			os.WriteFile(path, []byte(content), 0o600)))
	}
	for text, want := range map[string][]string{
		"hdfs:///": {"a.example:9", "b.example:9"}, "hdfs://two/": {"c.example:1"}, "hdfs://three/": {"d.example:1"},
	} {
		location, err := Resolve(text, "/", Identity{})
		require.NoError(t, err)
		require.Equal(t, want, location.HDFS.NameNodes)
	}
	location, err := Resolve(Home, "/", Identity{
		Settings: map[string]string{"spark.hadoop.fs.defaultFS": "viewfs://all"},
	})
	require.NoError(t, err)
	require.Equal(t, "viewfs://all/user/ada/torchwick", location.URI(""))
}

func FuzzConfiguration(f *testing.F) {
	f.Add(`<configuration><property><name>fs.defaultFS</name><value>hdfs://${a}</value></property>`+
		`<property name="a" value="${env.B:-main}"/></configuration>`, "hdfs:///x")
	f.Add(`<configuration xmlns:xi="http://www.w3.org/2001/XInclude">`+
		`<xi:include href="core-site.xml"><xi:fallback/></xi:include></configuration>`, Home)
	f.Add(`<configuration><property name="fs.defaultFS" value="${a}${a}"/>`+
		`<property name="a" value="${fs.defaultFS}${a}"/></configuration>`, "viewfs://a/b")
	dir := f.TempDir()
	f.Setenv("HADOOP_CONF_DIR", dir)
	f.Fuzz(func(t *testing.T, xml, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "core-site.xml"), []byte(xml), 0o600))
		location, err := Resolve(text, "/base", Identity{Later: true})
		if err == nil {
			require.True(t, filepath.IsAbs(location.Root))
		}
	})
}
