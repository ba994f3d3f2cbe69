package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// Cluster is a set of nodes, and tracks their free resources. It is not safe for concurrent use, and neither are
// clusters that share a scorer that learns.
type Cluster struct {
	*inventory
	nodes  []nodeState
	scorer Scorer
	// idleGPUs has how many running GPUs of each kind are idle.
	idleGPUs []int
}

// inventory is the immutable part of a cluster, which its clones share.
type inventory struct {
	// kinds has one idle example of each kind of GPU, and supply has the number of GPUs of each kind.
	kinds  []GPU
	scales []scale
	supply []int
	// classes is the number of node classes. The nodes of a class have identical hardware.
	classes int
	byName  map[string]int
}

// nodeState is a node's state, laid out to be scanned quickly.
type nodeState struct {
	free Host
	// maxFree is the largest free memory and the largest free compute of any running GPU. It lets a scan skip the node.
	maxFree amount
	// Idle nodes of one class are interchangeable, so only one of them needs to be rated.
	idle  bool
	class int32
	gpus  []gpuState
	// order is the node's position in the cluster.
	order    int32
	idleGPUs int32
	// hasTopology is set if the GPUs differ in links, model or NUMA node, so that some sets are better connected than
	// others.
	hasTopology bool
	node        *Node
}

type gpuState struct {
	free          amount
	kind          int32
	running, idle bool
}

// NewCluster returns a cluster of a copy of the nodes, whose order settles ties. It sets each GPU's Node. A nil scorer
// means a new [FragmentationAware].
//
// A scorer keeps what it has learned, so a caller that builds a cluster afresh for each request should pass the same
// one each time.
func NewCluster(nodes []Node, scorer Scorer) (*Cluster, error) {
	if scorer == nil {
		scorer = NewFragmentationAware()
	}
	c := &Cluster{
		inventory: &inventory{byName: make(map[string]int, len(nodes))},
		nodes:     make([]nodeState, len(nodes)),
		scorer:    scorer,
	}
	classes := map[string]int32{}
	for i, node := range nodes {
		if _, repeated := c.byName[node.Name]; repeated || node.Name == "" {
			return nil, fmt.Errorf("node %d has the empty or duplicate name %q; give each node a unique name",
				i, node.Name)
		}
		c.byName[node.Name] = i
		s, err := c.newNodeState(node)
		if err != nil {
			return nil, fmt.Errorf("node %s: %w", node.Name, err)
		}
		key := s.classKey()
		if _, known := classes[key]; !known {
			classes[key] = int32(len(classes))
		}
		s.class, s.order = classes[key], int32(i)
		c.updateSummary(&s)
		c.nodes[i] = s
	}
	c.classes = len(classes)
	return c, nil
}

func (c *Cluster) newNodeState(node Node) (nodeState, error) {
	if !node.Capacity.Holds(node.Available) {
		return nodeState{}, errors.New("it has more CPU or memory available than its capacity")
	}
	node.GPUs = slices.Clone(node.GPUs)
	s := nodeState{node: &node, free: node.Available, gpus: make([]gpuState, len(node.GPUs))}
	for i, gpu := range node.GPUs {
		gpu = gpu.withCompute()
		gpu.Node = node.Name
		if !amountOf(gpu.Capacity).holds(amountOf(gpu.Available)) {
			return nodeState{}, fmt.Errorf("GPU %q has more available than its capacity", gpu.UUID)
		}
		if s.position(gpu.UUID) != i {
			return nodeState{}, fmt.Errorf("two GPUs have the UUID %q", gpu.UUID)
		}
		node.GPUs[i] = gpu
		s.gpus[i] = gpuState{
			free:    amountOf(gpu.Available),
			kind:    c.addToSupply(gpu),
			running: gpu.Phase == PhaseRunning,
		}
		s.hasTopology = s.hasTopology || gpu.Links != 0 || gpu.Model != node.GPUs[0].Model ||
			numaOf(gpu) != numaOf(node.GPUs[0])
	}
	return s, nil
}

func sameKind(a, b GPU) bool {
	return a.Capacity == b.Capacity && a.Shares == b.Shares && a.Model == b.Model && a.Vendor == b.Vendor
}

// addToSupply adds a GPU to the supply, and returns its kind.
func (c *Cluster) addToSupply(gpu GPU) int32 {
	index := slices.IndexFunc(c.kinds, func(kind GPU) bool { return sameKind(kind, gpu) })
	if index < 0 {
		gpu.Available = gpu.Capacity
		index = len(c.kinds)
		c.kinds = append(c.kinds, gpu)
		c.scales = append(c.scales, scaleOf(gpu.Capacity))
		c.supply = append(c.supply, 0)
		c.idleGPUs = append(c.idleGPUs, 0)
	}
	c.supply[index]++
	return int32(index)
}

func (s *nodeState) classKey() string {
	figures := []uint64{s.node.Capacity.CPU, s.node.Capacity.Memory}
	for i, gpu := range s.node.GPUs {
		figures = append(figures, uint64(s.gpus[i].kind), uint64(gpu.Index), gpu.Links, uint64(numaOf(gpu)))
	}
	var key []byte
	for _, figure := range figures {
		key = append(strconv.AppendUint(key, figure, 36), ' ')
	}
	return string(key)
}

func (s *nodeState) position(uuid string) int {
	return slices.IndexFunc(s.node.GPUs, func(gpu GPU) bool { return gpu.UUID == uuid })
}

// updateSummary recomputes a node's derived fields. It must be called after each change to the node.
func (c *Cluster) updateSummary(s *nodeState) {
	s.maxFree, s.idleGPUs = amount{}, 0
	for i := range s.gpus {
		state := &s.gpus[i]
		if state.idle {
			c.idleGPUs[state.kind]--
		}
		state.idle = state.running && state.free == c.capacity(state.kind)
		if state.idle {
			c.idleGPUs[state.kind]++
			s.idleGPUs++
		}
		if state.running {
			s.maxFree = amount{max(s.maxFree.vram, state.free.vram), max(s.maxFree.compute, state.free.compute)}
		}
	}
	s.idle = s.free == s.node.Capacity && int(s.idleGPUs) == len(s.gpus)
}

func (c *Cluster) capacity(kind int32) amount { return amountOf(c.kinds[kind].Capacity) }

func (c *Cluster) resource(kind int32, a amount) Resource {
	capacity := &c.kinds[kind].Capacity
	return Resource{
		VRAM:    a.vram,
		Compute: a.compute,
		TFLOPS:  capacity.TFLOPS * float64(a.compute) / float64(capacity.Compute),
	}
}

func (c *Cluster) available(state gpuState) Resource { return c.resource(state.kind, state.free) }

func (c *Cluster) gpu(s *nodeState, index int) GPU {
	gpu := s.node.GPUs[index]
	gpu.Available = c.available(s.gpus[index])
	return gpu
}

func (c *Cluster) gpus() []GPU {
	total := 0
	for i := range c.nodes {
		total += len(c.nodes[i].gpus)
	}
	gpus := make([]GPU, 0, total)
	for i := range c.nodes {
		for index := range c.nodes[i].gpus {
			gpus = append(gpus, c.gpu(&c.nodes[i], index))
		}
	}
	return gpus
}

// stateOf returns the state of one of the cluster's own GPUs.
func (c *Cluster) stateOf(gpu GPU) *gpuState {
	s := &c.nodes[c.byName[gpu.Node]]
	return &s.gpus[s.position(gpu.UUID)]
}

// Nodes returns a copy of the nodes as they are now.
func (c *Cluster) Nodes() []Node {
	nodes, gpus := make([]Node, len(c.nodes)), c.gpus()
	for i, s := range c.nodes {
		n := len(s.gpus)
		nodes[i] = Node{Name: s.node.Name, Capacity: s.node.Capacity, Available: s.free, GPUs: gpus[:n:n]}
		gpus = gpus[n:]
	}
	return nodes
}

// Clone returns a copy on which to try placements. It tracks its free resources separately, and shares the scorer.
func (c *Cluster) Clone() *Cluster {
	clone := new(*c)
	clone.nodes, clone.idleGPUs = slices.Clone(c.nodes), slices.Clone(c.idleGPUs)
	for i := range clone.nodes {
		clone.nodes[i].gpus = slices.Clone(clone.nodes[i].gpus)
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
