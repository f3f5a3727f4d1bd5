package locate

import (
	"cmp"
	"slices"
	"strings"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
)

// ClientKey is a setting of Hadoop's configuration. With the value "hadoop" it keeps the native client out of HDFS.
const ClientKey = "torchwick.hdfs.client"

func usesKerberos(conf *hadoop.Configuration) bool {
	return strings.EqualFold(conf.Get("hadoop.security.authentication"), "kerberos")
}

func kerberos(conf *hadoop.Configuration) *job.Kerberos {
	service, _, _ := strings.Cut(conf.Get("dfs.namenode.kerberos.principal"), "@")
	return &job.Kerberos{
		Service:        service,
		ServicePattern: conf.Get("dfs.namenode.kerberos.principal.pattern"),
		RPCProtection:  leastProtection(conf.List("hadoop.rpc.protection")),
		DataProtection: leastProtection(conf.List("dfs.data.transfer.protection")),
		AllowsSimple:   conf.Get("ipc.client.fallback-to-simple-auth-allowed") == "true",
	}
}

func leastProtection(levels []string) string {
	if len(levels) == 0 {
		return ""
	}
	// The levels (authentication, integrity, privacy) happen to sort from the weakest to the strongest.
	return slices.Min(strings.Fields(strings.ToLower(strings.Join(levels, " "))))
}

const defaultResolver = "org.apache.hadoop.hdfs.protocol.datatransfer.trustedchannelresolver"

// nativeSettings holds the settings with which a site can change the protocol, and the values that the native client
// can follow. It follows any that is not set.
var nativeSettings = []struct {
	key    string
	values []string
}{
	{ClientKey, []string{"native"}},
	{"hadoop.security.authentication", []string{"simple", "kerberos"}},
	{"hadoop.security.sasl.mechanism", []string{"digest-md5"}},
	{"dfs.encrypt.data.transfer.cipher.suites", []string{"aes/ctr/nopadding"}},
	{"dfs.trustedchannel.resolver.class", []string{defaultResolver}},
}

// unsupportedSetting names the first setting that only Hadoop's client can follow, or is empty.
func unsupportedSetting(conf *hadoop.Configuration) string {
	for _, setting := range nativeSettings {
		value := cmp.Or(conf.Get(setting.key), setting.values[0])
		if !slices.Contains(setting.values, strings.ToLower(value)) {
			return "Hadoop's configuration sets " + setting.key + " to " + value
		}
	}
	return ""
}
