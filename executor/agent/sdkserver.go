package agent

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/measure"
	"torchwick/bridge/protocol"
	"torchwick/executor/deferred"
	"torchwick/executor/passes"
	"torchwick/executor/proc"
	"torchwick/executor/ranks"
	"torchwick/executor/saves"
)

// maxRequest has room for the records of many passes.
const maxRequest = 64 << 20

// sdkServer answers the Python SDK during one attempt: one JSON object a line, each answered by one. Its socket has a
// path, and is no inherited descriptor, so that a script below a `command`, or a rank's worker, can reach it too.
type sdkServer struct {
	// ranks is how many this executor runs.
	ranks            int
	group            *ranks.Group
	saves            *saves.Attempt
	passes           *passes.Tracker
	restore          *restoreStep
	deferred         deferredFiles
	attempt          *attempt
	hold             *saveHold
	newestAssignment func() protocol.Assignment
	sendReturned     func(ctx context.Context, value []byte) error
	// uploads is a folder within this job's, in the store.
	uploads string

	// calls counts the requests. The driver takes each as progress.
	calls atomic.Int64

	socket   string
	listener net.Listener
	hangUp   context.CancelFunc
	served   sync.WaitGroup
}

// request has the arguments of all calls. torchwick/_agent.py is the other end.
type request struct {
	Call string
	// Rank is the local rank, and PID the process that calls: the rank itself, or one that it has started.
	Rank, PID int

	Kind  format.SaveKind
	Sizes map[string]int64
	Step  *int64
	// Reason says why a save's position is unknown, why the training must start again, or which weight is not finite.
	Reason string
	// BetweenPasses is true for a save that has passes, of which none is under way.
	BetweenPasses bool `json:"between_passes"`
	// Bytes is the least that the script must have loaded.
	Bytes   int64
	Metrics measure.Metrics
	Passes  passes.Update
	Stepped saves.Step
	// Ranges holds what a rank is about to read, by the files' paths.
	Ranges  map[string][]deferred.Range
	Buffers bufferRequest
	// Value is the pickle of what a function of torchwick.spark.fit has returned.
	Value []byte
}

// session is what one connection has begun, and what must be ended if the connection breaks.
type session struct {
	// savingRank is the local rank whose save is under way, or api.NoIndex.
	savingRank int
	worker     *saves.Stepper
}

func (s *sdkServer) listen(socket string) error {
	listener, err := proc.ListenIn("unix", socket)
	if err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(context.Background())
	s.socket = socket
	s.listener = listener
	s.hangUp = hangUp
	s.served.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.served.Go(func() { s.serve(ctx, conn) })
		}
	})
	return nil
}

// close ends all connections, and waits for their calls. It may be called though listen has failed.
func (s *sdkServer) close() {
	if s.listener == nil {
		return
	}
	s.hangUp()
	_ = s.listener.Close()
	s.served.Wait()
	_ = os.Remove(s.socket)
}

func (s *sdkServer) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	requests := bufio.NewScanner(conn)
	requests.Buffer(nil, maxRequest)
	c := session{savingRank: api.NoIndex}
	for requests.Scan() {
		answer, err := s.answer(ctx, &c, requests.Bytes())
		reply := map[string]any{"answer": answer}
		if err != nil {
			reply = map[string]any{"error": err.Error()}
		}
		if json.NewEncoder(conn).Encode(reply) != nil {
			break
		}
	}
	if c.savingRank != api.NoIndex {
		s.saves.SDK.Abort(c.savingRank)
	}
	if c.worker != nil {
		s.saves.Watcher.Left(c.worker)
	}
}

func (s *sdkServer) answer(ctx context.Context, c *session, line []byte) (any, error) {
	var r request
	err := json.Unmarshal(line, &r)
	if err != nil {
		return nil, err
	}
	if r.Rank < 0 || r.Rank >= s.ranks {
		return nil, fmt.Errorf("this executor has no LOCAL_RANK %d", r.Rank)
	}
	s.calls.Add(1)
	switch r.Call {
	case "begin":
		destination, err := s.saves.BeginSave(ctx, r.Rank, r.Kind, r.Sizes)
		if err == nil {
			c.savingRank = r.Rank
		}
		return destination, err
	case "finish":
		c.savingRank = api.NoIndex
		s.finishSave(ctx, r)
		return nil, nil
	case "terminated":
		s.group.RecordTermination(r.Rank)
		return nil, nil
	case "returned":
		return nil, s.sendReturned(ctx, r.Value)
	case "abort":
		c.savingRank = api.NoIndex
		s.saves.SDK.Abort(r.Rank)
		return nil, nil
	case "load":
		return s.newestCheckpoint(ctx, r.Rank)
	case "fetch":
		return s.deferred.fetch(ctx, r.Ranges)
	case "refuse":
		return nil, refuseCheckpoint(ctx, s.attempt, s.restore.startingPoint().ID, r.Reason)
	case "prepare":
		return s.prepareBuffers(ctx, r.Rank, r.Buffers), nil
	case "report":
		return nil, s.group.RecordMetrics(r.Rank, r.Metrics)
	case "weights":
		s.group.RecordWeights(r.Rank, r.PID, r.Reason)
		return nil, nil
	case "step":
		s.workerStepped(c, r)
		return nil, nil
	case "start":
		return s.describeStart(), nil
	case "passes":
		r.Passes.PID = r.PID
		return nil, s.passes.Record(r.Rank, r.Passes)
	case "check_loaded":
		return s.saves.CheckLoaded(r.Bytes), nil
	case "start_over":
		return nil, s.startOver(ctx, r.Reason)
	}
	return nil, errors.New("this agent does not know the call " + r.Call)
}

func (s *sdkServer) finishSave(ctx context.Context, r request) {
	unknown := max(r.Reason, s.passes.UnknownTo(r.Rank, r.PID))
	info := saves.SaveInfo{Steps: s.group.Steps(r.Rank), Step: r.Step, PositionUnknown: unknown}
	id := s.saves.SDK.Finish(r.Rank, info)
	if !id.IsZero() && unknown == "" {
		s.hold.await(ctx, id, r.BetweenPasses)
	}
}

// newestCheckpoint finds the checkpoint for torchwick.load: that of the start, unless the ranks have saved since.
func (s *sdkServer) newestCheckpoint(ctx context.Context, local int) (saves.Restored, error) {
	saved, err := s.saves.Saved(ctx, local)
	if err != nil || saved == nil {
		return s.restore.startingPoint(), err
	}
	return s.restore.load(ctx, *saved)
}

func (s *sdkServer) workerStepped(c *session, r request) {
	isFirst := c.worker == nil
	if isFirst {
		c.worker = s.saves.Watcher.Worker(r.Rank, r.PID)
	}
	s.saves.Watcher.Stepped(c.worker, r.Stepped)
	if isFirst {
		s.attempt.reportNow()
	}
}

// describeStart tells a restarted script where its passes stood, and which metrics its checkpoint has.
func (s *sdkServer) describeStart() map[string]any {
	readings := []string{}
	c := s.newestAssignment().Checkpoint
	if c != nil {
		readings = slices.AppendSeq(readings, maps.Keys(c.Readings))
	}
	return map[string]any{"checkpoint": s.restore.start, "readings": readings}
}

// startOver fails the attempt, and keeps the rank waiting until it is stopped, so that it trains on no wrong row.
func (s *sdkServer) startOver(ctx context.Context, why string) error {
	s.attempt.update(func(status *attemptStatus) {
		if status.failure == nil {
			status.failure = startOverFailure(s.restore.start.ID, why)
		}
	})
	<-ctx.Done()
	return errors.New("the training starts again: " + why)
}
