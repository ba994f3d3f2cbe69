package dashboard

import (
	"fmt"
	"testing"
	"time"
)

func TestHistoryIsBoundedAndFollowsEachTenant(t *testing.T) {
	withTenants := func(first, end int) Board {
		card := Card{ID: "card", Busy: new(70), ComputePercent: 50}
		for id := first; id < end; id++ {
			card.Tenants = append(card.Tenants, Tenant{
				ID: fmt.Sprint(id), MemoryBytes: 400, MemoryUsedBytes: new(uint64(id)), ComputePercent: 10, ComputeUsedPercent: new(2.54),
			})
		}
		return Board{Cards: []Card{card}}
	}
	var h History
	now := time.Unix(0, 0)
	for step := range 1000 { // each tenant stays for 400 steps
		now = now.Add(Period)
		h.Record(now, withTenants(max(step-399, 0), step+1).Cards)
	}
	if got := len(h.cards["card"].tenants); got != 400 {
		t.Fatalf("%d tenants are remembered, want the 400 that are there", got)
	}

	card := h.Added(withTenants(600, 601)).Cards[0]
	own := card.Tenants[0].History
	first, last := own[0], own[len(own)-1]
	got := fmt.Sprint(len(card.History), *card.History[0].Used, card.History[0].Requested, len(own), last.Time-first.Time, last.Time, *last.Memory, *last.Used, last.Requested)
	if want := "361 70 50 60 1800 5000 150 2.5 10"; got != want {
		t.Fatalf("the history has %s, want %s", got, want)
	}
	points := 0
	for _, tenant := range h.Added(withTenants(600, 1000)).Cards[0].Tenants {
		points += len(tenant.History)
	}
	if points > mostPoints || points < mostPoints*3/4 {
		t.Fatalf("a full card has %d points, want nearly %d", points, mostPoints)
	}

	if h.Expire(now.Add(Span + time.Second)); len(h.cards) != 0 {
		t.Fatal("a card that has gone is remembered")
	}
}
