package nvidia

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// findLinks records which whole GPUs reach each other over NVLink, directly or through a switch, as `nvidia-smi topo
// -p2p n` shows. A pair for which the query fails counts as not linked.
func (v *Vendor) findLinks(lib nvml.Interface, devices []device.Device) {
	if !hasSymbol(lib, "nvmlDeviceGetP2PStatus") {
		return
	}
	gpus := map[*device.Device]nvml.Device{}
	for i := range devices {
		d := &devices[i]
		handle, err := v.handles.of(*d)
		if err != nil || d.MIG != nil {
			continue
		}
		for peer, peerHandle := range gpus {
			status, result := handle.GetP2PStatus(peerHandle, nvml.P2P_CAPS_INDEX_NVLINK)
			if result == nvml.SUCCESS && status == nvml.P2P_STATUS_OK {
				d.Links = d.Links.With(peer.Index)
				peer.Links = peer.Links.With(d.Index)
			}
		}
		gpus[d] = handle
	}
}
