package status

import (
	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
)

// Devices returns each device with what is left of it.
func Devices(view allocator.View) []api.Device {
	shareIDs, swapIDs := map[string][]string{}, map[string][]string{}
	for _, grant := range view.Grants {
		if grant.Nomad == nil {
			continue
		}
		if uuid := grant.Holdings[0].UUID; grant.Swappable {
			swapIDs[uuid] = append(swapIDs[uuid], grant.Nomad.ShareIDs...)
		} else {
			shareIDs[uuid] = append(shareIDs[uuid], grant.Nomad.ShareIDs...)
		}
	}
	devices := make([]api.Device, len(view.Offers))
	for i, account := range view.Accounts() {
		d, _ := view.Inventory.Devices.Find(account.UUID)
		devices[i] = api.Device{
			Offer:              account.Offer,
			FreeShares:         account.FreeShares(),
			FreeMemoryBytes:    account.Free().MemoryBytes,
			FreeComputePercent: account.Free().ComputePercent(),
			NomadShareIDs:      shareIDs[account.UUID],
			Reading:            d.Reading,
			ForeignBytes:       account.Unmanaged.MemoryBytes,
		}
		if region := account.Region; account.HasSwapRegion() {
			devices[i].SwapUse = &api.DeviceSwap{
				FreeShares: region.FreeShares(), MaxShares: region.MaxShares(),
				GrantedBytes: region.Granted.MemoryBytes, NomadShareIDs: swapIDs[account.UUID],
			}
		}
	}
	return devices
}
