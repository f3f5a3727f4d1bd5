package resourcemanager

import (
	"regexp"
	"strconv"
	"strings"
)

// MemoryKill is YARN's end to a container that has used too much memory.
type MemoryKill struct {
	// Virtual is true if it was for its address space, and not for what it really used.
	Virtual bool
	// Figures is YARN's words, as in "4.6 GB of 4.5 GB physical memory", and Used is the first in bytes.
	// Both are zero if YARN gave none.
	Figures string
	Used    int64
}

// VirtualMemoryRemedy is what a site can do about a kill for virtual memory.
const VirtualMemoryRemedy = "have yarn.nodemanager.vmem-check-enabled set to false"

var (
	// The first form is Spark's, for an executor. The second is YARN's exit status, for an application master.
	virtualKill  = regexp.MustCompile(`(?i)exceeding virtual memory|exitCode: -103\b`)
	physicalKill = regexp.MustCompile(`(?i)exceeding (?:physical )?memory|exitCode: -104\b`)
	figures      = regexp.MustCompile(`([\d.]+) ([KMGT])B of [\d.]+ [KMGT]B (physical|virtual) memory`)
)

// FindMemoryKill reads the reason for a container's end. It returns nil if that was not its memory.
func FindMemoryKill(reason string) *MemoryKill {
	kill := &MemoryKill{Virtual: virtualKill.MatchString(reason)}
	if !kill.Virtual && !physicalKill.MatchString(reason) {
		return nil
	}
	for _, match := range figures.FindAllStringSubmatch(reason, -1) {
		if kill.Virtual == (match[3] == "virtual") {
			kill.Figures = match[0]
			kill.Used = toBytes(match[1], match[2])
			break
		}
	}
	return kill
}

// toBytes counts a figure that is no number as 0.
func toBytes(figure, unit string) int64 {
	amount, _ := strconv.ParseFloat(figure, 64)
	return int64(amount * float64(int64(1024)<<(10*strings.Index("KMGT", unit))))
}

// Why completes a sentence that begins "YARN killed the container".
func (k *MemoryKill) Why() string {
	why := " for exceeding its memory"
	if k.Virtual {
		why = " for its virtual memory"
	}
	if k.Figures != "" {
		why += " (" + k.Figures + ")"
	}
	return why
}
