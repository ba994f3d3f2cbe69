package hypervisor

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/hypervisor/internal/shelf"
)

// ErrStartAgain is what [Hypervisor.Run] returns when maintenance begins or ends. The caller starts its
// program afresh: a vendor's library that has been called cannot be unloaded.
var ErrStartAgain = errors.New("the hypervisor must start again")

const (
	maintenanceReason = "maintenance"
	maintenanceNotice = "this host is in maintenance, and starts no tenant until `prorata maintenance end`"
)

func (h *Hypervisor) maintenanceRoutes(mux *http.ServeMux) {
	mux.Handle("POST /v1/maintenance", handler(func(from caller, r *http.Request) (any, error) {
		change, err := decode[api.Maintenance](r)
		if err != nil {
			return nil, err
		}
		return struct{}{}, h.setMaintenance(from, change.On)
	}))
}

// openMonitor stands the recorded devices in for the vendors during maintenance.
func (h *Hypervisor) openMonitor() error {
	vendor, err := shelf.Open(h.options.Home.StateDir)
	if h.maintenance = vendor != nil; h.maintenance {
		h.options.Vendors = []device.Vendor{vendor}
	}
	if h.devices = monitor.New(h.options.Vendors, h.options.Policy, h.log); h.maintenance {
		h.devices.CordonAll(maintenanceReason)
		h.log.Warn(maintenanceNotice)
	}
	return err
}

func (h *Hypervisor) setMaintenance(from caller, on bool) (err error) {
	if !from.isAdmin() {
		return api.ErrForbidden.Errorf("only root and the hypervisor's own user may begin and end maintenance")
	}
	if on == h.maintenance {
		return nil
	}
	// The hypervisor is about to start again, and would exit on settings that do not load.
	if h.options.Reread != nil {
		if _, err := h.options.Reread(); err != nil {
			return api.ErrInvalid.Errorf("the hypervisor must read its settings again for this, and cannot: %v", err)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if on {
		var devices []device.Device
		for _, entry := range h.devices.Entries() {
			devices = append(devices, entry.Device)
		}
		err = shelf.Put(h.options.Home.StateDir, devices)
	} else {
		err = shelf.Clear(h.options.Home.StateDir)
	}
	if err != nil {
		return fmt.Errorf("record the maintenance: %w", err)
	}
	h.devices.CordonAll(maintenanceReason)
	h.halt(ErrStartAgain)
	return nil
}
