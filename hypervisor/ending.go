package hypervisor

import (
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// endHoldersOf ends Nomad's grants on any of these sorted IDs. Nomad never says that it has released
// a share; handing it out again is how it tells. The caller holds h.mu.
func (h *Hypervisor) endHoldersOf(ids []string) {
	wanted := func(id string) bool {
		_, found := slices.BinarySearch(ids, id)
		return found
	}
	for _, grant := range h.ledger.Grants() {
		if grant.Nomad != nil && slices.ContainsFunc(grant.Nomad.ShareIDs, wanted) {
			h.end(grant.ID, "Nomad has given its shares to another task")
		}
	}
}

// end revokes a grant and frees its capacity, unless it has already ended. The caller holds h.mu.
func (h *Hypervisor) end(id, reason string) {
	grant, ok := h.ledger.Find(id)
	if !ok {
		return
	}
	if h.folders.InUse(grant) {
		h.log.Warn("processes are still on a grant that has ended; they keep what they hold and get no more", "grant", id)
	}
	h.endStory(grant, reason)
	h.sockets.Drop(id)
	h.arbiter.Drop(id)
	if err := h.folders.Remove(grant); err != nil {
		h.log.Error("cannot remove a grant's folder", "grant", id, "error", err)
	}
	h.ledger.Remove(id)
	h.ended.add(time.Now(), grant)
	h.log.Info("ended a grant", "grant", id, "reason", reason)
}

// flush saves what has ended. If the disk refuses, the next sweep tries again. The caller holds h.mu.
func (h *Hypervisor) flush() {
	err := h.ledger.Flush()
	if err != nil && h.ledgerError == nil {
		h.log.Error("the ledger on disk is out of date", "error", err)
	}
	h.ledgerError = err
}

// ownGrant finds a grant that a caller may change. The caller holds h.mu.
func (h *Hypervisor) ownGrant(from caller, id string) (ledger.Grant, error) {
	grant, ok := h.ledger.Find(id)
	if !ok {
		return grant, api.ErrNotFound.Errorf("there is no grant %.40q; `prorata status` lists them", id)
	}
	if !from.isAdmin() && (grant.Process == nil || grant.Process.UID != from.uid) {
		return grant, api.ErrForbidden.Errorf("grant %s belongs to another user", id)
	}
	return grant, nil
}

func (h *Hypervisor) release(from caller, id string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, err := h.ownGrant(from, id); err != nil {
		return err
	}
	h.end(id, "it was released")
	h.flush()
	return nil
}

// sweep brings the ledger up to date, in memory and on disk.
func (h *Hypervisor) sweep() {
	h.endFinished()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, grant := range h.ledger.Grants() {
		h.shrink(grant)
	}
	h.flush()
}

// endFinished ends the local grants whose owner has exited and has left no container or process
// on them.
func (h *Hypervisor) endFinished() {
	grants := h.grants()
	processes := make([]process.Identity, 0, len(grants))
	for i := range grants {
		processes = grants[i].AppendKeepers(processes)
	}
	exited := h.keepers.Exited(processes)
	if len(exited) == 0 {
		return
	}
	var finished []string
	for _, grant := range grants {
		keepers := grant.AppendKeepers(nil)
		if len(keepers) > 0 && !slices.ContainsFunc(keepers, func(p process.Identity) bool { return !exited[p] }) && !h.inUse(grant) {
			finished = append(finished, grant.ID)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range finished {
		h.end(id, "its command has exited")
	}
}
