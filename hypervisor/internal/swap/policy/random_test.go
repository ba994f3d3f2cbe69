package policy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/policy"
)

// Tenants on one or both of two devices come and go, grow, shrink, idle, stop and capture.
func TestRandomTenantsNeverOverfillADeviceAndAllGetIn(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			const region, most = 40, 8
			w := newWorld(t, region, region)
			w.isDescheduled = func() bool { return random.IntN(3) == 0 }
			for event := range 150 {
				if len(w.processes) < most && random.IntN(4) == 0 {
					limit := 2 + random.Uint64N(region-most) // the second invariant
					devices := [][]string{{"0"}, {"1"}, {"0", "1"}}[random.IntN(3)]
					p := w.add(fmt.Sprint(event), limit, random.Uint64N(limit), devices...)
					p.QoS, p.inOnePiece = device.QoS(random.IntN(5)), random.IntN(2) == 0
				} else if len(w.processes) > 0 {
					w.disturb(random)
				}
				w.run(time.Duration(random.IntN(1500)) * time.Millisecond)
			}

			for _, p := range w.processes {
				p.stopped, p.SwapOut, p.busy, p.ran = false, false, true, 0
			}
			w.until("every tenant to run", func() bool {
				return !slices.ContainsFunc(w.processes, func(p *process) bool { return p.ran == 0 })
			})
		})
	}
}

// Waiters can be left with part of the room that they need, and a region is rarely a round number.
func TestOfWaitersWithPartOfTheirRoomOneGetsAll(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(t, 16)
		w.regions["0"] -= 12
		w.isDescheduled = func() bool { return true }
		left := uint64(11 * gib)
		for i := range 4 {
			h := &w.add(fmt.Sprint(i), 10, 4+4*random.Uint64N(2)).Holdings[0]
			h.Orders = policy.Orders{Resident: min(left, random.Uint64N(9)*gib), Unswappable: reserved}
			left -= h.Orders.Resident
		}
		for range 12 {
			for _, p := range w.processes {
				p.Waiting = random.IntN(4) > 0
			}
			w.now = w.now.Add(time.Duration(random.IntN(3000)) * time.Millisecond)
			w.step()
			if !slices.ContainsFunc(w.processes, func(p *process) bool { return !w.decisions[p.ID].Short }) {
				t.Fatalf("with seed %d all are still short: %+v", seed, w.decisions)
			}
		}
	}
}

func (w *world) disturb(random *rand.Rand) {
	at := random.IntN(len(w.processes))
	p := w.processes[at]
	switch random.IntN(12) {
	case 0:
		w.processes = slices.Delete(w.processes, at, at+1)
	case 1:
		p.stopped = !p.stopped
	case 2:
		p.SwapOut = !p.SwapOut
	case 3:
		p.WantsLimit = !p.WantsLimit
	case 4, 5, 6:
		h := &p.Holdings[random.IntN(len(p.Holdings))]
		h.Swappable = random.Uint64N(h.Limit - unswappable)
		h.Resident, p.Waiting = min(h.Resident, h.Swappable), true
	default:
		p.busy = !p.busy
	}
}
