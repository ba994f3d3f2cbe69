package hypervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
)

// reloadLimit leaves a caller on the control socket time to hear of a driver that does not answer.
const reloadLimit = 8 * time.Second

func (h *Hypervisor) reloadRoutes(mux *http.ServeMux) {
	mux.Handle("POST /v1/reload", handler(func(from caller, r *http.Request) (any, error) {
		if !from.isAdmin() {
			return nil, api.ErrForbidden.Errorf("only root and the hypervisor's own user may reload")
		}
		if err := h.Reload(r.Context()); err != nil {
			return nil, err
		}
		return h.listDevices(), nil
	}))
}

// settings returns the options as of the last reload. The caller must not change them.
func (h *Hypervisor) settings() *Options { return h.current.Load() }

// Reload takes up all that [Options.Reread] gives, or nothing. A refusal is logged too, and is among
// the status's warnings until a reload succeeds.
func (h *Hypervisor) Reload(ctx context.Context) error {
	h.reloading.Lock()
	defer h.reloading.Unlock()
	ctx, cancel := context.WithTimeout(ctx, reloadLimit)
	defer cancel()
	err := h.reload(ctx)
	if err != nil {
		err = api.ErrInvalid.Errorf("the new settings were refused, and the old ones stand: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
		h.log.Error(err.Error())
	} else {
		h.log.Info("reloaded the settings")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reloadError = err
	return err
}

func (h *Hypervisor) reload(ctx context.Context) error {
	if h.options.Reread == nil {
		return errors.New("this hypervisor has none to read")
	}
	next, err := h.options.Reread()
	if err != nil {
		return err
	}
	if h.maintenance {
		next.Vendors = h.options.Vendors
	}
	return h.devices.Change(ctx, next.Vendors, next.Policy, func(entries []monitor.Entry, commit func()) error {
		h.endFinished()
		h.mu.Lock() // so that no grant comes between the check and the change
		defer h.mu.Unlock()
		if err := stranded(h.ledger.Grants(), h.devices.Entries(), entries); err != nil {
			return err
		}
		if err := shareSocket(h.options.Home.Socket, next.SocketGroup); err != nil {
			return err
		}
		h.slices.SetVendors(next.Vendors)
		commit()
		h.current.Store(&next)
		h.meter.SetRetention(cmp.Or(next.Retention, defaultRetention))
		h.refollow()
		return nil
	})
}

// stranded names the first grants whose place a change of offers would take away. What was already
// amiss stands in no change's way.
func stranded(grants []ledger.Grant, before, after []monitor.Entry) error {
	const most = 3
	granted := ledger.Granted(grants)
	var problems []error
	for _, grant := range grants {
		if why := misfit(grant, granted, after); why != "" && misfit(grant, granted, before) == "" {
			problems = append(problems, fmt.Errorf("grant %s would be stranded, as %s", grant.ID, why))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	if len(problems) > most {
		problems = append(problems[:most], fmt.Errorf("so would %d more", len(problems)-most))
	}
	return fmt.Errorf("%w; cordon the device, and reload when its tenants have gone", errors.Join(problems...))
}

// misfit says why some devices have no place for a grant, or is empty if they have.
func misfit(grant ledger.Grant, granted map[string]device.Amount, entries []monitor.Entry) string {
	for _, holding := range grant.Holdings {
		entry, sum := entryOf(entries, holding.UUID), granted[holding.UUID]
		switch {
		case entry.UUID == "":
			return fmt.Sprintf("device %s would be left out", holding.UUID)
		case entry.Shares == 0:
			return fmt.Sprintf("%s would not be shared", entry.Device)
		case !entry.Capacity().Holds(sum):
			return fmt.Sprintf("%s would offer %s, and %s are granted", entry.Device, describeAmount(entry.Capacity()), describeAmount(sum))
		case holding.Size != nil && !slices.Contains(entry.Sizes(), *holding.Size):
			return fmt.Sprintf("%s would not have its size (%s)", entry.Device, holding.Size)
		}
	}
	if grant.Nomad == nil {
		return ""
	}
	unknown := grant.Nomad.ShareIDs
	for _, entry := range entries {
		unknown = entry.OtherShareIDs(unknown)
	}
	if len(unknown) > 0 {
		return "Nomad would no longer be offered the shares that it holds, which go by resourceName, layout and number"
	}
	return ""
}
