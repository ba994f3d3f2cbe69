// Package doctor checks a host's installation, and says how to fix what is wrong. It checks the configuration that the
// hypervisor, Nomad and the container engines have loaded. It reads their files only to compare them with that, or if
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
	// Tree and Version are those of the running binary, with which all other binaries are compared.
	Tree    install.Tree
	Version string
	Socket  string
	// ConfigPath is the config file, which need not exist, and ConfigError says why it cannot be used.
	ConfigPath  string
	ConfigError error
	// Policy, Nomad and Reschedules are from the config file.
	Policy      device.Policy
	Nomad       nomadclient.Access
	Reschedules bool
	// Discover opens the driver, so it is called only while the hypervisor is not responding.
	Discover func(context.Context) (report.Discovery, error)
	// PluginBlockFile returns the file that has the plugin's block, among these config directories, or "".
	PluginBlockFile func(paths []string) string
	Engines         Engines
	// Previous is the last report of a caller that repeats the checks. A stub check that has passed in it is not run
	// again, because each run takes a real grant.
	Previous Report
}

// Run runs every check.
func (h Host) Run(ctx context.Context) Report {
	status, statusErr := h.readStatus(ctx)
	client, access := h.checkAccess(ctx, status)
	if client.isReachable() && !status.FollowingNomad {
		// Nomad has just come back, and the hypervisor is about to notice.
		h.awaitWatching(ctx)
		status, statusErr = h.readStatus(ctx)
	}
	docker, dockerFindings := h.checkDocker(ctx, client.agent)
	cri, containerdFindings := h.checkContainerd(ctx)
	return newReport(slices.Concat(
		withCheckName("programs", h.checkBinaries(ctx)...),
		withCheckName("config", h.checkConfig(status)...),
		withCheckName("driver", h.checkDriver(ctx, status, statusErr)...),
		withCheckName("hypervisor", append(h.checkHypervisor(status, statusErr), h.checkService(ctx)...)...),
		withCheckName("stub", h.checkStub(ctx, status)...),
		withCheckName("nomad-api", access...),
		withCheckName("nomad-plugin", h.checkPlugin(client, status)...),
		withCheckName("nomad-node", h.checkNode(ctx, client.node)...),
		withCheckName("swap", h.checkSwap(ctx, status, client.node)...),
		withCheckName("docker", dockerFindings...),
		withCheckName("containerd", containerdFindings...),
		withCheckName("hook", h.checkHooks()...),
		withCheckName("selinux", checkSELinux(docker, cri)...),
	))
}

// sharedOffers returns the devices that have shares, if the hypervisor has answered.
func sharedOffers(status *api.Status) (offers []device.Offer) {
	if status != nil {
		for _, d := range status.Devices {
			if d.IsShared() {
				offers = append(offers, d.Offer)
			}
		}
	}
	return offers
}
