package placement_test

import (
	"context"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/scheduler"
)

// hostOf returns a host whose devices are all healthy and idle.
func hostOf(policy device.Policy, devices ...device.Device) (host placement.Host) {
	for _, d := range devices {
		offer := ht.Must(policy.Offer(d))
		offer.Healthy = true
		host.Offers = append(host.Offers, offer)
	}
	return host
}

func ruleOf(rule device.Rule) device.Policy { return device.Policy{Rules: []device.Rule{rule}} }

// gpu has 10 GiB, so that under tenShares a share is 1 GiB and 10%.
func gpu(index int) device.Device {
	d := ht.GPU(index)
	d.MemoryBytes = 10 * ht.GiB
	return d
}

var tenShares = device.Rule{Shares: 10}

func amount(gib, percent uint64) device.Amount {
	return device.Amount{MemoryBytes: gib * ht.GiB, Compute: percent * device.WholeCompute / 100}
}

func grantOn(uuid string, amount device.Amount) ledger.Grant {
	return ledger.Grant{ID: "on-" + uuid, Holdings: []ledger.Holding{{UUID: uuid, Amount: amount}}}
}

// place takes a request through all the steps.
func place(host placement.Host, r api.Request) (placement.Result, error) {
	if err := placement.Validate(r); err != nil {
		return placement.Result{}, err
	}
	request, err := placement.Resolve(r, host.Offers)
	if err != nil {
		return placement.Result{}, err
	}
	return host.Place(context.Background(), request, scheduler.ScorerOf(scheduler.CompactFirst{}))
}
