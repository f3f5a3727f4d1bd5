package agent

import (
	"context"
	"sync"

	"torchwick/bridge/protocol"
)

// saveHold keeps ranks waiting after a save at which the driver means to grow the gang. They make no step that would
// have to be made again.
type saveHold struct {
	reportNow func()

	mu       sync.Mutex
	isWanted bool
	// firstBetweenPasses is the attempt's first save between two passes. It may be the script's last save, and then
	// growing would only cost time. If another follows, the script is one that saves after every epoch.
	firstBetweenPasses protocol.SaveID
	// held is the save after which ranks are waiting, until released is closed.
	held     protocol.SaveID
	released chan struct{}
}

// follow takes the driver's wish. Waiting ranks go on once it wants no hold.
func (h *saveHold) follow(isWanted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isWanted = isWanted
	if !isWanted && h.released != nil {
		close(h.released)
		h.released = nil
		h.held = protocol.SaveID{}
	}
}

// await returns at once unless the driver wants a hold after such a save.
func (h *saveHold) await(ctx context.Context, save protocol.SaveID, isBetweenPasses bool) {
	h.mu.Lock()
	if isBetweenPasses && h.firstBetweenPasses.IsZero() {
		h.firstBetweenPasses = save
	}
	if !h.isWanted || save == h.firstBetweenPasses {
		h.mu.Unlock()
		return
	}
	if h.released == nil {
		h.released = make(chan struct{})
	}
	h.held = protocol.LaterSave(h.held, save)
	released := h.released
	h.mu.Unlock()
	h.reportNow()
	select {
	case <-released:
	case <-ctx.Done():
	}
}

// heldSave is zero while no rank waits.
func (h *saveHold) heldSave() protocol.SaveID {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.held
}
