package yarn

import (
	"regexp"
	"slices"
	"strconv"
)

// Version is that of Spark, Java or Python, such as "3.3.2.3.3.7190.0-1". It is empty if it is not known.
type Version string

var majorAndMinor = regexp.MustCompile(`(\d+)(?:\.(\d+))?`)

// Before compares the first two numbers. A version that is not known is before none.
func (v Version) Before(other Version) bool {
	return v.numbers() != nil && slices.Compare(v.numbers(), other.numbers()) < 0
}

func (v Version) numbers() []int {
	parts := majorAndMinor.FindStringSubmatch(string(v))
	if parts == nil {
		return nil
	}
	major, _ := strconv.Atoi(parts[1])
	minor, _ := strconv.Atoi(parts[2])
	return []int{major, minor}
}

// OldestSpark is the oldest release that torchwick is tested with.
const OldestSpark Version = "3.2"

// Needs is what a release of Spark runs on.
type Needs struct {
	// Java is the release to install. Spark runs on those from OldestJava up to, but without, TooNewJava.
	Java, OldestJava, TooNewJava Version
	// Python is the oldest in which both PySpark and the shim run.
	Python Version
}

// Needs tells what this Spark runs on. If its version is not known, that is whatever any Spark runs on.
func (spark Installation) Needs() Needs {
	version := spark.Version()
	switch {
	case version == "":
		return Needs{Java: "17", OldestJava: "1.8", Python: "3.7"}
	case version.Before("3.3"):
		return Needs{Java: "11", OldestJava: "1.8", TooNewJava: "16", Python: "3.7"}
	case version.Before("3.5"):
		return Needs{Java: "17", OldestJava: "1.8", Python: "3.7"}
	case version.Before("4.0"):
		return Needs{Java: "17", OldestJava: "1.8", Python: "3.8"}
	case version.Before("4.1"):
		return Needs{Java: "17", OldestJava: "17", Python: "3.9"}
	}
	return Needs{Java: "17", OldestJava: "17", Python: "3.10"}
}

// RunsOn reports whether Spark runs on this Java.
func (n Needs) RunsOn(java Version) bool {
	return !java.Before(n.OldestJava) && (n.TooNewJava == "" || java.Before(n.TooNewJava))
}
