package nomadsync

import (
	"fmt"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// swapGPU has 100 TFLOPS and sixteen shares of 1 GiB, of which eight are offered twice over.
func swapGPU() inventory.Devices {
	rule := device.Rule{Shares: 16, Swap: &device.SwapRule{Shares: 8, Factor: 2}}
	offer := ht.Must(device.Policy{Rules: []device.Rule{rule}}.Offer(ht.GPU(0)))
	offer.TFLOPS = 100
	return inventory.Devices{{Offer: offer}}
}

func TestSwappableSharesAreCheckedAgainstTheSizeInMeta(t *testing.T) {
	devices := swapGPU()
	for want, meta := range map[string]ledger.Meta{
		"<nil>":                       {Memory: "4GiB", TFLOPS: "12.5"},
		"set count = 5":               {Memory: "5GiB"},
		"set count = 8":               {TFLOPS: "25"},
		"more than this model offers": {Memory: "9GiB"},
	} {
		err := checkSize(meta, devices[0].SwapOffer().ShareIDs()[:4], devices)
		ht.Contains(t, fmt.Sprint("the error for ", meta), fmt.Sprint(err), want)
	}
}

func TestASwappableBlockMustBeItsTasksOnlyGrant(t *testing.T) {
	devices := swapGPU()
	share := api.Block{ShareID: devices[0].ShareIDs()[0]}
	swap := api.Block{ShareID: devices[0].SwapOffer().ShareIDs()[0]}
	for _, c := range []struct {
		blocks  []api.Block
		refused bool
	}{
		{[]api.Block{swap}, false},
		{[]api.Block{share, share}, false},
		{[]api.Block{swap, {ShareID: "another plugin's"}}, false},
		{[]api.Block{share, swap}, true},
		{[]api.Block{swap, swap}, true},
	} {
		ht.Equal(t, fmt.Sprint("a refusal of ", c.blocks), checkSwappableAlone(c.blocks, devices) != nil, c.refused)
	}
}
