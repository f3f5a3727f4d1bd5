package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"torchwick/bridge/api"
	"torchwick/bridge/dataset"
	"torchwick/bridge/format/inputs"
	"torchwick/bridge/job"
	"torchwick/bridge/pipeline"
	"torchwick/bridge/protocol"
	"torchwick/bridge/runstore"
	"torchwick/bridge/source"
	"torchwick/bridge/store"
)

// inputServer gives all agents the same inputs for a window. It implements httpapi.Inputs.
type inputServer struct {
	// ctx lasts as long as the driver, since one listing serves many requests.
	ctx   context.Context
	plan  *job.Plan
	files *source.Files
	// list finds a window's inputs. In an hourly run that is only a preview, for the agents that fetch ahead. When the
	// window's turn comes, set puts the frozen inputs in its place.
	list func(ctx context.Context, window job.Window) (inputs.WindowInputs, error)

	// byWindow holds a listing for each window's ID.
	byWindow sync.Map
}

// listing returns the same inputs, or the same error, at every call.
type listing = func() (inputs.WindowInputs, error)

// get lists a window's inputs once, for whoever asks first.
func (s *inputServer) get(ctx context.Context, window job.Window) (inputs.WindowInputs, error) {
	list := sync.OnceValues(func() (inputs.WindowInputs, error) { return s.list(ctx, window) })
	first, _ := s.byWindow.LoadOrStore(window.ID(), list)
	return first.(listing)()
}

func (s *inputServer) set(window string, frozen inputs.WindowInputs) {
	s.byWindow.Store(window, func() (inputs.WindowInputs, error) { return frozen, nil })
}

func (s *inputServer) forget(window string) { s.byWindow.Delete(window) }

// requested returns the inputs of the window that an agent has named.
func (s *inputServer) requested(id string) (inputs.WindowInputs, error) {
	windows := s.plan.Windows
	if len(windows) == 0 {
		windows = []job.Window{{}}
	}
	i := slices.IndexFunc(windows, func(window job.Window) bool { return window.ID() == id })
	_, isListed := s.byWindow.Load(id)
	// An agent's request must not start a query. An hourly run's preview never does.
	wouldQuery := s.plan.Queries() && s.plan.Hourly == nil && !isListed
	if i < 0 || wouldQuery {
		return inputs.WindowInputs{}, fmt.Errorf("the run has no feed for the window %q: %w", id, fs.ErrInvalid)
	}
	return s.get(s.ctx, windows[i])
}

// ForRanks puts an error of the listing into its answer, so that the agent fails its attempt with it. The ranks may be
// those of an earlier world, whose rows a resumed pass has yet to finish.
func (s *inputServer) ForRanks(window string, ranks protocol.RankRange) (protocol.ExecutorInputs, error) {
	if ranks.Count < 1 || ranks.Count > s.plan.Work.Ranks || ranks.First > ranks.World-ranks.Count {
		return protocol.ExecutorInputs{}, fmt.Errorf("no executor has such ranks: %w", fs.ErrInvalid)
	}
	all, err := s.requested(window)
	own := protocol.ExecutorInputs{InputsID: all.ID(), Inputs: all.Inputs, Chained: s.plan.Hourly != nil}
	if err != nil {
		own.Failure = api.AsFailure(err, api.FailInput)
		return own, nil
	}
	own.DiskMiB = s.plan.DiskMiB()
	own.Datasets = map[string]*protocol.Shard{}
	listed := all.AllData()
	for name, data := range s.plan.AllData() {
		shard := dataset.Shard(listed[name], ranks.World, ranks.First, ranks.Count)
		shard.Columns = data.Columns
		shard.Stream = data.Stream
		if name == "" {
			own.Shard = shard
		} else {
			own.Datasets[name] = shard
		}
	}
	return own, nil
}

const frozenInputsFile = "feed.json"

// inputFreezer lists the inputs of a run that is not hourly. It stores the list, so that the ranks of a later driver
// read the same files.
type inputFreezer struct {
	plan       *job.Plan
	fence      *runstore.Fence
	checkFence fenceCheck
	lister     *pipeline.InputLister
	// showStoreError is told each error that is met, and nil once that is over.
	showStoreError func(error)
}

func (f inputFreezer) freeze(ctx context.Context, window job.Window) (inputs.WindowInputs, error) {
	var frozen inputs.WindowInputs
	if len(f.plan.Inputs) == 0 && len(f.plan.AllData()) == 0 {
		return frozen, nil
	}
	defer f.showStoreError(nil)
	err := store.Retry(ctx, f.plan.Recovery.StoreTimeout.Duration, func() (err error) {
		frozen, err = f.readOrList(ctx, window)
		f.showStoreError(f.checkFence(err))
		return pipeline.MarkPermanent(err)
	})
	if err != nil {
		return frozen, pipeline.InputFailure(err)
	}
	return frozen, nil
}

func (f inputFreezer) readOrList(ctx context.Context, window job.Window) (inputs.WindowInputs, error) {
	var frozen inputs.WindowInputs
	name := f.fence.Run.Path(frozenInputsFile)
	err := store.ReadRecord(ctx, f.fence.Run.Store, name, &frozen)
	if !errors.Is(err, fs.ErrNotExist) {
		return frozen, err
	}
	frozen, err = f.lister.List(ctx, window, f.fence.Run)
	if err != nil {
		return frozen, err
	}
	return frozen, f.fence.Put(ctx, name, store.EncodeRecord(frozen))
}

// queryRunner has the cluster run a dataset's query, and shows that in the status meanwhile.
type queryRunner struct {
	cluster Cluster
	board   *statusBoard
}

func (q queryRunner) run(ctx context.Context, query job.Query) error {
	q.board.setWaiting("running " + query.Name)
	defer q.board.setWaiting("")
	return q.cluster.Query(ctx, query)
}
