package agent

import (
	"context"
	"fmt"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/protocol"
	"torchwick/bridge/wait"
	"torchwick/executor/launch"
	"torchwick/executor/mpi"
	"torchwick/executor/proc"
)

const (
	// mpiBlameDelay is how long the agent waits before it blames MPI for MPI's end. A rank that has died takes MPI with
	// it, and is then the better explanation.
	mpiBlameDelay = 500 * time.Millisecond
	// maxMPIStart bounds the wait for MPI's daemons, however long start_timeout is.
	maxMPIStart = 2 * time.Minute
)

// mpiStep gives each of the attempt's local ranks its place in a new MPI world.
type mpiStep struct {
	attempt *attempt
	config  protocol.AgentConfig
	folders Folders
	env     *environment
	// spec has the network, and gets the places.
	spec *launch.Attempt

	// world is nil in a job without MPI, and once it is closed.
	world *mpi.World
}

func (m *mpiStep) run(ctx context.Context, assignment protocol.Assignment) error {
	world, err := mpi.Open(mpi.Config{
		Installation: m.env.mpi,
		GroupRank:    assignment.GroupRank,
		GroupSize:    assignment.GroupSize,
		Ranks:        m.config.Work.Ranks,
		Interface:    m.spec.Network.Interface,
		Address:      m.spec.Network.Address.String(),
		InfiniBand:   hasInfiniBand(),
		Dir:          m.folders.mpi(m.attempt.number),
		SharedMemory: m.folders.SharedMemory,
		Spawn:        m.env.launcher.Spawn,
		Print:        func(line []byte) { m.attempt.log.Add(api.NoIndex, api.Crash, line) },
		OnDaemons: func(daemons []string) {
			m.attempt.update(func(status *attemptStatus) { status.daemons = daemons })
		},
	})
	if err != nil {
		return err
	}
	m.world = world

	joining, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(world.Broken, func() { cancel(context.Cause(world.Broken)) })()
	timeout := min(m.config.Recovery.StartTimeout.Duration, maxMPIStart)
	timer := time.AfterFunc(timeout, func() {
		cancel(&api.Failure{
			Kind:    api.FailMPI,
			Message: fmt.Sprintf("MPI has started no ranks within %v", timeout),
			Remedy:  api.AskDoctor + " shows who can reach whom.",
		})
	})
	defer timer.Stop()
	withDaemon, err := m.attempt.await(joining, func(next protocol.Assignment) bool { return next.Daemon != "" })
	if err != nil {
		return err
	}
	m.spec.Places, err = world.Join(joining, withDaemon.Daemon)
	return err
}

// watch fails the attempt if MPI's own processes end while a rank still depends on them.
func (m *mpiStep) watch(ctx context.Context, isLive func(local int) bool) {
	if m.world == nil {
		return
	}
	broken := m.world.Broken
	context.AfterFunc(broken, func() {
		if !wait.Sleep(ctx, mpiBlameDelay) {
			return
		}
		for local := range m.config.Work.Ranks {
			if isLive(local) {
				m.attempt.fail(context.Cause(broken), api.FailMPI)
				return
			}
		}
	})
}

// close kills MPI's processes. It may be called more than once, and in a job without MPI.
func (m *mpiStep) close() {
	if m.world != nil {
		m.world.Close()
		m.world = nil
	}
}

// stop has work only if no ranks were started. Otherwise their step has closed the world and swept up.
func (m *mpiStep) stop() {
	if m.world != nil {
		m.close()
		proc.Sweep(0, nil, m.env.launcher.Helpers()...)
	}
}
