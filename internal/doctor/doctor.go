// Package doctor checks a host's installation, and says how to mend what is wrong. It contacts the
// hypervisor, and Nomad if an address is set. Of the container engines it only reads the settings.
package doctor

import (
	"context"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/nomadview"
	"github.com/prorata-gpu/prorata/internal/report"
)

// Host is what there is to check.
type Host struct {
	// Tree and Version are those of the running program, which all others are held against.
	Tree    install.Tree
	Version string
	Socket  string
	// ConfigError says why the config file cannot be used.
	ConfigError error
	Nomad       nomadview.Access
	// Discover opens the driver, so it is called only while no hypervisor answers.
	Discover func(context.Context) (report.Discovery, error)
	Engines  Engines
}

// Examine makes every check.
func (h Host) Examine(ctx context.Context) Report {
	status, hypervisor := h.checkHypervisor(ctx)
	agent, access := h.checkAccess(ctx, status)
	return newReport(slices.Concat(
		named("programs", h.checkPrograms(ctx)...),
		named("config", h.checkConfig()),
		named("driver", h.checkDriver(ctx, status)...),
		named("hypervisor", append(hypervisor, h.checkService(ctx)...)...),
		named("stub", h.checkStub(ctx, status)...),
		named("nomad-api", access...),
		named("nomad-plugin", h.checkPlugin(agent, status)...),
		named("docker", h.checkDocker(ctx)...),
		named("containerd", h.checkContainerd()...),
		named("hook", h.checkHooks()...),
	))
}

func (h Host) checkConfig() Finding {
	if h.ConfigError != nil {
		return failure("%v", h.ConfigError).mend("correct the file; the hypervisor neither starts nor reloads with it")
	}
	return pass("the settings are valid")
}

// shared returns the devices that have shares, if the hypervisor has answered.
func shared(status *api.Status) (offers []device.Offer) {
	if status != nil {
		for _, d := range status.Devices {
			if d.Shares > 0 {
				offers = append(offers, d.Offer)
			}
		}
	}
	return offers
}
