package hypervisor

import (
	"context"
	"net/http"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/pluginwatch"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// inspectTimeout leaves time to answer within ioTimeout.
const inspectTimeout = 8 * time.Second

// inspectNomad tells the doctor what Nomad is like with the hypervisor's own address, token and certificates.
func (h *Hypervisor) inspectNomad(from caller, r *http.Request) (any, error) {
	if !from.isAdmin() {
		return nil, api.ErrForbidden.Errorf("only root and the hypervisor's own user may use its access to Nomad")
	}
	ctx, cancel := context.WithTimeout(r.Context(), inspectTimeout)
	defer cancel()
	settings := h.settings()
	report := nomadclient.HostReport{Reschedules: settings.RescheduleAfter != nil}
	if settings.Nomad != nil {
		report.Inspection = new(settings.Nomad.Inspect(ctx))
	}

	// A plugin needs a moment to find a hypervisor that has just started.
	for len(h.plugins.Plugins()) == 0 && time.Since(h.opened) < 2*pluginwatch.PollPeriod && ctx.Err() == nil {
		time.Sleep(pluginwatch.PollPeriod / 10)
	}
	for _, plugin := range h.plugins.Plugins() {
		report.Plugins = append(report.Plugins, nomadclient.Plugin{
			PID: plugin.PID, UID: plugin.UID, MayReserve: caller{uid: plugin.UID}.isAdmin(),
			Unseen: plugin.Unseen(append([]string{h.options.Home.grantsDir}, h.options.Preload...)),
		})
	}
	return report, nil
}
