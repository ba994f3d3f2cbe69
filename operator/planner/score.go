package planner

import (
	"context"
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/scheduler"
)

// scoring puts one need to the scheduler, seat by seat.
//
// The scheduler takes requests for equal parts of distinct cards. It is asked about the largest block
// and those like it, which settles the node. Any others go where they fit best there.
type scoring struct {
	planner *Planner
	ledger  *ledger
	need    *need
	lead    []int
	cluster *scheduler.Cluster
	request scheduler.Request
	// left has the candidates that are still in the running, with the resources that the scheduler has for them.
	left map[string]scheduler.Host
	// order has them all, for what the scheduler cannot place.
	order []*cluster.Site
}

// score prepares to choose among sites that all have room.
func (p *Planner) score(l *ledger, n *need, sites []*cluster.Site) *scoring {
	s := &scoring{planner: p, ledger: l, need: n, left: make(map[string]scheduler.Host, len(sites)), order: sites}
	for _, site := range sites {
		s.left[site.ID] = host(l.room(site).CPU, l.room(site).MemoryMB)
	}
	if p.scorer == nil || len(sites) == 0 {
		return s
	}
	for _, b := range n.order {
		if n.Blocks[b].Like(n.Blocks[n.order[0]]) {
			s.lead = append(s.lead, b)
		}
	}
	nodes := make([]scheduler.Node, len(sites))
	for i, site := range sites {
		nodes[i] = s.describe(site)
	}
	s.request = s.ask(sites[0])
	s.cluster, _ = scheduler.NewCluster(nodes, p.scorer) // without one, the first that fits is taken
	return s
}

func host(cpu, memoryMB int) scheduler.Host {
	// Never nothing, so that a node can be put out of the running by taking all that it has.
	return scheduler.Host{CPU: uint64(max(cpu, 1)), Memory: uint64(max(memoryMB, 0)) << 20}
}

func (s *scoring) describe(site *cluster.Site) scheduler.Node {
	room := s.ledger.room(site)
	node := scheduler.Node{
		Name: site.ID, Capacity: host(site.Capacity.CPU, site.Capacity.MemoryMB), Available: host(room.CPU, room.MemoryMB),
		GPUs: make([]scheduler.GPU, 0, len(site.Groups)),
	}
	for g, group := range site.Groups {
		if !group.Shared() {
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
			UUID: group.Name, Index: group.Index, Phase: scheduler.PhaseCordoned, Vendor: group.Vendor, Model: group.Model,
			Shares: group.Shares, Capacity: part(group.Shares), NUMANode: group.NUMANode, Links: group.Links,
		}
		if len(s.lead) > 0 && s.need.serves[s.lead[0]](group) {
			gpu.Phase = scheduler.PhaseRunning
		}
		// Which card of a pool has which task is not known here, but the hypervisor packs them.
		for card, free := 0, max(room.Instances[g], 0); card < group.Cards; card++ {
			if group.Pooled {
				gpu.UUID, gpu.Index = fmt.Sprint(group.Name, "#", card), len(node.GPUs)
			}
			shares := min(free, group.Shares)
			gpu.Available, free = part(shares), free-shares
			node.GPUs = append(node.GPUs, gpu)
		}
	}
	return node
}

// ask returns the scheduler's request. A site where it fits says how many cards the count is.
func (s *scoring) ask(site *cluster.Site) scheduler.Request {
	request := scheduler.Request{Host: host(s.need.cpuOn(site.Node), s.need.MemoryMB)}
	if len(s.lead) == 0 {
		return request
	}
	count := s.need.Blocks[s.lead[0]].Count
	at := slices.IndexFunc(site.Groups, func(group *cluster.Group) bool {
		return group.Shared() && count > 0 && group.Shares*group.Cards >= count && s.need.serves[s.lead[0]](group)
	})
	if at >= 0 {
		cards := ceil(count, site.Groups[at].Shares)
		request.Count, request.Size, request.Together = cards*len(s.lead), scheduler.Shares(ceil(count, cards)), s.inOneRing
	}
	return request
}

func ceil(a, b int) int { return (a + b - 1) / b }

// inOneRing applies the hypervisor's ring rule to a set of devices: they must come from as few rings as can hold them,
// and equally from each. The plugin does not publish which counts the hardware allows, so any count is accepted.
func (s *scoring) inOneRing(gpus []scheduler.GPU) bool {
	site := s.ledger.Site(gpus[0].Node)
	var devices []device.Device
	for _, gpu := range gpus {
		id := site.Groups[groupOf(site, gpu.UUID)].Ring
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

// groupOf returns the position of the group that one of the scheduler's cards stands for.
func groupOf(site *cluster.Site, uuid string) int {
	return slices.IndexFunc(site.Groups, func(group *cluster.Group) bool {
		return group.Name == uuid || group.Pooled && len(uuid) > len(group.Name) && uuid[:len(group.Name)+1] == group.Name+"#"
	})
}

// next returns the best seat that is left, and takes it in the ledger. If alone is set, its node gets
// no other.
func (s *scoring) next(alone bool) (seat Seat, ok bool) {
	site, placement := s.pick()
	if site == nil {
		return seat, false
	}
	preferred := map[int]int{}
	for i, b := range s.lead {
		if placement != nil && len(placement.GPUs) > 0 {
			preferred[b] = groupOf(site, placement.GPUs[i*len(placement.GPUs)/len(s.lead)].UUID)
		}
	}
	if seat, ok = s.need.fit(site.Node, s.ledger.room(site), preferred); !ok {
		seat, _ = s.need.fit(site.Node, s.ledger.room(site), nil)
	}
	s.ledger.take(seat)
	if placement != nil && s.cluster.Commit(*placement) == nil {
		was := s.left[site.ID]
		s.left[site.ID] = scheduler.Host{CPU: was.CPU - placement.Host.CPU, Memory: was.Memory - placement.Host.Memory}
	}
	if _, again := s.need.fit(site.Node, s.ledger.room(site), nil); alone || !again {
		s.retire(site.ID)
	}
	return seat, true
}

// pick asks the scheduler. What it has no place for may still fit, as small blocks that share a card do.
func (s *scoring) pick() (*cluster.Site, *scheduler.Placement) {
	if s.cluster != nil {
		s.planner.mu.Lock()
		defer s.planner.mu.Unlock()
		if placement, err := s.cluster.Pick(context.Background(), s.request); err == nil && placement != nil {
			return s.ledger.Site(placement.Node), placement
		}
	}
	for _, site := range s.order {
		if _, left := s.left[site.ID]; left {
			return site, nil
		}
	}
	return nil, nil
}

// retire puts a node out of the running.
func (s *scoring) retire(id string) {
	if rest, left := s.left[id]; left && s.cluster != nil {
		_ = s.cluster.Commit(scheduler.Placement{Node: id, Host: rest}) // it is just what the node has
	}
	delete(s.left, id)
}
