package data

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"torchwick/bridge/api"
	"torchwick/executor/proc"
)

// maxCall has room for a plan with millions of row groups.
const maxCall = 256 << 20

// server lets the ranks read the streamed files of one window, during one attempt. It speaks one JSON object a line on
// a Unix socket. torchwick/_stream.py is the other end.
type server struct {
	window *window
	// next is nil for a run's last window.
	next   *prefetch
	socket string
	slots  chan struct{}
	list   lister

	// failure is the first read that has failed. isUsed is set by the first call.
	failure atomic.Pointer[api.Failure]
	isUsed  atomic.Bool
	// reportNow has a failure sent to the driver.
	reportNow func()

	listener net.Listener
	hangUp   context.CancelFunc
	served   sync.WaitGroup

	mu sync.Mutex
	// plans holds the read-aheads, with the process that each is for.
	plans map[*readAhead]int
	// files holds the streamed files by the numbers that their paths have.
	files   []streamedFile
	numbers map[shardFile]int
	// room is what the whole files leave of data.disk.
	room int64
	// borrowed holds the shards of other worlds' ranks that have been asked for.
	borrowed []*shard
}

type streamedFile struct {
	listedFile
	shard *shard
}

type shardFile struct {
	shard *shard
	index int
}

// call has the arguments of all calls.
type call struct {
	Call string
	PID  int

	File           int
	Offset, Length int64

	Spans []struct {
		File     int
		FirstRow int64 `json:"first_row"`
		Rows     int64
	}
	Columns []string
	Span    int

	Dataset     string
	Rank, World int
}

// session is what one connection holds.
type session struct {
	// held is the extent of the last read, which the rank has not yet released.
	held *extent
	plan *readAhead
}

func newServer(w *window, next *prefetch, list lister, reportNow func()) *server {
	s := &server{
		window:    w,
		next:      next,
		list:      list,
		socket:    filepath.Join(w.dir, "stream.sock"),
		numbers:   map[shardFile]int{},
		slots:     make(chan struct{}, parallelFetches),
		room:      w.limit() - sizeOf(w.wholeShards()),
		reportNow: reportNow,
		plans:     map[*readAhead]int{},
	}
	for _, one := range w.shards {
		if one.isStreamed {
			s.number(one)
		}
	}
	return s
}

func (s *server) number(one *shard) {
	for index, file := range one.files {
		s.numbers[shardFile{one, index}] = len(s.files)
		s.files = append(s.files, streamedFile{file, one})
	}
}

// pathOf is a file's path in the ranks' lists.
func (s *server) pathOf(one *shard, index int) string {
	if !one.isStreamed {
		return s.window.localPath(one, index)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprintf("torchwick-stream://%s#%d", s.socket, s.numbers[shardFile{one, index}])
}

func (s *server) listen() error {
	listener, err := proc.ListenIn("unix", s.socket)
	if err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(context.Background())
	s.listener = listener
	s.hangUp = hangUp
	s.served.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				s.fail(ctx, &api.Failure{Kind: api.FailEnvironment, Message: "cannot serve the data: " + err.Error()})
				_ = listener.Close()
				return
			}
			s.served.Go(func() { s.serve(ctx, conn) })
		}
	})
	return nil
}

// close ends all connections, and waits until they hold nothing. It does nothing for nil.
func (s *server) close() {
	if s == nil || s.listener == nil {
		return
	}
	s.hangUp()
	_ = s.listener.Close()
	s.served.Wait()
	_ = os.Remove(s.socket)
	s.returnBorrowed()
}

// fail makes an error the executor's own, so that the run ends with it whatever the script does with its exception.
func (s *server) fail(ctx context.Context, failure *api.Failure) {
	if ctx.Err() == nil && s.failure.CompareAndSwap(nil, failure) {
		s.reportNow()
	}
}

func (s *server) serve(ctx context.Context, conn net.Conn) {
	s.isUsed.Store(true)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var c session
	defer s.endPlan(&c)
	defer s.release(&c)
	calls := bufio.NewScanner(conn)
	calls.Buffer(nil, maxCall)
	for calls.Scan() {
		s.release(&c)
		answer, err := s.answer(ctx, &c, calls.Bytes())
		if err != nil {
			answer = map[string]any{"error": err.Error()}
		}
		if answer != nil && json.NewEncoder(conn).Encode(answer) != nil {
			return
		}
	}
}

// answer returns nil for the one call that is not answered.
func (s *server) answer(ctx context.Context, c *session, line []byte) (map[string]any, error) {
	var r call
	err := json.Unmarshal(line, &r)
	if err != nil {
		return nil, err
	}
	file, err := s.file(r.File)
	switch {
	case r.Call == "release":
		return nil, nil
	case r.Call == "rows":
		return s.borrow(ctx, r)
	case err != nil:
		return nil, err
	case r.Call == "size":
		return map[string]any{"size": file.remote.file.Size}, nil
	case r.Call == "read":
		return s.read(ctx, c, file, r)
	case r.Call == "plan" && c.plan == nil && len(r.Spans) > 0:
		return map[string]any{}, s.startPlan(ctx, c, r)
	case r.Call == "reach" && c.plan != nil && r.Span >= 0:
		c.plan.reach(r.Span)
		return map[string]any{}, nil
	}
	return nil, errors.New("this agent does not expect the call " + r.Call)
}

func (s *server) file(number int) (streamedFile, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if number < 0 || number >= len(s.files) {
		return streamedFile{}, fmt.Errorf("the window has no streamed file %d", number)
	}
	return s.files[number], nil
}

// read says where on the disk the first bytes of a range are.
func (s *server) read(ctx context.Context, c *session, file streamedFile, r call) (map[string]any, error) {
	size := file.remote.file.Size
	if r.Offset < 0 || r.Length < 1 || r.Length > size-r.Offset {
		return nil, fmt.Errorf("it has no %d bytes at offset %d", r.Length, r.Offset)
	}
	wanted := byteRange{r.Offset, r.Length}
	for _, plan := range s.plansOf(r.PID) {
		plan.noteRead(file.cached, wanted)
	}
	wanted.length = min(wanted.length, largestFetch(s.budget()))
	defer s.window.cache.downloader.transfers.noteWaiting()()
	e, err := s.window.cache.get(ctx, request{file: file.listedFile, byteRange: wanted})
	if err != nil {
		s.fail(ctx, fetchFailure(file.shard.title(), err))
		return nil, err
	}
	c.held = e
	return map[string]any{"path": e.path, "offset": r.Offset - e.offset, "length": min(r.Length, e.end()-r.Offset)}, nil
}

func (s *server) release(c *session) {
	if c.held != nil {
		s.window.cache.release(c.held)
		c.held = nil
	}
}

// startPlan reads ahead of a pass until the connection ends.
func (s *server) startPlan(ctx context.Context, c *session, r call) error {
	var spans []span
	var dataset string
	for _, planned := range r.Spans {
		file, err := s.file(planned.File)
		if err != nil {
			return err
		}
		spans = append(spans, span{file.listedFile, planned.FirstRow, planned.Rows})
		dataset = file.shard.name
	}
	plan := newReadAhead(s.window.cache, s.slots, spans, slices.Clone(r.Columns), s.budget)
	c.plan = plan
	s.mu.Lock()
	s.plans[plan] = r.PID
	s.mu.Unlock()
	s.served.Go(func() {
		isComplete := plan.run(ctx) || plan.isInLastSpan()
		if isComplete && plan.wantsRows() && s.next != nil {
			s.next.stream(dataset, plan.columns, s.budget)
		}
	})
	return nil
}

func (s *server) endPlan(c *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.plans, c.plan)
}

func (s *server) plansOf(pid int) (plans []*readAhead) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for plan, owner := range s.plans {
		if owner == pid {
			plans = append(plans, plan)
		}
	}
	return plans
}

// budget is how far each reader is read ahead of. Between the fetch of a piece and its last use, every reader fetches
// or uses up to three times its budget, and the piece must not have been evicted by then.
func (s *server) budget() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	readers := max(len(s.plans), len(s.window.shards[0].Ranks))
	return min(s.room/int64(4*readers), mostAhead)
}
