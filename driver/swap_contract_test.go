package driver

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/sizing"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/scheduler"
)

// withRegion moves some of an offer's shares to a swap region.
func withRegion(offer device.Offer, shares, offered int) device.Offer {
	offer.Shares -= shares
	offer.Swap = device.SwapRegion{Resource: "nvidia/swap", Shares: shares, Offered: offered}
	return offer
}

// steer returns where the operator puts one allocation of a block on each node that its sizing allows.
func steer(snapshot *cluster.Snapshot, block jobspec.Block, size jobspec.Size) ([]planner.Seat, error) {
	ask := jobspec.Ask{Pool: "default", DistinctHosts: true}
	sized, err := planner.Size(snapshot, ask, block, size)
	if err != nil {
		return nil, err
	}
	block.Count = sized.Count
	for _, constraint := range sized.Constraints {
		block.Constraints = append(block.Constraints, *constraint)
	}
	ask.Blocks = []jobspec.Block{block}
	p := planner.New(scheduler.NewFragmentationAware())
	return p.Steer(planner.Situation{Snapshot: snapshot}, ask, len(snapshot.Sites), nil, nil).Seats, nil
}

func snapshotOf(fleet ...device.Offer) *cluster.Snapshot {
	var sites []*cluster.Site
	for i, offer := range fleet {
		sites = append(sites, asNomadNode(strconv.Itoa(i), offer))
	}
	return cluster.NewSnapshot(sites, nil)
}

func TestTheOperatorSizesEachKindOfShareOnItsOwnPartOfAGPU(t *testing.T) {
	offers := []device.Offer{
		h100(100, 0), withRegion(h100(100, 0), 50, 100), withRegion(h100(100, 2), 20, 90),
		withRegion(h100(100, 0), 100, 150), withRegion(h100(7, 1), 3, 4),
	}
	rapid.Check(t, func(t *rapid.T) {
		fleet := rapid.SliceOfN(rapid.SampledFrom(offers), 1, 4).Draw(t, "fleet")
		kind := rapid.SampledFrom([]string{"share", "swap"}).Draw(t, "kind")
		size := jobspec.Size{
			MemoryBytes: rapid.Uint64Range(1, 30<<30).Draw(t, "memory"),
			TFLOPS:      float64(rapid.IntRange(0, 300).Draw(t, "tflops")),
		}
		seats, err := steer(snapshotOf(fleet...), jobspec.Block{Name: "nvidia/" + kind, Count: 1}, size)
		if err == nil && len(seats) == 0 {
			t.Fatal("the constraints allow no node")
		}
		for _, seat := range seats {
			node, _ := strconv.Atoi(seat.Node)
			offer, part := fleet[node].OfferFor(kind == "swap"), seat.Parts[0]
			accepted := sizing.Size{MemoryBytes: size.MemoryBytes, TFLOPS: size.TFLOPS}.IsMetBy(offer, part.Count)
			if part.Group.Type != kind || part.Count > offer.GrantableShares() || !holds(offer, part.Count, size) ||
				!accepted {
				t.Fatalf("%+v does not give %s", seat, size)
			}
		}
		// The operator sees a share's memory in whole MiB.
		size.MemoryBytes += 100 << 20
		if err != nil && slices.ContainsFunc(fleet, func(offer device.Offer) bool {
			offer = offer.OfferFor(kind == "swap")
			return offer.Shares > 0 && holds(offer, offer.GrantableShares(), size)
		}) {
			t.Fatalf("a node has %s, but sizing failed: %v", size, err)
		}
	})
}

func TestACountOfSwappableSharesMustFitOneRegion(t *testing.T) {
	pooled := withRegion(h100(100, 0), 50, 100)
	pooled.Pool = "pool"
	snapshot := snapshotOf(withRegion(h100(100, 0), 20, 90), pooled)
	for count, want := range map[int]string{
		20: "[0 1]", 21: "[1]", 50: "[1]",
		51: "no GPU's swap region can hold 51 shares; the largest holds 50 (39.99 GiB)",
	} {
		seats, err := steer(snapshot, jobspec.Block{Name: "nvidia/swap", Count: count}, jobspec.Size{})
		if got := fmt.Sprint(slices.Sorted(slices.Values(planner.Nodes(seats))), err); !strings.Contains(got, want) {
			t.Errorf("%d shares: got %q, want %q", count, got, want)
		}
	}
	if got := planner.Resources(snapshot, jobspec.Ask{Pool: "default"}); !slices.Equal(got, []string{"nvidia/share"}) {
		t.Errorf("a task that names no device may get %v", got)
	}
}

func TestQuotasCountAGPUWithASwapRegionOnce(t *testing.T) {
	for want, offer := range map[string]device.Offer{
		"[share 0.01 swap 0.005] 1":     withRegion(h100(100, 0), 50, 100),
		"[swap 0.004] 1":                withRegion(h100(100, 0), 100, 250),
		"[share 0.0125 swap 0.00625] 1": withRegion(h100(100, 20), 20, 40),
	} {
		var each []any
		var sum float64
		round := func(x float64) float64 { return math.Round(x*1e9) / 1e9 }
		for _, group := range asNomadNode("n", offer).Groups {
			instances, fraction := group.Worth()
			each, sum = append(each, group.Type, round(fraction/float64(instances))), sum+fraction
		}
		if got := fmt.Sprint(each, round(sum)); got != want {
			t.Errorf("a share and the whole count as %q, want %q", got, want)
		}
	}
}
