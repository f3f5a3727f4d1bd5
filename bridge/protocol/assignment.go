package protocol

import (
	"torchwick/bridge/api"
	"torchwick/bridge/job"
)

// Credentials let an agent talk to one driver. They are a secret: they travel inside the Spark task and through the
// agent's standard input, and are worthless once that driver has ended.
type Credentials struct {
	api.Endpoint
	Token string `json:"token"`
}

// AgentConfig is what an agent is told once, because it holds for the whole run.
type AgentConfig struct {
	Run      string       `json:"run"`
	Work     job.Work     `json:"work"`
	CodeHash string       `json:"code_hash"`
	Recovery job.Recovery `json:"recovery"`
	Store    job.Location `json:"store"`
	// Route is checkpoints.route, and Access the plan's way to the store.
	Route  job.Route  `json:"route"`
	Access job.Access `json:"access"`
	// Job is the job's name, and Incremental is checkpoints.incremental.
	Job         string `json:"job"`
	Incremental bool   `json:"incremental,omitempty"`
	// FetchAll is true under `checkpoints.fetch: all`.
	FetchAll bool `json:"fetch_all,omitempty"`
	// Uploads is the folder in the store that takes this driver's uploads.
	Uploads string `json:"uploads"`
}

// Action is the state that the driver wants an agent to reach.
type Action string

// The actions, in the order of an attempt.
const (
	// ActionWait asks for nothing yet.
	ActionWait Action = "wait"
	// ActionPrepare resets the checkpoint folder and takes a port.
	ActionPrepare Action = "prepare"
	// ActionRun starts the ranks.
	ActionRun Action = "run"
	// ActionStop ends the ranks, and takes no further snapshot.
	ActionStop Action = "stop"
	// ActionFinish saves what the ranks have left behind, once all the group's ranks have exited cleanly.
	ActionFinish Action = "finish"
	// ActionExit ends the agent and its Spark task for good.
	ActionExit Action = "exit"
	// ActionLeave ends an agent that was given up for lost, and fails its task.
	ActionLeave Action = "leave"
)

// StartKind is the value of TORCHWICK_START.
type StartKind string

// The ways to start.
const (
	StartCold   StartKind = "cold"
	StartWarm   StartKind = "warm"
	StartResume StartKind = "resume"
)

// Assignment is everything that one agent should be doing now. The highest Version wins.
type Assignment struct {
	Version  int64  `json:"version"`
	Action   Action `json:"action"`
	Attempt  int    `json:"attempt"`
	Restarts int    `json:"restarts"`

	// GroupRank is the executor's place among the GroupSize executors of its DDP world.
	GroupRank int `json:"group_rank"`
	GroupSize int `json:"group_size"`
	// Peer is an address that the chosen network interface must reach.
	Peer   string `json:"peer,omitempty"`
	Master Master `json:"master,omitzero"`
	// Daemon is the command of this executor's MPI daemon, once mpiexec has asked for it.
	Daemon string `json:"daemon,omitempty"`
	// RankTable is the table of devices that HCCL needs, in a group with NPUs.
	RankTable string `json:"rank_table,omitempty"`
	// Reach holds the group's addresses in the doctor's test.
	Reach []string `json:"reach,omitempty"`

	// Window is what the attempt trains, and Next what to fetch meanwhile.
	Window job.Window `json:"window,omitzero"`
	Next   string     `json:"next,omitempty"`
	// InputsID identifies the window's list of files. Rows that were fetched ahead under another ID are stale.
	InputsID string `json:"feed_id,omitempty"`

	Start      StartKind   `json:"start,omitempty"`
	Checkpoint *Checkpoint `json:"checkpoint,omitempty"`
	// BeganCold is true if the first attempt had no checkpoint.
	BeganCold bool `json:"began_cold,omitempty"`
	// Parent is the checkpoint that the first attempt started from, for a job that uses {parent_dir}.
	Parent *Checkpoint `json:"parent,omitempty"`

	Saves SaveDecision `json:"saves,omitzero"`
	// Hold has the ranks wait after their next save through the SDK, so that the gang can grow without losing a step.
	Hold bool `json:"hold,omitempty"`
	// Dump asks for the ranks' stacks each time that it rises.
	Dump int `json:"dump"`
	// Task is set for the one agent that has been given one.
	Task *Task `json:"task,omitempty"`
}

// Ranks names an executor's ranks if each executor has so many.
func (a Assignment) Ranks(each int) RankRange {
	return RankRange{First: a.GroupRank * each, Count: each, World: a.GroupSize * each}
}

// Master is where a group's rank 0 hosts the rendezvous.
type Master struct {
	Addr string `json:"addr"`
	Port int    `json:"port"`
}
