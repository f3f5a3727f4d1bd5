package yarn

import (
	"regexp"
	"strings"
)

// submitOutput reads spark-submit's output for the application's id and for Spark's own errors. It also keeps the
// reports that Spark copies from YARN, for a gateway that cannot ask the ResourceManager itself.
type submitOutput struct {
	AppState
	// inDiagnostics is true while the lines belong to a report's diagnostics.
	inDiagnostics bool
}

// servingSignal is the line with which torchwick_files.py announces its socket.
const servingSignal = "torchwick: serving files"

// maxDiagnostics is room for YARN's reason, which comes before its listing of a container's processes.
const maxDiagnostics = 4 << 10

var (
	applicationLine = regexp.MustCompile(
		`(?:Submitting application|Application report for) (application_\d+_\d+)(?: \(state: (\w+)\))?`)
	retryLine    = regexp.MustCompile(`Retrying connect to server: (\S+?)\.? Already|Failed to connect to master (\S+)`)
	failoverLine = regexp.MustCompile(`invoking ApplicationClientProtocol\S+ over \S+ after \d+ failover attempts`)
	errorLine    = regexp.MustCompile(`^(?:Exception in thread "main" |Error: |torchwick: |: )(.+)|` +
		`^([\w.]*(?:Error|Exception): .+)|` +
		`(Application has been killed\. Reason: .+)|` +
		`^(.*(?:JAVA_HOME is not set|No such file or directory|command not found).*)`)
)

// note updates the state from one line.
func (o *submitOutput) note(line string) {
	var groups []string
	matches := func(pattern *regexp.Regexp) bool {
		groups = pattern.FindStringSubmatch(line)
		return groups != nil
	}
	// Py4J's error only says that a call failed. The Java exception that follows it says why.
	needsError := o.FirstError == "" || strings.HasPrefix(o.FirstError, "py4j.")
	switch {
	case line == servingSignal:
		o.Serving = true
	case matches(applicationLine):
		o.ID = groups[1]
		o.State = groups[2]
		o.Retrying = ""
		o.FailingOver = false
		o.inDiagnostics = false
	case o.noteReport(line):
	case matches(retryLine):
		o.Retrying = groups[1] + groups[2]
	case matches(failoverLine):
		o.FailingOver = true
	case needsError && matches(errorLine):
		o.FirstError = o.hideOtherIDs(strings.Join(groups[1:], ""))
	}
}

// noteReport reports whether the line is a part of a report, whose fields begin with a tab and a space.
func (o *submitOutput) noteReport(line string) bool {
	field, isField := strings.CutPrefix(line, "\t ")
	if !isField {
		if o.inDiagnostics && len(o.Diagnostics) < maxDiagnostics {
			o.Diagnostics += "\n" + line
		}
		return o.inDiagnostics
	}
	name, value, _ := strings.Cut(field, ": ")
	o.inDiagnostics = name == "diagnostics" && value != "N/A"
	if o.inDiagnostics {
		o.Diagnostics = value
	} else if name == "final status" {
		o.FinalStatus = value
	}
	return true
}
