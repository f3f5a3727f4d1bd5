//go:build full

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/job"
	"torchwick/bridge/store"
	"torchwick/bridge/store/jvm"
	"torchwick/bridge/store/locate"
	"torchwick/bridge/store/storetest"
	"torchwick/yarn"
	"torchwick/yarn/cache"
)

const (
	mountTable  = "spark.hadoop.fs.viewfs.mounttable.all.link."
	strictUmask = "spark.hadoop.fs.permissions.umask-mode"
)

func openHDFS(t *testing.T) store.Store {
	location, err := locate.Resolve(freshHDFS(t), "", locate.Identity{})
	require.NoError(t, err)
	return locate.Open(location)
}

func TestHDFSConformance(t *testing.T) {
	sharedCluster(t)
	storetest.Run(t, openHDFS)
}

func TestConformanceBehindAMountTable(t *testing.T) {
	sharedCluster(t)
	storetest.Run(t, func(t *testing.T) store.Store {
		target := openHDFS(t).Location().URI("")
		identity := locate.Identity{Settings: map[string]string{mountTable + "/teams/ml": target}}
		location, err := locate.Resolve("viewfs://all/teams/ml/models", "", identity)
		require.NoError(t, err)
		require.Empty(t, location.HDFS.NeedsHadoopClient())
		return locate.Open(location)
	})
}

func TestCommitProtocolInHDFS(t *testing.T) {
	sharedCluster(t)
	s := openHDFS(t)
	defer s.Close()
	testCommitProtocol(t, s)
}

func TestLongConformanceOfHadoopsOwnClient(t *testing.T) {
	sharedCluster(t)
	location := openHDFS(t).Location()
	spark, err := yarn.FindInstallation("")
	require.NoError(t, err)
	files := &yarn.FileServer{Spark: spark, Settings: job.Spark{Conf: map[string]string{
		mountTable + "/mounted": location.URI(""),
		strictUmask:             "077",
		mountTable + "/disk":    "file://" + t.TempDir(),
	}}}
	defer files.Close()
	open := func(t *testing.T, uri string) store.Store {
		location, err := locate.Resolve(uri, "", locate.Identity{})
		require.NoError(t, err)
		return jvm.Open(location, files.Socket)
	}
	storetest.Run(t, func(t *testing.T) store.Store { return open(t, freshHDFS(t)) })
	storetest.Run(t, func(t *testing.T) store.Store { return open(t, "viewfs://all/mounted/"+t.Name()) })

	t.Run("default ACLs", func(t *testing.T) { followsDefaultACLs(t, files.Socket) })

	unsafe := open(t, "viewfs://all/disk/store")
	require.NoError(t, unsafe.MkdirRoot(t.Context()))
	require.ErrorContains(t, unsafe.Mkdir(t.Context(), "job"), "it is on file, which has no atomic rename")
}

// followsDefaultACLs compares the native client with Hadoop's, in a folder that the serving account must read.
func followsDefaultACLs(t *testing.T, hadoopsClient jvm.Locator) {
	s := hdfsSandbox(t)
	s.askHDFS(http.MethodPut, s.store, "MKDIRS", nil)
	s.askHDFS(http.MethodPut, s.store, "MODIFYACLENTRIES&aclspec=default:user:serving:r-x", nil)
	location, err := locate.Resolve(s.store, "", locate.Identity{Settings: map[string]string{strictUmask: "077"}})
	s.NoError(err)
	write := func(client store.Store, folder string) (modes []string) {
		defer client.Close()
		s.NoError(client.Mkdir(t.Context(), folder))
		s.NoError(client.Create(t.Context(), folder+"/model", strings.NewReader("weights"), store.Inherited))
		s.NoError(client.Create(t.Context(), folder+"/token", strings.NewReader("secret"), store.OwnerOnly))
		for _, name := range []string{"", "/model", "/token"} {
			modes = append(modes, s.statHDFS(s.store+"/"+folder+name).Permission)
		}
		return modes
	}
	// With an ACL, the group's digit is the most that the serving account may do.
	want := []string{"755", "644", "600"}
	s.Equal(want, write(jvm.Open(location, hadoopsClient), "hadoop"))
	s.Equal(want, write(locate.Open(location), "native"))
	s.Equal([]string{"700", "600", "600"}, write(locate.Open(cache.Private(location)), "cache"))
	s.askHDFS(http.MethodPut, s.store, "REMOVEDEFAULTACL", nil)
	s.Equal([]string{"700", "600", "600"}, write(locate.Open(location), "plain"))
}

func TestLongErasureCodingAndViewFSInYARNClientMode(t *testing.T) {
	s := clusterSandbox(t)
	s.chainJob(0, 1)
	coded := strings.TrimPrefix(freshHDFS(t), "hdfs://")
	const policy = "XOR-2-1-1024k"
	s.askHDFS(http.MethodPut, coded, "MKDIRS", nil)
	s.askHDFS(http.MethodPut, "/", "ENABLEECPOLICY&ecpolicy="+policy, nil)
	s.askHDFS(http.MethodPut, coded, "SETECPOLICY&ecpolicy="+policy, nil)
	s.copyToHDFS(filepath.Join(s.top, "clicks"), coded+"/clicks")
	s.store = "hdfs://" + coded + "/models"
	const outputs = "outputs: {scores: 'viewfs://all/data/scores/{hour}'}\nenv: {SCORES: '{output.scores}'}\n"
	s.write("job.yaml", chainJob+outputs+"spark: {conf: {"+mountTable+"/data: hdfs://dev"+coded+"}}\n")
	const mounted = "data.path=viewfs://all/data/clicks/dt={date}/hour={hour}"
	s.plan("01", `{"pause": true}`)
	c := s.hourly(s.onYARN("client"), "--to @1 --set", mounted).await("01 starts warm with 10 rows")
	s.signal(c.process.Process.Pid, syscall.SIGTERM)
	status := c.gives(143, "published failed")
	// In client mode, YARN learns only that Spark has stopped in order.
	s.Equal("SUCCEEDED", s.endedApplication(status.ApplicationID).FinalStatus)
	s.Equal("hadoop", status.Driver.Route)
	s.Equal("the native client has no erasure coding", status.Driver.RouteReason)
	s.Equal(job.RouteDriver, status.Executors[0].Route)
	s.Equal(policy, s.statHDFS(coded+"/models/chain/published/1/lineage").ECPolicy)
	s.Equal(policy, s.statHDFS(coded+"/scores/00/part").ECPolicy)
	s.Equal([]string{"00"}, s.listHDFS(coded+"/scores"))
	s.run("checkpoints", "get", "published", "got", "-f", "job.yaml", "--store", "viewfs://all/data/models")
	s.Equal(" 00", s.read(filepath.Join(s.dir, "got", "lineage")))
}

func TestAFailoverInMidCommitLosesAndDoublesNothing(t *testing.T) {
	reserveCluster(t)
	s := hdfsSandbox(t)
	// The active NameNode changes just before the first commit's manifest, and just before the second's rename.
	var failovers sync.Mutex
	steps := 0
	names := []string{"namenode", "namenode2"}
	s.beforeWrites(`upload-[\d-]+(/_torchwick.json| .*/checkpoints/)`, func() {
		failovers.Lock()
		defer failovers.Unlock()
		steps++
		if steps == 2 || steps == 6 {
			output, err := sharedCluster(t).command(nil, "haadmin", "-failover", names[0], names[1])
			if err != nil {
				t.Error(err, output)
			}
			slices.Reverse(names)
		}
	})
	s.sdkScript("--num-executors 2", `
for step in 1, 2, 3:
    with torchwick.checkpoint(step=step) as folder:
        (folder / f"part-{rank}").write_text(str(step))
    torchwick.load_folder()
`).exits(0)
	failovers.Lock()
	defer failovers.Unlock()
	s.GreaterOrEqual(steps, 9)
	var committed []string
	for _, c := range s.checkpoints() {
		committed = append(committed, fmt.Sprint(c.Number, ":", c.Step))
	}
	s.Equal([]string{"1:1", "2:2", "3:3"}, committed)
	s.Zero(s.status().Restarts)
	s.run("checkpoints", "verify")
}
