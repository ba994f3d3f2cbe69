package hypervisor

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/scheduler"
)

// nodeName stands for this host, which is the whole of its scheduler's cluster.
const nodeName = "local"

func (h *Hypervisor) placementRoutes(mux *http.ServeMux) {
	mux.Handle("POST /v1/placements", handler(func(_ caller, r *http.Request) (any, error) {
		request, err := decode[api.Request](r)
		if err != nil {
			return nil, err
		}
		return h.explain(r.Context(), request)
	}))
	mux.Handle("POST /v1/cordons", handler(func(from caller, r *http.Request) (any, error) {
		change, err := decode[api.Cordon](r)
		if err != nil {
			return nil, err
		}
		return h.cordon(from, change)
	}))
}

// openPlacement takes up the strategy and the saved cordons.
func (h *Hypervisor) openPlacement() (err error) {
	if h.scorer = scheduler.NewFragmentationAware(); h.options.Strategy != nil {
		h.scorer = scheduler.ScorerOf(h.options.Strategy)
	}
	h.cordons, err = loadCordons(h.options.Home.StateDir)
	h.devices.SetCordons(h.cordons)
	return err
}

// candidate is a device with what is left of it.
type candidate struct {
	monitor.Entry
	free device.Amount
}

func candidates(entries []monitor.Entry, granted map[string]device.Amount) []candidate {
	list := make([]candidate, len(entries))
	for i, entry := range entries {
		list[i] = candidate{entry, entry.Capacity().Minus(granted[entry.UUID])}
	}
	return list
}

// couldServe reports whether the request would fit if the device were idle.
func (c candidate) couldServe(r api.Request) bool {
	return c.Shares > 0 && r.Shares <= c.Shares && c.Capacity().Holds(c.need(r))
}

func (c candidate) isUndivided() bool { return c.Shares+c.ReservedShares == 1 }

func (c candidate) gpu() scheduler.GPU {
	resource := func(a device.Amount) scheduler.Resource {
		return scheduler.Resource{VRAM: a.MemoryBytes, Compute: a.Compute, TFLOPS: c.TFLOPS * a.ComputePercent() / 100}
	}
	gpu := scheduler.GPU{
		UUID: c.UUID, Index: c.Index, Vendor: c.Vendor, Model: c.Model, Phase: scheduler.PhaseRunning,
		Capacity: resource(c.Capacity()), Available: resource(c.free), Shares: c.Shares,
		NUMANode: c.NUMANode, Links: uint64(c.Links),
	}
	if c.Cordoned {
		gpu.Phase = scheduler.PhaseCordoned
	} else if !c.Healthy || c.Shares == 0 {
		gpu.Phase = scheduler.PhaseUnknown
	}
	return gpu
}

// deviceList is a host's candidates, as the scheduler meets them.
type deviceList []candidate

func (all deviceList) find(uuid string) (candidate, bool) {
	if at := slices.IndexFunc(all, func(c candidate) bool { return c.UUID == uuid }); at >= 0 {
		return all[at], true
	}
	return candidate{}, false
}

func (all deviceList) gpus() []scheduler.GPU {
	gpus := make([]scheduler.GPU, len(all))
	for i, c := range all {
		gpus[i] = c.gpu()
	}
	return gpus
}

func (all deviceList) cluster(scorer scheduler.Scorer) (*scheduler.Cluster, error) {
	return scheduler.NewCluster([]scheduler.Node{{Name: nodeName, GPUs: all.gpus()}}, scorer)
}

func (all deviceList) uuids(keep func(candidate) bool) (uuids []string) {
	for _, c := range all {
		if keep(c) {
			uuids = append(uuids, c.UUID)
		}
	}
	return uuids
}

// filter keeps the GPUs of the devices for which keep is true.
func (all deviceList) filter(name string, keep func(candidate) bool) scheduler.GPUFilter {
	kept := all.uuids(keep)
	return scheduler.Named(name, scheduler.Predicate(func(gpu scheduler.GPU) bool { return slices.Contains(kept, gpu.UUID) }))
}

func (c candidate) isAmong(names []string) bool { return slices.ContainsFunc(names, c.IsNamed) }

func (c candidate) isModel(models string) bool {
	return slices.ContainsFunc(strings.Split(models, ","), c.IsModel)
}

// selection returns the devices that a request asks for, whatever state they are in.
func (all deviceList) selection(s api.Selector) deviceList {
	return slices.DeleteFunc(slices.Clone(all), func(c candidate) bool {
		return s.Vendor != "" && !strings.EqualFold(s.Vendor, c.Vendor) || s.Model != "" && !c.isModel(s.Model) ||
			len(s.Use) > 0 && !c.isAmong(s.Use) || c.isAmong(s.NoUse)
	})
}

// shape returns the part of a request from which the scorer learns.
func (all deviceList) shape(r api.Request) scheduler.Request {
	// The scheduler asks about a kind of device. Where only some of a kind can serve, narrow says which.
	kind := func(gpu scheduler.GPU) scheduler.GPU {
		return scheduler.GPU{Vendor: gpu.Vendor, Model: gpu.Model, Capacity: gpu.Capacity, Shares: gpu.Shares}
	}
	needs := map[scheduler.GPU]scheduler.Resource{}
	request := scheduler.Request{Count: max(r.Devices, 1), Vendor: r.Vendor, Size: func(gpu scheduler.GPU) (scheduler.Resource, bool) {
		need, ok := needs[kind(gpu)]
		return need, ok
	}}
	for _, c := range all {
		if c.couldServe(r) {
			need := c.need(r)
			needs[kind(c.gpu())] = scheduler.Resource{VRAM: need.MemoryBytes, Compute: need.Compute}
		}
		if c.isModel(r.Model) {
			request.Models = append(request.Models, c.Model)
		}
	}
	if r.Model != "" && len(request.Models) == 0 {
		request.Models = []string{r.Model} // which no device is
	}
	return request
}

// decide returns the scheduler's decision. If that has no placement, the error is the refusal.
func (all deviceList) decide(ctx context.Context, r api.Request, scorer scheduler.Scorer) (scheduler.Decision, error) {
	request, selected := all.shape(r), all.selection(r.Selector)
	allowed, refusal := narrow(r, selected, func(c candidate) bool { return c.IsOpen() && c.couldServe(r) && c.free.Holds(c.need(r)) })
	if len(r.Use) > 0 {
		request.Filters = request.Filters.With(all.filter("use", func(c candidate) bool { return c.isAmong(r.Use) }))
	}
	if len(r.NoUse) > 0 {
		request.Filters = request.Filters.With(all.filter("no-use", func(c candidate) bool { return !c.isAmong(r.NoUse) }))
	}
	request.Filters = request.Filters.With(deviceList(allowed).filter("hardware rules", func(c candidate) bool {
		// A CUDA process that can see a MIG instance can use no other device. A task that has been given
		// whole instances by name starts a process for each, as it would under nomad-device-nvidia.
		return request.Count == 1 || c.MIG == nil || c.Whole && len(r.Use) > 0 && r.MemoryBytes == 0
	}))

	cluster, err := all.cluster(scorer)
	if err != nil {
		return scheduler.Decision{}, err
	}
	// One share of an undivided GPU is all of it, so such a GPU is the last resort.
	isUndivided := func(c candidate) bool { return c.isUndivided() && c.couldServe(r) }
	if r.Shares > 0 && len(r.Use) == 0 && slices.ContainsFunc(allowed, isUndivided) {
		shared := request
		shared.Filters = shared.Filters.With(all.filter("shared first", func(c candidate) bool { return !c.isUndivided() }))
		decision, err := cluster.Decide(ctx, shared)
		if err == nil && decision.Placement != nil && all.checkNames(r.Selector) == nil {
			return decision, nil
		}
	}
	decision, err := cluster.Decide(ctx, request)
	switch {
	case err != nil:
		return decision, err
	case decision.Placement != nil:
		if err := all.checkNames(r.Selector); err != nil {
			decision.Placement = nil
			return decision, err
		}
		return decision, nil
	case len(selected) == 0 && len(all) > 0:
		return decision, noneSelected(r.Selector, all)
	default:
		return decision, cmp.Or(refusal, noRoom(r, allowed))
	}
}

// arrive puts a request for Nomad's share IDs in terms of devices, and lets the scorer learn from
// any request. One for a pool's shares loses its IDs.
func (h *Hypervisor) arrive(r api.Request) (api.Request, error) {
	all := deviceList(candidates(h.devices.Entries(), nil))
	r, err := all.resolveShares(r)
	if err != nil {
		return r, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	cluster, err := all.cluster(h.scorer)
	if err == nil {
		cluster.Observe(all.shape(r))
	}
	return r, err
}

// place chooses the devices for a request that has arrived, and says why. The caller holds h.mu.
func (h *Hypervisor) place(ctx context.Context, r api.Request, all deviceList) (chosen []candidate, why string, err error) {
	decision, err := all.decide(ctx, r, h.scorer)
	if err != nil {
		return nil, "", err
	}
	h.log.Debug("placed a request", "request", describeRequest(r), "decision", decision)
	for _, part := range decision.Placement.GPUs {
		c, _ := all.find(part.UUID)
		chosen = append(chosen, c)
	}
	_, why, _ = strings.Cut(decision.String(), ": ") // what comes first is where
	return chosen, why, nil
}

// explain decides as for a grant, but makes none and learns nothing.
func (h *Hypervisor) explain(ctx context.Context, r api.Request) (answer api.Explanation, err error) {
	if err := cmp.Or(validate(r), validateCompute(r)); err != nil {
		return answer, err
	}
	h.endFinished()
	h.mu.Lock()
	defer h.mu.Unlock()
	entries := withinReach(h.devices.Entries(), r.Container)
	sums, _ := taken(h.ledger.Grants(), obstacles(h.found, entries, r))
	all := deviceList(candidates(entries, sums))
	if r, err = all.resolveShares(r); err != nil {
		return answer, err
	}
	answer.Devices = describeDevices(entries, h.ledger.Grants(), h.found)
	answer.Decision, err = all.decide(ctx, r, h.scorer)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		answer.Refusal, err = refusal.Message, nil
	}
	return answer, err
}
