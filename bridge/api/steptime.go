package api

import (
	"fmt"
	"time"
)

// StepTime says where the time from one step to the next goes, in seconds.
type StepTime struct {
	// Data is the wait for torchwick.batches or a DataLoader.
	Data float64 `json:"data"`
	// Exchange is DDP's exchange of gradients, with the wait for slower ranks.
	Exchange float64 `json:"exchange"`
	// Compute is all the rest.
	Compute float64 `json:"compute"`
}

// Total is the time of a step.
func (t StepTime) Total() float64 { return t.Data + t.Exchange + t.Compute }

func (t StepTime) String() string {
	total := t.Total()
	precision := time.Millisecond
	if total < 0.1 {
		precision = 10 * time.Microsecond
	}
	return fmt.Sprintf("%v: %.0f%% waiting for data, %.0f%% computing, %.0f%% exchanging gradients",
		time.Duration(total*float64(time.Second)).Round(precision),
		100*t.Data/total, 100*t.Compute/total, 100*t.Exchange/total)
}

// StepTime is the mean over the ranks that have made two steps, or zero if none has.
func (s Status) StepTime() StepTime {
	var sum StepTime
	var ranks float64
	for _, executor := range s.Executors {
		for _, rank := range executor.Ranks {
			if rank.StepTime.Total() > 0 {
				sum.Data += rank.StepTime.Data
				sum.Exchange += rank.StepTime.Exchange
				sum.Compute += rank.StepTime.Compute
				ranks++
			}
		}
	}
	ranks = max(1, ranks)
	return StepTime{Data: sum.Data / ranks, Exchange: sum.Exchange / ranks, Compute: sum.Compute / ranks}
}
