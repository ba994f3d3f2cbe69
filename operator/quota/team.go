package quota

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// overall is the scope of all devices.
const overall = 0

// scope is a set of devices that quotas apply to: all of them, or those of a model that the config names.
type scope struct {
	model    string
	capacity GPUs
	// weighted is set if some team has a weight for this model, so that it is lent in an order of its own.
	weighted bool
}

// team is a namespace's quotas and its use, by scope.
type team struct {
	name             string
	guarantee, limit amounts
	weight           []float64
	// listed has the scopes for which the config has an entry that applies to the team.
	listed set

	// used includes what has been promised, started or reserved. It leaves out leaving, which still counts against a
	// limit when something is to start.
	used, leaving amounts
	// growing is what the updates that are under way will add. It counts only against the limits.
	growing amounts
	// waiting is the least that its waiting workloads would use. startable is the part whose next start is within the
	// limits.
	waiting, startable amounts
	fairShare, excess  amounts
	// pastBorrowed and pastExcess are from the [History].
	pastBorrowed, pastExcess amounts

	workloads []*workload
	// evictableOn has the nodes with an evictable unit of the team, in order.
	evictableOn []int
}

func scopesOf(config Config) []scope {
	scopes := []scope{overall: {}}
	for _, q := range config.Quotas {
		index := scopeIndex(scopes, q.Model)
		if index < 0 {
			index, scopes = len(scopes), append(scopes, scope{model: q.Model})
		}
		scopes[index].weighted = scopes[index].weighted || q.Weight != nil && index != overall
	}
	return scopes
}

func scopeIndex(scopes []scope, model string) int {
	return slices.IndexFunc(scopes, func(s scope) bool { return modelWords(s.model) == modelWords(model) })
}

// teams finds each namespace's team, and creates it at first use.
type teams struct {
	scopes  []scope
	entries map[string][]Quota
	byName  map[string]*team
}

func newTeams(config Config, scopes []scope) teams {
	all := teams{scopes: scopes, entries: map[string][]Quota{}, byName: map[string]*team{}}
	for _, q := range config.Quotas {
		all.entries[q.Namespace] = append(all.entries[q.Namespace], q)
	}
	for name := range all.entries {
		if name != AnyNamespace {
			all.get(name)
		}
	}
	return all
}

func (all teams) get(name string) *team {
	if t := all.byName[name]; t != nil {
		return t
	}
	n := len(all.scopes)
	t := &team{
		name: name, guarantee: make(amounts, n), limit: slices.Repeat(amounts{Unlimited}, n),
		weight: make([]float64, n),
		used:   make(amounts, n), leaving: make(amounts, n), growing: make(amounts, n),
		waiting: make(amounts, n), startable: make(amounts, n),
		fairShare: make(amounts, n), excess: make(amounts, n),
		pastBorrowed: make(amounts, n), pastExcess: make(amounts, n),
	}
	weights := make([]*float64, n)
	for _, q := range slices.Concat(all.entries[AnyNamespace], all.entries[name]) { // the team's own entries win
		s := scopeIndex(all.scopes, q.Model)
		t.guarantee[s], t.limit[s], weights[s], t.listed = q.Guaranteed, q.Limit, q.Weight, t.listed.with(s)
	}
	for s := range weights {
		t.weight[s] = *cmp.Or(weights[s], weights[overall], new(1.0))
	}
	all.byName[name] = t
	return t
}

// sorted returns the teams by name, so that a pass does not depend on the order of a map.
func (all teams) sorted() []*team {
	return slices.SortedFunc(maps.Values(all.byName), func(a, b *team) int { return strings.Compare(a.name, b.name) })
}

// scaleGuarantees shrinks the guarantees of each scope in proportion if they exceed its capacity, and warns of that.
func scaleGuarantees(scopes []scope, teams []*team) (warnings []string) {
	for s, scope := range scopes {
		var sum GPUs
		for _, t := range teams {
			sum += t.guarantee[s]
		}
		if sum <= scope.capacity {
			continue
		}
		factor := float64(scope.capacity) / float64(sum)
		for _, t := range teams {
			t.guarantee[s] = FromFloat(t.guarantee[s].Float() * factor)
		}
		warnings = append(warnings, fmt.Sprintf(
			"the guarantees add up to %s, which exceeds the %s that the cluster has available, "+
				"so each is scaled to %.0f%%",
			Describe(sum, scope.model), scope.capacity, 100*factor))
	}
	return warnings
}

// Describe returns an amount with its unit, such as "1 GPU" or "0.5 H100 GPUs".
func Describe(amount GPUs, model string) string {
	unit := "GPUs"
	if amount == One {
		unit = "GPU"
	}
	return amount.String() + " " + strings.TrimSpace(model+" "+unit)
}

// owned returns the part of a scope that the team does not borrow. Overall, that includes what it uses of its
// guarantees for models.
func (t *team) owned(s int) GPUs {
	if s != overall {
		return t.guarantee[s]
	}
	var byModel GPUs
	for m := overall + 1; m < len(t.guarantee); m++ {
		byModel += min(t.used[m], t.guarantee[m])
	}
	return max(t.guarantee[overall], byModel)
}

func (t *team) borrowed(s int) GPUs { return max(t.used[s]-t.owned(s), 0) }

// headroom returns what the team's limits leave in each scope, now or once its leaving allocations have gone.
func (t *team) headroom(when horizon) amounts {
	room := slices.Clone(t.limit)
	room.add(t.used, -1)
	room.add(t.growing, -1)
	if when == now {
		room.add(t.leaving, -1)
	}
	return room
}
