package job

import (
	"slices"
	"strings"
)

// Route is the way between an agent and the store.
type Route string

// The routes. RouteAuto is a value of checkpoints.route, and never the route of an Access.
const (
	RouteAuto   Route = "auto"
	RouteDirect Route = "direct"
	RouteDriver Route = "driver"
)

// Client is the code that reads and writes files.
type Client string

// The clients. Hadoop's runs only in the driver's JVM, so it cannot be on a direct route.
const (
	ClientNative Client = "native"
	ClientHadoop Client = "hadoop"
)

// Access is how a run's executors reach the files of one of its locations.
type Access struct {
	URI    string `json:"uri"`
	Client Client `json:"client"`
	Route  Route  `json:"route"`
	// Reason says why the route is not direct.
	Reason string `json:"reason,omitempty"`
}

// ChooseAccess sets Access from the configuration. folderNeeds may add what only a NameNode knows: why the files in a
// location need Hadoop's client. It may be nil.
func (p *Plan) ChooseAccess(folderNeeds func(Location) string) {
	locations := p.Locations()
	slices.SortFunc(locations[1:], func(a, b *Location) int { return strings.Compare(a.URI(""), b.URI("")) })
	p.Access = nil
	for _, location := range locations {
		access := Access{URI: location.URI(""), Client: ClientNative, Route: RouteDriver}
		if location.HDFS != nil {
			access.Reason = location.HDFS.NeedsHadoopClient()
		}
		if location.HDFS != nil && access.Reason == "" && folderNeeds != nil {
			access.Reason = folderNeeds(*location)
		}
		switch {
		case access.Reason != "":
			access.Client = ClientHadoop
		case p.Checkpoints.Route == RouteDriver:
			access.Reason = "checkpoints.route"
		default:
			access.Route = RouteDirect
		}
		p.Access = append(p.Access, access)
	}
	p.Access = slices.Compact(p.Access)
}

// StoreAccess is the way to the store.
func (p *Plan) StoreAccess() Access { return p.Access[0] }

// UsesHadoopClient reports whether any of the run's files pass through the driver's JVM.
func (p *Plan) UsesHadoopClient() bool {
	return slices.ContainsFunc(p.Access, func(access Access) bool { return access.Client == ClientHadoop })
}
