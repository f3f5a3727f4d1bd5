package protocol

import (
	"maps"

	"torchwick/bridge/api"
	"torchwick/bridge/format/inputs"
	"torchwick/bridge/job"
)

// RankRange is consecutive ranks of a world of some size.
type RankRange struct{ First, Count, World int }

// Shard is the rows of one executor's ranks. Rows counts those of the whole dataset.
type Shard struct {
	ID       string       `json:"id"`
	Location job.Location `json:"location"`
	Rows     int64        `json:"rows"`
	// PartitionTypes holds "int64" or "string" for each column that is a folder.
	PartitionTypes map[string]string `json:"partition_types"`
	Ranks          [][]Slice         `json:"ranks"`
	// IsDealt says that the first ranks have the odd rows. Otherwise those are spread evenly over the ranks.
	IsDealt bool `json:"dealt,omitempty"`
	// Columns and Stream are those of the dataset's job.Data.
	Columns []string `json:"columns,omitempty"`
	Stream  bool     `json:"stream,omitempty"`
	// Schemas is the whole dataset's, so that every rank gives a column the same type.
	Schemas []inputs.Schema `json:"schemas,omitempty"`
}

// Slice is consecutive rows of the Dataset's file of that Index.
type Slice struct {
	Index     int               `json:"index"`
	File      inputs.SourceFile `json:"file"`
	FirstRow  int64             `json:"first_row"`
	Rows      int64             `json:"rows"`
	Partition map[string]any    `json:"partition"`
}

// ExecutorInputs is one executor's part of a window's inputs: all the input files, and its own rows.
type ExecutorInputs struct {
	InputsID string                   `json:"feed_id"`
	Inputs   map[string]inputs.Source `json:"inputs,omitempty"`
	// Shard is of the job's own data, and nil if it has none. Datasets holds one for each named dataset.
	Shard    *Shard            `json:"share,omitempty"`
	Datasets map[string]*Shard `json:"datasets,omitempty"`
	// Chained is true if the rows belong to a window of the hourly chain.
	Chained bool `json:"chained"`
	// DiskMiB bounds all shards together.
	DiskMiB int `json:"disk_mib"`
	// Failure says why the inputs could not be listed.
	Failure *api.Failure `json:"failure,omitempty"`
}

// Shards returns all shards by their datasets' names, with that of the job's own data under the empty one.
func (e ExecutorInputs) Shards() map[string]*Shard {
	all := map[string]*Shard{}
	maps.Copy(all, e.Datasets)
	if e.Shard != nil {
		all[""] = e.Shard
	}
	return all
}
