package resourcemanager

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/hadoop"
)

func TestWebAddressesHaveYARNsDefaults(t *testing.T) {
	for settings, want := range map[string]string{
		"":                    "",
		"rm.hostname=0.0.0.0": "",
		"rm.hostname=a":       "http://a:8088",
		"rm.address=a:8032 rm.webapp.address=0.0.0.0:99":                       "http://a:99",
		"rm.hostname=a rm.webapp.address=b:1 yarn.http.policy=HTTPS_ONLY":      "https://a:8090",
		"rm.ha.enabled=true rm.ha.rm-ids=x,y rm.hostname.x=a rm.address.y=b:1": "http://a:8088 http://b:8088",
	} {
		overrides := map[string]string{}
		for setting := range strings.FieldsSeq(settings) {
			key, value, _ := strings.Cut(setting, "=")
			overrides["spark.hadoop."+strings.Replace(key, "rm.", prefix, 1)] = value
		}
		conf, err := hadoop.LoadFiles(overrides)
		require.NoError(t, err)
		var got []string
		for _, address := range webAddresses(conf) {
			got = append(got, address.String())
		}
		require.Equal(t, want, strings.Join(got, " "), settings)
	}
}

func TestAKillForMemoryHasItsOwnFigures(t *testing.T) {
	const usage = "\nCurrent usage: 512.5 MB of 1 GB physical memory used; 2.5 GB of 2.1 GB virtual memory used."
	physical := FindMemoryKill("exited with  exitCode: -104" + usage)
	require.Equal(t, " for exceeding its memory (512.5 MB of 1 GB physical memory)", physical.Why())
	require.EqualValues(t, 1025<<19, physical.Used)
	virtual := FindMemoryKill("exited with  exitCode: -103" + usage)
	require.Equal(t, " for its virtual memory (2.5 GB of 2.1 GB virtual memory)", virtual.Why())
	require.Nil(t, FindMemoryKill("exited with  exitCode: -1000"+usage))
}
