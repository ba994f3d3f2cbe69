package api

import (
	"context"
	"net/url"
)

// SwapState says where a swappable tenant's memory is.
type SwapState string

// The states of a swappable tenant.
const (
	// SwapResident means that all of its memory is on the GPU, or that it has none.
	SwapResident SwapState = "resident"
	// SwapCopied means that it is idle, and that its memory is on the GPU and in host RAM. It can continue at once, and
	// can be swapped out with no copy.
	SwapCopied SwapState = "copied"
	// SwapLeaving means that it has been told to give up GPU memory, and has not yet done so.
	SwapLeaving SwapState = "swapping-out"
	// SwapOut means that some or all of its memory is only in host RAM, and that no call needs it.
	SwapOut SwapState = "swapped-out"
	// SwapWaiting means that a call is blocked until other tenants have been swapped out.
	SwapWaiting SwapState = "waiting"
	// SwapEntering means that its memory is being copied back to the GPU.
	SwapEntering SwapState = "swapping-in"
)

// GrantSwap is the state of a swappable grant. The totals are reported by its processes, and cover its whole life.
type GrantSwap struct {
	State SwapState `json:"state"`
	// Requested is "out" or "in" until a [Client.SwapOut] or [Client.SwapIn] has finished or been given up.
	Requested string `json:"requested,omitempty"`
	// SwapIns and SwapOuts count the times that a process's memory has come back to the GPU, and has left it.
	SwapIns  uint64 `json:"swap_ins"`
	SwapOuts uint64 `json:"swap_outs"`
	// CopiedInBytes and CopiedOutBytes have crossed the link to the GPU, and from it.
	CopiedInBytes  uint64 `json:"copied_in_bytes"`
	CopiedOutBytes uint64 `json:"copied_out_bytes"`
	// WaitSeconds is how long its processes have had a call blocked, for GPU memory or for a swap-in.
	WaitSeconds float64 `json:"wait_seconds"`
	// HostBytes is the host RAM that it has of swapMemory.
	HostBytes uint64 `json:"host_bytes"`
}

// HoldingSwap says where a swappable tenant's memory on one device is. ResidentBytes and SwappedBytes add up to the
// holding's MemoryUsedBytes.
type HoldingSwap struct {
	// GuaranteedBytes is the part of the memory limit that the GPU can hold for all swappable tenants at once: the
	// limit divided by the rule's factor. Chargeback and quotas count this part.
	GuaranteedBytes uint64 `json:"guaranteed_bytes"`
	// ResidentBytes are on the GPU, and SwappedBytes only in host RAM.
	ResidentBytes uint64 `json:"resident_bytes"`
	SwappedBytes  uint64 `json:"swapped_bytes"`
	// UnswappableBytes is the part of ResidentBytes that cannot be swapped out.
	UnswappableBytes uint64 `json:"unswappable_bytes"`
}

// DeviceSwap is the use of a device's swap region.
type DeviceSwap struct {
	// FreeShares is how many more swappable shares can be granted in all, and MaxShares the most for one more grant.
	FreeShares int `json:"free_shares"`
	MaxShares  int `json:"max_shares"`
	// GrantedBytes is the sum of the swappable grants' memory limits.
	GrantedBytes uint64 `json:"granted_bytes"`
	// NomadShareIDs are the swappable shares that Nomad's grants hold.
	NomadShareIDs []string `json:"nomad_share_ids,omitempty"`

	// The rest is set only in a [Status].

	ResidentBytes uint64 `json:"resident_bytes"`
	SwappedBytes  uint64 `json:"swapped_bytes"`
	// SwappingPercent is the part of the last minute in which a tenant was being swapped in, or others swapped out
	// for it. Thrashing is set when that is over 10%, and the status then has a warning.
	SwappingPercent float64 `json:"swapping_percent"`
	Thrashing       bool    `json:"thrashing,omitempty"`
}

// HostSwap is the host RAM for swapped-out tenants.
type HostSwap struct {
	// LimitBytes is the swapMemory setting.
	LimitBytes uint64 `json:"limit_bytes"`
	UsedBytes  uint64 `json:"used_bytes"`
}

// SwapOut starts to move a swappable tenant's memory to host RAM, and does not wait for that. The tenant's next call
// that needs the memory brings it back.
func (c *Client) SwapOut(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, "POST", "/v1/grants/"+url.PathEscape(id)+"/swap-out", nil)
	return err
}

// SwapIn starts to move a swappable tenant's memory back to the GPU, and does not wait for that.
func (c *Client) SwapIn(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, "POST", "/v1/grants/"+url.PathEscape(id)+"/swap-in", nil)
	return err
}
