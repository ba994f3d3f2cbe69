package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// Diagnosis says why an allocation fits no node, and what would help.
type Diagnosis struct {
	Reason, Help string
	// Node is the name of the node that the reason's figure is from, if it has one.
	Node string
	// Busy is set if the obstacle is other allocations, and so will pass.
	Busy bool
}

// Diagnose returns the first obstacle that no node gets past, or the zero value if the ask fits somewhere. Each block
// is judged by its size, if it has one, on whichever model it would fit best.
func Diagnose(snapshot *cluster.Snapshot, ask jobspec.Ask, sizes []jobspec.Size) Diagnosis {
	m := newMatcher(ask)
	sites, found := feasibleNodes(snapshot, m)
	for b := 0; b < len(ask.Blocks) && found.Reason == ""; b++ {
		sites, found = nodesWithRoom(snapshot, sites, blockNeed{ask.Blocks[b], sizes[b], m.blockTests[b]})
	}
	if found.Reason != "" {
		return found
	}
	return diagnoseHosts(sites, m, sizes)
}

// narrowing is a test that leaves fewer nodes, with what to say if it leaves none.
type narrowing struct {
	passes func(*cluster.Site) bool
	Diagnosis
}

func feasibleNodes(snapshot *cluster.Snapshot, m *matcher) ([]*cluster.Site, Diagnosis) {
	location := newMatcher(jobspec.Ask{Pool: m.Pool, Datacenters: m.Datacenters})
	steps := []narrowing{{func(s *cluster.Site) bool { return location.allows(s.Node) }, Diagnosis{
		Reason: fmt.Sprintf("no node is in node pool %q and in the datacenters %q", m.Pool, m.Datacenters),
		Help:   "change the job's node_pool or datacenters",
	}}}
	for i, c := range m.Constraints {
		steps = append(steps, narrowing{func(s *cluster.Site) bool { return m.tests[i](s.Node) }, Diagnosis{
			Reason: fmt.Sprintf("no node meets the constraint %.200q", c.LTarget+" "+c.Operand+" "+c.RTarget),
			Help:   "change or remove that constraint",
		}})
	}
	steps = append(steps, narrowing{func(s *cluster.Site) bool { return s.Open }, Diagnosis{
		Reason: "every node that the job allows is down, draining or ineligible",
		Help:   "ask an administrator, or allow more nodes",
	}})
	for _, driver := range m.Drivers {
		steps = append(steps, narrowing{func(s *cluster.Site) bool { return s.Drivers[driver] }, Diagnosis{
			Reason: fmt.Sprintf("no node that the job allows has a healthy task driver %.60q", driver),
			Help:   "use another task driver, or have this one enabled",
		}})
	}
	for _, volume := range m.HostVolumes {
		steps = append(steps, narrowing{func(s *cluster.Site) bool { return s.HostVolumes[volume] }, Diagnosis{
			Reason: fmt.Sprintf("no node that the job allows has the host volume %.60q", volume),
			Help:   "check the volume's source",
		}})
	}
	const lower = "lower it in the resources block"
	steps = append(steps, narrowing{func(s *cluster.Site) bool { return s.Capacity.MemoryMB >= m.MemoryMB }, Diagnosis{
		Reason: fmt.Sprintf("needs %d MiB of host memory, which is more than any node that it allows has", m.MemoryMB),
		Help:   lower,
	}}, narrowing{func(s *cluster.Site) bool { return s.Capacity.CPU >= m.cpuMHz(s.Node) }, Diagnosis{
		Reason: "needs more CPU than any node that it allows has", Help: lower,
	}})
	sites := slices.Clone(snapshot.Sites)
	for _, step := range steps {
		sites = slices.DeleteFunc(sites, func(s *cluster.Site) bool { return !step.passes(s) })
		if len(sites) == 0 {
			return nil, step.Diagnosis
		}
	}
	return sites, Diagnosis{}
}

// blockNeed is a device block with its size.
type blockNeed struct {
	jobspec.Block
	size    jobspec.Size
	matches func(*cluster.Group) bool
}

// countOn returns the instances that the block takes of a group, or zero if no count gives its size.
func (n blockNeed) countOn(group *cluster.Group) int {
	if n.size == (jobspec.Size{}) || !group.Shared() {
		return n.Count
	}
	if count := countFor(group.Card, 1, n.size); count <= group.MaxShares() {
		return count
	}
	return 0
}

// gap is some instances of one device group, measured in the unit that a block asks in.
type gap struct {
	site      *cluster.Site
	group     *cluster.Group
	instances int
	size      jobspec.Size
	amount    float64
}

func (n blockNeed) gapOf(site *cluster.Site, group *cluster.Group, instances int) gap {
	g := gap{site: site, group: group, instances: max(instances, 0)}
	if !group.Shared() {
		g.amount = float64(g.instances)
		return g
	}
	g.instances = min(g.instances, max(group.MaxShares(), n.Count))
	g.size.MemoryBytes = uint64(g.instances) * uint64(group.ShareMiB) << 20
	g.size.TFLOPS = floorTenth(group.TFLOPS * float64(g.instances) / group.Offer().SharesPerDevice())
	switch {
	case n.size.MemoryBytes > 0:
		g.amount = float64(g.size.MemoryBytes)
	case n.size.TFLOPS > 0:
		g.amount = g.size.TFLOPS
	default:
		g.amount = float64(g.instances)
	}
	return g
}

func (g *gap) keepLarger(other gap) {
	if g.site == nil || other.amount > g.amount {
		*g = other
	}
}

func (n blockNeed) describeGap(g gap) string {
	switch {
	case !g.group.Shared():
		return fmt.Sprint(g.instances, " free")
	case n.size.MemoryBytes > 0 && n.size.TFLOPS > 0:
		return g.size.String()
	case n.size.MemoryBytes > 0:
		return bytesize.Format(g.size.MemoryBytes)
	case n.size.TFLOPS > 0:
		return fmt.Sprint(g.size.TFLOPS, " TFLOPS")
	}
	return fmt.Sprintf("%s (%s)", describeShares(g.instances), bytesize.Format(g.size.MemoryBytes))
}

func describeShares(count int) string {
	if count == 1 {
		return "1 share"
	}
	return fmt.Sprint(count, " shares")
}

func (n blockNeed) describe(group *cluster.Group) string {
	switch {
	case !group.Shared():
		return fmt.Sprintf("%d of device %.60q", n.Count, n.Name)
	case n.size == jobspec.Size{}:
		return describeShares(n.Count)
	}
	return n.size.String()
}

func nodesWithRoom(snapshot *cluster.Snapshot, sites []*cluster.Site, need blockNeed) ([]*cluster.Site, Diagnosis) {
	var roomy []*cluster.Site
	var largest, free gap
	var bigEnough, healthy bool
	for _, site := range sites {
		fits := false
		for g, group := range site.Groups {
			if !need.matches(group) {
				continue
			}
			count, all := need.countOn(group), site.Capacity.Instances[g]+len(group.Unhealthy)
			largest.keepLarger(need.gapOf(site, group, all))
			free.keepLarger(need.gapOf(site, group, site.Free.Instances[g]))
			bigEnough = bigEnough || count > 0 && count <= all
			healthy = healthy || count > 0 && count <= site.Capacity.Instances[g]
			fits = fits || count > 0 && count <= site.Free.Instances[g]
		}
		if fits {
			roomy = append(roomy, site)
		}
	}
	switch {
	case len(roomy) > 0:
		return roomy, Diagnosis{}
	case largest.site == nil:
		return nil, Diagnosis{
			Reason: fmt.Sprintf("task %q requests device %.60q, "+
				"and no available node has one that meets its constraints",
				need.Task, need.Name),
			Help: cmp.Or(SuggestDevice(snapshot, need.Block), "check the device block's name and constraints"),
		}
	case !bigEnough:
		help := "request less, or use one device block for each GPU"
		if largest.group.Swappable {
			help = "request less, or use guaranteed shares"
		}
		return nil, Diagnosis{
			Reason: fmt.Sprintf("needs %s; the largest available device has %s", need.describe(largest.group),
				need.describeGap(largest)),
			Help: help,
		}
	case !healthy:
		return nil, Diagnosis{
			Reason: fmt.Sprintf("needs %s; every device that is large enough is unhealthy, cordoned or in use outside "+
				"Nomad", need.describe(largest.group)),
			Help: `ask an administrator to run "prorata status" on the GPU nodes`,
		}
	case free.amount == 0:
		return nil, Diagnosis{
			Reason: fmt.Sprintf("needs %s; every device that it can use is full", need.describe(free.group)),
			Help:   "wait for another job to end", Busy: true,
		}
	}
	return nil, Diagnosis{
		Reason: fmt.Sprintf("needs %s; the largest gap is %s", need.describe(free.group), need.describeGap(free)),
		Help:   "wait for another job to end, or request no more than the largest gap",
		Node:   free.site.Name, Busy: true,
	}
}

// diagnoseHosts looks at the nodes that have room for each block by itself.
func diagnoseHosts(sites []*cluster.Site, m *matcher, sizes []jobspec.Size) Diagnosis {
	const help = "lower it in the resources block, or wait for another job to end"
	most := slices.MaxFunc(sites, func(a, b *cluster.Site) int { return a.Free.MemoryMB - b.Free.MemoryMB })
	if most.Free.MemoryMB < m.MemoryMB {
		return Diagnosis{fmt.Sprintf("needs %d MiB of host memory; "+
			"the most that is free beside a GPU with room is %d MiB",
			m.MemoryMB, max(most.Free.MemoryMB, 0)), help, most.Name, true}
	}
	sites = slices.DeleteFunc(sites, func(s *cluster.Site) bool { return s.Free.MemoryMB < m.MemoryMB })
	spareCPU := func(s *cluster.Site) int { return s.Free.CPU - m.cpuMHz(s.Node) }
	most = slices.MaxFunc(sites, func(a, b *cluster.Site) int { return spareCPU(a) - spareCPU(b) })
	if spareCPU(most) < 0 {
		return Diagnosis{fmt.Sprintf("needs %d MHz of CPU; the most that is free beside a GPU with room is %d MHz",
			m.cpuMHz(most.Node), max(most.Free.CPU, 0)), help, most.Name, true}
	}
	fits := func(s *cluster.Site) bool {
		_, ok := m.fit(s.Node, s.Free, nil)
		return ok
	}
	sized := slices.ContainsFunc(sizes, func(size jobspec.Size) bool { return size != jobspec.Size{} })
	if !sized && !slices.ContainsFunc(sites, fits) {
		return Diagnosis{
			Reason: fmt.Sprintf("its %d device blocks each fit somewhere, but no node has room for all", len(m.Blocks)),
			Help:   "wait for another job to end, or move tasks into groups of their own", Busy: true,
		}
	}
	return Diagnosis{}
}
