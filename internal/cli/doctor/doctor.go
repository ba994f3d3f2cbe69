// Package doctor checks a host's installation, and says how to fix what is wrong. It judges what the
// hypervisor, Nomad and the container engines have loaded, and reads their files only to compare, or where
// they are not running.
package doctor

import (
	"context"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// Host is what there is to check.
type Host struct {
	// Tree and Version are those of the running program, which all others are held against.
	Tree    install.Tree
	Version string
	Socket  string
	// ConfigError says why the config file cannot be used.
	ConfigError error
	// Nomad and Reschedules are from the config file.
	Nomad       nomadclient.Access
	Reschedules bool
	// Discover opens the driver, so it is called only while no hypervisor answers.
	Discover func(context.Context) (report.Discovery, error)
	Engines  Engines
}

// Examine makes every check.
func (h Host) Examine(ctx context.Context) Report {
	status, hypervisor := h.checkHypervisor(ctx)
	client, access := h.checkAccess(ctx, status)
	if client.isReachable() && !status.FollowingNomad {
		// Nomad has just come back, and the hypervisor is about to notice.
		h.awaitFollowing(ctx)
		status, hypervisor = h.checkHypervisor(ctx)
	}
	docker, dockerFindings := h.checkDocker(ctx, client.agent)
	cri, containerdFindings := h.checkContainerd(ctx)
	return newReport(slices.Concat(
		named("programs", h.checkPrograms(ctx)...),
		named("config", h.checkConfig()),
		named("driver", h.checkDriver(ctx, status)...),
		named("hypervisor", append(hypervisor, h.checkService(ctx)...)...),
		named("stub", h.checkStub(ctx, status)...),
		named("nomad-api", access...),
		named("nomad-plugin", h.checkPlugin(client, status)...),
		named("nomad-node", h.checkNode(ctx, client.node)...),
		named("docker", dockerFindings...),
		named("containerd", containerdFindings...),
		named("hook", h.checkHooks()...),
		named("selinux", checkSELinux(docker, cri)...),
	))
}

func (h Host) checkConfig() Finding {
	if h.ConfigError != nil {
		return failure("%v", h.ConfigError).fix("correct the file; the hypervisor neither starts nor reloads with it")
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
