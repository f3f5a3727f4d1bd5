package gang

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
	"torchwick/bridge/protocol"
	"torchwick/bridge/training"
)

// saveCoordinator is the driver's half of the save pipeline. Package executor/saves is the other half.
//
// Each agent reports its parts of the saves. The coordinator has the agents upload the newest save that is complete on
// all of them, has it committed once every part is staged, and tells the agents which saves to drop.
type saveCoordinator struct {
	step      *step
	label     string
	roster    *roster
	committer *committer
	// newDraft describes the checkpoint that a staged save will become.
	newDraft func(parts map[int]protocol.Save) training.Draft
	// mustWait reports whether a staged save cannot be described yet.
	mustWait func(protocol.SaveID) bool
	// reassign sends the agents their changed assignments.
	reassign func()

	decision protocol.SaveDecision
	// holders has the group ranks that have files in decision.Newest, and those that have files in decision.Upload.
	holders map[protocol.SaveID][]int
	// lastFailed is the latest save that was dropped for an error, and lastError is that error.
	lastFailed protocol.SaveID
	lastError  string
	// rebased is the latest save that has had to be uploaded again, whole.
	rebased protocol.SaveID
	// savingSince is when the wait for the next commit began, or zero.
	savingSince time.Time
}

// reset starts a new attempt. It keeps the last commit, of which an agent may not have heard yet.
func (c *saveCoordinator) reset() {
	last := c.decision
	c.decision = protocol.SaveDecision{Committed: last.Committed, Checkpoint: last.Checkpoint, Rebase: last.Rebase}
	c.savingSince = time.Time{}
}

// advance takes the saves as far as the current reports allow. finishing says that all ranks have exited cleanly, and
// nothing has failed since.
func (c *saveCoordinator) advance(finishing bool) {
	before := c.decision
	c.readReports()
	// What the ranks have left in their folders is of no use if an executor has failed meanwhile.
	if c.decision.Final && !finishing {
		c.drop(protocol.FinalSave(c.roster.attempt), "")
	}
	c.chooseNewest()
	c.chooseUpload()
	if agentsMustHear(before, c.decision) {
		c.reassign()
	}
	if c.savingSince.IsZero() && c.saving() {
		c.savingSince = c.step.now
	}
	c.commitIfStaged()
}

// agentsMustHear reports whether a change of the decision cannot wait for the agents' next heartbeats.
func agentsMustHear(a, b protocol.SaveDecision) bool {
	sameGather := slices.EqualFunc(a.Gather, b.Gather, func(x, y protocol.Save) bool { return x.ID == y.ID })
	return a.Newest != b.Newest || a.Upload != b.Upload || !slices.Equal(a.Dropped, b.Dropped) || !sameGather
}

// readReports drops everywhere the saves that one agent has dropped.
func (c *saveCoordinator) readReports() {
	for report := range c.roster.eachReport {
		c.decision.LastCall = protocol.LaterSave(c.decision.LastCall, report.Saves.LastCall)
		for _, part := range report.Saves.Parts {
			if part.Phase.Dropped() {
				c.drop(part.ID, part.Problem)
			}
		}
	}
}

// isOpen reports whether a save may still be committed.
func (c *saveCoordinator) isOpen(id protocol.SaveID) bool {
	superseded := c.decision.Newest.After(id) && id != c.decision.Upload
	return id.After(c.decision.Committed) && !superseded && !slices.Contains(c.decision.Dropped, id)
}

// isBeingCommitted reports whether the save is in the committer's hands.
func (c *saveCoordinator) isBeingCommitted(id protocol.SaveID) bool {
	return c.committer.busy() && id == c.decision.Upload
}

// drop gives a save up on every executor. Later saves are not affected. The problem is empty if there was no error.
func (c *saveCoordinator) drop(id protocol.SaveID, problem string) {
	if !c.isOpen(id) || c.isBeingCommitted(id) {
		return
	}
	// The list is copied, since assignments that are being sent still refer to the old one.
	c.decision.Dropped = append(slices.Clip(c.decision.Dropped), id)
	if id == c.decision.Upload {
		c.decision.Upload = protocol.SaveID{}
	}
	if problem != "" {
		c.lastFailed = id
		c.lastError = problem
		c.step.notef("%sa save is dropped: %s", c.label, problem)
	}
}

// chooseNewest finds the newest save that is complete on every executor. For the lead's later snapshots of its folder,
// it asks the other executors for their parts.
func (c *saveCoordinator) chooseNewest() {
	decision := &c.decision
	decision.Gather = nil
	lead := c.roster.leadReport()
	if lead == nil {
		return
	}
	for _, part := range lead.Saves.Parts {
		if !part.ID.After(decision.Newest) || !c.isOpen(part.ID) || !part.Phase.Complete() {
			continue
		}
		holders := c.findHolders(part)
		if holders != nil {
			decision.Newest = part.ID
			decision.Gather = nil
			decision.Dropped = slices.DeleteFunc(slices.Clone(decision.Dropped), part.ID.After)
			c.holders = map[protocol.SaveID][]int{decision.Upload: c.holders[decision.Upload], part.ID: holders}
		} else if part.ID.Snapshot > 0 {
			decision.Gather = append(decision.Gather, part)
		}
	}
}

// chooseUpload starts the upload of the newest save, unless another one is under way and still has all its parts.
func (c *saveCoordinator) chooseUpload() {
	decision := &c.decision
	if !c.committer.busy() && c.partsOf(decision.Upload) == nil {
		decision.Upload = protocol.SaveID{}
	}
	if decision.Upload.IsZero() && c.isOpen(decision.Newest) && c.partsOf(decision.Newest) != nil {
		decision.Upload = decision.Newest
	}
}

// findHolders returns the group ranks that have files in a save, or nil while it is incomplete on any executor.
func (c *saveCoordinator) findHolders(leadsPart protocol.Save) []int {
	if leadsPart.Kind == format.SaveState && !leadsPart.ID.IsFinal() {
		return []int{0}
	}
	var holders []int
	for groupRank := range c.roster.slots {
		part := c.completePart(groupRank, leadsPart.ID)
		if part == nil {
			return nil
		}
		if groupRank == 0 || !part.Empty {
			holders = append(holders, groupRank)
		}
	}
	return holders
}

// completePart returns an executor's part of a save, or nil if it has none that is complete.
func (c *saveCoordinator) completePart(groupRank int, id protocol.SaveID) *protocol.Save {
	report := c.roster.slots[groupRank].current(c.roster.attempt)
	if report == nil {
		return nil
	}
	part := report.Saves.Part(id)
	if part == nil || !part.Phase.Complete() {
		return nil
	}
	return part
}

// partsOf returns a chosen save's parts by group rank, or nil if one of them is gone.
func (c *saveCoordinator) partsOf(id protocol.SaveID) map[int]protocol.Save {
	if id.IsZero() || !id.After(c.decision.Committed) {
		return nil
	}
	parts := map[int]protocol.Save{}
	for _, groupRank := range c.holders[id] {
		part := c.completePart(groupRank, id)
		if part == nil {
			return nil
		}
		parts[groupRank] = *part
	}
	return parts
}

// commitIfStaged hands the uploaded save to the committer, once every part of it is staged.
func (c *saveCoordinator) commitIfStaged() {
	if !c.committer.busy() {
		parts := c.partsOf(c.decision.Upload)
		if parts != nil && allStaged(parts, c.decision.Rebase) && !c.mustWait(c.decision.Upload) {
			c.committer.begin(c.newDraft(parts))
		}
	}
	if c.committer.busy() {
		c.committer.sendIfDue()
		return
	}
	// While no commit is under way, the agents' uploads tell whether the store works.
	problem := ""
	for report := range c.roster.eachReport {
		problem = max(problem, report.StoreError)
	}
	c.committer.setStoreError(problem)
}

func allStaged(parts map[int]protocol.Save, rebase int) bool {
	for _, part := range parts {
		if part.Phase != protocol.SaveStaged || part.Rebase != rebase {
			return false
		}
	}
	return true
}

// committed records that the uploaded save has become a checkpoint. It returns how many of the attempt's steps the save
// has, and how long it took to store.
func (c *saveCoordinator) committed(checkpoint format.Checkpoint) (steps int64, took time.Duration) {
	c.decision.Committed = c.decision.Upload
	c.decision.Checkpoint = protocol.NewCheckpoint(&checkpoint)
	c.decision.Upload = protocol.SaveID{}
	took = c.step.since(cmp.Or(c.savingSince, checkpoint.Committed))
	c.savingSince = time.Time{}
	return c.committer.succeeded().Parts[0].Steps, took
}

// commitFailed drops a save that can never be committed, and has one whose base is lost uploaded once more. After any
// other error, its commit is tried again.
func (c *saveCoordinator) commitFailed(err error) {
	isBaseLost := errors.Is(err, training.ErrBaseLost)
	if !isBaseLost && !errors.Is(err, training.ErrUncommittable) {
		c.committer.retryLater(err)
		return
	}
	c.committer.abandon()
	if isBaseLost && c.rebased != c.decision.Upload {
		c.rebased = c.decision.Upload
		c.decision.Rebase++
		c.step.notef("%sa save is uploaded again, whole, since %v", c.label, err)
	} else {
		c.drop(c.decision.Upload, err.Error())
	}
	c.reassign()
}

// discardUploads frees the uploads that were in an agent's earlier report, and are not in its later one.
func (c *saveCoordinator) discardUploads(before, after *protocol.SaveReport) {
	for _, part := range before.Parts {
		kept := after.Part(part.ID)
		if part.Upload != "" && !c.isBeingCommitted(part.ID) && (kept == nil || kept.Upload != part.Upload) {
			c.step.emit(Discard{part.Upload})
		}
	}
}

// saving reports whether a save is on its way to the store, and so worth waiting for.
func (c *saveCoordinator) saving() bool {
	if c.committer.busy() || !c.decision.Upload.IsZero() {
		return true
	}
	lead := c.roster.leadReport()
	if lead == nil {
		return false
	}
	isBeingGathered := func(part protocol.Save) bool {
		return part.ID.Snapshot > 0 && c.isOpen(part.ID) && part.ID.After(c.decision.Newest)
	}
	// An agent that has started its ranks answers for every snapshot, if only with a refusal. Any other never will.
	hasRanks := func(report *protocol.Report) bool { return len(report.Ranks) > 0 }
	return slices.ContainsFunc(lead.Saves.Parts, isBeingGathered) && c.roster.allReport(hasRanks)
}

// requestFinalSave asks for what the exited ranks have left in their folders, if no checkpoint has it. It reports
// whether there is, or may yet be, such a final save to wait for.
func (c *saveCoordinator) requestFinalSave() bool {
	hasUnsaved := func(report *protocol.Report) bool { return report.Saves.Unsaved }
	// The last commit may hold what an agent that has not heard of it still counts as unsaved.
	isSureOfIt := func(report *protocol.Report) bool {
		return hasUnsaved(report) && report.Saves.Committed == c.decision.Committed
	}
	if !c.decision.Final && c.roster.anyReport(isSureOfIt) {
		c.decision.Final = true
		c.reassign()
	}
	return c.decision.Final || c.roster.anyReport(hasUnsaved)
}

// lostLastSave explains why the last save of the exited ranks can never be committed, or returns nil.
func (c *saveCoordinator) lostLastSave() *api.Failure {
	var last protocol.SaveID
	failure := &api.Failure{Kind: api.FailCheckpoint}
	for report := range c.roster.eachReport {
		if report.Saves.LastPart.After(last) {
			last = report.Saves.LastPart
			failure.Executor = new(report.Executor)
			failure.Host = report.Host
		}
	}
	final := protocol.FinalSave(c.roster.attempt)
	if slices.Contains(c.decision.Dropped, final) {
		last = final
	}
	switch {
	case !last.After(c.decision.Committed):
		return nil
	case last == c.lastFailed:
		failure.Message = c.label + "the ranks have exited, and their last save was dropped: " + c.lastError
		failure.Remedy = "--resume continues from the last committed checkpoint."
	default:
		failure.Message = fmt.Sprintf("%sthe ranks have exited, and sharded save %d lacks the shares of some of them",
			c.label, last.Sharded)
		failure.Remedy = "Every rank must make the same calls of torchwick.checkpoint(), " +
			"and of torchwick.save() with per_rank or a sharded state, in the same order."
	}
	return failure
}
