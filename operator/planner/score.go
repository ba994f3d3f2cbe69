package planner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/scheduler"
)

// scoring asks the scheduler for placements of one ask, one allocation at a time.
//
// The scheduler handles only requests for equal parts of distinct GPUs. It is therefore asked about the lead blocks:
// the largest block and those identical to it. That chooses the node, and any other blocks go there by best fit.
type scoring struct {
	planner    *Planner
	capacity   *capacity
	matcher    *matcher
	leadBlocks []int
	// swappable means that the lead blocks are for swap regions. The scheduler sees only that part of each GPU, or
	// only the other.
	swappable bool
	cluster   *scheduler.Cluster
	request   scheduler.Request
	// candidates maps each node that can still be chosen to the host resources that the scheduler has for it.
	candidates map[string]scheduler.Host
	// order lists all the nodes, for the first-fit fallback.
	order []*cluster.Site
}

// score prepares to choose among nodes that all have room.
func (p *Planner) score(c *capacity, m *matcher, sites []*cluster.Site) *scoring {
	s := &scoring{
		planner:    p,
		capacity:   c,
		matcher:    m,
		candidates: make(map[string]scheduler.Host, len(sites)),
		order:      sites,
	}
	for _, site := range sites {
		s.candidates[site.ID] = host(c.free(site).CPU, c.free(site).MemoryMB)
	}
	if p.scorer == nil || len(sites) == 0 {
		return s
	}
	for _, b := range m.order {
		if m.Blocks[b].Like(m.Blocks[m.order[0]]) {
			s.leadBlocks = append(s.leadBlocks, b)
		}
	}
	s.swappable = len(s.leadBlocks) > 0 && IsSwappable(c.Swaps, m.Blocks[s.leadBlocks[0]].Name)
	nodes := make([]scheduler.Node, len(sites))
	for i, site := range sites {
		nodes[i] = s.schedulerNode(site)
	}
	s.request = s.buildRequest(sites[0])
	s.cluster, _ = scheduler.NewCluster(nodes, p.scorer) // after an error, pick falls back to first fit
	return s
}

func host(cpu, memoryMB int) scheduler.Host {
	// CPU is at least 1, so that committing all of a node's CPU excludes the node.
	return scheduler.Host{CPU: uint64(max(cpu, 1)), Memory: uint64(max(memoryMB, 0)) << 20}
}

func (s *scoring) schedulerNode(site *cluster.Site) scheduler.Node {
	room := s.capacity.free(site)
	node := scheduler.Node{
		Name:      site.ID,
		Capacity:  host(site.Capacity.CPU, site.Capacity.MemoryMB),
		Available: host(room.CPU, room.MemoryMB),
		GPUs:      make([]scheduler.GPU, 0, len(site.Groups)),
	}
	for g, group := range site.Groups {
		if !group.Shared() || group.Swappable != s.swappable {
			continue
		}
		part := func(shares int) scheduler.Resource {
			return scheduler.Resource{
				VRAM:    uint64(shares) * uint64(group.ShareMiB) << 20,
				Compute: uint64(shares) * scheduler.WholeCompute / uint64(group.Shares),
				TFLOPS:  group.TFLOPS * float64(shares) / float64(group.Shares),
			}
		}
		gpu := scheduler.GPU{
			UUID:   group.Name,
			Index:  group.Index,
			Phase:  scheduler.PhaseCordoned,
			Vendor: group.Vendor,
			Model:  group.Model,
			Shares: group.Shares, Capacity: part(group.Shares), NUMANode: group.NUMANode, Links: group.Links,
		}
		if len(s.leadBlocks) > 0 && s.matcher.blockTests[s.leadBlocks[0]](group) {
			gpu.Phase = scheduler.PhaseRunning
		}
		// The operator cannot see which GPU of a pool holds which task, so it assumes that the hypervisor has packed
		// them.
		for i, free := 0, max(room.Instances[g], 0); i < group.Cards; i++ {
			if group.Pooled {
				gpu.UUID, gpu.Index = fmt.Sprint(group.Name, "#", i), len(node.GPUs)
			}
			shares := min(free, group.Shares)
			gpu.Available, free = part(shares), free-shares
			node.GPUs = append(node.GPUs, gpu)
		}
	}
	return node
}

// buildRequest returns the scheduler's request. It uses a node where the ask fits to convert the count into a number of
// GPUs.
func (s *scoring) buildRequest(site *cluster.Site) scheduler.Request {
	request := scheduler.Request{Host: host(s.matcher.cpuMHz(site.Node), s.matcher.MemoryMB)}
	if len(s.leadBlocks) == 0 {
		return request
	}
	count := s.matcher.Blocks[s.leadBlocks[0]].Count
	at := slices.IndexFunc(site.Groups, func(group *cluster.Group) bool {
		return group.Shared() && count > 0 && group.Shares*group.Cards >= count &&
			s.matcher.blockTests[s.leadBlocks[0]](group)
	})
	if at >= 0 {
		gpus := ceilDiv(count, site.Groups[at].Shares)
		request.Count = gpus * len(s.leadBlocks)
		request.Size = scheduler.Shares(ceilDiv(count, gpus))
		request.Together = s.ringAllows
	}
	return request
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// ringAllows applies the hypervisor's ring rule to a set of devices: they must come from as few rings as can hold them,
// and equally from each. The plugin does not publish which counts the hardware allows, so any count is accepted.
func (s *scoring) ringAllows(gpus []scheduler.GPU) bool {
	site := s.capacity.Site(gpus[0].Node)
	var devices []device.Device
	for _, gpu := range gpus {
		id := site.Groups[s.groupIndex(site, gpu.UUID)].Ring
		if id == nil {
			continue
		}
		ring := &device.Ring{ID: *id, Size: ringSize(site, *id), Counts: []int{len(gpus)}}
		devices = append(devices, device.Device{Ring: ring})
	}
	if len(devices) == 0 {
		return true
	}
	_, err := device.Together(devices, len(gpus))
	return err == nil
}

func ringSize(site *cluster.Site, id int) (size int) {
	for _, group := range site.Groups {
		if group.Ring != nil && *group.Ring == id {
			size++
		}
	}
	return size
}

// groupIndex returns the position of the group that one of the scheduler's GPUs stands for.
func (s *scoring) groupIndex(site *cluster.Site, uuid string) int {
	return slices.IndexFunc(site.Groups, func(group *cluster.Group) bool {
		return group.Swappable == s.swappable &&
			(group.Name == uuid || group.Pooled && strings.HasPrefix(uuid, group.Name+"#"))
	})
}

// next returns the best remaining placement, and deducts it from the capacity. If exclusive is set, its node gets no
// other.
func (s *scoring) next(exclusive bool) (seat Seat, ok bool) {
	site, placement := s.pick()
	if site == nil {
		return seat, false
	}
	preferred := map[int]int{}
	for i, b := range s.leadBlocks {
		if placement != nil && len(placement.GPUs) > 0 {
			preferred[b] = s.groupIndex(site, placement.GPUs[i*len(placement.GPUs)/len(s.leadBlocks)].UUID)
		}
	}
	seat, ok = s.matcher.fit(site.Node, s.capacity.free(site), preferred)
	if !ok {
		seat, _ = s.matcher.fit(site.Node, s.capacity.free(site), nil)
	}
	s.capacity.take(seat)
	if placement != nil && s.cluster.Commit(*placement) == nil {
		before := s.candidates[site.ID]
		s.candidates[site.ID] = scheduler.Host{
			CPU:    before.CPU - placement.Host.CPU,
			Memory: before.Memory - placement.Host.Memory,
		}
	}
	if _, hasRoom := s.matcher.fit(site.Node, s.capacity.free(site), nil); exclusive || !hasRoom {
		s.removeCandidate(site.ID)
	}
	return seat, true
}

// pick asks the scheduler, and falls back to first fit. A request that the scheduler rejects may still fit, as when
// small blocks share one GPU.
func (s *scoring) pick() (*cluster.Site, *scheduler.Placement) {
	if s.cluster != nil {
		s.planner.mu.Lock()
		defer s.planner.mu.Unlock()
		if placement, err := s.cluster.Pick(context.Background(), s.request); err == nil && placement != nil {
			return s.capacity.Site(placement.Node), placement
		}
	}
	for _, site := range s.order {
		if _, ok := s.candidates[site.ID]; ok {
			return site, nil
		}
	}
	return nil, nil
}

// removeCandidate excludes a node from further placements.
func (s *scoring) removeCandidate(id string) {
	if rest, ok := s.candidates[id]; ok && s.cluster != nil {
		// This is exactly what the node has free, so it cannot fail.
		_ = s.cluster.Commit(scheduler.Placement{Node: id, Host: rest})
	}
	delete(s.candidates, id)
}
