//go:build full

package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"torchwick/bridge/store/locate"
)

// This file asks the shared cluster's daemons through their REST APIs. The answers are Hadoop's own, as those of
// `hdfs dfs` and `yarn application` are, and no JVM has to start for them.

// webAddresses returns the host and port of the ResourceManager's web server, and those of the NameNodes'.
func (s *sandbox) webAddresses() (resourceManager string, nameNodes []string) {
	ports := strings.Fields(s.read(sharedCluster(s.t).path("ports")))
	return "127.0.0.1:" + ports[1], []string{"127.0.0.1:" + ports[0], "127.0.0.1:" + ports[2]}
}

// askDaemon sends a request as the user who has started the cluster.
func (s *sandbox) askDaemon(method, address, path, query string, body []byte) (code int, answer []byte) {
	s.t.Helper()
	query = "user.name=" + locate.LocalUser() + "&" + query
	target := url.URL{Scheme: "http", Host: address, Path: path, RawQuery: query}
	request, err := http.NewRequest(method, target.String(), bytes.NewReader(body))
	s.NoError(err)
	request.Header.Set("Content-Type", "application/json")
	client := http.Client{Timeout: waitLimit}
	response, err := client.Do(request)
	s.NoError(err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	s.NoError(err)
	return response.StatusCode, answer
}

// askYARN sends the request as JSON and decodes the answer. Either may be nil.
func (s *sandbox) askYARN(method, path string, request, answer any) {
	s.t.Helper()
	var body []byte
	if request != nil {
		var err error
		body, err = json.Marshal(request)
		s.NoError(err)
	}
	resourceManager, _ := s.webAddresses()
	code, text := s.askDaemon(method, resourceManager, "/ws/v1/cluster/"+path, "", body)
	s.Less(code, http.StatusMultipleChoices, "%s", text)
	if answer != nil {
		s.NoError(json.Unmarshal(text, answer))
	}
}

// yarnApplication is YARN's report on an application.
type yarnApplication struct {
	State       string
	FinalStatus string
	Diagnostics string
}

// endedApplication waits until YARN is done with the application.
func (s *sandbox) endedApplication(id string) yarnApplication {
	s.t.Helper()
	var answer struct{ App yarnApplication }
	s.poll("the end of "+id, func() bool {
		s.askYARN(http.MethodGet, "apps/"+id, nil, &answer)
		return strings.Contains("FINISHED FAILED KILLED", answer.App.State)
	})
	return answer.App
}

// endedInYARN checks the final status of the newest run's application.
func (s *sandbox) endedInYARN(finalStatus string) yarnApplication {
	s.t.Helper()
	application := s.endedApplication(s.status().ApplicationID)
	s.Equal(finalStatus, application.FinalStatus, application.Diagnostics)
	return application
}

// yarnAttempt is YARN's report on one attempt of an application.
type yarnAttempt struct {
	// BlacklistedNodes is the hosts on which the application wants no containers.
	BlacklistedNodes string
}

func (s *sandbox) yarnAttempts(id string) []yarnAttempt {
	s.t.Helper()
	var answer struct {
		AppAttempts struct{ AppAttempt []yarnAttempt }
	}
	s.askYARN(http.MethodGet, "apps/"+id+"/appattempts", nil, &answer)
	return answer.AppAttempts.AppAttempt
}

// occupyUrgentQueue asks for all the memory that the queue `urgent` is entitled to, until release is called.
func (s *sandbox) occupyUrgentQueue() (release func()) { return s.occupyUrgentQueueWith(3, 4096, 1) }

func (s *sandbox) occupyUrgentQueueWith(containers, memoryMiB, cores int) (release func()) {
	var ids []string
	release = func() {
		for _, id := range ids {
			s.askYARN(http.MethodPut, "apps/"+id+"/state", map[string]string{"state": "KILLED"}, nil)
		}
		ids = nil
	}
	s.t.Cleanup(release)
	for range containers {
		var created struct {
			ID string `json:"application-id"`
		}
		s.askYARN(http.MethodPost, "apps/new-application", nil, &created)
		s.askYARN(http.MethodPost, "apps", map[string]any{
			"application-id":    created.ID,
			"queue":             "urgent",
			"max-app-attempts":  1,
			"resource":          map[string]int{"memory": memoryMiB, "vCores": cores},
			"am-container-spec": map[string]any{"commands": map[string]string{"command": "sleep 600"}},
		}, nil)
		ids = append(ids, created.ID)
	}
	return release
}

var hdfsAuthority = regexp.MustCompile(`^hdfs://[^/]*`)

// askHDFS sends a WebHDFS operation to whichever NameNode is active. The name is a path or an hdfs:// URI.
func (s *sandbox) askHDFS(method, name, operation string, body []byte) []byte {
	s.t.Helper()
	path := "/webhdfs/v1" + hdfsAuthority.ReplaceAllString(name, "")
	_, nameNodes := s.webAddresses()
	code, answer := s.askDaemon(method, nameNodes[0], path, "op="+operation, body)
	if code == http.StatusForbidden && bytes.Contains(answer, []byte("StandbyException")) {
		code, answer = s.askDaemon(method, nameNodes[1], path, "op="+operation, body)
	}
	s.Less(code, http.StatusMultipleChoices, "%s", answer)
	return answer
}

// hdfsFile is the NameNode's report on a file or a folder.
type hdfsFile struct {
	Name        string `json:"pathSuffix"`
	Type        string
	Permission  string
	Replication int
	ECPolicy    string
}

func (s *sandbox) statHDFS(name string) hdfsFile {
	s.t.Helper()
	var answer struct{ FileStatus hdfsFile }
	s.NoError(json.Unmarshal(s.askHDFS(http.MethodGet, name, "GETFILESTATUS", nil), &answer))
	return answer.FileStatus
}

// listHDFS returns the names in a folder.
func (s *sandbox) listHDFS(folder string) (names []string) {
	s.t.Helper()
	for _, entry := range s.hdfsEntries(folder) {
		names = append(names, entry.Name)
	}
	return names
}

// walkHDFS returns the names in a folder and in all folders below it.
func (s *sandbox) walkHDFS(folder string) (names []string) {
	s.t.Helper()
	for _, entry := range s.hdfsEntries(folder) {
		names = append(names, entry.Name)
		if entry.Type == "DIRECTORY" {
			names = append(names, s.walkHDFS(folder+"/"+entry.Name)...)
		}
	}
	return names
}

func (s *sandbox) hdfsEntries(folder string) []hdfsFile {
	s.t.Helper()
	var answer struct {
		FileStatuses struct{ FileStatus []hdfsFile }
	}
	s.NoError(json.Unmarshal(s.askHDFS(http.MethodGet, folder, "LISTSTATUS", nil), &answer))
	return answer.FileStatuses.FileStatus
}

func (s *sandbox) readHDFS(name string) string {
	s.t.Helper()
	return string(s.askHDFS(http.MethodGet, name, "OPEN", nil))
}

// copyToHDFS copies the files below a local folder.
func (s *sandbox) copyToHDFS(from, to string) {
	s.t.Helper()
	s.NoError(fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			s.askHDFS(http.MethodPut, to+"/"+name, "CREATE", []byte(s.read(filepath.Join(from, name))))
		}
		return err
	}))
}

// awaitDataNodes waits until every DataNode that a NameNode lists takes connections. One that has started again has
// another port, and the NameNodes hand out the old one until it has registered.
func (s *sandbox) awaitDataNodes() {
	const nameNodeInfo = "qry=Hadoop:service=NameNode,name=NameNodeInfo"
	_, nameNodes := s.webAddresses()
	for _, nameNode := range nameNodes {
		s.poll("the DataNodes", func() bool {
			_, text := s.askDaemon(http.MethodGet, nameNode, "/jmx", nameNodeInfo, nil)
			var answer struct{ Beans []struct{ LiveNodes string } }
			s.NoError(json.Unmarshal(text, &answer))
			var live map[string]any
			s.NoError(json.Unmarshal([]byte(answer.Beans[0].LiveNodes), &live))
			for address := range live {
				connection, err := net.Dial("tcp", address)
				if err != nil {
					return false
				}
				s.NoError(connection.Close())
			}
			return true
		})
	}
}

// poll waits for a condition. Unlike Eventually it calls holds on the test's goroutine, where an assertion may fail.
func (s *sandbox) poll(what string, holds func() bool) {
	s.t.Helper()
	deadline := time.Now().Add(waitLimit)
	for !holds() {
		s.True(time.Now().Before(deadline), "waited in vain for %s", what)
		time.Sleep(200 * time.Millisecond)
	}
}
