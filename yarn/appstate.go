package yarn

import (
	"regexp"
	"strings"

	"torchwick/yarn/resourcemanager"
)

// AppState is what is known of a spark-submit and its application.
type AppState struct {
	// Report is YARN's, and is empty under other masters.
	resourcemanager.Report
	// FirstError is the first error that spark-submit printed.
	FirstError string
	// Retrying is a server that spark-submit cannot reach. It is cleared once the application is submitted.
	Retrying string
	// FailingOver is true while spark-submit finds none of several ResourceManagers active.
	FailingOver bool
	// Exit says how spark-submit ended, such as "exit status 1".
	Exit string
	// Serving is true once a FileServer's socket is there.
	Serving bool
}

// Reason is the first line of YARN's diagnostics.
func (s AppState) Reason() string {
	line, _, _ := strings.Cut(strings.TrimSpace(s.Diagnostics), "\n")
	return s.hideOtherIDs(line)
}

var applicationID = regexp.MustCompile(`application_\d+_\d+`)

// hideOtherIDs removes other applications' ids, because schedulers kill every id that they find in a task's log.
func (s AppState) hideOtherIDs(text string) string {
	return applicationID.ReplaceAllStringFunc(text, func(id string) string {
		if id == s.ID {
			return id
		}
		return "another application"
	})
}
