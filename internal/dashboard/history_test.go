package dashboard

import (
	"fmt"
	"testing"
	"time"
)

func TestHistoryIsBoundedAndFollowsEachTenant(t *testing.T) {
	withTenants := func(first, end int) Snapshot {
		dev := Device{ID: "card", Busy: new(70), ComputePercent: 50}
		for id := first; id < end; id++ {
			dev.Tenants = append(dev.Tenants, Tenant{
				ID:                 fmt.Sprint(id),
				MemoryBytes:        400,
				MemoryUsedBytes:    new(uint64(id)),
				ComputePercent:     10,
				ComputeUsedPercent: new(2.54),
			})
		}
		return Snapshot{Devices: []Device{dev}}
	}
	var h History
	now := time.Unix(0, 0)
	for step := range 1000 { // each tenant stays for 400 steps
		now = now.Add(Period)
		h.Record(now, withTenants(max(step-399, 0), step+1).Devices)
	}
	if got := len(h.devices["card"].tenants); got != 400 {
		t.Fatalf("%d tenants are remembered, want the 400 that are there", got)
	}

	dev := h.Attach(withTenants(600, 601)).Devices[0]
	own := dev.Tenants[0].History
	first := own[0]
	last := own[len(own)-1]
	got := fmt.Sprint(len(dev.History), *dev.History[0].Used, dev.History[0].Requested, len(own), last.Time-first.Time,
		last.Time, *last.Memory, *last.Used, last.Requested)
	if want := "361 70 50 60 1800 5000 150 2.5 10"; got != want {
		t.Fatalf("the history has %s, want %s", got, want)
	}
	points := 0
	for _, tenant := range h.Attach(withTenants(600, 1000)).Devices[0].Tenants {
		points += len(tenant.History)
	}
	if points > maxTotalPoints || points < maxTotalPoints*3/4 {
		t.Fatalf("a full card has %d points, want nearly %d", points, maxTotalPoints)
	}

	h.Expire(now.Add(Retention + time.Second))
	if len(h.devices) != 0 {
		t.Fatal("a card that has gone is remembered")
	}
}
