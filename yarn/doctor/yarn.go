package doctor

import (
	"context"
	"strings"

	"torchwick/bridge/hadoop"
	"torchwick/yarn"
	"torchwick/yarn/resourcemanager"
)

func (r *Report) checkResourceManager(ctx context.Context, cluster yarn.Cluster) {
	manager, err := cluster.ResourceManager()
	if err == nil {
		err = manager.Ping(ctx)
	}
	if err != nil {
		r.Add(Warning, "resourcemanager", "the ResourceManager cannot be asked: "+err.Error(),
			"Runs are followed through spark-submit's output instead. Have its web port opened to this machine; "+
				"Kerberos needs a ticket file or a keytab, and HTTPS its authority in ssl-client.xml or SSL_CERT_FILE.")
		return
	}
	r.Add(OK, "resourcemanager", manager.Address()+" answers", "")
}

// checkMemoryRules goes by the gateway's yarn-site.xml. That often lacks the NodeManagers' keys, so only what it
// states counts.
func (r *Report) checkMemoryRules() {
	conf, err := hadoop.LoadFiles(nil, "yarn-site.xml")
	if err == nil && strings.EqualFold(conf.Get("yarn.nodemanager.vmem-check-enabled"), "true") {
		r.Add(Warning, "memory", "YARN limits a container's virtual memory, of which torch maps far more than it uses",
			sentence(resourcemanager.VirtualMemoryRemedy))
	}
}
