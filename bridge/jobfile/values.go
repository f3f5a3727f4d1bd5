package jobfile

import (
	"errors"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
)

// Resolver reads typed values from Settings. It collects what is wrong with them instead of stopping, so that the user
// sees every mistake at once.
type Resolver struct {
	settings *Settings
	problems []error
	// failure is trouble that is no mistake in the job, such as an expired Kerberos ticket.
	failure *api.Failure
}

func (s *Settings) resolver() *Resolver { return &Resolver{settings: s} }

// Refuse records a mistake in a value, together with its key and the place where it was set.
func (r *Resolver) Refuse(v Value, format string, args ...any) { r.Report(v.errorf(format, args...)) }

func (r *Resolver) refuseKey(key, format string, args ...any) { r.Refuse(r.raw(key), format, args...) }

// RefuseChoice records that a value is none of the choices, and suggests the nearest.
func (r *Resolver) RefuseChoice(v Value, choices []string) {
	nearest := Nearest(strings.ToLower(v.Text), choices)
	r.Refuse(v, "%q is not one of %s: the nearest is %q", v.Text, strings.Join(choices, ", "), nearest)
}

// Report records a mistake, unless err is nil.
func (r *Resolver) Report(err error) {
	if err != nil {
		r.problems = append(r.problems, err)
	}
}

func (r *Resolver) err() error {
	if len(r.problems) == 0 && r.failure != nil {
		return r.failure
	}
	return usage(errors.Join(r.problems...))
}

// raw returns a key's value exactly as it was typed.
func (r *Resolver) raw(key string) Value { return r.settings.values[key] }

// Get returns a key's value without the white space around it, and whether the key is set.
func (r *Resolver) Get(key string) (Value, bool) {
	v, set := r.settings.values[key]
	v.Text = strings.TrimSpace(v.Text)
	return v, set
}

// Text is the text of the value that Get returns.
func (r *Resolver) Text(key string) string { return strings.TrimSpace(r.raw(key).Text) }

// Table returns a copy of the entries of a key such as env.
func (r *Resolver) Table(key string) map[string]Value { return maps.Clone(r.settings.tables[key]) }

// CommaSeparated returns the items of a list, which may also be written as one string with commas.
func (r *Resolver) CommaSeparated(key string) []Value {
	v := r.raw(key)
	if v.items != nil {
		return v.items
	}
	return v.withItems(strings.Split(v.Text, ",")).items
}

// ExistingPath returns a value's absolute path, and records a mistake if nothing is there.
func (r *Resolver) ExistingPath(v Value) string {
	_, err := os.Stat(v.Path())
	if err != nil {
		r.Refuse(v, "there is no %s: check the path", v.Path())
	}
	return v.Path()
}

// Words returns the items of a list, which may also be written as one string in a shell's syntax.
func (r *Resolver) Words(key string) []Value {
	words, err := r.raw(key).words()
	r.Report(err)
	return words
}

func (r *Resolver) integer(key string, fallback, least, most int) int {
	v, set := r.Get(key)
	if !set {
		return fallback
	}
	return r.wholeNumber(v, fallback, least, most)
}

func (r *Resolver) wholeNumber(v Value, fallback, least, most int) int {
	n, err := strconv.Atoi(strings.ReplaceAll(strings.TrimSuffix(v.Text, ".0"), "_", ""))
	if err != nil || n < least || n > most {
		r.Refuse(v, "%q is not a whole number from %d to %d", v.Text, least, most)
		return fallback
	}
	return n
}

// choice returns one of the choices, of which the first is the default.
func (r *Resolver) choice(key string, choices ...string) string {
	v, set := r.Get(key)
	word := strings.ToLower(v.Text)
	if slices.Contains(choices, word) {
		return word
	}
	if set {
		r.RefuseChoice(v, choices)
	}
	return choices[0]
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// boolean is false if the key is not set.
func (r *Resolver) boolean(key string) bool {
	v, set := r.Get(key)
	truth, isBoolean := booleans[strings.ToLower(v.Text)]
	if set && !isBoolean {
		r.Refuse(v, "%q is neither true nor false", v.Text)
	}
	return truth
}

var sizeShape = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*([mgt])i?b?$`)

// mebibytes reads a size. As in Spark, every unit is binary.
func (r *Resolver) mebibytes(key string, fallback int) int {
	v, set := r.Get(key)
	if !set {
		return fallback
	}
	parts := sizeShape.FindStringSubmatch(strings.ToLower(v.Text))
	if parts != nil {
		number, _ := strconv.ParseFloat(parts[1], 64)
		size := math.Ceil(number * math.Pow(1024, float64(strings.Index("mgt", parts[2]))))
		if size >= 64 && size <= 1<<26 {
			return int(size)
		}
	}
	r.Refuse(v, "%q is not a size from 64m to 64t: write it with its unit, such as 8g or 8192m", v.Text)
	return fallback
}

var (
	durationPart  = regexp.MustCompile(`(\d+(?:\.\d+)?)\s*([a-z]+)\s*`)
	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
	}
)

const day = 24 * time.Hour

// duration reads a time. Unlike time.ParseDuration, it takes days, spaces and units that are spelled out.
func (r *Resolver) duration(key string, fallback, least time.Duration) job.Duration {
	v, set := r.Get(key)
	if !set {
		return job.Duration{Duration: fallback}
	}
	length, isTime := parseDuration(v.Text)
	if !isTime || length < least {
		r.Refuse(v, "%q is not a time from %v to 365d: write it with its unit, such as 90s, 10m or 1h30m",
			v.Text, least)
		return job.Duration{Duration: fallback}
	}
	return job.Duration{Duration: length}
}

// parseDuration reports false for a text that is no time, or one of more than a year.
func parseDuration(text string) (time.Duration, bool) {
	total := 0.0
	rest := durationPart.ReplaceAllStringFunc(strings.ToLower(text), func(part string) string {
		fields := durationPart.FindStringSubmatch(part)
		number, _ := strconv.ParseFloat(fields[1], 64)
		total += number * float64(durationUnits[fields[2]])
		if durationUnits[fields[2]] == 0 {
			return part
		}
		return ""
	})
	const most = 365 * day
	if text == "" || rest != "" && text != "0" || total > float64(most) {
		return 0, false
	}
	return time.Duration(total), true
}
