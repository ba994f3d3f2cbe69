package device

import (
	"fmt"
	"slices"
)

// ineffectiveRuleWarnings describes the rules that select other GPUs than they seem to, or that offer no shares. NPUs
// are left out, because a rule for every GPU does not shadow one that names an NPU.
func (p Policy) ineffectiveRuleWarnings(devices []Device) (warnings []string) {
	gpus := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return !d.HasStub() })
	ruleIndex := map[string]int{} // the index of each GPU's rule, by UUID
	for _, d := range gpus {
		ruleIndex[d.UUID] = slices.IndexFunc(p.Rules, func(r Rule) bool { return r.Matches(d) })
	}
	catchAll := slices.IndexFunc(p.Rules, Rule.matchesAll)

	for i, rule := range p.Rules {
		warn := func(format string, args ...any) {
			warnings = append(warnings, rule.Source+": "+fmt.Sprintf(format, args...))
		}
		matched := rule.matching(gpus)
		mayApply := func(d Device) bool {
			return ruleIndex[d.UUID] == i || !p.Rules[ruleIndex[d.UUID]].shadows(rule)
		}
		offersNoShares := func(d Device) bool {
			sharing, err := rule.Cut(d)
			return ruleIndex[d.UUID] == i && err == nil && !sharing.IsShared()
		}
		switch {
		case len(matched) == 0:
			if problem := rule.explainMIGMismatch(gpus); problem != "" {
				warn("%s", problem)
			}
		case catchAll >= 0 && catchAll < i:
			warn("the rule never applies, because the rule at %s matches every GPU first; "+
				"put the more specific rule first", p.Rules[catchAll].Source)
		case !slices.ContainsFunc(matched, mayApply):
			warn("the rule never applies on this host, because the rule at %s matches %s first; "+
				"put the more specific rule first", p.Rules[ruleIndex[matched[0].UUID]].Source, matched[0])
		case rule.emptySelectorKey() != "":
			warn("%s is empty, so the rule matches every GPU; fill it in, or remove the key if that is intended",
				rule.emptySelectorKey())
		case rule.Reserved > 0 && slices.ContainsFunc(matched, offersNoShares):
			warn("reservedShares is %d, which leaves no shares to allocate; "+
				"lower it, or exclude the GPU with ignored_gpu_ids", rule.Reserved)
		}
	}
	return warnings
}

func (r Rule) matching(devices []Device) (matched []Device) {
	for _, d := range devices {
		if r.Matches(d) {
			matched = append(matched, d)
		}
	}
	return matched
}

func (r Rule) namesUUIDs() bool { return len(r.UUIDs) > 0 && !slices.Contains(r.UUIDs, "*") }

func (r Rule) namesModels() bool { return len(r.UUIDs) == 0 && len(r.Models) > 0 }

func (r Rule) matchesAll() bool { return len(r.MIGIDs) == 0 && !r.namesUUIDs() && !r.namesModels() }

// shadows reports whether a later rule that matches the same GPU is at least as narrow as r. A broader one is a
// fallback, which other hosts of a fleet may need.
func (r Rule) shadows(later Rule) bool {
	if later.namesUUIDs() {
		return true
	}
	isNew := func(id int) bool { return !slices.Contains(r.MIGIDs, id) }
	coversIDs := len(r.MIGIDs) == 0 || len(later.MIGIDs) > 0 && !slices.ContainsFunc(later.MIGIDs, isNew)
	return coversIDs && !r.namesUUIDs() && (later.namesModels() || !r.namesModels())
}

// emptySelectorKey returns the key that was written with no value, in a rule that has no other selector.
func (r Rule) emptySelectorKey() string {
	switch {
	case len(r.UUIDs)+len(r.Models)+len(r.MIGIDs) > 0:
		return ""
	case r.UUIDs != nil:
		return "uuid"
	case r.Models != nil:
		return "modelName"
	case r.MIGIDs != nil:
		return "migid"
	}
	return ""
}

// explainMIGMismatch explains a rule that matches none of the GPUs, if its migid is the cause.
func (r Rule) explainMIGMismatch(gpus []Device) string {
	if !slices.ContainsFunc(r.MIGIDs, func(id int) bool { return id != NotMIG }) {
		return ""
	}
	wider := r
	wider.MIGIDs = nil
	matched := wider.matching(gpus)
	var ids []int
	for _, d := range matched {
		if d.MIG != nil {
			ids = append(ids, d.MIG.InstanceID)
		}
	}
	slices.Sort(ids)
	switch {
	case len(ids) > 0:
		return fmt.Sprintf("migid matches no MIG instance; "+
			"it takes GPU instance IDs (GI in nvidia-smi), not profile IDs, and this host has %v", slices.Compact(ids))
	case len(matched) == 0, wider.matchesAll() && !slices.Contains(r.MIGIDs, 0):
		return "" // the rule is for other hosts
	}
	return fmt.Sprintf("migid matches nothing, because %s is not in MIG mode; remove migid, or set it to -1",
		matched[0])
}
