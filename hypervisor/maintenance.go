package hypervisor

import (
	"errors"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
)

// ErrStartAgain is what [Hypervisor.Run] returns when maintenance begins or ends. The caller must restart its
// process: a vendor's library that has been called cannot be unloaded.
var ErrStartAgain = errors.New("the hypervisor must restart")

func (h *Hypervisor) setMaintenance(on bool) error {
	if on == h.inMaintenance() {
		return nil
	}
	// The hypervisor is about to restart, and would exit on settings that do not load.
	if h.reread != nil {
		if _, err := h.reread(); err != nil {
			return api.ErrInvalid.Errorf("cannot enter or leave maintenance mode: "+
				"the hypervisor has to restart, and its configuration does not load: %v", err)
		}
	}
	err := h.allocator.Exclusive(func(placement.Host) error { return h.inventory.SetMaintenance(on) })
	if err == nil {
		h.requestRestart()
	}
	return err
}
