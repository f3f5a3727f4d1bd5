// Package gang is the coordinator. It makes every decision of a run, with no I/O and no clock of its own.
//
// One goroutine owns a Run and passes it events. The effects that Step returns are carried out elsewhere, and their
// outcomes come back as events, so a slow store cannot delay a heartbeat.
//
// A run has one group, which is one DDP world, or in independent mode one group for each executor. A group trains one
// round, or in an hourly run one round for each window. A round takes one or more attempts.
//
// # The states of a group
//
//	           Begin                all agents              all agents             all ranks have
//	                               have started              are ready             exited cleanly
//	resting ─────────► gathering ───────────────► preparing ───────────► running ───────────────► finishing
//	 │  ▲               ▲   │                         │                     │                      │  │  │
//	 │  │       restart │   ▼                         ▼                     ▼                      │  │  │
//	 │  │              stopping ◄──────────── a failure, a timeout, Kill or Abort ◄────────────────┘  │  │
//	 │  │                 │                                                                           │  │
//	 │  └─────────────────┼────────── the last save is committed, and another round may follow ───────┘  │
//	 │                    │ no restart                                                                   │
//	 │                    ▼                                                                              │
//	 └────────────────► ended ◄────── the last save is committed, or can never be ───────────────────────┘
//	Finish, Kill or Abort
//
// An elastic group trains on those of its executors that have started, and the others are spares. After a loss it
// passes through stopping and gathering without a wait, and it takes the same way to grow.
//
// A driver that replaces a lost one starts in resting too. At Begin it counts the interrupted attempt as failed, unless
// the round's final checkpoint is already in the store.
//
// # The parts of a group
//
// The type group only moves between these states. It asks its parts, none of which knows the group:
//
//	roster, slot       the executors, and the latest report of each
//	membership         which agents are accepted, and which are given up
//	resizer            which executors an elastic gang trains on, and when it grows
//	attempt            what the present attempt started from, and what it has trained
//	failureLog         the attempt's failures, and which of them is the root cause
//	hangDetector       whether the ranks have stopped making progress
//	stragglerDetector  which ranks are slower than their peers
//	recovery           what follows a failed attempt; restartPolicy says whether there may be another
//	saveCoordinator    which save the executors upload; committer makes it a checkpoint
//	outputKeeper       which saves came before the outputs, and whether those are safe in the store
//	checkpointList     which checkpoint to start from, and which to remove
//
// All groups share the hostAvoidance, the peers, the recoveredFailures and the account of where the time has gone.
package gang
