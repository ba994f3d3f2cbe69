package ledger

import "github.com/prorata-gpu/prorata/api"

// Describe returns the record in the control API's terms. It has no secret, and nothing that is measured.
func (g Grant) Describe() api.Grant {
	described := api.Grant{ID: g.ID, Created: g.Created, QoS: g.QoS.Level(), Frozen: g.Frozen, Swappable: g.Swappable}
	if c := g.Container; c != nil {
		described.Container = &api.Container{
			ID: c.ID, Name: c.Name, Pod: c.Pod, PodNamespace: c.PodNamespace, Warnings: c.Warnings,
		}
		described.Warnings = append(described.Warnings, c.Warnings...)
	}
	if p := g.Process; p != nil {
		described.Process = &api.Process{PID: p.PID, UID: p.UID, Command: p.Command}
	}
	if n := g.Nomad; n != nil {
		described.Nomad = &api.Nomad{
			ShareIDs: n.ShareIDs, Namespace: n.Task.Namespace, Job: n.Task.Job,
			AllocationID: n.Task.AllocationID, Task: n.Task.Name, Driver: n.Meta.Driver,
		}
		described.Warnings = append(described.Warnings, n.Warnings...)
	}
	for _, h := range g.Holdings {
		described.Devices = append(described.Devices, api.Holding{
			UUID: h.UUID, MemoryBytes: h.Allowed().MemoryBytes, Slice: h.Slice,
			ComputePercent: h.ComputePercent(), ComputeLimitPercent: h.ComputeLimitPercent(),
		})
		if g.Swappable {
			described.Devices[len(described.Devices)-1].Swap = &api.HoldingSwap{GuaranteedBytes: h.GuaranteedBytes()}
		}
		if h.Size != nil {
			info := api.RuntimeInfo{UUID: h.UUID, Template: h.Size.Name, MemoryMiB: h.MemoryBytes >> 20}
			described.RuntimeInfo = append(described.RuntimeInfo, info)
		}
	}
	return described
}
