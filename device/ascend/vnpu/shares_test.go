package vnpu

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/device"
)

func describe(l Layout) string {
	var sizes []string
	for _, size := range (device.Device{Slicing: &l.Slicing, MemoryBytes: l.MemoryBytes}).Sizes() {
		sizes = append(sizes, strings.TrimSpace(fmt.Sprintf("%s %d=%d", size.Name, size.Shares, size.MemoryBytes>>20)))
	}
	return strings.Join(sizes, ", ")
}

func TestLayouts(t *testing.T) {
	nominal := Config{Chips: []Chip{
		{Name: "310P3", Allocatable: 21527, Capacity: 24576, AICores: 8, AICPUs: 7, Templates: []Template{
			{"vir04", 12288, 0, 4, 4}, {"vir01", 3072, 0, 1, 1}, {"vir02", 6144, 5000, 2, 2},
		}},
		{Name: "910A", AICores: 30, Templates: []Template{{"vir02", 2184, 0, 2, 0}, {"vir16", 17476, 0, 16, 0}}},
		{Name: "910B2", AICores: 24, AICPUs: 6, Templates: []Template{
			{"vir03_1c_8g", 8192, 0, 3, 1}, {"vir06_1c_16g", 16384, 0, 6, 1}, {"vir12_3c_32g", 32768, 0, 12, 3},
		}},
		{Name: "910B3", Templates: []Template{}},
		{Name: "910B4", Allocatable: 20000},
		{Name: "new", Capacity: 1000, Templates: []Template{{Name: "half", Memory: 500}, {Name: "all", Memory: 1000}}},
	}}
	for _, c := range []struct {
		config    Config
		name      string
		memoryMiB uint64
		want      string // each size's template, shares and real MiB
	}{
		{Config{}, "310P3", 21527, "vir01 1=2690, vir02 2=5381, vir04 4=10763, 7=21527"},
		{Config{}, "310P3", 21525, "vir01 1=2690, vir02 2=5381, vir04 4=10762, 7=21525"},
		{Config{}, "310P3", 44280, "vir01 1=5535, vir02 2=11070, vir04 4=22140, 7=44280"},
		{Config{}, "910A", 32768, "vir02 1=2048, vir04 2=4096, vir08 4=8192, vir16 8=16384, 14=32768"},
		{Config{}, "910B", 32768, "vir02 1=2048, vir04 2=4096, vir08 4=8192, vir16 8=16384, 14=32768"},
		{Config{}, "910B2", 65536, "vir06_1c_16g 1=15360, vir12_3c_32g 2=30720, 4=65536"},
		{Config{}, "910B3", 65536, "vir05_1c_16g 1=15360, vir10_3c_32g 2=30720, 4=65536"},
		{Config{}, "910B4", 32768, "vir05_1c_8g 1=7168, vir10_3c_16g 2=14336, 4=32768"},
		{Config{}, "910B4-1", 65536, "vir05_1c_16g 1=15360, vir10_3c_32g 2=30720, 4=65536"},
		{Config{}, "Ascend910", 65536, "vir05_1c_16g 1=15360, vir10_3c_32g 2=30720, 4=65536"},
		{Config{}, "910B5", 65536, "1=65536"},
		// The real sizes replace a table's nominal ones, and missing values come from the built-in table.
		{nominal, "310P3", 21527, "vir01 1=2690, vir02 2=5000, vir04 4=10763, 7=21527"},
		{nominal, "910A", 32768, "vir02 1=2048, vir16 8=16384, 14=32768"},
		// There are cores and memory for eight of the smallest, but AI CPUs for six.
		{nominal, "910B2", 65536, "vir03_1c_8g 2=7680, vir06_1c_16g 3=15360, vir12_3c_32g 6=30720, 12=65536"},
		{nominal, "910B3", 65536, "1=65536"},
		{nominal, "910B4", 32768, "vir05_1c_8g 2=7168, vir10_3c_16g 3=14336, 4=20000"},
		{nominal, "new", 1000, "half 1=500, 2=1000"},
	} {
		chip, _ := c.config.Find(c.name, c.memoryMiB)
		if got := describe(chip.Layout(c.memoryMiB)); got != c.want {
			t.Errorf("%s with %d MiB has %q, want %q", c.name, c.memoryMiB, got, c.want)
		}
	}
}

func TestWhateverFitsInSharesFitsTheChip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(limit uint64, what string) uint64 {
			return rapid.Uint64Range(1, limit).Draw(t, what)
		}
		chip := Chip{Capacity: 1000 + upTo(100_000, "memory"), AICores: upTo(64, "cores"), AICPUs: upTo(16, "CPUs")}
		byName := map[string]Template{}
		for i := range upTo(8, "templates") {
			template := Template{
				fmt.Sprint("t", i),
				upTo(chip.Capacity, "memory"),
				0,
				upTo(chip.AICores, "cores"),
				upTo(chip.AICPUs, "CPUs"),
			}
			chip.Templates = append(chip.Templates, template)
			byName[template.Name] = template
		}
		l := chip.Layout(chip.Capacity)
		if len(l.Templates) == 0 {
			return
		}
		var shares int
		var bytes, cores, cpus uint64
		for _, size := range rapid.SliceOfN(rapid.SampledFrom(l.Templates), 1, 64).Draw(t, "requests") {
			if size.Shares >= l.Shares {
				t.Fatalf("%s costs as much as the chip: %s", size.Name, describe(l))
			}
			if shares+size.Shares <= l.Shares {
				template := byName[size.Name]
				shares += size.Shares
				bytes += size.MemoryBytes
				cores += template.AICores
				cpus += template.AICPUs
			}
		}
		if bytes > l.MemoryBytes || cores > chip.AICores || cpus > chip.AICPUs {
			t.Fatalf("%d shares of %s take %d bytes, %d cores and %d CPUs", shares, describe(l), bytes, cores, cpus)
		}
	})
}

func TestAskingForNoMemoryGetsTheSmallestTemplate(t *testing.T) {
	chip, _ := Config{}.Find("310P3", 21527)
	l := chip.Layout(21527)
	if size, err := (device.Device{Slicing: &l.Slicing}).SizeFor(device.Amount{}); size.Name != "vir01" || err != nil {
		t.Errorf("got %v and %v", size, err)
	}
}
