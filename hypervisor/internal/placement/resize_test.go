package placement_test

import (
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
)

func TestWhatAResizeReservesAndAllows(t *testing.T) {
	to := func(gib uint64, percent float64) api.Resize {
		return api.Resize{MemoryBytes: gib * ht.GiB, ComputePercent: percent}
	}
	nomads := func(g *ledger.Grant) { g.Nomad = &ledger.Nomad{} }
	whole := func(g *ledger.Grant) { g.Holdings[0].Whole = true }
	shrunk := func(g *ledger.Grant) { g.Holdings[0].Reduced = amount(1, 40) }
	moved := func(g *ledger.Grant) { g.Holdings[0].UUID = "GPU-9" }
	for name, c := range map[string]struct {
		prepare           func(*ledger.Grant)
		resize            api.Resize
		reserved, allowed device.Amount
		refusal           error
	}{
		"growth into all that is free":     {nil, to(7, 70), amount(7, 70), amount(7, 70), nil},
		"compute is freed, and memory not": {nil, to(1, 10), amount(4, 10), amount(1, 10), nil},
		"what is not named stays":          {shrunk, to(0, 20), amount(4, 20), amount(1, 20), nil},
		"growth into its own surplus":      {shrunk, to(4, 0), amount(4, 40), amount(4, 40), nil},
		"Nomad's allotment stays reserved": {nomads, to(1, 10), amount(4, 40), amount(1, 10), nil},
		"a whole grant's compute":          {whole, to(0, 50), amount(4, 50), amount(4, 50), nil},

		"too much memory":        {resize: to(8, 0), refusal: api.ErrNoRoom},
		"too much compute":       {resize: to(0, 71), refusal: api.ErrNoRoom},
		"beyond the allotment":   {prepare: nomads, resize: to(5, 0), refusal: api.ErrNoRoom},
		"a whole grant's memory": {prepare: whole, resize: to(1, 0), refusal: api.ErrInvalid},
		"unknown TFLOPS":         {resize: api.Resize{ComputeTFLOPS: 1}, refusal: api.ErrInvalid},
		"a device that has gone": {prepare: moved, resize: to(1, 0), refusal: api.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			grant := grantOn("GPU-0", amount(4, 40))
			if c.prepare != nil {
				c.prepare(&grant)
			}
			host := with(hostOf(ruleOf(tenShares), gpu(0)), grant.Clone(), grantOn("GPU-0", amount(3, 30)))
			ht.ErrorIs(t, "the resize", host.Resize(&grant, c.resize), c.refusal)
			if c.refusal == nil {
				ht.Equal(t, "what is reserved", grant.Holdings[0].Amount, c.reserved)
				ht.Equal(t, "what is allowed", grant.Holdings[0].Allowed(), c.allowed)
				ht.Equal(t, "its surplus", placement.HasSurplus(grant), c.reserved != c.allowed && grant.Nomad == nil)
			}
		})
	}
}

func TestOnlyMemoryThatIsNoLongerHeldIsReclaimed(t *testing.T) {
	for heldGiB, wantGiB := range map[uint64]uint64{0: 2, 2: 2, 3: 3, 9: 4} {
		holding := ledger.Holding{Amount: amount(4, 10), Reduced: amount(2, 10)}
		placement.Reclaim(&holding, heldGiB*ht.GiB)
		ht.Equal(t, "what is reserved", holding.Amount, amount(wantGiB, 10))
		ht.Equal(t, "what is allowed", holding.Allowed(), amount(2, 10))
	}
}
