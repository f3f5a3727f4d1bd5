package saves

import (
	"maps"
	"path"
	"strings"

	"torchwick/bridge/checkpoint"
)

// A marker is a file that a script writes at the end of a save. successMarker ends the save by itself. The .metadata of
// a torch.distributed.checkpoint is needed but not enough, since scripts write further files after it.
const successMarker = "_SUCCESS"

func isDCPMetadata(name string) bool { return strings.HasSuffix(name, checkpoint.DCPMetadata) }

func isMarker(name string) bool {
	return path.Base(name) == successMarker || path.Base(name) == checkpoint.DCPMetadata
}

// marker names one of the markers, or is empty.
func (l listing) marker() string {
	for name := range l {
		if isMarker(name) {
			return path.Base(name)
		}
	}
	return ""
}

// endsWithSuccess reports whether the newest of the files is a _SUCCESS.
func (l listing) endsWithSuccess() bool {
	last := l.lastChange().UnixNano()
	for name, e := range l {
		if path.Base(name) == successMarker && e.changed == last {
			return true
		}
	}
	return false
}

// hasNewerSuccess reports whether a _SUCCESS is new, or has another time of writing than in earlier. A new mode or
// owner does not count.
func (l listing) hasNewerSuccess(earlier listing) bool {
	for name, e := range l {
		if path.Base(name) == successMarker && e.content() != earlier[name].content() {
			return true
		}
	}
	return false
}

func (l listing) withoutSuccessTimes() listing {
	timeless := maps.Clone(l)
	for name, e := range l {
		if path.Base(name) == successMarker {
			e.modified = 0
			timeless[name] = e.content()
		}
	}
	return timeless
}

// closingMarker names the marker that a restored folder's last save ended with, or is empty.
func (l listing) closingMarker() string {
	var last int64
	for _, e := range l {
		last = max(last, e.modified)
	}
	for name, e := range l {
		if isMarker(name) && e.modified == last {
			return path.Base(name)
		}
	}
	return ""
}

// unfinishedDCP names a shard of a torch.distributed.checkpoint whose metadata is not among these files, or is empty.
func (l listing) unfinishedDCP() string {
	finished := map[string]bool{}
	for name := range l {
		if isDCPMetadata(name) {
			finished[path.Dir(name)] = true
		}
	}
	for _, name := range l.names() {
		if !finished[path.Dir(name)] && strings.HasSuffix(name, checkpoint.DCPShard) {
			return name
		}
	}
	return ""
}
