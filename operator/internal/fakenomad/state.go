package fakenomad

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// AddNode registers a node that has one GPU of 100 shares, named "GPU-" and the node's name. The node's ID is its
// name, and its meta key "rack" is the name's first letter.
func (s *Server) AddNode(name string) {
	gpu := &nomad.NodeDeviceResource{Vendor: "nvidia", Type: "share", Name: "GPU-" + name}
	gpu.Attributes = map[string]*nomad.Attribute{
		nomadkeys.Shares:      {IntVal: new(int64(100))},
		nomadkeys.ShareMemory: {IntVal: new(int64(1024)), Unit: "MiB"},
		nomadkeys.Healthy:     {BoolVal: new(true)},
	}
	for id := range 100 {
		gpu.Instances = append(gpu.Instances, &nomad.NodeDevice{ID: strconv.Itoa(id), Healthy: true})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.putNode(&nomad.Node{
		ID: name, Name: name, NodePool: nomad.NodePoolDefault, HTTPAddr: name + ".invalid:4646",
		Status: nomad.NodeStatusReady, SchedulingEligibility: nomad.NodeSchedulingEligible,
		Meta:    map[string]string{"rack": name[:1]},
		Drivers: map[string]*nomad.DriverInfo{"exec": {Detected: true, Healthy: true}},
		NodeResources: &nomad.NodeResources{
			Cpu:     nomad.NodeCpuResources{CpuShares: 10_000},
			Memory:  nomad.NodeMemoryResources{MemoryMB: 10_000},
			Devices: []*nomad.NodeDeviceResource{gpu},
		},
	})
}

// LoseNode marks a node as down, and its allocations as lost.
func (s *Server) LoseNode(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes[name].Status = nomad.NodeStatusDown
	s.putNode(s.nodes[name])
	for _, allocation := range s.allocations {
		if allocation.NodeID == name {
			s.endAllocation(allocation, nomad.AllocClientStatusLost)
		}
	}
}

// RemoveNode deregisters a node.
func (s *Server) RemoveNode(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.nodes, name)
	s.index++
	s.publish(nomad.TopicNode, "NodeDeregistration", name, nil)
}

// Reject makes a node infeasible for a reason that the operator cannot see, as a port collision does.
func (s *Server) Reject(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rejected[node] = true
}

// AddNamespace changes the index of the list of namespaces.
func (s *Server) AddNamespace() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.namespacesIndex++
}

// Register stores a job and places it, as if it were sent straight to Nomad.
func (s *Server) Register(job *nomad.Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.register(job)
}

// Purge deletes a job and its allocations.
func (s *Server) Purge(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.jobs, id)
	s.allocations = slices.DeleteFunc(s.allocations, func(a *nomad.AllocationListStub) bool { return a.JobID == id })
	s.index++
	s.publish(nomad.TopicJob, "JobDeregistered", id, map[string]any{"Deleted": true})
}

// Job returns the current version of a job, or nil.
func (s *Server) Job(id string) *jobspec.Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.jobs[id]) == 0 {
		return nil
	}
	return (&jobspec.Job{Job: s.jobs[id][0]}).Copy()
}

// Running returns the sorted nodes of a job's running allocations.
func (s *Server) Running(id string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running(id)
}

// Variable returns the items of a variable.
func (s *Server) Variable(path string) nomad.VariableItems {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(cmp.Or(s.variables[path], &nomad.Variable{}).Items)
}

// The methods below need s.mu.

func (s *Server) running(id string) (nodes []string) {
	for _, allocation := range s.allocations {
		if allocation.JobID == id && allocation.ClientStatus == nomad.AllocClientStatusRunning {
			nodes = append(nodes, allocation.NodeID)
		}
	}
	slices.Sort(nodes)
	return nodes
}

func (s *Server) publish(topic nomad.Topic, kind, key string, payload map[string]any) {
	event := nomad.Event{Topic: topic, Type: kind, Key: key, Payload: payload}
	// nomad/api's Event has no field for the namespace.
	withNamespace := struct {
		nomad.Event
		Namespace string
	}{event, nomad.DefaultNamespace}
	batch, _ := json.Marshal(map[string]any{"Index": s.index, "Events": []any{withNamespace}})
	for stream := range s.streams {
		stream <- json.RawMessage(batch)
	}
}

func (s *Server) putNode(node *nomad.Node) {
	s.index++
	node.ModifyIndex = s.index
	s.nodes[node.ID] = node
	s.publish(nomad.TopicNode, "NodeRegistration", node.ID, map[string]any{"Node": node})
}

func (s *Server) touchAllocation(allocation *nomad.AllocationListStub) {
	s.index++
	allocation.ModifyIndex = s.index
	allocation.CreateIndex = cmp.Or(allocation.CreateIndex, s.index)
	s.publish(nomad.TopicAllocation, "AllocationUpdated", allocation.ID, map[string]any{"Allocation": allocation})
}

func (s *Server) endAllocation(allocation *nomad.AllocationListStub, status string) {
	allocation.DesiredStatus, allocation.ClientStatus = nomad.AllocDesiredStatusStop, status
	s.touchAllocation(allocation)
}

func (s *Server) register(job *nomad.Job) {
	s.index++
	job.Namespace = new(nomad.DefaultNamespace)
	job.Version = new(uint64(len(s.jobs[*job.ID])))
	job.ModifyIndex, job.JobModifyIndex = new(s.index), new(s.index)
	s.jobs[*job.ID] = slices.Insert(s.jobs[*job.ID], 0, job)
	s.publish(nomad.TopicJob, "JobRegistered", *job.ID, map[string]any{"Job": job})

	running := s.running(*job.ID)
	for _, group := range job.TaskGroups {
		for _, node := range targets(job, group) {
			if !s.rejected[node] && !slices.Contains(running, node) {
				s.allocate(job, group, node)
			}
		}
	}
}

// targets returns the nodes that a group is pinned to or hinted at.
func targets(job *nomad.Job, group *nomad.TaskGroup) []string {
	for _, gang := range (&jobspec.Job{Job: job}).Gangs() {
		if gang.Group == *group.Name {
			return gang.Nodes
		}
	}
	nodes, _ := jobspec.Hints(group)
	return nodes
}

func (s *Server) allocate(job *nomad.Job, group *nomad.TaskGroup, node string) {
	shares := &nomad.AllocatedDeviceResource{Vendor: "nvidia", Type: "share", Name: "GPU-" + node}
	for id := range jobspec.BlockOf(group.Tasks[0], jobspec.Devices(group.Tasks[0])[0]).Count {
		shares.DeviceIDs = append(shares.DeviceIDs, strconv.Itoa(id))
	}
	allocation := &nomad.AllocationListStub{
		ID: fmt.Sprint("alloc-", s.index), Namespace: *job.Namespace, JobID: *job.ID, JobVersion: *job.Version,
		TaskGroup: *group.Name, NodeID: node, NodeName: node,
		DesiredStatus: nomad.AllocDesiredStatusRun, ClientStatus: nomad.AllocClientStatusRunning,
		AllocatedResources: &nomad.AllocatedResources{Tasks: map[string]*nomad.AllocatedTaskResources{
			group.Tasks[0].Name: {Devices: []*nomad.AllocatedDeviceResource{shares}},
		}},
	}
	s.allocations = append(s.allocations, allocation)
	s.touchAllocation(allocation)
}

// unplaced returns the failure of each group that targets a rejected node.
func (s *Server) unplaced(job *nomad.Job) map[string]*nomad.AllocationMetric {
	failures := map[string]*nomad.AllocationMetric{}
	for _, group := range job.TaskGroups {
		if slices.ContainsFunc(targets(job, group), func(node string) bool { return s.rejected[node] }) {
			failures[*group.Name] = &nomad.AllocationMetric{DimensionExhausted: map[string]int{"network: port": 1}}
		}
	}
	return failures
}
