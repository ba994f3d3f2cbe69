package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const restartNomad = "restart Nomad; its tasks keep running"

// checkPlugin checks that the running Nomad client has fingerprinted the shares, and could reserve them.
func (h Host) checkPlugin(client nomadClient, status *api.Status) []Finding {
	var findings []Finding
	if client.report != nil {
		findings = evaluatePlugins(client.report.Plugins)
	}
	if client.node == nil {
		return orDefault(findings, h.checkPluginWithoutAPI(client.report))
	}

	groups := client.node.NodeResources.Devices
	hidden := ignoredBy(client.agent)
	offers := slices.DeleteFunc(sharedOffers(status), func(offer device.Offer) bool {
		return hidden.Cover(offer.Device)
	})
	var unlisted []string
	for _, offer := range offers {
		if groupWith(groups, offer.ShareIDs()[0]) == nil {
			unlisted = append(unlisted, offer.Label())
		}
		findings = append(findings, checkDuplicateOffer(groups, offer)...)
	}
	if !hasFault(findings) {
		findings = append(findings, checkDuplicateGroups(groups)...)
	}
	if client.agent != nil {
		findings = append(findings, h.checkPluginFiles(*client.agent, len(offers) > len(unlisted))...)
	}
	switch {
	case hasFault(findings):
	case len(offers) == 0 && len(sharedOffers(status)) > 0:
		findings = append(findings, failure("the plugin's ignored_gpu_ids hide every device from Nomad").
			fix("take some out of its block, and %s", restartNomad))
	case len(offers) == 0:
		return orDefault(findings, skip("the hypervisor offers nothing to look for in Nomad"))
	case len(unlisted) > 0 && client.report != nil && len(client.report.Plugins) == 0:
		findings = append(findings, failure("Nomad has no shares, and its plugin is not connected to this hypervisor").
			fix("if the plugin is new, %s. The client must run as root, and see %s", restartNomad, h.Socket))
	case len(unlisted) > 0:
		findings = append(findings, failure("Nomad has no shares of device(s) %s", strings.Join(unlisted, ", ")).
			fix("a change takes up to 10 s to show. If the plugin is new, %s. Its log says what else is wrong",
				restartNomad))
	default:
		findings = append(findings, checkUnhealthyInNomad(groups, status.Devices)...)
	}
	if !hasFault(findings) && client.report != nil && len(client.report.Plugins) == 0 {
		findings = append(findings,
			failure("Nomad's servers list the shares, but no plugin is connected to this hypervisor").
				fix("see Nomad's log, and %s", restartNomad))
	}
	return orDefault(findings, pass("Nomad has the shares of all %d device(s)", len(offers)))
}

// evaluatePlugins finds the connected plugins that can list the devices, but whose Reserve would fail.
func evaluatePlugins(plugins []nomadclient.Plugin) (findings []Finding) {
	for _, plugin := range plugins {
		if !plugin.MayReserve {
			findings = append(findings,
				failure("Nomad runs the plugin (pid %d) as uid %d, which may list the devices and not "+
					"reserve them, so every GPU task fails", plugin.PID, plugin.UID).
					fix("run the Nomad client as root"))
		}
		if len(plugin.Unseen) > 0 {
			findings = append(findings,
				failure("the Nomad client (plugin pid %d) has mounts of its own, and lacks %s, which its tasks need",
					plugin.PID, strings.Join(plugin.Unseen, " and ")).
					fix("give Nomad's container or unit those paths of the host"))
		}
	}
	return findings
}

// checkPluginWithoutAPI checks the plugin as far as is possible when Nomad's API has not responded.
func (h Host) checkPluginWithoutAPI(report *nomadclient.HostReport) Finding {
	switch {
	case report == nil:
	case len(report.Plugins) > 0:
		return pass("the plugin (pid %d) is connected, and may reserve; Nomad's API would tell more",
			report.Plugins[0].PID)
	case h.runsNomadAgent():
		return failure("a Nomad agent runs on this host, and no plugin is connected to this hypervisor").
			fix("link the plugin into Nomad's plugin_dir and add its block, as docs/tasks/install.md shows, and %s",
				restartNomad)
	}
	return skip("it needs Nomad's API")
}

// runsNomadAgent reports whether this host has an agent whose plugin would by default use our socket.
func (h Host) runsNomadAgent() bool {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	return slices.ContainsFunc(processes, func(process string) bool {
		command, _ := os.ReadFile(process + "/cmdline") // it may have exited
		args := strings.Split(string(command), "\x00")
		if len(args) < 2 || filepath.Base(args[0]) != "nomad" || args[1] != "agent" {
			return false
		}
		environ, _ := os.ReadFile(process + "/environ")
		_, socket, _ := strings.Cut("\x00"+string(environ), "\x00PRORATA_SOCKET=")
		socket, _, _ = strings.Cut(socket, "\x00")
		return sameFile(cmp.Or(socket, api.DefaultSocket), h.Socket)
	})
}

// blockOf returns an agent's block for a plugin, or nil.
func blockOf(agent *nomadclient.Agent, name string) *nomadclient.PluginBlock {
	if agent != nil {
		for i := range agent.Plugins {
			if agent.Plugins[i].Name == name {
				return &agent.Plugins[i]
			}
		}
	}
	return nil
}

// ignoredBy returns the devices that the plugin's block hides from Nomad.
func ignoredBy(agent *nomadclient.Agent) (uuids device.UUIDs) {
	if block := blockOf(agent, pluginName); block != nil {
		list, _ := block.Config.Ignored.([]any)
		for _, uuid := range list {
			uuids = append(uuids, fmt.Sprint(uuid))
		}
	}
	return uuids
}

// checkDuplicateGroups finds two device groups with one name, of which Nomad's scheduler keeps only the last. That
// happens when the whole layout runs beside nomad-device-nvidia, on GPUs of one model.
func checkDuplicateGroups(groups []*nomad.NodeDeviceResource) []Finding {
	seen := map[string]bool{}
	for _, group := range groups {
		if seen[group.ID()] {
			return single(failure("two plugins each have a group named %s, and Nomad places tasks on only one of them",
				group.ID()).
				fix("remove nomad-device-nvidia and give all its GPUs to prorata, " +
					"or give prorata's rule another resourceName"))
		}
		seen[group.ID()] = true
	}
	return nil
}

func groupWith(groups []*nomad.NodeDeviceResource, id string) *nomad.NodeDeviceResource {
	for _, group := range groups {
		if slices.ContainsFunc(group.Instances, func(instance *nomad.NodeDevice) bool { return instance.ID == id }) {
			return group
		}
	}
	return nil
}

// checkDuplicateOffer finds a device that another plugin also offers. nomad-device-nvidia names instances by UUID,
// which prorata's plugin does only in the whole layout.
func checkDuplicateOffer(groups []*nomad.NodeDeviceResource, offer device.Offer) []Finding {
	if ours := groupWith(groups, offer.UUID); offer.Whole && ours != nil {
		groups = slices.DeleteFunc(slices.Clone(groups), func(group *nomad.NodeDeviceResource) bool {
			return group == ours
		})
	}
	for _, uuid := range []string{offer.UUID, offer.CardUUID()} {
		if group := groupWith(groups, uuid); group != nil {
			return single(failure("another plugin also offers %s, as %s/%s, so two jobs can be promised its memory",
				offer.Device, group.Vendor, group.Type).
				fix("add %q to that plugin's ignored_gpu_ids and restart Nomad, or to that of prorata's config", uuid))
		}
	}
	return nil
}

// checkUnhealthyInNomad finds a device that has free shares, all of which Nomad considers unhealthy.
func checkUnhealthyInNomad(groups []*nomad.NodeDeviceResource, devices []api.Device) []Finding {
	for _, d := range devices {
		if !d.IsOpen() || d.FreeShares == 0 || groupWith(groups, d.ShareIDs()[0]) == nil {
			continue
		}
		instances := groupWith(groups, d.ShareIDs()[0]).Instances
		if !slices.ContainsFunc(instances, func(instance *nomad.NodeDevice) bool { return instance.Healthy }) {
			return single(failure("Nomad takes every share of %s for unhealthy: %s",
				d.Device, instances[0].HealthDescription).
				fix("a change takes up to 10 s to show. If it stays, see Nomad's log, and %s", restartNomad))
		}
	}
	return nil
}

// checkPluginFiles checks the plugin's binary. It checks the plugin block only if the plugin is not working, because
// Nomad before 1.10 needs no block.
func (h Host) checkPluginFiles(config nomadclient.Agent, working bool) []Finding {
	link := fmt.Sprintf("mkdir -p %[2]s && ln -sf %[1]s %[2]s/, and %[3]s",
		h.Tree.Program(pluginName), config.PluginDir, restartNomad)
	if config.PluginDir == "" {
		return single(failure("the agent has no plugin_dir").
			fix("set one in its config, link %s into it, and %s", h.Tree.Program(pluginName), restartNomad))
	}
	path := filepath.Join(config.PluginDir, pluginName)
	findings := h.checkCopy(path, pluginName, link)
	if len(findings) == 0 && h.runsOtherBuild(path) {
		findings = single(warning("Nomad still runs the plugin from before the upgrade").fix(restartNomad))
	}
	if working {
		return findings
	}
	block := blockOf(&config, pluginName)
	if block == nil {
		return append(findings, failure("the agent's config has no block for the plugin").
			fix("add `plugin %q {}` to it, and %s", pluginName, restartNomad))
	}
	if block.Config.Enabled == false {
		return append(findings, failure("the plugin's block has enabled = false").
			fix("take that out, and %s", restartNomad))
	}
	if socket, _ := block.Config.Socket.(string); socket != "" && !sameFile(socket, h.Socket) {
		return append(findings,
			failure("the plugin's block names the socket %s, and the hypervisor's is %s", socket, h.Socket).
				fix("correct the block, and %s", restartNomad))
	}
	return findings
}

func (h Host) runsOtherBuild(path string) bool {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	return slices.ContainsFunc(processes, func(process string) bool {
		command, _ := os.ReadFile(process + "/cmdline") // it may have exited
		return strings.HasPrefix(string(command), path+"\x00") &&
			errors.Is(h.compare(process+"/exe", pluginName), errOtherBuild)
	})
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return a == b || os.SameFile(first, second)
}
