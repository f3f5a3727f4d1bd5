package dataset

import (
	"strconv"

	"torchwick/bridge/format/inputs"
	"torchwick/bridge/protocol"
)

// Shard returns the rows of an executor that has so many ranks, from the first on, in a world of that size. The files'
// rows are laid end to end and cut into one stretch for each rank. The stretches differ by one row at most.
//
// With lookback, each window's rows are cut on their own. A rank then has nearly the same rows of an hour in every
// window that reads that hour, and its executor need not fetch them again.
func Shard(data *inputs.Dataset, world, first, ranks int) *protocol.Shard {
	types := partitionTypes(data)
	shard := &protocol.Shard{
		ID:             data.ID,
		Location:       data.Location,
		Rows:           data.Rows,
		PartitionTypes: types,
		Schemas:        data.Schemas,
		IsDealt:        len(data.Earlier) > 0,
	}
	ends := windowEnds(data)
	for rank := first; rank < first+ranks; rank++ {
		own := []protocol.Slice{}
		start := int64(0)
		for _, end := range ends {
			from := cutBefore(rank, world, start, end)
			to := cutBefore(rank+1, world, start, end)
			if len(data.Earlier) == 0 {
				from = data.Rows * int64(rank) / int64(world)
				to = data.Rows * int64(rank+1) / int64(world)
			}
			own = append(own, slicesBetween(data, types, from, to)...)
			start = end
		}
		shard.Ranks = append(shard.Ranks, own)
	}
	return shard
}

// windowEnds lists the row numbers at which one window's files end and another's begin, and that of the dataset's end.
func windowEnds(data *inputs.Dataset) (ends []int64) {
	isBorder := map[int]bool{}
	for _, earlier := range data.Earlier {
		isBorder[earlier.First] = true
		isBorder[earlier.First+earlier.Files] = true
	}
	offset := int64(0)
	for index, rows := range data.FileRows {
		if isBorder[index] {
			ends = append(ends, offset)
		}
		offset += rows
	}
	return append(ends, offset)
}

// cutBefore returns where a rank's part of the rows from start to end begins. Each rank gets as many as it would if all
// rows were dealt out in turn, so the ranks' totals differ by one at most.
func cutBefore(rank, world int, start, end int64) int64 {
	dealtToEarlierRanks := func(rows int64) int64 {
		return rows/int64(world)*int64(rank) + min(rows%int64(world), int64(rank))
	}
	return start + dealtToEarlierRanks(end) - dealtToEarlierRanks(start)
}

// slicesBetween finds the dataset's rows from one number up to another in its files.
func slicesBetween(data *inputs.Dataset, types map[string]string, from, to int64) []protocol.Slice {
	slices := []protocol.Slice{}
	offset := int64(0)
	for index, rows := range data.FileRows {
		begin, end := max(from, offset), min(to, offset+rows)
		if begin < end {
			values := map[string]any{}
			for key, text := range partition(data.Files[index].Path, data.DepthOf(data.Files[index])) {
				values[key] = partitionValue(text, types[key])
			}
			slices = append(slices, protocol.Slice{
				Index:     index,
				File:      data.Files[index],
				FirstRow:  begin - offset,
				Rows:      end - begin,
				Partition: values,
			})
		}
		offset += rows
	}
	return slices
}

// partitionValue is nil for a null. An integer is sent as text, because readers of JSON may round a large number.
func partitionValue(text, kind string) any {
	if text == nullPartition {
		return nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err == nil && kind != "string" {
		return strconv.FormatInt(number, 10)
	}
	return text
}
