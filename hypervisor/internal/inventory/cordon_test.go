package inventory_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
)

func isCordoned(d inventory.Device) bool { return d.Cordoned }

// cordon takes + or - and then some names.
func cordon(inv *inventory.Inventory, change string) error {
	return inv.Cordon(api.Cordon{Devices: strings.Fields(change[1:]), Cordoned: change[0] == '+'})
}

func TestWhatACordonCovers(t *testing.T) {
	for name, c := range map[string]struct {
		before, change, want string
		refusal              error
	}{
		"a label":                   {"-0", "+0", "[0]", nil},
		"a UUID":                    {"-0", "+gpu-0 MIG-1-2", "[0 1:2]", nil},
		"a GPU's instances":         {"-0", "+1", "[1:1 1:2]", nil},
		"uncordoning one":           {"+0 1:1", "-0", "[1:1]", nil},
		"uncordoning a GPU":         {"+1 1:1", "-1", "[]", nil},
		"uncordoning it by UUID":    {"+1 1:1", "-GPU-1", "[]", nil},
		"an instance under its GPU": {"+1", "-1:1", "[1:1 1:2]", api.ErrInvalid},
		"all or none":               {"-0", "+0 7", "[]", api.ErrNotFound},
		"no name":                   {"-0", "+", "[]", api.ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			dir, vendor := ht.TempDir(t), ht.NewVendor(ht.GPU(0), ht.MIG(1, 1), ht.MIG(1, 2))
			inv := open(t, dir, vendor)
			ht.Check(t, cordon(inv, c.before))
			ht.ErrorIs(t, "the change", cordon(inv, c.change), c.refusal)
			ht.Equal(t, "the cordoned devices", labels(inv, isCordoned), c.want)
			ht.Equal(t, "those after a restart", labels(open(t, dir, vendor), isCordoned), c.want)
		})
	}
}

func TestACordonFollowsItsGPU(t *testing.T) {
	vendor := ht.NewVendor(ht.GPU(0))
	inv := open(t, ht.TempDir(t), vendor)
	cordonedOf := func(devices ...device.Device) string {
		vendor.Edit(func(h *ht.Hardware) { h.Devices = devices })
		ht.Check(t, inv.Scan(t.Context(), inventory.OffersOnly))
		return labels(inv, isCordoned)
	}
	ht.Check(t, cordon(inv, "+0"))
	ht.Equal(t, "the cordons once it is in MIG mode", cordonedOf(ht.MIG(0, 1)), "[0:1]")
	cordonedOf()
	ht.Check(t, cordon(inv, "-GPU-0"))
	ht.Equal(t, "those once it is back, uncordoned while it was absent", cordonedOf(ht.GPU(0)), "[]")
}

func TestACordonThatCannotBeSavedDoesNotApply(t *testing.T) {
	dir := ht.TempDir(t)
	inv := open(t, dir, ht.NewVendor(ht.GPU(0)))
	ht.BreakWrites(t, filepath.Join(dir, "cordons.json"))
	ht.Contains(t, "the error", cordon(inv, "+0"), "cordons.json")
	ht.Equal(t, "the cordoned devices", labels(inv, isCordoned), "[]")
}

func TestABadCordonReasonNamesItsCause(t *testing.T) {
	inv := open(t, ht.TempDir(t), ht.NewVendor(ht.GPU(0)))
	give := func(reason string) error {
		return inv.Cordon(api.Cordon{Devices: []string{"0"}, Cordoned: true, Reason: reason})
	}
	for reason, want := range map[string]string{
		"a\u202eb": "U+202E", "a\nb": "line break", strings.Repeat("x", 121): "121 bytes",
	} {
		ht.Contains(t, "the error", give(reason), want)
	}
	ht.Check(t, give("Lüfter defekt"))
}
