package doctor

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// The groups of nvidia/gpu here are as nomad-device-nvidia makes them: one for a model, with UUIDs for IDs.
func TestAGPUThatTwoPluginsOfferIsAFault(t *testing.T) {
	gpu := device.Offer{
		Device:  device.Device{UUID: "GPU-a"},
		Sharing: device.Sharing{Resource: "nvidia/share", Shares: 1},
		Healthy: true,
	}
	unshared := device.Offer{Device: device.Device{UUID: "GPU-b"}}
	status := &api.Status{Devices: []api.Device{{Offer: gpu, FreeShares: 1}, {Offer: unshared}}}
	group := func(kind, id string) *nomad.NodeDeviceResource {
		return &nomad.NodeDeviceResource{
			Vendor:    "nvidia",
			Type:      kind,
			Instances: []*nomad.NodeDevice{{ID: id, Healthy: true}},
		}
	}
	ours := group("share", gpu.ShareIDs()[0])
	for name, c := range map[string]struct {
		groups []*nomad.NodeDeviceResource
		result Result
		fix    string
	}{
		"the GPUs are split": {[]*nomad.NodeDeviceResource{ours, group("gpu", "GPU-b")}, Passed, ""},
		"both have one": {
			[]*nomad.NodeDeviceResource{ours, group("gpu", "GPU-a")},
			Failed,
			`add "GPU-a" to that plugin's ignored_gpu_ids`,
		},
		"two have one name": {
			[]*nomad.NodeDeviceResource{ours, group("gpu", "GPU-b"), group("gpu", "GPU-c")},
			Failed,
			"another resourceName",
		},
		"ours has not started": {[]*nomad.NodeDeviceResource{group("gpu", "GPU-b")}, Failed, "restart Nomad"},
	} {
		node := &nomadclient.NodeState{}
		node.NodeResources.Devices = c.groups
		found := Host{}.checkPlugin(nomadClient{node: node}, status)
		if len(found) != 1 || found[0].Result != c.result || !strings.Contains(found[0].Fix, c.fix) {
			t.Errorf("%s: found %+v", name, found)
		}
	}

	gpu.Whole = true
	theirs := group("gpu", "GPU-a")
	alone := checkDuplicateOffer([]*nomad.NodeDeviceResource{theirs}, gpu)
	beside := checkDuplicateOffer([]*nomad.NodeDeviceResource{group("gpu", "GPU-a"), theirs}, gpu)
	if len(alone) > 0 || len(beside) != 1 {
		t.Errorf("in the whole layout, found %+v alone and %+v beside another", alone, beside)
	}
}
