package device

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/prorata-gpu/prorata/internal/base/nearmiss"
)

// maxWarnings keeps a generated file with one mistake in every entry from flooding the status.
const maxWarnings = 10

// Notice is a setting that was accepted and has no effect.
type Notice struct {
	// Vendor, if set, limits the notice to hosts that have a device of that vendor.
	Vendor string
	Text   string
}

// Warnings describes the settings that look meant for these devices and do not apply to them. One
// file may serve a whole fleet, so a setting that plainly names other hardware is not reported.
func (p Policy) Warnings(devices []Device) []string {
	var warnings []string
	for _, notice := range p.Notices {
		isOfVendor := func(d Device) bool { return d.Vendor == notice.Vendor }
		if notice.Vendor == "" || slices.ContainsFunc(devices, isOfVendor) {
			warnings = append(warnings, notice.Text)
		}
	}
	for _, warning := range p.Ignored.Warnings(devices) {
		warnings = append(warnings, "ignored_gpu_ids: "+warning)
	}
	for _, d := range devices {
		if !d.UnifiedMemory || p.Ignored.Cover(d) {
			continue
		}
		if offer, _ := p.Offer(d); !offer.Whole {
			warnings = append(warnings, fmt.Sprintf(
				"%s uses the host's memory (unified memory) and cannot be divided; "+
					"add a deviceSharing rule with \"layout: whole\" for it", d))
		}
	}
	warnings = slices.Concat(warnings, p.ruleWarnings(devices), p.ineffectiveRuleWarnings(devices),
		p.catalogWarnings(devices))
	if more := len(warnings) - maxWarnings; more > 0 {
		warnings = append(warnings[:maxWarnings], fmt.Sprintf("%d more configuration entries have no effect", more))
	}
	return warnings
}

func (p Policy) ruleWarnings(devices []Device) (warnings []string) {
	// Only a device that no rule names can be the one that a misspelled name was meant for.
	unnamed := oneOfEachModel(devices, func(d Device) bool {
		return !slices.ContainsFunc(p.Rules, func(r Rule) bool { return slices.Contains(r.Models, d.Model) })
	})
	known := map[string]bool{}
	for _, model := range builtIn() {
		known[model.Name] = true
	}
	for _, rule := range p.Rules {
		uuids := slices.DeleteFunc(slices.Clone(rule.UUIDs), func(uuid string) bool { return uuid == "*" })
		for _, warning := range UUIDs(uuids).Warnings(devices) {
			warnings = append(warnings, fmt.Sprintf("%s: uuid %s", rule.Source, warning))
		}
		for _, name := range rule.Models {
			if name == "" {
				warnings = append(warnings, rule.Source+": an entry of modelName is empty, and matches no device")
			}
			if d, ok := migInstanceNamed(name, devices); ok {
				warnings = append(warnings, fmt.Sprintf(
					"%s: modelName %.60q includes a MIG profile, so it matches nothing; "+
						"use the GPU's name, %q, and select instances with migid", rule.Source, name, d.Model))
			}
			for _, d := range unnamed {
				if !known[name] && d.resemblesModel(name) {
					warnings = append(warnings, fmt.Sprintf(
						"%s: modelName %.60q does not match %s; write the exact name, %q",
						rule.Source, name, d, d.Model))
				}
			}
		}
	}
	return warnings
}

func (p Policy) catalogWarnings(devices []Device) (warnings []string) {
	unlisted := oneOfEachModel(devices, func(d Device) bool {
		_, listed := p.Catalog.Find(d.Model)
		return !listed
	})
	known := builtIn()
	for _, d := range unlisted {
		for _, model := range p.Catalog {
			name := cmp.Or(model.Name, model.Alias)
			if !d.resemblesModel(name) {
				continue
			}
			if _, isOtherModel := known.Find(name); !isOtherModel {
				warnings = append(warnings, fmt.Sprintf(
					"the GPU catalog entry %.60q does not match %s; set its fullModelName to %q", name, d, d.Model))
				break
			}
		}
	}
	return warnings
}

func oneOfEachModel(devices []Device, keep func(Device) bool) (kept []Device) {
	seen := map[string]bool{}
	for _, d := range devices {
		if !seen[d.Model] && keep(d) {
			kept = append(kept, d)
		}
		seen[d.Model] = true
	}
	return kept
}

// migInstanceNamed returns a MIG instance of the model in a name that has the form of [Device.FullName].
func migInstanceNamed(name string, devices []Device) (Device, bool) {
	model, _, hasProfile := strings.Cut(name, " MIG ")
	for _, d := range devices {
		if hasProfile && d.MIG != nil && d.resemblesModel(model) {
			return d, true
		}
	}
	return Device{}, false
}

// withoutSXM removes the form factor, which data sheets have and the driver's name for an H100 lacks.
var withoutSXM = sync.OnceValue(func() *strings.Replacer {
	return strings.NewReplacer("sxm2", " ", "sxm3", " ", "sxm4", " ", "sxm5", " ", "sxm6", " ", "sxm", " ")
})

// resemblesModel reports whether a name is a near miss for the device's model: an abbreviation, a variant in
// punctuation, a glob pattern, or the name on a data sheet.
func (d Device) resemblesModel(name string) bool {
	words := strings.ToLower(strings.ReplaceAll(name, "*", " "))
	if !d.IsModel("PCIe") && !d.IsModel("NVL") {
		words = withoutSXM().Replace(words)
	}
	return name == "*" || nearmiss.Fold(name) == nearmiss.Fold(d.Model) || d.IsModel(words)
}
