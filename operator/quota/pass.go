package quota

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Each start and each claim costs a scan of the nodes, and then requests to Nomad. A pass makes no more than this.
const (
	maxStarts = 256
	maxClaims = 32
	// maxAdmitted is the same for one call of Admit.
	maxAdmitted = 1024
)

// Pass is the result of [Run]. Only [Pass.Admit] changes it, and that is not safe for concurrent use.
type Pass struct {
	// OverLimit has the victims that bring teams back within their limits.
	OverLimit []Victim
	// Standings are sorted by namespace. They and Demand are as the pass found them, before its decisions.
	Standings []Standing
	Demand    []Demand
	// Warnings are about the config. They name no namespace.
	Warnings []string
	// Scaled is set if some guarantees exceed the cluster.
	Scaled bool
	// Incomplete is set if the pass stopped early, so that another one should follow at once.
	Incomplete bool

	*ledger
	config    Config
	at        time.Time
	teams     teams
	workloads []workload
	memo      *memo

	starts, claims int
	// nextVictim is when the first borrower that is still protected can be evicted, or zero.
	nextVictim time.Time
}

// Run decides what starts, what is evicted and what waits.
func Run(config Config, cluster Cluster, history History, at time.Time) *Pass {
	scopes := scopesOf(config)
	p := &Pass{
		ledger: newLedger(scopes, cluster.Nodes), config: config, at: at, teams: newTeams(config, scopes),
		workloads: make([]workload, len(cluster.Workloads)),
	}
	for i, input := range cluster.Workloads {
		t, w := p.teams.get(input.Team), &p.workloads[i]
		*w = workload{Workload: input, index: i, team: t}
		p.load(w, at)
		t.workloads = append(t.workloads, w)
	}
	teams := p.teams.sorted()
	p.assess(teams, history)
	p.markQueueJumpers()
	for _, t := range teams {
		p.enforceLimits(t)
		t.markEvictable(at.Add(-config.MinRunTime))
		slices.SortStableFunc(t.workloads, func(a, b *workload) int {
			return cmp.Or(b.Priority-a.Priority, a.Since.Compare(b.Since))
		})
		p.serveUpdates(t)
	}

	p.memo = newMemo()
	p.serveNominees(teams)
	for s := range slices.Backward(scopes) { // a guarantee for one model is the hardest to meet
		owners := slices.DeleteFunc(slices.Clone(teams), func(t *team) bool { return t.guarantee[s] == 0 })
		p.serveInTurn(owners, func(t *team) float64 { return t.guaranteeScore(s) },
			func(w *workload) bool { return p.asReplacement(w, func() bool { return p.serveOwner(w, s, teams) }) })
	}
	for s, scope := range slices.Backward(scopes) {
		if scope.weighted || s == overall {
			p.serveInTurn(teams, func(t *team) float64 { return t.lendingScore(s) },
				func(w *workload) bool { return p.lend(w, s) })
		}
	}
	for _, t := range teams {
		p.preemptByPriority(t)
	}
	p.explainWaits()
	return p
}

// assess measures the cluster and the teams.
func (p *Pass) assess(teams []*team, history History) {
	capacity := make(amounts, len(p.scopes))
	for _, n := range p.nodes {
		for d, device := range n.Devices {
			if n.Open {
				capacity.addIn(n.scopes[d], device.Cost(max(device.Free, 0)))
			}
		}
	}
	for _, t := range teams {
		capacity.add(t.used, +1)
		capacity.add(t.leaving, +1)
		room := t.headroom(soon)
		for _, w := range t.workloads {
			t.waiting.addIn(w.reach, w.demand())
			if w.growth != nil && !w.Update.UnderWay {
				t.waiting.add(w.growth.kept, +1)
			}
			if w.exceeded(room) < 0 {
				t.startable.addIn(w.reach, w.demand())
			}
		}
	}
	for s := range p.scopes {
		// Each part's cost was rounded down. Without this a full GPU would count as a little less than one.
		p.scopes[s].capacity = (capacity[s] + One/200) / (One / 100) * (One / 100)
		for _, t := range teams {
			key := historyKey(t.name, p.scopes[s].model)
			t.pastBorrowed[s], t.pastExcess[s] = FromFloat(history.Borrowed[key]), FromFloat(history.Excess[key])
		}
	}
	scaled := scaleGuarantees(p.scopes, teams)
	p.Warnings, p.Scaled = append(p.unmatchedModels(), scaled...), len(scaled) > 0
	for s, scope := range p.scopes {
		var used GPUs
		for _, t := range teams {
			used += t.used[s]
		}
		// The gaps that no job fits are nobody's loss, so a team's excess is over its share of what is in use.
		divide(s, used, teams)
		for _, t := range teams {
			t.excess[s] = t.used[s] - t.fairShare[s]
		}
		divide(s, scope.capacity, teams)
	}
	p.Standings, p.Demand = standingsOf(p.scopes, teams), demandOf(p.scopes, teams)
}

// demand returns the least that the workload's missing allocations would use.
func (w *workload) demand() GPUs {
	if w.missing == 0 {
		return 0
	}
	return w.least[overall] * GPUs(w.missing)
}

func (p *Pass) unmatchedModels() (warnings []string) {
	var matched set
	var models []string
	for model, scopes := range p.scopesByModel {
		matched |= scopes
		if model != "" {
			models = append(models, model)
		}
	}
	slices.Sort(models)
	for s, scope := range p.scopes {
		if s != overall && !matched.has(s) {
			warnings = append(warnings, fmt.Sprintf(
				"no device has the model %.60q, so its quotas have no effect; use whole words from one of %.300q",
				scope.model, models))
		}
	}
	return warnings
}

// Outcome returns the decision about one of the cluster's workloads, by its index.
func (p *Pass) Outcome(index int) Outcome { return p.workloads[index].Outcome }

// Admit decides about a workload that has arrived since the pass, within the room and the limits that the pass has
// left. It evicts nothing. As no waiting workload could use that room, the newcomer overtakes none. Its allocations are
// taken to be counted already. rollback undoes this call and all later ones.
func (p *Pass) Admit(input *Workload) (outcome Outcome, rollback func()) {
	rollback = p.savepoint()
	w := &workload{Workload: input, team: p.teams.get(input.Team)}
	p.loadRequests(w)
	if w.Update != nil {
		p.admitUpdate(w)
	}
	p.memo = newMemo()
	for !p.Incomplete && w.missing > 0 && len(w.Start) < maxAdmitted {
		p.starts, p.claims = 0, 0
		if !p.lend(w, overall) {
			break
		}
	}
	p.explainWait(w)
	if w.Wait.Cause == NoVictim || w.Wait.Cause == Protected { // no victim has been looked for
		w.Wait.Cause, w.Wait.Until = MayReclaim, time.Time{}
	}
	return w.Outcome, rollback
}
