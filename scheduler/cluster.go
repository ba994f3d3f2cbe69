package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// Cluster is a set of nodes with an account of what is free. It is not safe for concurrent use, and
// nor are clusters that share a scorer that learns.
type Cluster struct {
	*inventory
	sites  []site
	scorer Scorer
	// idleCards has how many running GPUs of each kind are idle.
	idleCards []int
}

// inventory is what never changes, and is shared with clones.
type inventory struct {
	// kinds has one idle GPU of each kind, and supply how many there are.
	kinds  []GPU
	scales []scale
	supply []int
	// designs is how many sorts of node there are.
	designs int
	byName  map[string]int
}

// site is a node's state, laid out to be scanned quickly.
type site struct {
	free Host
	// roomiest has the most that any running card has free, of each figure.
	roomiest amount
	// Idle sites of one design are interchangeable.
	idle   bool
	design int32
	cards  []card
	// order is its place among the nodes.
	order     int32
	idleCards int32
	// wired says that some sets of cards may have less spread than others.
	wired bool
	node  *Node
}

type card struct {
	free          amount
	kind          int32
	running, idle bool
}

// NewCluster returns a cluster of a copy of the nodes, whose order settles ties. It sets each GPU's
// Node. A nil scorer means a new [FragmentationAware].
//
// A scorer keeps what it has learnt, so a caller that builds a cluster afresh for each request
// should pass the same one each time.
func NewCluster(nodes []Node, scorer Scorer) (*Cluster, error) {
	if scorer == nil {
		scorer = NewFragmentationAware()
	}
	c := &Cluster{inventory: &inventory{byName: make(map[string]int, len(nodes))}, sites: make([]site, len(nodes)), scorer: scorer}
	designs := map[string]int32{}
	for i, node := range nodes {
		if _, repeated := c.byName[node.Name]; repeated || node.Name == "" {
			return nil, fmt.Errorf("node %d is named %q, and needs a name of its own", i, node.Name)
		}
		c.byName[node.Name] = i
		s, err := c.newSite(node)
		if err != nil {
			return nil, fmt.Errorf("node %s: %w", node.Name, err)
		}
		key := s.designKey()
		if _, known := designs[key]; !known {
			designs[key] = int32(len(designs))
		}
		s.design, s.order = designs[key], int32(i)
		c.summarise(&s)
		c.sites[i] = s
	}
	c.designs = len(designs)
	return c, nil
}

func (c *Cluster) newSite(node Node) (site, error) {
	if !node.Capacity.Holds(node.Available) {
		return site{}, errors.New("it has more CPU or memory available than its capacity")
	}
	node.GPUs = slices.Clone(node.GPUs)
	s := site{node: &node, free: node.Available, cards: make([]card, len(node.GPUs))}
	for i, gpu := range node.GPUs {
		gpu = gpu.withCompute()
		gpu.Node = node.Name
		if !amountOf(gpu.Capacity).holds(amountOf(gpu.Available)) {
			return site{}, fmt.Errorf("GPU %q has more available than its capacity", gpu.UUID)
		}
		if s.position(gpu.UUID) != i {
			return site{}, fmt.Errorf("two GPUs have the UUID %q", gpu.UUID)
		}
		node.GPUs[i] = gpu
		s.cards[i] = card{free: amountOf(gpu.Available), kind: c.count(gpu), running: gpu.Phase == PhaseRunning}
		s.wired = s.wired || gpu.Links != 0 || gpu.Model != node.GPUs[0].Model || numaOf(gpu) != numaOf(node.GPUs[0])
	}
	return s, nil
}

func sameKind(a, b GPU) bool {
	return a.Capacity == b.Capacity && a.Shares == b.Shares && a.Model == b.Model && a.Vendor == b.Vendor
}

// count adds a GPU to the supply, and returns its kind.
func (c *Cluster) count(gpu GPU) int32 {
	at := slices.IndexFunc(c.kinds, func(kind GPU) bool { return sameKind(kind, gpu) })
	if at < 0 {
		gpu.Available = gpu.Capacity
		at, c.kinds = len(c.kinds), append(c.kinds, gpu)
		c.scales, c.supply, c.idleCards = append(c.scales, scaleOf(gpu.Capacity)), append(c.supply, 0), append(c.idleCards, 0)
	}
	c.supply[at]++
	return int32(at)
}

func (s *site) designKey() string {
	figures := []uint64{s.node.Capacity.CPU, s.node.Capacity.Memory}
	for i, gpu := range s.node.GPUs {
		figures = append(figures, uint64(s.cards[i].kind), uint64(gpu.Index), gpu.Links, uint64(numaOf(gpu)))
	}
	var key []byte
	for _, figure := range figures {
		key = append(strconv.AppendUint(key, figure, 36), ' ')
	}
	return string(key)
}

func (s *site) position(uuid string) int {
	return slices.IndexFunc(s.node.GPUs, func(gpu GPU) bool { return gpu.UUID == uuid })
}

// summarise must follow each change to a site.
func (c *Cluster) summarise(s *site) {
	s.roomiest, s.idleCards = amount{}, 0
	for i := range s.cards {
		card := &s.cards[i]
		if card.idle {
			c.idleCards[card.kind]--
		}
		if card.idle = card.running && card.free == c.capacity(card.kind); card.idle {
			c.idleCards[card.kind]++
			s.idleCards++
		}
		if card.running {
			s.roomiest = amount{max(s.roomiest.vram, card.free.vram), max(s.roomiest.compute, card.free.compute)}
		}
	}
	s.idle = s.free == s.node.Capacity && int(s.idleCards) == len(s.cards)
}

func (c *Cluster) capacity(kind int32) amount { return amountOf(c.kinds[kind].Capacity) }

func (c *Cluster) resource(kind int32, a amount) Resource {
	capacity := &c.kinds[kind].Capacity
	return Resource{VRAM: a.vram, Compute: a.compute, TFLOPS: capacity.TFLOPS * float64(a.compute) / float64(capacity.Compute)}
}

func (c *Cluster) available(card card) Resource { return c.resource(card.kind, card.free) }

func (c *Cluster) gpu(s *site, at int) GPU {
	gpu := s.node.GPUs[at]
	gpu.Available = c.available(s.cards[at])
	return gpu
}

func (c *Cluster) gpus() []GPU {
	total := 0
	for i := range c.sites {
		total += len(c.sites[i].cards)
	}
	gpus := make([]GPU, 0, total)
	for i := range c.sites {
		for at := range c.sites[i].cards {
			gpus = append(gpus, c.gpu(&c.sites[i], at))
		}
	}
	return gpus
}

// cardOf returns the state of one of the cluster's own GPUs.
func (c *Cluster) cardOf(gpu GPU) *card {
	s := &c.sites[c.byName[gpu.Node]]
	return &s.cards[s.position(gpu.UUID)]
}

// Nodes returns a copy of the nodes as they are now.
func (c *Cluster) Nodes() []Node {
	nodes, gpus := make([]Node, len(c.sites)), c.gpus()
	for i, s := range c.sites {
		n := len(s.cards)
		nodes[i], gpus = Node{Name: s.node.Name, Capacity: s.node.Capacity, Available: s.free, GPUs: gpus[:n:n]}, gpus[n:]
	}
	return nodes
}

// Clone returns a cluster with an account of its own and the same scorer, on which to try placements.
func (c *Cluster) Clone() *Cluster {
	clone := new(*c)
	clone.sites, clone.idleCards = slices.Clone(c.sites), slices.Clone(c.idleCards)
	for i := range clone.sites {
		clone.sites[i].cards = slices.Clone(clone.sites[i].cards)
	}
	return clone
}

// Observe tells the scorer that a request has arrived. Call it once for each real request, whether
// or not it fits, before deciding on it.
func (c *Cluster) Observe(r Request) {
	if learner, ok := c.scorer.(learner); ok && r.validate() == nil {
		learner.observe(c, c.demand(r))
	}
}
