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

const restartNomad = "restart Nomad (its tasks keep running)"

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
		isUnlisted := func(o device.Offer) bool { return o.Shares > 0 && groupWith(groups, o.ShareIDs()[0]) == nil }
		if isUnlisted(offer) || isUnlisted(offer.SwapOffer()) {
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
			fix("remove some of them from the plugin block, and %s", restartNomad))
	case len(offers) == 0:
		return orDefault(findings, skip("needs a running hypervisor that has shared devices"))
	case len(unlisted) > 0 && client.report != nil && len(client.report.Plugins) == 0:
		findings = append(findings, failure("Nomad has no shares, and its plugin is not connected to this hypervisor").
			fix("if you have just installed the plugin, %s. The Nomad client must run as root, and have access to %s",
				restartNomad, h.Socket))
	case len(unlisted) > 0:
		findings = append(findings, failure("Nomad has no shares of device(s) %s", strings.Join(unlisted, ", ")).
			fix("a change takes up to 10 s to reach Nomad. If you have just installed the plugin, %s. "+
				"Otherwise see Nomad's log", restartNomad))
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
				failure("Nomad runs the plugin (pid %d) as uid %d, which can list the devices but cannot "+
					"reserve them, so every GPU task fails", plugin.PID, plugin.UID).
					fix("run the Nomad client as root"))
		}
		if len(plugin.Unseen) > 0 {
			findings = append(findings,
				failure("the Nomad client (plugin pid %d) is in its own mount namespace and cannot see %s, "+
					"which its tasks need", plugin.PID, strings.Join(plugin.Unseen, " and ")).
					fix("mount those host paths into Nomad's container or systemd unit"))
		}
	}
	return findings
}

// checkPluginWithoutAPI checks the plugin as far as is possible when Nomad's API has not responded.
func (h Host) checkPluginWithoutAPI(report *nomadclient.HostReport) Finding {
	switch {
	case report == nil:
	case len(report.Plugins) > 0:
		return pass("the plugin (pid %d) is connected and can reserve shares; further checks need Nomad's API",
			report.Plugins[0].PID)
	case h.runsNomadAgent():
		return failure("a Nomad agent is running on this host, but no plugin is connected to this hypervisor").
			fix(`run "prorata setup nomad" (see docs/tasks/install.md); if you already have, %s`, restartNomad)
	}
	return skip(needsNomadAPI)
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
			return single(failure("two plugins each have a device group named %s, "+
				"and Nomad places tasks on only one of them", group.ID()).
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
				fix("add %q to that plugin's ignored_gpu_ids and restart Nomad, "+
					"or add it to ignored_gpu_ids in prorata's config file", uuid))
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
			return single(failure("Nomad reports every share of %s as unhealthy: %s",
				d.Device, instances[0].HealthDescription).
				fix("a change takes up to 10 s to reach Nomad. If this persists, see Nomad's log, and %s",
					restartNomad))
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
		return single(failure("the Nomad agent has no plugin_dir").
			fix("set plugin_dir in Nomad's config file, link %s into it, and %s",
				h.Tree.Program(pluginName), restartNomad))
	}
	path := filepath.Join(config.PluginDir, pluginName)
	findings := h.checkCopy(path, pluginName, link)
	if len(findings) == 0 && h.runsOtherBuild(path) {
		findings = single(warning("Nomad is still running the plugin from before the upgrade").fix(restartNomad))
	}
	if working {
		return findings
	}
	block := blockOf(&config, pluginName)
	if block == nil {
		var dirs []string
		for _, file := range config.Files {
			dirs = append(dirs, filepath.Dir(file))
		}
		if file := h.PluginBlockFile(slices.Compact(dirs)); file != "" {
			return append(findings, failure("Nomad has not been restarted since the plugin's block was added in %s",
				file).fix("%s. If this persists, check that the agent's -config flags cover that file", restartNomad))
		}
		return append(findings, failure("the Nomad agent's configuration has no plugin block for prorata").
			fix("add `plugin %q {}` to it unless setup has done so, and %s", pluginName, restartNomad))
	}
	if block.Config.Enabled == false {
		return append(findings, failure("the plugin's block has enabled = false").
			fix("remove that line, and %s", restartNomad))
	}
	if socket, _ := block.Config.Socket.(string); socket != "" && !sameFile(socket, h.Socket) {
		return append(findings,
			failure("the plugin's block sets the socket %s, but the hypervisor's is %s", socket, h.Socket).
				fix("correct socket in the plugin block, and %s", restartNomad))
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
