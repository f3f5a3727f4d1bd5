package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"

	"torchwick/bridge/store/locate"
)

// askYARN calls the REST API of the benchmark's ResourceManager. The answer may be nil.
func (b *bench) askYARN(method, path string, request, answer any) {
	port := strings.Fields(string(must(os.ReadFile(b.path("cluster/ports")))))[1]
	address := "http://127.0.0.1:" + port + "/ws/v1/cluster/" + path + "?user.name=" + locate.LocalUser()
	call := must(http.NewRequest(method, address, bytes.NewReader(must(json.Marshal(request)))))
	call.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(call)
	must(0, err)
	defer response.Body.Close()
	text := must(io.ReadAll(response.Body))
	if response.StatusCode >= http.StatusMultipleChoices {
		panic(string(text))
	}
	if answer != nil {
		must(0, json.Unmarshal(text, answer))
	}
}

func (b *bench) killApplication(id string) {
	b.askYARN(http.MethodPut, "apps/"+id+"/state", map[string]string{"state": "KILLED"}, nil)
}

// occupy takes so many cores for the queue `urgent`, and returns the application's id.
func (b *bench) occupy(cores int) string {
	var created struct {
		ID string `json:"application-id"`
	}
	b.askYARN(http.MethodPost, "apps/new-application", nil, &created)
	b.askYARN(http.MethodPost, "apps", map[string]any{
		"application-id":    created.ID,
		"queue":             "urgent",
		"resource":          map[string]int{"memory": 128, "vCores": cores},
		"am-container-spec": map[string]any{"commands": map[string]string{"command": "sleep 600"}},
	}, nil)
	return created.ID
}

type application struct {
	ID, Queue, State  string
	RunningContainers int
}

// runningApplication is the one that the default queue runs.
func (b *bench) runningApplication() application {
	var answer struct{ Apps struct{ App []application } }
	b.askYARN(http.MethodGet, "apps", nil, &answer)
	for _, one := range answer.Apps.App {
		if one.State == "RUNNING" && strings.HasSuffix(one.Queue, "default") {
			return one
		}
	}
	panic("no application is running")
}
