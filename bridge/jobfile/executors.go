package jobfile

import (
	"strings"

	"torchwick/bridge/job"
)

// executors takes a number, or MIN:MAX as torchrun writes a range. It is also the section of the two bounds.
const (
	executorsKey = "executors"
	minKey       = "executors.min"
	maxKey       = "executors.max"
)

// executors sets the size of the gang. A bound that is set by itself overrides that of a number or a range.
func (r *Resolver) executors(plan *job.Plan) {
	least, most := 1, 1
	v, hasBoth := r.Get(executorsKey)
	if hasBoth {
		low, high := v, v
		from, to, isRange := strings.Cut(v.Text, ":")
		if isRange {
			low.Text = from
			high.Text = to
		}
		most = r.wholeNumber(high, 1, 1, maxExecutors)
		least = most
		if isRange {
			least = r.wholeNumber(low, 1, 1, maxExecutors)
		}
	}
	least = r.integer(minKey, least, 1, maxExecutors)
	most = r.integer(maxKey, most, 1, maxExecutors)
	bound, hasMin := r.Get(minKey)
	upper, hasMax := r.Get(maxKey)
	if hasMax && !hasMin {
		bound = upper
	} else if !hasMin {
		bound = v
	}
	plan.Executors = most
	switch {
	case !hasBoth && hasMin != hasMax:
		r.Refuse(bound, "an elastic run needs both bounds, as in executors: {min: 2, max: 8}")
	case least > most:
		r.Refuse(bound, "min (%d) is more than max (%d)", least, most)
	case least < most && plan.Mode == job.Independent:
		r.Refuse(bound, "with mode: independent each executor trains a model of its own, so give one number")
	case least < most:
		plan.MinExecutors = least
	}
}
