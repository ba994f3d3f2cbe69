package placement

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/scheduler"
)

// nodeName stands for this host, which is the whole of its scheduler's cluster.
const nodeName = "local"

// Result is where a request goes. After a refusal it has only the Decision, which shows what ruled each
// device out.
type Result struct {
	Decision scheduler.Decision
	Holdings []ledger.Holding
	// Reason tells people why it got these devices.
	Reason string
}

// Place chooses the devices for a request. A refusal is an [api.Error]. The scorer is only read.
func (h Host) Place(ctx context.Context, r Request, scorer scheduler.Scorer) (Result, error) {
	all := h.candidatesFor(r)
	decision, err := all.decide(ctx, r, scorer)
	result := Result{Decision: decision}
	if err != nil {
		return result, h.Within(r).explainShortage(err, r, all)
	}
	for _, gpu := range decision.Placement.GPUs {
		result.Holdings = append(result.Holdings, all[all.position(gpu.UUID)].holding(r))
	}
	// A decision reads "WHERE: WHY", and the holdings already say where.
	_, result.Reason, _ = strings.Cut(decision.String(), ": ")
	if r.Pinned {
		result.Reason = "Nomad's scheduler chose these shares"
	}
	return result, nil
}

// Teach shows the scorer a request, so that it can leave room for others of that size.
func (h Host) Teach(scorer scheduler.Scorer, r Request) error {
	all := Host{Offers: h.Offers}.candidatesFor(r)
	cluster, err := all.cluster(scorer)
	if err == nil {
		cluster.Observe(all.schedulerRequest(r))
	}
	return err
}

// decide returns the scheduler's decision. If that has no placement, the error is the refusal.
func (all candidates) decide(ctx context.Context, r Request, scorer scheduler.Scorer) (scheduler.Decision, error) {
	selected := all.selection(r.Selector)
	allowed, hardwareErr := selected.byHardwareRules(r)
	request := all.schedulerRequest(r)
	request.Filters = all.filters(r, allowed)
	if preferred := allowed.inBestCompany(r); len(preferred) > 0 {
		request.Filters = request.Filters.With(preferred.filter("task group"))
	}
	cluster, err := all.cluster(scorer)
	if err != nil {
		return scheduler.Decision{}, err
	}

	// One share of an undivided GPU is all of it, so such a GPU is the last resort.
	takesAll := func(c candidate) bool { return c.isUndivided() && c.isLargeEnough(r) }
	var decision scheduler.Decision
	if r.Shares > 0 && len(r.Use) == 0 && slices.ContainsFunc(allowed, takesAll) {
		shared := request
		divided := all.where(func(c candidate) bool { return !c.isUndivided() })
		shared.Filters = shared.Filters.With(divided.filter("shared first"))
		decision, err = cluster.Decide(ctx, shared)
	}
	if decision.Placement == nil {
		decision, err = cluster.Decide(ctx, request)
	}

	switch {
	case err != nil:
		return decision, err
	case decision.Placement == nil && r.Swappable && len(all) > 0 && len(all.shared()) == 0:
		return decision, errNoSwapRegion
	case decision.Placement == nil && len(selected) == 0 && len(all) > 0:
		return decision, noneSelected(r.Selector, all)
	case decision.Placement == nil:
		return decision, cmp.Or(hardwareErr, noRoom(r, allowed))
	}
	if err := all.checkNames(r.Selector); err != nil {
		decision.Placement = nil
		return decision, err
	}
	return decision, nil
}

// filters keep the scheduler to the devices that the request names and the hardware allows. Each is a step of
// the decision's explanation.
func (all candidates) filters(r Request, allowed candidates) (chain *scheduler.FilterRegistry) {
	if len(r.Use) > 0 {
		chain = chain.With(all.where(func(c candidate) bool { return c.isAmong(r.Use) }).filter("use"))
	}
	if len(r.NoUse) > 0 {
		chain = chain.With(all.where(func(c candidate) bool { return !c.isAmong(r.NoUse) }).filter("no-use"))
	}
	return chain.With(allowed.where(func(c candidate) bool {
		// A CUDA process that can see a MIG instance can use no other device. A task that has been given
		// whole instances by name starts a process for each, as it would under nomad-device-nvidia.
		return r.Devices == 1 || c.MIG == nil || c.Whole && len(r.Use) > 0 && r.Shares > 0
	}).filter("hardware rules"))
}

// filter returns one that keeps just these devices.
func (all candidates) filter(name string) scheduler.GPUFilter {
	isKept := func(gpu scheduler.GPU) bool { return all.position(gpu.UUID) >= 0 }
	return scheduler.Named(name, scheduler.Predicate(isKept))
}

func (all candidates) cluster(scorer scheduler.Scorer) (*scheduler.Cluster, error) {
	node := scheduler.Node{Name: nodeName, GPUs: make([]scheduler.GPU, len(all))}
	for i, c := range all {
		node.GPUs[i] = c.gpu()
	}
	return scheduler.NewCluster([]scheduler.Node{node}, scorer)
}

// schedulerRequest returns the request's size, vendor and models, which are what the scorer learns from.
func (all candidates) schedulerRequest(r Request) scheduler.Request {
	// The scheduler asks for the size on a kind of device. Where only some of a kind can serve, a filter says which.
	kind := func(gpu scheduler.GPU) scheduler.GPU {
		return scheduler.GPU{Vendor: gpu.Vendor, Model: gpu.Model, Capacity: gpu.Capacity, Shares: gpu.Shares}
	}
	needs := map[scheduler.GPU]scheduler.Resource{}
	request := scheduler.Request{Count: r.Devices, Vendor: r.Vendor}
	request.Size = func(gpu scheduler.GPU) (scheduler.Resource, bool) {
		need, ok := needs[kind(gpu)]
		return need, ok
	}
	for _, c := range all {
		if c.isLargeEnough(r) {
			needs[kind(c.gpu())] = scheduler.Resource{VRAM: c.need.Amount.MemoryBytes, Compute: c.need.Amount.Compute}
		}
		if c.isModel(r.Model) {
			request.Models = append(request.Models, c.Model)
		}
	}
	if r.Model != "" && len(request.Models) == 0 {
		request.Models = []string{r.Model} // an empty list would allow every model, and this matches none
	}
	return request
}
