package planner

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const (
	groupNameTarget = "${device.model}"
	// maxMemorySpread is how much a count's memory may differ between models before that is worth a warning.
	maxMemorySpread = 1.1
)

// SuggestDevice returns the spelling that works for a block that matches no device, if the mistake is a usual one.
func SuggestDevice(snapshot *cluster.Snapshot, block jobspec.Block) string {
	want, modelTarget := groupID(block.Name), nomadkeys.Target(nomadkeys.Model)
	switch {
	case !IsShare(snapshot, block.Name) && HasDevice(snapshot, block.Name):
		return ""
	case !IsShare(snapshot, block.Name):
		return suggestShares(snapshot, want)
	case want.Type == swapType && len(snapshot.Swaps) == 0 && !HasDevice(snapshot, block.Name):
		return "no node has a swap region; add swap to a deviceSharing rule in the config file of the GPU hosts"
	case want.Name != "" && !HasDevice(snapshot, block.Name):
		return fmt.Sprintf("shares are named by their GPU's UUID, not its model; "+
			"use device %q with a constraint on %s%s",
			want.Resource(), modelTarget, listModels(snapshot))
	}
	for _, c := range block.Constraints {
		if matchesAny(snapshot, jobspec.Block{Name: block.Name, Constraints: []nomad.Constraint{c}}) {
			continue
		}
		switch name, isAttribute := strings.CutPrefix(c.LTarget, "${device.attr."); {
		case c.LTarget == groupNameTarget:
			return fmt.Sprintf("on shares %s is the GPU's UUID; use %s%s", groupNameTarget, modelTarget,
				listModels(snapshot))
		case c.LTarget == modelTarget:
			return fmt.Sprintf("no GPU's model meets %.100q%s", c.Operand+" "+c.RTarget, listModels(snapshot))
		case isAttribute && !matchesAny(snapshot, withAttribute(block.Name, c.LTarget)):
			return fmt.Sprintf("shares have no attribute %.60q; see docs/reference/nomad.md",
				strings.TrimSuffix(name, "}"))
		case strings.HasSuffix(name, "memory}") && plainNumber.MatchString(c.RTarget):
			return fmt.Sprintf("%s needs a unit, as in \"%.20s MiB\"", c.LTarget, c.RTarget)
		}
		return fmt.Sprintf("no GPU meets the constraint %.200q", c.LTarget+" "+c.Operand+" "+c.RTarget)
	}
	return ""
}

var plainNumber = regexp.MustCompile(`^[\d.]+$`)

func withAttribute(name, target string) jobspec.Block {
	return jobspec.Block{Name: name, Constraints: []nomad.Constraint{
		{LTarget: target, Operand: nomad.ConstraintAttributeIsSet},
	}}
}

func matchesAny(snapshot *cluster.Snapshot, block jobspec.Block) bool {
	matches := blockTest(block)
	return slices.ContainsFunc(snapshot.Sites, func(site *cluster.Site) bool {
		return slices.ContainsFunc(site.Groups, matches)
	})
}

func suggestShares(snapshot *cluster.Snapshot, want cluster.GroupID) string {
	var names []string
	for _, kind := range snapshot.Shares {
		names = append(names, strconv.Quote(kind.Resource()))
	}
	if len(names) == 0 {
		return ""
	}
	text := "for shares, use " + strings.Join(names, " or ")
	if kinds := snapshot.Cards; want.Type == "gpu" && !slices.ContainsFunc(kinds, func(kind cluster.Card) bool {
		return kind.Shares != kinds[0].Shares || kind.SwapShares > 0
	}) {
		text += fmt.Sprintf(", where count = %d is a whole GPU", kinds[0].Shares)
	}
	return text
}

func listModels(snapshot *cluster.Snapshot) string {
	var models []string
	for _, kind := range snapshot.Cards {
		models = append(models, strconv.Quote(kind.Model))
	}
	if len(models) == 0 {
		return ""
	}
	return fmt.Sprintf("; the models are %.400s",
		strings.Join(slices.Compact(slices.Sorted(slices.Values(models))), ", "))
}

// MemorySpread describes how much memory a block's count is on the models that it may run on, if that differs much.
// A count that takes whole GPUs is meant to differ.
func MemorySpread(snapshot *cluster.Snapshot, ask jobspec.Ask, block jobspec.Block) string {
	if len(snapshot.Cards) < 2 {
		return ""
	}
	m, matches := newMatcher(ask), blockTest(block)
	var kinds []cluster.Card
	for _, site := range snapshot.Sites {
		for _, group := range site.Groups {
			if group.Shared() && group.Counts == "" && block.Count < group.Shares &&
				!slices.Contains(kinds, group.Card) && matches(group) && m.allows(site.Node) {
				kinds = append(kinds, group.Card)
			}
		}
	}
	slices.SortStableFunc(kinds, func(a, b cluster.Card) int { return b.ShareMiB - a.ShareMiB })
	if len(kinds) < 2 || float64(kinds[0].ShareMiB) <= maxMemorySpread*float64(kinds[len(kinds)-1].ShareMiB) {
		return ""
	}
	on := func(kind cluster.Card) string {
		return bytesize.Format(uint64(block.Count*kind.ShareMiB)<<20) + " on " + kind.Model
	}
	return on(kinds[0]) + " but " + on(kinds[len(kinds)-1])
}
