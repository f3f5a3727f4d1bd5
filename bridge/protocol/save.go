package protocol

import (
	"cmp"
	"math"
	"time"

	"torchwick/bridge/format"
)

// SaveID names a save, alike on every executor and on the driver. A later save has a higher one.
//
// It has several counts so that each rank can work it out alone: all ranks make the sharded saves
// in one order, but rank 0 may make further ones without them.
type SaveID struct {
	Attempt int `json:"attempt"`
	// Sharded counts the SDK's sharded saves, and Single those of rank 0's state since the last of them.
	Sharded int `json:"sharded,omitempty"`
	Single  int `json:"single,omitempty"`
	// Snapshot counts the saves in the checkpoint folder, which end with the SDK's first.
	Snapshot int `json:"snapshot,omitempty"`
}

// FinalSave names the save of what an attempt's ranks leave behind when they have all exited cleanly.
func FinalSave(attempt int) SaveID { return SaveID{Attempt: attempt, Sharded: math.MaxInt32} }

// IsFinal reports whether this is a FinalSave.
func (id SaveID) IsFinal() bool { return id == FinalSave(id.Attempt) }

// IsZero reports whether this names no save.
func (id SaveID) IsZero() bool { return id == SaveID{} }

// Next names the save of that kind which follows this one.
func (id SaveID) Next(kind format.SaveKind) SaveID {
	switch {
	case kind.Sharded():
		return SaveID{Attempt: id.Attempt, Sharded: id.Sharded + 1}
	case kind == format.SaveState:
		return SaveID{Attempt: id.Attempt, Sharded: id.Sharded, Single: id.Single + 1}
	}
	id.Snapshot++
	return id
}

// Compare orders saves from the oldest to the newest.
func (id SaveID) Compare(other SaveID) int {
	return cmp.Or(
		cmp.Compare(id.Attempt, other.Attempt),
		cmp.Compare(id.Sharded, other.Sharded),
		cmp.Compare(id.Single, other.Single),
		cmp.Compare(id.Snapshot, other.Snapshot),
	)
}

// After reports whether this save is newer than the other.
func (id SaveID) After(other SaveID) bool { return id.Compare(other) > 0 }

// LaterSave is the newer of two saves.
func LaterSave(a, b SaveID) SaveID {
	if a.After(b) {
		return a
	}
	return b
}

// SavePhase is how far one executor's part of a save has come. Package saves draws the ways between them.
type SavePhase string

// The phases. The last three are final.
const (
	// SaveCaptured has its place on the executor, and is still being filled.
	SaveCaptured SavePhase = "captured"
	// SaveReady is complete on the executor, and nothing changes it any more.
	SaveReady     SavePhase = "ready"
	SaveUploading SavePhase = "uploading"
	// SaveStaged is in the store's staging folder, and waits for the driver's commit.
	SaveStaged    SavePhase = "staged"
	SaveCommitted SavePhase = "committed"
	// SaveSuperseded has given way to a newer save.
	SaveSuperseded SavePhase = "superseded"
	// SaveFailed can never be committed.
	SaveFailed SavePhase = "failed"
)

// Complete reports whether a part in this phase can still become part of a checkpoint as it is.
func (p SavePhase) Complete() bool { return p == SaveReady || p == SaveUploading || p == SaveStaged }

// Dropped reports whether a part in this phase has been given up.
func (p SavePhase) Dropped() bool { return p == SaveSuperseded || p == SaveFailed }

// Save is what an agent reports of its part of a save.
type Save struct {
	ID    SaveID          `json:"id"`
	Kind  format.SaveKind `json:"kind,omitempty"`
	Phase SavePhase       `json:"phase"`
	Moment
	// Step is the script's own number for it, if it gave one.
	Step *int64 `json:"step,omitempty"`
	// Empty says that this executor has no files for it, so that the commit does not depend on it.
	Empty bool `json:"empty,omitempty"`
	// Problem says why it has failed, unless the script gave it up itself.
	Problem string `json:"problem,omitempty"`
	// PositionUnknown says why it is not known which rows its model has seen.
	PositionUnknown string `json:"position_unknown,omitempty"`

	// Upload is its folder in staging. Files and Position come once it is staged.
	Upload   string           `json:"upload,omitempty"`
	Files    []format.File    `json:"files,omitempty"`
	Position *format.Position `json:"position,omitempty"`
	// Packs begins the names of the packs that an incremental part has uploaded. Rebase is the SaveDecision's count of
	// when that upload began.
	Packs  string `json:"packs,omitempty"`
	Rebase int    `json:"rebase,omitempty"`
}

// Moment places a save in the training. For a snapshot, it tells the other executors which state of their folders goes
// with it.
type Moment struct {
	// Steps counts the attempt's steps before the save's last write.
	Steps int64 `json:"steps"`
	// Background is true if it was written while training went on.
	Background bool `json:"background,omitempty"`
	// Marked is true if a marker has ended it, Age ago. That is no time of day, since hosts' clocks differ.
	Marked bool          `json:"marked,omitempty"`
	Age    time.Duration `json:"age,omitempty"`
}

// SaveReport is what an agent has to say about its attempt's saves.
type SaveReport struct {
	// Parts is oldest first. One that was dropped stays until the driver has heard of that.
	Parts []Save `json:"shares,omitempty"`
	// LastCall is the newest SDK save that one of its ranks has returned from, and LastPart the newest that one has
	// written to.
	LastCall SaveID `json:"last_call,omitzero"`
	LastPart SaveID `json:"last_share,omitzero"`
	// Held is the save after which one of its ranks is waiting, for Assignment.Hold.
	Held SaveID `json:"held,omitzero"`
	// Unsaved is true if the ranks have exited, and left something in the checkpoint folder that no checkpoint has.
	Unsaved bool `json:"unsaved,omitempty"`
	// Committed is the last commit that the agent has heard of. Unsaved takes no later one into account.
	Committed SaveID `json:"committed,omitzero"`
}

// Part returns the agent's part of a save, or nil if it has none.
func (r *SaveReport) Part(id SaveID) *Save {
	for i := range r.Parts {
		if r.Parts[i].ID == id {
			return &r.Parts[i]
		}
	}
	return nil
}

// SaveDecision is what the driver has made of a group's SaveReports. Only the driver chooses, so that
// executors never upload parts of different saves.
type SaveDecision struct {
	// Gather asks every executor for its part of these snapshots of the lead's.
	Gather []Save `json:"gather,omitempty"`
	// Final asks every executor for its part of the FinalSave.
	Final bool `json:"final,omitempty"`
	// Newest is the newest save that is complete on every executor. It supersedes the older ones, but for Upload.
	Newest SaveID `json:"newest,omitzero"`
	Upload SaveID `json:"upload,omitzero"`
	// Dropped holds the saves from Newest on that can never be committed.
	Dropped []SaveID `json:"dropped,omitempty"`
	// Committed is the last save that became a checkpoint, in this attempt or an earlier one.
	Committed  SaveID      `json:"committed,omitzero"`
	Checkpoint *Checkpoint `json:"checkpoint,omitempty"`
	// Rebase rises when a commit finds that what a save builds on is lost. The agents then upload it again, whole.
	Rebase int `json:"rebase,omitempty"`
	// LastCall is the newest of the agents'. A stop waits for the ranks that are about to make that save.
	LastCall SaveID `json:"last_call,omitzero"`
}
