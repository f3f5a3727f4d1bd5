package submit

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/ui/terminal"
	"torchwick/yarn"
)

// progress tells the user how a run gets on. On a terminal it updates the panel. Elsewhere it prints a line at each
// change, and repeats it more and more rarely, so that a long wait does not flood a scheduler's log.
type progress struct {
	say           func(format string, args ...any)
	screen        *terminal.Screen
	applicationID string
	situation     string
	since, said   time.Time
	step          int64
}

// diagnosticsClutter matches the time before YARN's diagnostics, and the queue's figures after them.
var diagnosticsClutter = regexp.MustCompile(`^\[.*?\] *|\s*Details : .*`)

// queueing says what an application waits for before its driver is up.
func queueing(app yarn.AppState) string {
	switch {
	case app.Retrying != "":
		return "no answer from " + app.Retrying
	case app.FailingOver:
		return "waiting for a ResourceManager to become active"
	case app.State == "" || app.State == "RUNNING" || app.Ended():
		return "starting Spark"
	}
	reason := strings.TrimSpace(diagnosticsClutter.ReplaceAllString(app.Reason(), ""))
	return "queued in YARN: " + cmp.Or(reason, strings.ToLower(app.State))
}

func (p *progress) show(status api.Status, err error, app yarn.AppState) {
	id := cmp.Or(app.ID, status.ApplicationID)
	if id != p.applicationID && id != "" {
		p.applicationID = id
		p.say("application %s", id)
	}
	situation := status.Waiting
	switch {
	case status.State.Ended():
		return
	case err != nil:
		situation = "neither the driver nor the store answers: " + err.Error()
	case status.Driver == nil && status.InSession:
		situation = ""
	case status.Driver == nil:
		situation = queueing(app)
	case status.State == api.Lost:
		situation = "the driver is silent; waiting for it, or for another attempt of the application"
	}
	status.Waiting = situation
	if p.screen != nil {
		p.screen.Show(status)
		return
	}
	p.tell(situation, status.Step())
}

func (p *progress) tell(situation string, step int64) {
	now := time.Now()
	due := now.Sub(p.said) > min(max(10*time.Second, now.Sub(p.since)/5), 5*time.Minute)
	switch {
	case situation != p.situation:
		p.situation = situation
		p.since = now
		p.said = now
		p.step = step
		if situation != "" {
			p.say("%s", situation)
		}
	case due && situation != "":
		p.said = now
		p.say("%s (for %v)", situation, now.Sub(p.since).Round(time.Second))
	case due && step > 0:
		p.say("step %d (%.1f a second)", step, float64(max(0, step-p.step))/now.Sub(p.said).Seconds())
		p.said = now
		p.step = step
	}
}
