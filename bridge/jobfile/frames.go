package jobfile

import (
	"maps"
	"slices"
	"strings"

	"torchwick/bridge/job"
)

// This file has what torchwick.spark.fit changes in a job.

// SetDefault sets a key unless the job has it.
func (s *Settings) SetDefault(origin, key, text string) error {
	if s.Has(key) {
		return nil
	}
	return s.Set(origin, key, text)
}

// SetFrame has a DataFrame take the place of whatever rows a dataset names. In the plan it stands as a query.
func (s *Settings) SetFrame(origin, dataset string) error {
	section := job.DataKey(dataset)
	for _, key := range []string{"path", "shift", "lookback", "marker"} {
		delete(s.values, section+"."+key)
	}
	return s.Set(origin, section+".sql", "a DataFrame")
}

// DropApplicationKeys removes the keys that say how a Spark application is started, and returns those that were set.
func (s *Settings) DropApplicationKeys() (dropped []string) {
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if strings.HasPrefix(key, "spark.") && key != "spark.linux_binary" || strings.HasPrefix(key, "container.") {
			dropped = append(dropped, key)
			delete(s.values, key)
		}
	}
	if len(s.tables["spark.conf"]) > 0 {
		dropped = append(dropped, "spark.conf")
		clear(s.tables["spark.conf"])
	}
	return dropped
}

// Has reports whether the job sets a key.
func (s *Settings) Has(key string) bool {
	_, isSet := s.values[key]
	return isSet
}
