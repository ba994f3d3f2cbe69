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

// need is an ask, ready to be tried on many nodes.
type need struct {
	jobspec.Ask
	tests []func(*cluster.Node) bool
	// serves has a test for each block, and order has the blocks from the largest.
	serves []func(*cluster.Group) bool
	order  []int
}

func newNeed(ask jobspec.Ask) *need {
	n := &need{Ask: ask}
	for _, constraint := range ask.Constraints {
		n.tests = append(n.tests, nodeTest(constraint))
	}
	for i, block := range ask.Blocks {
		n.serves, n.order = append(n.serves, blockTest(block)), append(n.order, i)
	}
	slices.SortStableFunc(n.order, func(a, b int) int { return cmp.Compare(ask.Blocks[b].Count, ask.Blocks[a].Count) })
	return n
}

// groupID reads a device block's name. The parts that it leaves out match anything.
func groupID(name string) (want cluster.GroupID) {
	switch parts := strings.SplitN(name, "/", 3); len(parts) {
	case 1:
		want.Type = parts[0]
	case 2:
		want.Vendor, want.Type = parts[0], parts[1]
	default:
		want.Vendor, want.Type, want.Name = parts[0], parts[1], parts[2]
	}
	return want
}

// blockTest tells the groups that a block's name and constraints allow, whatever its count.
func blockTest(block jobspec.Block) func(*cluster.Group) bool {
	want := groupID(block.Name)
	var tests []func(*cluster.Group) bool
	for _, constraint := range block.Constraints {
		tests = append(tests, deviceTest(constraint))
	}
	return func(group *cluster.Group) bool {
		named := cluster.GroupID{Vendor: cmp.Or(want.Vendor, group.Vendor), Type: cmp.Or(want.Type, group.Type), Name: cmp.Or(want.Name, group.Name)}
		return named == group.GroupID && all(tests, group)
	}
}

func all[T any](tests []func(T) bool, subject T) bool {
	return !slices.ContainsFunc(tests, func(test func(T) bool) bool { return !test(subject) })
}

// allows reports whether the job may run on a node, whatever its state and its load.
func (n *need) allows(node *cluster.Node) bool {
	inDatacenter := func(pattern string) bool {
		matched, _ := path.Match(pattern, node.Datacenter)
		return matched || pattern == "*"
	}
	return (n.Pool == node.Pool || n.Pool == nomad.NodePoolAll) &&
		(len(n.Datacenters) == 0 || slices.ContainsFunc(n.Datacenters, inDatacenter)) &&
		all(n.tests, node)
}

// admits reports whether a node would take an allocation now, if it had room.
func (n *need) admits(node *cluster.Node) bool {
	return node.Open && n.allows(node) &&
		!slices.ContainsFunc(n.Drivers, func(name string) bool { return !node.Drivers[name] }) &&
		!slices.ContainsFunc(n.HostVolumes, func(name string) bool { return !node.HostVolumes[name] })
}

func (n *need) cpuOn(node *cluster.Node) int { return n.CPU + n.Cores*node.CoreMHz }

// fit finds a group for each block: the one that is preferred if it will do, or else the tightest.
func (n *need) fit(node *cluster.Node, room cluster.Room, preferred map[int]int) (seat Seat, ok bool) {
	seat = Seat{Node: node.ID, CPU: n.cpuOn(node), MemoryMB: n.MemoryMB}
	if room.CPU < seat.CPU || room.MemoryMB < seat.MemoryMB {
		return seat, false
	}
	free := slices.Clone(room.Instances)
	seat.Parts = make([]Part, len(n.Blocks))
	for _, b := range n.order {
		block, best := n.Blocks[b], -1
		will := func(g int) bool { return free[g] >= block.Count && n.serves[b](node.Groups[g]) }
		if g, ok := preferred[b]; ok && will(g) {
			best = g
		} else {
			for g := range node.Groups {
				if (best < 0 || free[g] < free[best]) && will(g) {
					best = g
				}
			}
		}
		if best < 0 {
			return seat, false
		}
		free[best] -= block.Count
		seat.Parts[b] = Part{Task: block.Task, Group: node.Groups[best].GroupID, Count: block.Count}
	}
	return seat, true
}

// Seat is the place of one allocation.
type Seat struct {
	// Node is an ID.
	Node          string
	CPU, MemoryMB int
	// Parts has one entry for each device block.
	Parts []Part
}

// Part is what one device block takes.
type Part struct {
	Task  string
	Group cluster.GroupID
	Count int
}

// Cards returns the names of the groups that some seats have for a task.
func Cards(seats []Seat, task string) (names []string) {
	for _, seat := range seats {
		for _, part := range seat.Parts {
			if part.Task == task {
				names = append(names, part.Group.Name)
			}
		}
	}
	return names
}

// ledger is a snapshot less what has been promised.
type ledger struct {
	*cluster.Snapshot
	rooms map[*cluster.Site]cluster.Room // where they differ from the snapshot's
}

func newLedger(snapshot *cluster.Snapshot, promised []Seat) *ledger {
	l := &ledger{snapshot, map[*cluster.Site]cluster.Room{}}
	l.take(promised...)
	return l
}

func (l *ledger) room(site *cluster.Site) cluster.Room {
	if room, changed := l.rooms[site]; changed {
		return room
	}
	return site.Free
}

// idleTwins reports whether two nodes are both idle and built alike, so that the later never wins.
func (l *ledger) idleTwins(a, b *cluster.Site) bool {
	idle := func(site *cluster.Site) bool {
		_, booked := l.rooms[site]
		return !booked && len(site.Allocations) == 0
	}
	return idle(a) && idle(b) && a.Capacity.CPU == b.Capacity.CPU && a.Capacity.MemoryMB == b.Capacity.MemoryMB &&
		slices.Equal(a.Capacity.Instances, b.Capacity.Instances) &&
		slices.EqualFunc(a.Groups, b.Groups, func(g, h *cluster.Group) bool { return g.Card == h.Card && g.Links == h.Links })
}

// fit finds an allocation a seat on a node, which may be nil.
func (l *ledger) fit(n *need, site *cluster.Site) (Seat, bool) {
	if site == nil || !n.admits(site.Node) {
		return Seat{}, false
	}
	return n.fit(site.Node, l.room(site), nil)
}

func (l *ledger) take(seats ...Seat) { l.book(seats, -1) }
func (l *ledger) give(seats ...Seat) { l.book(seats, +1) }

func (l *ledger) book(seats []Seat, sign int) {
	for _, seat := range seats {
		site := l.Site(seat.Node)
		if site == nil {
			continue
		}
		room := l.room(site).Copy()
		room.CPU += sign * seat.CPU
		room.MemoryMB += sign * seat.MemoryMB
		for _, part := range seat.Parts {
			if g := slices.IndexFunc(site.Groups, func(group *cluster.Group) bool { return group.GroupID == part.Group }); g >= 0 {
				room.Instances[g] += sign * part.Count
			}
		}
		l.rooms[site] = room
	}
}
