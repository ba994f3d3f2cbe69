package device_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/device"
)

func newGPU(memoryMiB uint64) device.Device {
	return device.Device{UUID: "GPU-aa", Vendor: "nvidia", Model: "NVIDIA A100 80GB PCIe", MemoryBytes: memoryMiB << 20}
}

func TestCut(t *testing.T) {
	for _, c := range []struct {
		memoryMiB uint64
		rule      device.Rule
		shares    int
		size      uint64
		wantErr   string
	}{
		{32768, device.Rule{Shares: 320}, 320, 107374182, ""},
		{32768, device.Rule{ChunkMiB: 100}, 327, 104857600, ""},
		{32768, device.Rule{Shares: 320, ChunkMiB: 1}, 320, 107374182, ""},
		{9728, device.Rule{Shares: 100, Reserved: 10}, 90, 102005473, ""},
		{81559, device.Rule{ChunkMiB: 1024, Reserved: 4}, 75, 1 << 30, ""},
		{9728, device.Rule{ChunkMiB: 1024, Reserved: 9}, 0, 1 << 30, ""},
		{9728, device.Rule{ChunkMiB: 1024, Reserved: 10}, 0, 0, "only 9 shares"},
		{9728, device.Rule{ChunkMiB: 1 << 50}, 0, 0, "less than one share"},
		{81559, device.Rule{ChunkMiB: 1}, 0, 0, "use a larger shareSize"},
		{9728, device.Rule{}, 0, 0, "defines no shares"},
		{9728, device.Rule{Shares: 2, Resource: "gpu"}, 0, 0, "VENDOR/TYPE"},
		{9728, device.Rule{Shares: 2, Resource: "a/b/c"}, 0, 0, "VENDOR/TYPE"},
	} {
		sharing, err := c.rule.Cut(newGPU(c.memoryMiB))
		if sharing.Shares != c.shares || sharing.ShareBytes != c.size ||
			(err == nil) != (c.wantErr == "") || (err != nil && !strings.Contains(err.Error(), c.wantErr)) {
			t.Errorf("%+v on %d MiB gave %+v, %v", c.rule, c.memoryMiB, sharing, err)
		}
	}
}

func TestMatches(t *testing.T) {
	whole := newGPU(1)
	slice := newGPU(1)
	slice.UUID = "MIG-bb"
	slice.MIG = &device.MIG{CardUUID: "GPU-aa", InstanceID: 9}
	for name, c := range map[string]struct {
		rule         device.Rule
		whole, slice bool
	}{
		"nothing selects all":            {device.Rule{}, true, true},
		"a star selects all":             {device.Rule{UUIDs: []string{"*"}}, true, true},
		"a GPU covers its MIG instances": {device.Rule{UUIDs: []string{"gpu-AA"}}, true, true},
		"a slice's own UUID":             {device.Rule{UUIDs: []string{"MIG-bb"}}, false, true},
		"UUIDs override models": {
			device.Rule{UUIDs: []string{"GPU-cc"}, Models: []string{whole.Model}}, false, false,
		},
		"a MIG instance has its GPU's": {device.Rule{Models: []string{whole.Model}}, true, true},
		"a model is matched whole":     {device.Rule{Models: []string{"A100"}}, false, false},
		"MIG ids narrow":               {device.Rule{Models: []string{whole.Model}, MIGIDs: []int{9}}, false, true},
		"another MIG id":               {device.Rule{MIGIDs: []int{0}}, false, false},
		"minus one is a whole GPU":     {device.Rule{MIGIDs: []int{-1}}, true, false},
	} {
		if c.rule.Matches(whole) != c.whole || c.rule.Matches(slice) != c.slice {
			t.Errorf("%s: matches the GPU: %t, the slice: %t", name, c.rule.Matches(whole), c.rule.Matches(slice))
		}
	}
}

func TestTheFirstMatchingRuleWins(t *testing.T) {
	policy := device.Policy{Rules: []device.Rule{
		{Models: []string{"other"}, Shares: 1}, {Shares: 2, Resource: "acme/slice"}, {Shares: 3},
	}}
	if offer, err := policy.Offer(newGPU(1024)); err != nil || offer.Shares != 2 || offer.Resource != "acme/slice" {
		t.Fatalf("got %+v, %v", offer.Sharing, err)
	}
	policy.Rules = policy.Rules[:1]
	if offer, err := policy.Offer(newGPU(1024)); err != nil || offer.Capacity() != (device.Amount{}) {
		t.Fatalf("a device that matches no rule has %+v, %v", offer.Sharing, err)
	}
}

func TestSharesAlwaysAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := device.Rule{Reserved: rapid.Uint64Range(0, 3).Draw(t, "reserved")}
		if rapid.Bool().Draw(t, "by count") {
			rule.Shares = rapid.Uint64Range(4, device.MaxShares).Draw(t, "count")
		} else {
			rule.ChunkMiB = rapid.Uint64Range(30, 1024).Draw(t, "chunk")
		}
		gpu := newGPU(rapid.Uint64Range(4096, 288<<10).Draw(t, "memory"))
		offer, err := device.Policy{Rules: []device.Rule{rule}}.Offer(gpu)
		if err != nil {
			t.Fatal(err)
		}
		free := offer.Capacity()
		for left := offer.Shares; left > 0; {
			if got := offer.SharesIn(free); got < left || !free.Holds(offer.Amount(got)) {
				t.Fatalf("%d shares are left, and %+v is said to hold %d", left, free, got)
			}
			taken := rapid.IntRange(1, left).Draw(t, "taken")
			free = free.Minus(offer.Amount(taken))
			left -= taken
		}

		part := rapid.Uint64Range(0, offer.Capacity().MemoryBytes).Draw(t, "part")
		both := offer.Proportional(part).Plus(offer.Proportional(offer.Capacity().MemoryBytes - part))
		if !offer.Capacity().Holds(both) {
			t.Fatalf("two parts of the memory come to %+v", both)
		}
	})
}

func TestShareIDsAreStable(t *testing.T) {
	offer, _ := device.Policy{}.Offer(newGPU(1024))
	ids := offer.ShareIDs()
	// Nomad accounts for shares by these IDs. If they change, running tasks' shares look free.
	if ids[7] != "c6eaf9b69d-0007" || len(ids) != 100 || !slices.IsSorted(ids) || !offer.HasShareIDs(ids) {
		t.Fatalf("the IDs are %v", ids)
	}
	prefix := strings.TrimSuffix(ids[0], "0000")
	for _, id := range []string{prefix + "0100", prefix + "7", prefix + "+007", prefix, "0007"} {
		if offer.HasShareIDs([]string{ids[0], id}) {
			t.Errorf("%q is taken for a share", id)
		}
	}
	renumbered, renamed := offer, offer
	renumbered.Index = 5
	renumbered.Model = "A100"
	renamed.Resource = "acme/slice"
	if !renumbered.HasShareIDs(ids) || renamed.HasShareIDs(ids) {
		t.Fatal("the IDs should follow the UUID and the resource name, and nothing else")
	}
}

func TestEnvironKeepsTheCallersLists(t *testing.T) {
	edits := device.Edits{
		Env:         map[string]string{"PRORATA_GRANT_new": "/n"},
		Preload:     []string{"/stub"},
		LibraryDirs: []string{"/driver"},
	}
	got := edits.Environ([]string{
		"LD_PRELOAD=/malloc:/stub", "LD_LIBRARY_PATH=", "PATH=/bin", "PRORATA_GRANT_old=/o", "A=b=c",
	})
	want := []string{
		"A=b=c",
		"LD_LIBRARY_PATH=/driver",
		"LD_PRELOAD=/stub:/malloc",
		"PATH=/bin",
		"PRORATA_GRANT_new=/n",
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
}
