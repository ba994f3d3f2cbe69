package hypervisor

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/control"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
)

// reloadTimeout leaves a caller on the control socket time to hear of a driver that does not answer.
const reloadTimeout = 8 * time.Second

// Reload applies all that [Options.Reread] gives, or nothing. A refusal is logged too, and is among the status's
// warnings until a reload succeeds.
func (h *Hypervisor) Reload(ctx context.Context) error {
	h.reloading.Lock()
	defer h.reloading.Unlock()
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	err := h.reload(ctx)
	if err != nil {
		cause := strings.ReplaceAll(err.Error(), "\n", "; ")
		err = api.ErrInvalid.Errorf("cannot reload the configuration, so the previous one stays in effect: %s", cause)
		h.log.Error(err.Error())
	} else {
		h.log.Info("configuration reloaded")
		h.warnIfSwapping()
	}
	h.reloadErr.Set(err)
	return err
}

func (h *Hypervisor) reload(ctx context.Context) error {
	if h.reread == nil {
		return errors.New("this hypervisor was started without a configuration source")
	}
	next, err := h.reread()
	if err != nil {
		return err
	}
	decide := func(devices inventory.Devices, commit func()) error {
		// No grant may come between the check and the change.
		return h.allocator.Exclusive(func(host placement.Host) error {
			if err := host.CheckOffers(devices.Offers()); err != nil {
				return err
			}
			// Before Run there is no socket yet, and Run gives it its group.
			if err := control.SetGroup(h.home.Socket, next.SocketGroup); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			commit()
			h.socketGroup.Store(next.SocketGroup)
			h.enforcement.Store(&next.Enforcement)
			h.swapMemory.Store(next.SwapMemoryBytes)
			h.meter.SetRetention(next.retention())
			h.nomad.Configure(next.nomadSettings())
			return nil
		})
	}
	return h.inventory.Reconfigure(ctx, next.Vendors, next.policy(), decide)
}
