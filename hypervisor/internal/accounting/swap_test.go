package accounting

import (
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

func TestASwappableHoldingIsChargedForItsGuaranteedPart(t *testing.T) {
	offer := device.Offer{Sharing: device.Sharing{ShareBytes: 1 << 30}}
	offer.Swap = device.SwapRegion{Shares: 80, Offered: 240}
	holding := ledger.Holding{Amount: offer.SwapOffer().Amount(10), Swap: ledger.Swap{Factor: 3}}
	terms := termsOf(holding, offer)
	ht.Equal(t, "the charged shares", terms.Shares, 10.0/3)
	ht.Equal(t, "the size", terms.FullShares(), 10)
	ht.Equal(t, "the device's shares", terms.DeviceShares, 80)

	offer.Swap.Offered = 80
	ht.Equal(t, "the terms once the rule has another factor", termsOf(holding, offer), terms)

	holding.Compute = device.WholeCompute / 4
	ht.Equal(t, "the charged shares with a larger compute request", termsOf(holding, offer).Shares, 20)
}

func TestSwappableAndOrdinaryRunsOfATaskHaveSeparateRecords(t *testing.T) {
	m := open(t, ht.TempDir(t), at(0))
	ordinary, swappable := grant("g1", "job", at(1), 5, 2), grant("g2", "job", at(1), 5, 2)
	swappable.Devices[0].SwapFactor = 2
	for _, s := range []Sample{ordinary, swappable} {
		begin(m, s)
		m.End(at(1), s, "done")
	}
	all, err := records(m, "", "")
	ht.Check(t, err)
	if len(all) != 2 || all[0].ID == all[1].ID {
		t.Errorf("the records are %+v, want two with different IDs", all)
	}
}

func TestSwapTotalsOutlastTheGrantAndTheHypervisor(t *testing.T) {
	dir := ht.TempDir(t)
	m := open(t, dir, at(0))
	unread := grant("g1", "notebook", at(1), 5, 2)
	begin(m, unread)
	read := unread
	read.Readings = make([]Reading, 1)
	addCounters(&read, ledger.Grant{}, []grantdir.Usage{
		{Swap: grantdir.SwapUsage{SwapIns: 2, SwapOuts: 3, Waited: 1500 * time.Millisecond}},
	})
	m.Observe(at(2), read)
	m.End(at(3), unread, "done")
	ht.Check(t, m.Save(at(3)))
	ht.Equal(t, "the totals", open(t, dir, at(4)).Histories("notebook")[0].Swap,
		api.SwapHistory{SwapIns: 2, SwapOuts: 3, WaitSeconds: 1.5})
}
