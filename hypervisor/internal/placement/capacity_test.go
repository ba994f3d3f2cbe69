package placement_test

import (
	"testing"

	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
)

func TestWhatIsFreeOfADevice(t *testing.T) {
	type use = placement.DeviceUse
	tenant := func(gib uint64, grants ...string) use {
		return use{Tenants: []placement.TenantUse{{Grants: grants, Bytes: gib * ht.GiB}}}
	}
	for name, c := range map[string]struct {
		use           use
		free, drained device.Amount
		shares        int
		draining      bool
	}{
		"reserved and granted":      {use{}, amount(6, 40), amount(6, 40), 4, false},
		"a live tenant counts once": {tenant(3, "on-GPU-0"), amount(6, 40), amount(6, 40), 4, false},
		"beside an ended grant too": {tenant(3, "ended", "on-GPU-0"), amount(6, 40), amount(6, 40), 4, false},
		"a lingering process":       {tenant(3, "ended"), amount(3, 40), amount(6, 40), 3, true},
		"more than there is":        {tenant(30, "ended"), amount(0, 40), amount(6, 40), 0, true},
		"an unmanaged process":      {use{UnmanagedBytes: 4 * ht.GiB}, amount(2, 40), amount(2, 40), 2, false},
		"an orphaned slice":         {use{OrphanShares: 2}, amount(4, 20), amount(6, 40), 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			host := with(hostOf(ruleOf(device.Rule{Shares: 10, Reserved: 1}), gpu(0)), grantOn("GPU-0", amount(3, 50)))
			host.Observed = placement.Observed{"GPU-0": c.use}
			ht.Equal(t, "what is free", host.Accounts()[0].Free(), c.free)
			ht.Equal(t, "the free shares", host.Accounts()[0].FreeShares(), c.shares)
			ht.Equal(t, "whether it is draining", host.IsDraining(), c.draining)
			ht.Equal(t, "what will be free", host.Drained().Accounts()[0].Free(), c.drained)
		})
	}
}
