package placement_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
)

// swapRule divides a gpu into ten shares of 1 GiB, of which some are a swap region. Each grant keeps 1 GiB.
func swapRule(shares uint64, factor float64) device.Rule {
	return device.Rule{Shares: 10, Swap: &device.SwapRule{Shares: shares, Factor: factor, Unswappable: "1GiB"}}
}

func swappable(shares int) api.Request { return api.Request{Shares: shares, Swappable: true} }

// admit adds the grant that a request gets.
func admit(host *placement.Host, r api.Request) error {
	result, err := place(*host, r)
	if err != nil {
		return err
	}
	grant := ledger.Grant{ID: fmt.Sprint(rand.Uint64()), Holdings: result.Holdings}
	grant.Swappable = result.Holdings[0].IsSwappable()
	if len(r.ShareIDs) > 0 {
		grant.Nomad = &ledger.Nomad{ShareIDs: r.ShareIDs, Task: ledger.Task{AllocationID: r.ShareIDs[0]}}
	}
	host.Grants = append(host.Grants, grant)
	return nil
}

func hostWith(t *testing.T, rule device.Rule, requests ...api.Request) placement.Host {
	t.Helper()
	host := hostOf(ruleOf(rule), gpu(0))
	for _, r := range requests {
		if err := admit(&host, r); err != nil {
			t.Fatal(err)
		}
	}
	return host
}

func wantRefusal(t *testing.T, err error, class api.Code, text string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error of class %s with %q", err, class, text)
	}
}

func TestSwappableHolding(t *testing.T) {
	for name, c := range map[string]struct {
		rule        device.Rule
		request     api.Request
		want        device.Amount
		unswappable uint64
	}{
		"shares have 1/factor of the compute": {swapRule(6, 2), swappable(4), amount(4, 20), ht.GiB},
		"so has memory": {
			swapRule(6, 2), api.Request{MemoryBytes: 4 * ht.GiB, Swappable: true}, amount(4, 20), ht.GiB,
		},
		"explicit compute is as asked": {
			swapRule(6, 2), api.Request{MemoryBytes: ht.GiB, ComputePercent: 60, Swappable: true}, amount(1, 60),
			ht.GiB,
		},
		"a small grant keeps only its limit": {
			swapRule(6, 2), api.Request{MemoryBytes: ht.GiB / 8, Swappable: true},
			device.Amount{MemoryBytes: ht.GiB / 8, Compute: 6250}, ht.GiB / 8,
		},
		"all of a device is not whole": {swapRule(10, 2), swappable(10), amount(10, 50), ht.GiB},
	} {
		t.Run(name, func(t *testing.T) {
			got := hostWith(t, c.rule, c.request).Grants[0].Holdings[0]
			if got.Amount != c.want || got.Swap != (ledger.Swap{Factor: 2, UnswappableBytes: c.unswappable}) ||
				got.Whole || got.ContextBytes > c.unswappable {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestSwapRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		rule    device.Rule
		granted []api.Request
		request api.Request
		class   api.Code
		want    string
	}{
		"no region": {tenShares, nil, swappable(1), api.ErrNotFound, "no device on this host has a swap region"},
		"a guaranteed request stays out of the region": {
			swapRule(6, 2), nil, api.Request{Shares: 5}, api.ErrNoRoom, "has 4 of 4 shares free (4 GiB, 40% compute)",
		},
		"only a region": {swapRule(10, 2), nil, api.Request{Shares: 1}, api.ErrNoRoom, "only swappable shares"},
		"larger than the region": {
			swapRule(6, 2), nil, swappable(7), api.ErrNoRoom,
			"at most 6 shares (6 GiB), because its swap region has 6 GiB. This host has too few devices of that size",
		},
		"all granted": {
			swapRule(6, 1.5), []api.Request{swappable(4), swappable(4)}, swappable(2), api.ErrNoRoom,
			"has 1 of 9 swappable shares free",
		},
		"the region's compute": {
			swapRule(6, 2), nil, api.Request{MemoryBytes: ht.GiB, ComputePercent: 61, Swappable: true}, api.ErrNoRoom,
			"60% compute",
		},
		"it could not be swapped in": {
			swapRule(6, 3), []api.Request{swappable(2), swappable(2)}, swappable(5), api.ErrNoRoom,
			"at most 4 shares (4 GiB), because its swap region has 6 GiB, and its tenants keep 2 GiB",
		},
		"another could not be swapped in": {
			swapRule(6, 3), []api.Request{swappable(6)}, swappable(1), api.ErrNoRoom, "the largest needs 5 GiB more",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := place(hostWith(t, c.rule, c.granted...), c.request)
			wantRefusal(t, err, c.class, c.want)
		})
	}
}

func TestShareIDsSayWhichKindTheyAre(t *testing.T) {
	rule := swapRule(6, 2)
	rule.Layout = device.LayoutPooled
	host := hostOf(ruleOf(rule), gpu(0), gpu(1))
	ids := slices.Concat(host.Offers[0].SwapOffer().ShareIDs(), host.Offers[1].SwapOffer().ShareIDs())
	for _, r := range []api.Request{
		{ShareIDs: ids[:6]}, {ShareIDs: ids[9:15]}, {ShareIDs: host.Offers[0].ShareIDs(), Swappable: true},
	} {
		if err := admit(&host, r); err != nil {
			t.Fatal(err)
		}
	}
	first, second, third := host.Grants[0], host.Grants[1], host.Grants[2]
	if !first.Swappable || !second.Swappable || third.Swappable || first.Holdings[0].UUID == second.Holdings[0].UUID {
		t.Errorf("got %+v", host.Grants)
	}
	_, err := place(host, api.Request{ShareIDs: ids[15:22]})
	wantRefusal(t, err, api.ErrInvalid, "asks for 7 of acme/swap, but a task can have at most 6 (max_shares)")
	_, err = place(host, api.Request{ShareIDs: []string{ids[23], host.Offers[1].ShareIDs()[0]}})
	wantRefusal(t, err, api.ErrNotFound, "does not exist on this host")
}

func TestFreeSwapShares(t *testing.T) {
	for _, c := range []struct {
		rule      device.Rule
		granted   []api.Request
		free, max int
	}{
		{swapRule(6, 2), nil, 12, 6},
		{swapRule(6, 10), nil, 12, 6}, // three grants of four shares
		{swapRule(6, 2), []api.Request{swappable(5)}, 5, 5},
		{swapRule(6, 2), []api.Request{swappable(6)}, 0, 0},
		{swapRule(6, 1), []api.Request{swappable(2)}, 4, 4},
	} {
		region := hostWith(t, c.rule, c.granted...).Accounts()[0].Region
		if region.FreeShares() != c.free || region.MaxShares() != c.max {
			t.Errorf("%+v with %+v: %d free and at most %d, want %d and %d",
				c.rule.Swap, c.granted, region.FreeShares(), region.MaxShares(), c.free, c.max)
		}
	}
}

func TestWhatElseHoldsADeviceWithASwapRegion(t *testing.T) {
	ended := func(isSwappable bool) []placement.TenantUse {
		return []placement.TenantUse{{Grants: []string{"ended"}, Bytes: 3 * ht.GiB, Swappable: isSwappable}}
	}
	for name, c := range map[string]struct {
		use             placement.DeviceUse
		guaranteed, max int
	}{
		"an ended swappable tenant":         {placement.DeviceUse{Tenants: ended(true)}, 4, 6},
		"an ended guaranteed tenant":        {placement.DeviceUse{Tenants: ended(false)}, 1, 6},
		"an unmanaged process":              {placement.DeviceUse{UnmanagedBytes: 4 * ht.GiB}, 0, 6},
		"one that is larger than that part": {placement.DeviceUse{UnmanagedBytes: 6 * ht.GiB}, 0, 4},
	} {
		host := hostWith(t, swapRule(6, 2))
		host.Observed = placement.Observed{gpu(0).UUID: c.use}
		if a := host.Accounts()[0]; a.FreeShares() != c.guaranteed || a.Region.MaxShares() != c.max {
			t.Errorf("%s leaves %d guaranteed and %d swappable shares", name, a.FreeShares(), a.Region.MaxShares())
		}
	}
}

func TestReserveUnswappable(t *testing.T) {
	host := hostWith(t, swapRule(6, 2), swappable(3), swappable(4), api.Request{Shares: 1})
	small, large := &host.Grants[0], &host.Grants[1]
	wantRefusal(t, host.ReserveUnswappable(small, 0, 2*ht.GiB+1), api.ErrNoRoom,
		"only 2 GiB: its swap region has 6 GiB")
	wantRefusal(t, host.ReserveUnswappable(small, 1, ht.GiB), api.ErrInvalid, "no swappable device")
	wantRefusal(t, host.ReserveUnswappable(&host.Grants[2], 0, ht.GiB), api.ErrInvalid, "no swappable device")
	for _, step := range []struct {
		grant     *ledger.Grant
		ask, want uint64
	}{{small, 2, 2}, {small, 1, 2}, {large, 3, 3}} {
		err := host.ReserveUnswappable(step.grant, 0, step.ask*ht.GiB)
		if got := step.grant.Holdings[0].Swap.UnswappableBytes; err != nil || got != step.want*ht.GiB {
			t.Errorf("asking for %d GiB gives %d bytes, %v", step.ask, got, err)
		}
	}
	alone := hostWith(t, swapRule(6, 2), swappable(3))
	err := alone.ReserveUnswappable(&alone.Grants[0], 0, 100*ht.GiB)
	if got := alone.Grants[0].Holdings[0].Swap.UnswappableBytes; err != nil || got != 3*ht.GiB {
		t.Errorf("asking for more than the limit gives %d bytes, %v", got, err)
	}
}

func TestAReloadKeepsASwappableGrantsPlace(t *testing.T) {
	host := hostWith(t, swapRule(6, 2), swappable(4))
	if err := admit(&host, api.Request{ShareIDs: host.Offers[0].SwapOffer().ShareIDs()[8:]}); err != nil {
		t.Fatal(err)
	}
	for want, rule := range map[string]device.Rule{
		"would no longer have a swap region": tenShares,
		"but 8 GiB and 40% compute are":      swapRule(6, 1),
		"would have 4 GiB, but needs 5 GiB":  swapRule(4, 3),
		"the number of shares would change":  swapRule(6, 1.5),
	} {
		err := host.CheckOffers(hostOf(ruleOf(rule), gpu(0)).Offers)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := host.CheckOffers(hostOf(ruleOf(swapRule(10, 3)), gpu(0)).Offers); err != nil {
		t.Errorf("a larger region is refused: %v", err)
	}
}

func TestARestartWithLessOfARegionProtectsGuaranteedTenants(t *testing.T) {
	host := hostWith(t, swapRule(6, 2), swappable(4), swappable(4))
	for free, rule := range map[int]device.Rule{2: tenShares, 5: swapRule(2, 4)} {
		host.Offers = hostOf(ruleOf(rule), gpu(0)).Offers
		if a := host.Accounts()[0]; a.FreeShares() != free || a.Region.MaxShares() != 0 {
			t.Errorf("%d guaranteed shares are free, want %d; and %d swappable", a.FreeShares(), free,
				a.Region.MaxShares())
		}
	}
}

func TestEvictionMakesRoomInTheRegion(t *testing.T) {
	host := hostWith(t, swapRule(6, 3))
	ids := host.Offers[0].SwapOffer().ShareIDs()
	var victims []placement.Victim
	for priority, own := range [][]string{host.Offers[0].ShareIDs(), ids[:2], ids[2:4], ids[4:6]} {
		if err := admit(&host, api.Request{ShareIDs: own}); err != nil {
			t.Fatal(err)
		}
		victims = append(victims, placement.Victim{AllocationID: own[0], Priority: priority})
	}
	// Twelve shares are not granted, but five fit beside the unswappable memory of only one other.
	request := ht.Must(placement.Resolve(api.Request{ShareIDs: ids[6:11]}, host.Offers))
	plan, ok := host.PlanEviction(context.Background(), request, victims)
	if want := []placement.Victim{victims[2], victims[1]}; !ok || !slices.Equal(plan.Victims, want) {
		t.Errorf("got %v, want %v", plan.Victims, want)
	}
}

// The check is written from the rules themselves, and shares no arithmetic with the account.
func TestRandomChangesKeepEveryTenantSwappable(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	host, accepted := hostOf(ruleOf(swapRule(8, 2.5)), gpu(0), gpu(1)), 0
	for step := range 5000 {
		bytes, at := 1+random.Uint64N(6*ht.GiB), random.IntN(max(len(host.Grants), 1))
		var err error
		switch action := random.IntN(5); {
		case action < 2 || len(host.Grants) == 0:
			err = admit(&host, api.Request{MemoryBytes: bytes, Devices: 1 + action%2, Swappable: true})
		case action == 2:
			host.Grants = slices.Delete(host.Grants, at, at+1)
		default:
			grant := host.Grants[at].Clone()
			if action == 3 {
				err = host.ReserveUnswappable(&grant, 0, bytes)
			} else {
				err = host.Resize(&grant, api.Resize{MemoryBytes: bytes})
				placement.Reclaim(&grant.Holdings[0], 0)
			}
			if err == nil {
				host.Grants[at] = grant
			}
		}
		if err == nil {
			accepted++
		} else if !errors.Is(err, api.ErrNoRoom) {
			t.Fatal(err)
		}
		for _, offer := range host.Offers {
			if err := checkRegion(host.Grants, offer.UUID); err != nil {
				t.Fatalf("step %d: %v", step, err)
			}
		}
	}
	if accepted < 2000 || accepted > 4900 {
		t.Errorf("%d of the changes were accepted, so the test does not reach the limits from both sides", accepted)
	}
}

func checkRegion(grants []ledger.Grant, uuid string) error {
	var holdings []ledger.Holding
	var granted device.Amount
	for _, grant := range grants {
		if at := grant.Position(uuid); at >= 0 {
			holdings, granted = append(holdings, grant.Holdings[at]), granted.Plus(grant.Holdings[at].Amount)
		}
	}
	for i, own := range holdings {
		needed := own.MemoryBytes
		for j, other := range holdings {
			if i != j {
				needed += other.Swap.UnswappableBytes
			}
		}
		if needed > 8*ht.GiB || own.Swap.UnswappableBytes > own.MemoryBytes {
			return fmt.Errorf("holding %d of %+v cannot be swapped in", i, holdings)
		}
	}
	if !amount(20, 80).Holds(granted) {
		return fmt.Errorf("%+v are granted", granted)
	}
	return nil
}
