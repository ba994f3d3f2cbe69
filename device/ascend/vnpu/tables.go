package vnpu

import (
	"cmp"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/nearmiss"
)

// builtIn has the sizes that Huawei's driver reports. It lacks vir03_1c_8g, which HAMi lists for the 910B2 and that
// driver does not.
func builtIn() []Chip {
	template := func(name string, memory, cores, cpus uint64) Template {
		return Template{Name: name, Memory: memory, AICores: cores, AICPUs: cpus}
	}
	chip := func(name, kind string, capacity, reserved, cores, cpus uint64, templates ...Template) Chip {
		return Chip{
			Name: name, Type: kind, Capacity: capacity, reserved: reserved, AICores: cores, AICPUs: cpus,
			Templates: templates, Paired: name == "Ascend910", Source: "the built-in table",
		}
	}
	first := []Template{
		template("vir02", 2048, 2, 1),
		template("vir04", 4096, 4, 1),
		template("vir08", 8192, 8, 3),
		template("vir16", 16384, 16, 7),
	}
	large := []Template{template("vir05_1c_16g", 16384, 5, 1), template("vir10_3c_32g", 32768, 10, 3)}
	return []Chip{
		chip("910A", "Ascend910A", 32768, 2048, 30, 14, first...),
		chip("910B", "Ascend910A", 32768, 2048, 30, 14, first...), // of the first generation, despite its name
		chip("910B2", "Ascend910B2", 65536, 4096, 24, 6,
			template("vir06_1c_16g", 16384, 6, 1), template("vir12_3c_32g", 32768, 12, 3)),
		chip("910B3", "Ascend910B3", 65536, 4096, 20, 7, large...),
		chip("910B4", "Ascend910B4", 32768, 4096, 20, 7,
			template("vir05_1c_8g", 8192, 5, 1), template("vir10_3c_16g", 16384, 10, 3)),
		chip("910B4-1", "Ascend910B4-1", 65536, 4096, 20, 7, large...),
		chip("Ascend910", "Ascend910C", 65536, 4096, 20, 7, large...),
		chip("310P3", "Ascend310P", 24576, 0, 8, 7,
			template("vir01", 3072, 1, 1), template("vir02", 6144, 2, 2), template("vir04", 12288, 4, 4)),
	}
}

// Misnamed returns a configured table that is meant for the chip with this name and misspells it, as
// "Ascend910B3" and "910b3" do "910B3".
func (c Config) Misnamed(name string) (Chip, bool) {
	if slices.ContainsFunc(c.Chips, func(chip Chip) bool { return chip.Name == name }) {
		return Chip{}, false
	}
	normalize := func(name string) string { return strings.TrimPrefix(nearmiss.Fold(name), "ascend") }
	for _, chip := range c.Chips {
		if normalize(chip.Name) == normalize(name) {
			return chip, true
		}
	}
	return Chip{}, false
}

// Find returns the table for a chip whose driver reports this name and memory. What a configured
// table leaves out comes from the built-in one. Without either, there are no templates.
func (c Config) Find(name string, memoryMiB uint64) (chip Chip, found bool) {
	named := func(chip Chip) bool { return chip.Name == name }
	known := Chip{Name: name}
	tables := builtIn()
	if at := slices.IndexFunc(tables, named); at >= 0 {
		known = tables[at]
		found = true
	}
	// A board with twice the memory has the same templates, each twice the size.
	if found && memoryMiB > known.Capacity*3/2 {
		known.Capacity *= 2
		for i := range known.Templates {
			known.Templates[i].Memory *= 2
		}
	}
	at := slices.IndexFunc(c.Chips, named)
	if at < 0 {
		return known, found
	}

	chip = c.Chips[at]
	chip.Type = cmp.Or(chip.Type, known.Type)
	chip.Capacity = cmp.Or(chip.Capacity, known.Capacity)
	chip.AICores = cmp.Or(chip.AICores, known.AICores)
	chip.AICPUs = cmp.Or(chip.AICPUs, known.AICPUs)
	chip.Paired = chip.Paired || known.Paired
	chip.reserved = known.reserved
	if chip.Templates == nil {
		chip.Templates = known.Templates
	}
	chip.Templates = slices.Clone(chip.Templates)
	for i := range chip.Templates {
		for _, k := range known.Templates {
			if t := &chip.Templates[i]; k.Name == t.Name {
				t.AICores = cmp.Or(t.AICores, k.AICores)
				t.AICPUs = cmp.Or(t.AICPUs, k.AICPUs)
			}
		}
	}
	return chip, true
}
