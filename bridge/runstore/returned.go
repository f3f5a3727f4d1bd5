package runstore

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"torchwick/bridge/protocol"
	"torchwick/bridge/store"
)

// A run of torchwick.spark.fit leaves what its function has returned in the run's folder, until the caller takes it.
const returnedPrefix = "returned-"

// PutReturned stores an attempt's value. Each has its own file, so that a late one cannot replace its successor's.
func (f *Fence) PutReturned(ctx context.Context, attempt int, value []byte) error {
	return f.Put(ctx, f.Run.Path(fmt.Sprintf("%s%09d-%09d", returnedPrefix, f.Epoch, attempt)), value)
}

// TakeReturned gives the last attempt's value, or nil, and removes all.
func (r Run) TakeReturned(ctx context.Context) ([]byte, error) {
	names, err := store.Names(ctx, r.Store, r.Folder())
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, returnedPrefix) })
	if err != nil || len(names) == 0 {
		return nil, err
	}
	value, err := store.ReadFileUpTo(ctx, r.Store, r.Path(slices.Max(names)), protocol.MaxRequest)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		err := r.Store.RemoveAll(ctx, r.Path(name))
		if err != nil {
			slog.Debug("a returned value stays in the store until its run is pruned", "error", err)
		}
	}
	return value, nil
}
