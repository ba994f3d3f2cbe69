package hypervisortest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// Allocation has one task, named main. Its job has its ID.
type Allocation struct {
	ID, Namespace, Driver string
	ShareIDs              []string
	Meta                  map[string]string
	Started, Ended        time.Time
	HasVolume, Stopped    bool
	// Dead means that the task has finished, and the allocation has not.
	Dead bool
}

// Cluster is what a [Nomad] reports.
type Cluster struct {
	Allocations []Allocation
	// Instances are the share IDs that the node offers, with their health.
	Instances map[string]bool
	// Readable is the one namespace that the token may read, or * for all.
	Readable string
	// Status, if set, is the answer to every request.
	Status int
	// ShuttingDown has the agent give an empty result to each request, as a client does when it exits.
	ShuttingDown bool
	// Stops has the ID in each request to stop an allocation.
	Stops []string
}

// Nomad is a fake Nomad agent with one node.
//
// It closes each connection and never blocks, so a client can run in a synctest bubble if the server was started
// outside it. A query that would block gets the answer that it had before.
type Nomad struct {
	url string

	mu      sync.Mutex
	cluster Cluster
	index   int
	listed  []*nomad.Allocation // as of the last change that wakes queries
}

// StartNomad starts an agent with no allocations, whose token can read everything.
func StartNomad(t T) *Nomad {
	n := &Nomad{cluster: Cluster{Readable: "*", Instances: map[string]bool{}}, index: 1}
	server := httptest.NewUnstartedServer(n)
	// A client that gives up while it dials keeps the connection, which would stop its bubble's clock for good.
	server.Config.ReadHeaderTimeout = 10 * time.Second
	server.Start()
	t.Cleanup(server.Close)
	n.url = server.URL
	return n
}

// Node returns a new client for the agent's node.
func (n *Nomad) Node() *nomadclient.Node {
	return Must(nomadclient.NewNode(nomadclient.Access{Address: n.url}))
}

// Edit reads or changes the cluster, and wakes blocking queries.
func (n *Nomad) Edit(edit func(*Cluster)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	edit(&n.cluster)
	n.index, n.listed = n.index+1, n.cluster.visible()
}

// Put adds an allocation, or replaces the one with its ID.
func (n *Nomad) Put(a Allocation) {
	n.Purge(a.ID)
	n.Edit(func(c *Cluster) { c.Allocations = append(c.Allocations, a) })
}

// Purge forgets an allocation. As in Nomad, that wakes no query.
func (n *Nomad) Purge(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cluster.Allocations = slices.DeleteFunc(n.cluster.Allocations, func(a Allocation) bool { return a.ID == id })
}

func (n *Nomad) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	w.Header().Set("Connection", "close")
	w.Header().Set("X-Nomad-Index", fmt.Sprint(n.index))
	w.Header().Set("X-Nomad-LastContact", "0")
	answer, status := n.answer(r)
	if n.cluster.ShuttingDown {
		w.Header().Set("X-Nomad-Index", "0")
		w.Header().Set("X-Nomad-KnownLeader", "false")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // it fails only if the client has gone
}

func (n *Nomad) answer(r *http.Request) (answer any, status int) {
	type object = map[string]any
	c, path := &n.cluster, strings.TrimPrefix(r.URL.Path, "/v1/")
	switch {
	case c.Status != 0:
		return nil, c.Status
	case path == "agent/self":
		answer = object{"stats": object{"client": object{"node_id": "node"}}}
	case c.ShuttingDown && strings.HasSuffix(path, "s"):
		answer = []object{}
	case c.ShuttingDown:
		return nil, http.StatusNotFound
	case path == "node/node":
		answer = c.node()
	case path == "node/node/allocations" && r.FormValue("index") == fmt.Sprint(n.index):
		answer = n.listed
	case path == "node/node/allocations":
		answer = c.visible()
	case path == "namespaces":
		answer = []object{{"Name": "default"}}
	case path == "acl/policies":
		answer = []object{{"Name": "own"}}
	case path == "acl/token/self":
		answer = object{"Type": "client"}
	case path == "acl/policy/own":
		rule := object{"Name": c.Readable, "Capabilities": []string{"read-job"}}
		answer = object{"RulesJSON": object{"Namespaces": []object{rule}}}
	case strings.HasPrefix(path, "job/") && !c.mayRead(r.FormValue("namespace")):
		return nil, http.StatusForbidden
	default:
		return c.answerForAllocation(path)
	}
	return answer, http.StatusOK
}

func (c *Cluster) answerForAllocation(path string) (answer any, status int) {
	for _, allocation := range c.visible() {
		switch path {
		case "allocation/" + allocation.ID:
			return allocation, http.StatusOK
		case "allocation/" + allocation.ID + "/stop":
			c.Stops = append(c.Stops, allocation.ID)
			return struct{}{}, http.StatusOK
		}
	}
	return nil, http.StatusNotFound
}

func (c *Cluster) mayRead(namespace string) bool { return c.Readable == "*" || c.Readable == namespace }

func (c *Cluster) node() nomad.Node {
	var group nomad.NodeDeviceResource
	for id, healthy := range c.Instances {
		group.Instances = append(group.Instances, &nomad.NodeDevice{ID: id, Healthy: healthy})
	}
	return nomad.Node{ID: "node", NodeResources: &nomad.NodeResources{Devices: []*nomad.NodeDeviceResource{&group}}}
}

// visible leaves out what the token may not read, as Nomad does.
func (c *Cluster) visible() (all []*nomad.Allocation) {
	for i, a := range c.Allocations {
		if c.mayRead(a.Namespace) {
			all = append(all, a.inAPI(uint64(i)))
		}
	}
	return all
}

func (a Allocation) inAPI(createIndex uint64) *nomad.Allocation {
	task := &nomad.Task{Name: "main", Driver: a.Driver, Meta: a.Meta}
	group := &nomad.TaskGroup{Name: new("group"), Tasks: []*nomad.Task{task}}
	if a.HasVolume {
		task.VolumeMounts = []*nomad.VolumeMount{{Volume: new("data"), Destination: new("/data")}}
		group.Volumes = map[string]*nomad.VolumeRequest{"data": {Source: "absent"}}
	}
	state := &nomad.TaskState{StartedAt: a.Started, FinishedAt: a.Ended}
	allocation := &nomad.Allocation{
		ID: a.ID, JobID: a.ID, Namespace: a.Namespace, NodeID: "node", TaskGroup: "group", CreateIndex: createIndex,
		Job:        &nomad.Job{TaskGroups: []*nomad.TaskGroup{group}},
		TaskStates: map[string]*nomad.TaskState{"main": state},
		AllocatedResources: &nomad.AllocatedResources{Tasks: map[string]*nomad.AllocatedTaskResources{
			"main": {Devices: []*nomad.AllocatedDeviceResource{{DeviceIDs: a.ShareIDs}}},
		}},
	}
	if a.Dead {
		state.State = "dead"
	}
	if a.Stopped {
		allocation.DesiredStatus = nomad.AllocDesiredStatusStop
	}
	if !a.Ended.IsZero() {
		allocation.ClientStatus, state.State = nomad.AllocClientStatusComplete, "dead"
	}
	return allocation
}
