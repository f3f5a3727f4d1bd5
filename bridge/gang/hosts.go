package gang

import (
	"maps"
	"slices"
	"time"
)

const (
	// maxAvoidanceWait is how long a group waits for room on other hosts before it accepts an avoided one.
	maxAvoidanceWait = time.Minute
	// avoidanceTime is how long a host is avoided, and failureMemory how long its last failure counts against it. In a
	// run of months, hosts are mended, and every one of them fails twice sooner or later.
	avoidanceTime = time.Hour
	failureMemory = 24 * time.Hour
)

// hostAvoidance keeps executors off the hosts that have failed twice, or are unfit.
type hostAvoidance struct {
	step *step
	// enabled is true if the cluster can be asked to place executors elsewhere.
	enabled bool

	// failedAt holds the time of each host's last failure.
	failedAt map[string]time.Time
	avoided  []string
}

func newHostAvoidance(step *step) *hostAvoidance {
	return &hostAvoidance{step: step, failedAt: map[string]time.Time{}}
}

func (h *hostAvoidance) avoids(host string) bool { return slices.Contains(h.avoided, host) }

func (h *hostAvoidance) recordFailure(host string) {
	_, hasFailed := h.failedAt[host]
	h.failedAt[host] = h.step.now
	if hasFailed {
		h.avoid(host, "has failed twice")
	}
}

// recordUnfit is for a host on which the next executor would fail as surely as the last.
func (h *hostAvoidance) recordUnfit(host string) {
	h.failedAt[host] = h.step.now
	h.avoid(host, "is unfit")
}

func (h *hostAvoidance) avoid(host, why string) {
	if h.enabled && !h.avoids(host) {
		h.avoided = append(h.avoided, host)
		h.step.notef("%s %s, and is avoided for an hour", host, why)
		h.announce()
	}
}

func (h *hostAvoidance) announce() { h.step.emit(Avoid{slices.Clone(h.avoided)}) }

// forgive lets time take effect.
func (h *hostAvoidance) forgive() {
	before := len(h.avoided)
	h.avoided = slices.DeleteFunc(h.avoided, func(host string) bool {
		return h.step.since(h.failedAt[host]) > avoidanceTime
	})
	if len(h.avoided) < before {
		h.announce()
	}
	maps.DeleteFunc(h.failedAt, func(_ string, at time.Time) bool { return h.step.since(at) > failureMemory })
}

// allowAll lets the cluster use the avoided hosts again, since an unreliable host is better than none.
func (h *hostAvoidance) allowAll() {
	if len(h.avoided) > 0 {
		h.step.notef("no other host has room, so those that were avoided may be used again")
		h.avoided = nil
		h.announce()
	}
}
