package planner

import (
	"cmp"
	"path"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// matcher is an ask with its constraints compiled, to be tested against many nodes.
type matcher struct {
	jobspec.Ask
	tests []func(*cluster.Node) bool
	// blockTests has a predicate for each device block. order lists the blocks by descending count.
	blockTests []func(*cluster.Group) bool
	order      []int
}

func newMatcher(ask jobspec.Ask) *matcher {
	m := &matcher{Ask: ask}
	for _, constraint := range ask.Constraints {
		m.tests = append(m.tests, nodeTest(constraint))
	}
	for i, block := range ask.Blocks {
		m.blockTests = append(m.blockTests, blockTest(block))
		m.order = append(m.order, i)
	}
	slices.SortStableFunc(m.order, func(a, b int) int {
		return cmp.Compare(ask.Blocks[b].Count, ask.Blocks[a].Count)
	})
	return m
}

// groupID parses a device block's name. An omitted part is a wildcard.
func groupID(name string) (want cluster.GroupID) {
	switch parts := strings.SplitN(name, "/", 3); len(parts) {
	case 1:
		want.Type = parts[0]
	case 2:
		want.Vendor, want.Type = parts[0], parts[1]
	default:
		want.Vendor = parts[0]
		want.Type = parts[1]
		want.Name = parts[2]
	}
	return want
}

// blockTest returns a predicate for the device groups that a block's name and constraints allow. It ignores the count.
func blockTest(block jobspec.Block) func(*cluster.Group) bool {
	want := groupID(block.Name)
	var tests []func(*cluster.Group) bool
	for _, constraint := range block.Constraints {
		tests = append(tests, deviceTest(constraint))
	}
	return func(group *cluster.Group) bool {
		named := cluster.GroupID{
			Vendor: cmp.Or(want.Vendor, group.Vendor),
			Type:   cmp.Or(want.Type, group.Type),
			Name:   cmp.Or(want.Name, group.Name),
		}
		return named == group.GroupID && all(tests, group)
	}
}

func all[T any](tests []func(T) bool, subject T) bool {
	return !slices.ContainsFunc(tests, func(test func(T) bool) bool { return !test(subject) })
}

// allows reports whether a node meets the job's pool, datacenters and constraints, regardless of its status and load.
func (m *matcher) allows(node *cluster.Node) bool {
	inDatacenter := func(pattern string) bool {
		matched, _ := path.Match(pattern, node.Datacenter)
		return matched || pattern == "*"
	}
	return (m.Pool == node.Pool || m.Pool == nomad.NodePoolAll) &&
		(len(m.Datacenters) == 0 || slices.ContainsFunc(m.Datacenters, inDatacenter)) &&
		all(m.tests, node)
}

// admits reports whether a node is feasible now, apart from its free capacity.
func (m *matcher) admits(node *cluster.Node) bool {
	return node.Open && m.allows(node) &&
		!slices.ContainsFunc(m.Drivers, func(name string) bool { return !node.Drivers[name] }) &&
		!slices.ContainsFunc(m.HostVolumes, func(name string) bool { return !node.HostVolumes[name] })
}

func (m *matcher) cpuMHz(node *cluster.Node) int { return m.CPU + m.Cores*node.CoreMHz }

// fit assigns a device group to each block: the preferred one if it has room, or else the best fit.
func (m *matcher) fit(node *cluster.Node, room cluster.Room, preferred map[int]int) (placement Seat, ok bool) {
	placement = Seat{Node: node.ID, CPU: m.cpuMHz(node), MemoryMB: m.MemoryMB}
	if room.CPU < placement.CPU || room.MemoryMB < placement.MemoryMB {
		return placement, false
	}
	free := slices.Clone(room.Instances)
	placement.Parts = make([]Part, len(m.Blocks))
	for _, b := range m.order {
		block, best := m.Blocks[b], -1
		usable := func(g int) bool { return free[g] >= block.Count && m.blockTests[b](node.Groups[g]) }
		if g, ok := preferred[b]; ok && usable(g) {
			best = g
		} else {
			for g := range node.Groups {
				if (best < 0 || free[g] < free[best]) && usable(g) {
					best = g
				}
			}
		}
		if best < 0 {
			return placement, false
		}
		free[best] -= block.Count
		placement.Parts[b] = Part{Task: block.Task, Group: node.Groups[best].GroupID, Count: block.Count}
	}
	return placement, true
}

// Seat is the placement of one allocation.
type Seat struct {
	// Node is the node's ID.
	Node          string
	CPU, MemoryMB int
	// Parts has one entry for each device block.
	Parts []Part
}

// Part is the placement of one device block.
type Part struct {
	Task  string
	Group cluster.GroupID
	Count int
}

// Cards returns the names of the device groups that some placements assign to a task.
func Cards(placements []Seat, task string) (names []string) {
	for _, placement := range placements {
		for _, part := range placement.Parts {
			if part.Task == task {
				names = append(names, part.Group.Name)
			}
		}
	}
	return names
}

// capacity is the scratch copy of free resources that one decision works on: a snapshot, less the placements assumed so
// far.
type capacity struct {
	*cluster.Snapshot
	overrides map[*cluster.Site]cluster.Room // only the nodes that differ from the snapshot
}

func newCapacity(snapshot *cluster.Snapshot, assumed []Seat) *capacity {
	c := &capacity{snapshot, map[*cluster.Site]cluster.Room{}}
	c.take(assumed...)
	return c
}

func (c *capacity) free(site *cluster.Site) cluster.Room {
	if room, changed := c.overrides[site]; changed {
		return room
	}
	return site.Free
}

// idleAndIdentical reports whether two nodes are idle and have the same hardware. The later one then need not be
// scored, since ties go to the earlier.
func (c *capacity) idleAndIdentical(a, b *cluster.Site) bool {
	idle := func(site *cluster.Site) bool {
		_, adjusted := c.overrides[site]
		return !adjusted && len(site.Allocations) == 0
	}
	return idle(a) && idle(b) && a.Capacity.CPU == b.Capacity.CPU && a.Capacity.MemoryMB == b.Capacity.MemoryMB &&
		slices.Equal(a.Capacity.Instances, b.Capacity.Instances) &&
		slices.EqualFunc(a.Groups, b.Groups, func(g, h *cluster.Group) bool {
			return g.Card == h.Card && g.Links == h.Links
		})
}

// fit finds a placement for an allocation on a node. A nil node fits nothing.
func (c *capacity) fit(m *matcher, site *cluster.Site) (Seat, bool) {
	if site == nil || !m.admits(site.Node) {
		return Seat{}, false
	}
	return m.fit(site.Node, c.free(site), nil)
}

func (c *capacity) take(placements ...Seat)    { c.adjust(placements, -1) }
func (c *capacity) release(placements ...Seat) { c.adjust(placements, +1) }

func (c *capacity) adjust(placements []Seat, sign int) {
	for _, placement := range placements {
		site := c.Site(placement.Node)
		if site == nil {
			continue
		}
		room := c.free(site).Copy()
		room.CPU += sign * placement.CPU
		room.MemoryMB += sign * placement.MemoryMB
		for _, part := range placement.Parts {
			g := slices.IndexFunc(site.Groups, func(group *cluster.Group) bool {
				return group.GroupID == part.Group
			})
			if g >= 0 {
				room.Instances[g] += sign * part.Count
			}
		}
		c.overrides[site] = room
	}
}
