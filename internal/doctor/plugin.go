package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

const restartNomad = "restart Nomad; its tasks keep running"

func (h Host) checkPlugin(found *agent, status *api.Status) (findings []Finding) {
	if found == nil {
		return only(skip("it needs Nomad's API"))
	}
	var groups []*nomad.NodeDeviceResource
	if resources := found.node.NodeResources; resources != nil {
		groups = resources.Devices
	}
	var hidden device.UUIDs
	if found.config != nil {
		hidden = found.config.ignored()
	}
	offers := slices.DeleteFunc(shared(status), func(offer device.Offer) bool { return hidden.Cover(offer.Device) })
	var unlisted []string
	for _, offer := range offers {
		if groupWith(groups, offer.ShareIDs()[0]) == nil {
			unlisted = append(unlisted, offer.Label())
		}
		findings = append(findings, rivals(groups, offer)...)
	}
	if found.config != nil {
		findings = append(findings, h.checkPluginFiles(*found.config, len(offers) > len(unlisted))...)
	}
	switch {
	case slices.ContainsFunc(findings, func(f Finding) bool { return f.Result == Failed }):
	case len(offers) == 0:
		return orElse(findings, skip("the hypervisor offers nothing to look for in Nomad"))
	case len(unlisted) > 0:
		findings = append(findings, failure("Nomad has no shares of device(s) %s", strings.Join(unlisted, ", ")).
			mend("a change takes up to 10 s to show. If the plugin is new, %s. Its log says what else is wrong", restartNomad))
	default:
		findings = append(findings, withheld(groups, status.Devices)...)
	}
	return orElse(findings, pass("Nomad has the shares of all %d device(s)", len(offers)))
}

// ignored returns the devices that the plugin's block hides from Nomad.
func (c agentConfig) ignored() (uuids device.UUIDs) {
	for _, block := range c.Plugins {
		if list, _ := block.Config["ignored_gpu_ids"].([]any); block.Name == pluginName {
			for _, uuid := range list {
				uuids = append(uuids, fmt.Sprint(uuid))
			}
		}
	}
	return uuids
}

func groupWith(groups []*nomad.NodeDeviceResource, id string) *nomad.NodeDeviceResource {
	for _, group := range groups {
		if slices.ContainsFunc(group.Instances, func(instance *nomad.NodeDevice) bool { return instance.ID == id }) {
			return group
		}
	}
	return nil
}

// rivals finds a device in another plugin's list. nomad-device-nvidia names instances by UUID, as ours does
// only in the whole layout.
func rivals(groups []*nomad.NodeDeviceResource, offer device.Offer) []Finding {
	if ours := groupWith(groups, offer.UUID); offer.Whole && ours != nil {
		groups = slices.DeleteFunc(slices.Clone(groups), func(group *nomad.NodeDeviceResource) bool { return group == ours })
	}
	for _, uuid := range []string{offer.UUID, offer.CardUUID()} {
		if group := groupWith(groups, uuid); group != nil {
			return only(failure("another plugin also offers %s, as %s/%s, so two jobs can be promised its memory", offer.Device, group.Vendor, group.Type).
				mend("add %q to that plugin's ignored_gpu_ids and restart Nomad, or to that of prorata's config", uuid))
		}
	}
	return nil
}

// withheld finds a device that has room, of which Nomad can place nothing.
func withheld(groups []*nomad.NodeDeviceResource, devices []api.Device) []Finding {
	for _, d := range devices {
		if !d.IsOpen() || d.FreeShares == 0 || groupWith(groups, d.ShareIDs()[0]) == nil {
			continue
		}
		instances := groupWith(groups, d.ShareIDs()[0]).Instances
		if !slices.ContainsFunc(instances, func(instance *nomad.NodeDevice) bool { return instance.Healthy }) {
			return only(failure("Nomad takes every share of %s for unhealthy: %s", d.Device, instances[0].HealthDescription).
				mend("a change takes up to 10 s to show. If it stays, see Nomad's log, and %s", restartNomad))
		}
	}
	return nil
}

// checkPluginFiles looks at the plugin's block only if it is not seen to work: Nomad before 1.10 needs none.
func (h Host) checkPluginFiles(config agentConfig, working bool) []Finding {
	link := fmt.Sprintf("mkdir -p %[2]s && ln -sf %[1]s %[2]s/, and %[3]s", h.Tree.Program(pluginName), config.PluginDir, restartNomad)
	if config.PluginDir == "" {
		return only(failure("the agent has no plugin_dir").mend("set one in its config, link %s into it, and %s", h.Tree.Program(pluginName), restartNomad))
	}
	path := filepath.Join(config.PluginDir, pluginName)
	findings := h.checkCopy(path, pluginName, link)
	if len(findings) == 0 && h.runsOtherBuild(path) {
		findings = only(warning("Nomad still runs the plugin from before the upgrade").mend(restartNomad))
	}
	if working {
		return findings
	}
	at := slices.IndexFunc(config.Plugins, func(block pluginBlock) bool { return block.Name == pluginName })
	if at < 0 {
		return append(findings, failure("the agent's config has no block for the plugin").mend("add `plugin %q {}` to it, and %s", pluginName, restartNomad))
	}
	if socket, _ := config.Plugins[at].Config["socket"].(string); socket != "" && !sameFile(socket, h.Socket) {
		return append(findings, failure("the plugin's block names the socket %s, and the hypervisor's is %s", socket, h.Socket).
			mend("correct the block, and %s", restartNomad))
	}
	return findings
}

func (h Host) runsOtherBuild(path string) bool {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	return slices.ContainsFunc(processes, func(process string) bool {
		command, _ := os.ReadFile(process + "/cmdline") // it may have exited
		return strings.HasPrefix(string(command), path+"\x00") && errors.Is(h.compare(process+"/exe", pluginName), errOtherBuild)
	})
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return a == b || os.SameFile(first, second)
}
