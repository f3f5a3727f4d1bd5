package data

import (
	"context"
	"fmt"

	"torchwick/bridge/protocol"
)

// When the world size has changed in the middle of an epoch, a rank finishes rows that other ranks had begun. It reads
// them as a stream, which takes from the disk whatever the executor has of those files.

// borrow describes the rows that a rank of some world has of a dataset.
func (s *server) borrow(ctx context.Context, r call) (map[string]any, error) {
	listed, err := s.list(ctx, s.window.id, protocol.RankRange{First: r.Rank, Count: 1, World: r.World})
	if err != nil {
		s.fail(ctx, fetchFailure("the list of the rows that are left", err))
		return nil, err
	}
	found := listed.Shards()[r.Dataset]
	if found == nil {
		return nil, fmt.Errorf("the window has no dataset %q", r.Dataset)
	}
	borrowed := s.window.listShard(r.Dataset, found)
	borrowed.isStreamed = true
	s.lend(borrowed)
	return borrowed.describe(0, s), nil
}

func (s *server) lend(borrowed *shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.borrowed) == 0 && !s.window.streams() {
		// Whole files may have taken all of data.disk.
		s.room += s.window.streamRoom()
		s.window.cache.setLimit(s.window.limit() + s.window.streamRoom())
	}
	s.borrowed = append(s.borrowed, borrowed)
	s.number(borrowed)
}

// returnBorrowed comes once all connections have ended.
func (s *server) returnBorrowed() {
	for _, borrowed := range s.borrowed {
		for _, file := range borrowed.files {
			s.window.cache.unlist(file.cached, false)
		}
	}
	s.window.cache.setLimit(s.window.limit())
}
