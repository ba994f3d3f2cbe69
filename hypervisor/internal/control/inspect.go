package control

import (
	"context"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// inspectTimeout leaves time to answer within ioTimeout.
const inspectTimeout = 8 * time.Second

// inspectNomad tells the doctor what Nomad is like with the hypervisor's own address, token and certificates.
func (s *Server) inspectNomad(c call) (any, error) {
	ctx, cancel := context.WithTimeout(c.Context(), inspectTimeout)
	defer cancel()
	settings := s.Nomad.Settings()
	report := nomadclient.HostReport{Reschedules: settings.RescheduleAfter != nil}
	if settings.Node != nil {
		report.Inspection = new(settings.Node.Inspect(ctx))
	}

	// A plugin needs a moment to find a hypervisor that has just started.
	for len(s.plugins.connected()) == 0 && time.Since(s.started) < 2*pluginPollPeriod && ctx.Err() == nil {
		wait.Sleep(ctx, pluginPollPeriod/10)
	}
	for _, plugin := range s.plugins.connected() {
		report.Plugins = append(report.Plugins, nomadclient.Plugin{
			PID: plugin.PID, UID: plugin.UID, MayReserve: plugin.IsAdmin(), Unseen: unseenBy(plugin.PID, s.TenantPaths),
		})
	}
	return report, nil
}
