package checkpoint

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"torchwick/bridge/format"
)

// This file says what a checkpoint's files have to do with single ranks.

const (
	// layoutName is in the folder of each rank whose state can be resharded. The SDK knows these names too.
	layoutName = "state-layout.json"
	pickleName = "state.pkl"
)

// rankOf is the rank whose folder holds a file, or -1.
func rankOf(name string) int {
	var rank int
	_, err := fmt.Sscanf(name, rankFolder+"/", &rank)
	if err != nil {
		return -1
	}
	return rank
}

func isDCPShard(name string) bool { return strings.HasSuffix(name, DCPShard) }

// countRanks counts the ranks' folders that have a file of that name.
func countRanks(m *format.Manifest, name string) (count int) {
	for _, file := range m.Files {
		if path.Base(file.Path) == name && path.Dir(file.Path) == RankFolder(rankOf(file.Path)) {
			count++
		}
	}
	return count
}

// savedRanks is how many ranks have saved the state in the ranks' folders. That is not always the manifest's world
// size: a run that reshards a state, and only adds files to it, commits it again as it was.
func savedRanks(m *format.Manifest) int {
	if countRanks(m, layoutName) == 0 {
		return m.World
	}
	return countRanks(m, pickleName)
}

// Reshards reports whether a gang of that many ranks gets its state by cutting the checkpoint's anew.
func Reshards(m *format.Manifest, world int) bool {
	saved := savedRanks(m)
	return m.Kind.Sharded() && saved != world && saved > 0 && countRanks(m, layoutName) == saved
}

// WhyFixed says why only a gang of the size that has saved a checkpoint can start from it. It is empty if any can.
func WhyFixed(m *format.Manifest) string {
	states := countRanks(m, pickleName)
	if m.Kind.Sharded() && countRanks(m, layoutName) < states {
		return "it holds a state for each rank, as torchwick.save(per_rank=True) makes"
	}
	if m.Kind != format.SaveSnapshot {
		return ""
	}
	names := onlyInParts(m)
	if len(names) > 0 {
		return "only an executor other than the first has written " + names[0] + " into {checkpoint_dir}"
	}
	return ""
}

// Deferrable picks the files of an executor's view of which its ranks may need little or nothing, largest first.
func Deferrable(m *format.Manifest, view []Entry, groupRank, executors, ranks int) (deferrable []Entry) {
	reshards := Reshards(m, executors*ranks)
	isSpread := m.Kind == format.SaveFiles && executors > 1
	// What one executor has written alone is a whole model, which all are likely to read.
	hasSeveralWriters := slices.ContainsFunc(m.Files, func(file format.File) bool {
		return file.Executor > 0 && file.Size >= leastDivisible
	})
	isSameGang := m.Executors == executors && m.World == executors*ranks
	for _, entry := range view {
		isWrittenHere := entry.Path != entry.Target || hasSeveralWriters && isSameGang && entry.Executor == groupRank
		isOthersShard := isSpread && !isWrittenHere && (hasSeveralWriters || isDCPShard(entry.Path))
		isToBeCut := reshards && rankOf(entry.Path) >= 0
		if entry.IsRegular() && entry.Size >= leastDivisible && (isOthersShard || isToBeCut) {
			deferrable = append(deferrable, entry)
		}
	}
	slices.SortFunc(deferrable, func(a, b Entry) int { return cmp.Compare(b.Size, a.Size) })
	return deferrable
}
