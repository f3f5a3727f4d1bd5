package data

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/api"
	"torchwick/bridge/format/inputs"
	"torchwick/bridge/protocol"
)

func fileOf(number int, size int64) inputs.SourceFile {
	return inputs.SourceFile{Path: fmt.Sprint("hour=", number), Size: size}
}

// shardOf has one file for each hour, which two ranks share.
func shardOf(size int64, hours ...int) *protocol.Shard {
	var rows []protocol.Slice
	for index, number := range hours {
		rows = append(rows, protocol.Slice{Index: index, File: fileOf(number, size)})
	}
	return &protocol.Shard{ID: "id", Ranks: [][]protocol.Slice{rows, rows}}
}

// hourlyDriver gives each window the files of so many hours up to its own, and 1 MiB of disk.
func hourlyDriver(size int64, lookback int) *fakeDriver {
	return &fakeDriver{size: size, list: func(id string) protocol.ExecutorInputs {
		var hours []int
		for back := range lookback {
			hours = append(hours, hourOf(id)-lookback+1+back)
		}
		return protocol.ExecutorInputs{DiskMiB: 1, Shard: shardOf(size, hours...)}
	}}
}

type rankList struct {
	ID       string
	Streamed bool
	Files    []struct{ Path string }
	Datasets map[string]rankList
}

// obtain also lets the prefetch end, and returns what the first rank is told.
func obtain(t *testing.T, rows *RowCache, assignment protocol.Assignment) (told rankList) {
	_, err := rows.Obtain(t.Context(), assignment)
	require.NoError(t, err)
	if rows.next != nil {
		rows.next.work.Wait()
	}
	text, err := os.ReadFile(rows.RankFile(assignment.Window.ID(), 0))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &told))
	return told
}

func TestTheNextWindowIsPrefetchedOnlyIfItFits(t *testing.T) {
	for size, filesOnDisk := range map[int64]int64{512 * kib: 2, 512*kib + 1: 1} {
		driver := hourlyDriver(size, 1)
		rows := newRowCache(t, newDownloader(driver))
		// The second 1 is a restart.
		for _, number := range []int{1, 1, 2} {
			told := obtain(t, rows, assignmentFor(number))
			requireContent(t, fileOf(number, size), told.Files[0].Path)
			require.Equal(t, filesOnDisk*size, bytesOnDisk(t, rows.cache))
		}
		require.Len(t, driver.opened, 1+int(filesOnDisk), "each file is downloaded once")
	}
}

func TestOverlappingWindowsShareTheirWholeFiles(t *testing.T) {
	// With the larger size, there is no room beside a window's three files.
	for _, size := range []int64{100 * kib, 341 * kib} {
		driver := hourlyDriver(size, 3)
		rows := newRowCache(t, newDownloader(driver))
		for number := 2; number < 10; number++ {
			for back, file := range obtain(t, rows, assignmentFor(number)).Files {
				requireContent(t, fileOf(number-2+back, size), file.Path)
			}
			require.LessOrEqual(t, bytesOnDisk(t, rows.cache), min(4*size, 1024*kib))
		}
		obtain(t, rows, protocol.Assignment{Window: hour(10)})
		require.Len(t, driver.opened, 11)
	}
}

func TestADatasetLeavesItsFilesToOneThatComesToThemLater(t *testing.T) {
	const size = 150 * kib
	driver := &fakeDriver{size: size, list: func(id string) protocol.ExecutorInputs {
		later := map[string]*protocol.Shard{"later": shardOf(size, hourOf(id)+3)}
		return protocol.ExecutorInputs{DiskMiB: 1, Shard: shardOf(size, hourOf(id)), Datasets: later}
	}}
	rows := newRowCache(t, newDownloader(driver))
	for number := range 6 {
		told := obtain(t, rows, protocol.Assignment{Window: hour(number)})
		requireContent(t, fileOf(number, size), told.Files[0].Path)
		requireContent(t, fileOf(number+3, size), told.Datasets["later"].Files[0].Path)
		require.LessOrEqual(t, bytesOnDisk(t, rows.cache), int64(1024*kib))
	}
	require.Len(t, driver.opened, 9)
}

func TestFilesStayWholeUnlessTheJobAsksOrTheyDoNotFit(t *testing.T) {
	with := func(shard *protocol.Shard, stream bool, columns ...string) *protocol.Shard {
		shard.Stream = stream
		shard.Columns = columns
		return shard
	}
	for name, c := range map[string]struct {
		data, other *protocol.Shard
		streamed    []bool
	}{
		"it just fits":       {shardOf(1024*kib, 0), nil, []bool{false}},
		"a byte too many":    {shardOf(1024*kib+1, 0), nil, []bool{true}},
		"stream":             {with(shardOf(kib, 0), true), nil, []bool{true}},
		"columns":            {with(shardOf(kib, 0), false, "id"), nil, []bool{true}},
		"the same files":     {shardOf(1024*kib, 0), shardOf(1024*kib, 0), []bool{false, false}},
		"room for the first": {shardOf(600*kib, 0), shardOf(600*kib, 1), []bool{false, true}},
		"streams need room":  {shardOf(1000*kib, 0), with(shardOf(kib, 1), true), []bool{true, true}},
	} {
		listed := protocol.ExecutorInputs{DiskMiB: 1, Shard: c.data}
		if c.other != nil {
			listed.Datasets = map[string]*protocol.Shard{"other": c.other}
		}
		list := func(string) protocol.ExecutorInputs { return listed }
		driver := &fakeDriver{size: c.data.Ranks[0][0].File.Size, list: list}
		told := obtain(t, newRowCache(t, newDownloader(driver)), protocol.Assignment{})
		for i, one := range []rankList{told, told.Datasets["other"]}[:len(c.streamed)] {
			require.Equal(t, c.streamed[i], one.Streamed, name)
			require.Equal(t, c.streamed[i], strings.HasPrefix(one.Files[0].Path, "torchwick-stream://"), name)
		}
	}
}

func TestAScriptThatIgnoresAStreamItDidNotAskForFails(t *testing.T) {
	rows := newRowCache(t, newDownloader(hourlyDriver(1024*kib+1, 1)))
	obtain(t, rows, protocol.Assignment{Attempt: 1, Window: hour(1)})
	report := protocol.Report{Attempt: 1, Ranks: []protocol.RankReport{{}}}
	require.Nil(t, rows.Failure(report))
	report.Ranks[0].Exit = &protocol.Exit{}
	require.Equal(t, api.FailInput, rows.Failure(report).Kind)
	rows.server.isUsed.Store(true)
	require.Nil(t, rows.Failure(report))
}

func TestPrefetchedRowsThatWereRewrittenAreFetchedAgain(t *testing.T) {
	driver := hourlyDriver(kib, 1)
	rows := newRowCache(t, newDownloader(driver))
	obtain(t, rows, assignmentFor(1))
	rewritten := shardOf(kib, 2)
	rewritten.Ranks[0][0].File.Modified = time.Unix(1, 0)
	driver.list = func(string) protocol.ExecutorInputs {
		return protocol.ExecutorInputs{InputsID: "new", DiskMiB: 1, Shard: rewritten}
	}
	told := obtain(t, rows, protocol.Assignment{Window: hour(2), InputsID: "new"})
	requireContent(t, rewritten.Ranks[0][0].File, told.Files[0].Path)

	_, err := rows.Obtain(t.Context(), protocol.Assignment{Window: hour(2), InputsID: "never sent"})
	require.Error(t, err)
}

func TestAFailedPrefetchIsTriedAgainWhenItsWindowComes(t *testing.T) {
	// The prefetch has given up before the window's turn, or does so while the window waits for it.
	for _, turnComesAfter := range []time.Duration{2 * storeTimeout, storeTimeout / 2} {
		synctest.Test(t, func(t *testing.T) {
			driver := hourlyDriver(kib, 1)
			downloader := newDownloader(driver)
			rows := newRowCache(t, downloader)
			obtain(t, rows, protocol.Assignment{Window: hour(1)})
			driver.setSpoil(unreachable)
			_, err := rows.Obtain(t.Context(), assignmentFor(1))
			require.NoError(t, err)
			// A socket that waits for a connection would keep the test's clock from moving.
			rows.replaceServer(nil, protocol.Assignment{})
			time.AfterFunc(storeTimeout+10*time.Second, func() { driver.setSpoil(nil) })
			time.Sleep(turnComesAfter)
			require.Empty(t, downloader.transfers.awaited(), "nothing waits for a prefetch")
			told := obtain(t, rows, protocol.Assignment{Window: hour(2)})
			requireContent(t, fileOf(2, kib), told.Files[0].Path)
		})
	}
}

func TestAStreamThatStallsFailsTheAttemptAndNamesItsFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := hourlyDriver(2048*kib, 1)
		driver.spoil = unreachable
		rows := newRowCache(t, newDownloader(driver))
		w, err := rows.listWindow(t.Context(), hour(1).ID(), protocol.RankRange{})
		require.NoError(t, err)
		rows.cache.setLimit(w.limit())
		rows.server = newServer(w, nil, rows.list, func() {})
		go func() { _, _ = rows.server.answer(t.Context(), &session{}, []byte(`{"call": "read", "length": 8}`)) }()

		time.Sleep(storeTimeout / 2)
		require.Contains(t, rows.Awaited(), "hour=1 (unreachable)")
		require.Nil(t, rows.Failure(protocol.Report{}))
		time.Sleep(storeTimeout)
		require.Equal(t, api.FailStore, rows.Failure(protocol.Report{}).Kind)
		require.Empty(t, rows.Awaited())
	})
}
