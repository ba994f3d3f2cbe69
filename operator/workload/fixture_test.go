package workload

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/quota"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// shareMiB is the memory of one of a model's 100 shares.
var shareMiB = map[string]int64{"H100": 800, "A10": 200}

// newNode returns a node with a GPU of each of some models. A GPU is named by its node and its index, as in "n0-1".
func newNode(name string, models ...string) *cluster.Node {
	node := &nomad.Node{
		ID: name, Name: name, NodePool: nomad.NodePoolDefault, Status: nomad.NodeStatusReady,
		SchedulingEligibility: nomad.NodeSchedulingEligible,
		Drivers:               map[string]*nomad.DriverInfo{"exec": {Detected: true, Healthy: true}},
		NodeResources: &nomad.NodeResources{
			Cpu: nomad.NodeCpuResources{CpuShares: 100_000}, Memory: nomad.NodeMemoryResources{MemoryMB: 1 << 20},
		},
	}
	for i, model := range models {
		gpu := &nomad.NodeDeviceResource{Vendor: "nvidia", Type: "share", Name: fmt.Sprint(name, "-", i)}
		gpu.Attributes = map[string]*nomad.Attribute{
			nomadkeys.Model: {StringVal: &model}, nomadkeys.Index: {IntVal: new(int64(i))},
			nomadkeys.Shares:      {IntVal: new(int64(100))},
			nomadkeys.ShareMemory: {IntVal: new(shareMiB[model]), Unit: "MiB"},
		}
		gpu.Instances = slices.Repeat([]*nomad.NodeDevice{{ID: "s", Healthy: true}}, 100)
		node.NodeResources.Devices = append(node.NodeResources.Devices, gpu)
	}
	return cluster.NewNode(node)
}

// fixture is a cluster as the view would show it. It applies a round's edits, and never places anything by itself.
type fixture struct {
	t           testing.TB
	nodes       []*cluster.Node
	jobs        []*jobspec.Job
	allocations map[jobspec.Key][]*cluster.Allocation
	blocked     map[jobspec.Key]bool
	quotas      *quota.Config
	index       uint64
	queue       Queue
}

// newFixture takes the entries of a quota file. With none, there is no file.
func newFixture(t testing.TB, nodes []*cluster.Node, entries ...string) *fixture {
	f := &fixture{t: t, nodes: nodes, allocations: map[jobspec.Key][]*cluster.Allocation{},
		blocked: map[jobspec.Key]bool{}}
	if len(entries) > 0 {
		config, err := quota.Parse("quotas", []byte("quotas: [{"+strings.Join(entries, "}, {")+"}]"))
		if err != nil {
			t.Fatal(err)
		}
		f.quotas = &config
	}
	return f
}

// add registers a job of one group "g", in namespace "a".
func (f *fixture) add(id, kind string, count int, shares uint64, edits ...func(*nomad.Job)) *jobspec.Job {
	task := nomad.NewTask("t", "exec")
	task.Resources = &nomad.Resources{Devices: []*nomad.RequestedDevice{{Name: "nvidia/share", Count: &shares}}}
	source := (&nomad.Job{ID: &id, Namespace: new("a"), Type: &kind}).
		AddTaskGroup(nomad.NewTaskGroup("g", count).AddTask(task))
	for _, edit := range edits {
		edit(source)
	}
	text, _ := json.Marshal(source)
	job, err := jobspec.Parse(text)
	if err != nil {
		f.t.Fatal(err)
	}
	f.jobs = append(f.jobs, job)
	f.register(job)
	return job
}

func (f *fixture) register(job *jobspec.Job) {
	f.index++
	job.JobModifyIndex, job.SubmitTime = new(f.index), new(now.UnixNano())
	f.blocked[job.Key()] = true
}

// size gives a job's block a size, as admission would for an H100.
func (f *fixture) size(job *jobspec.Job, gib uint64) {
	const model = "H100"
	kinds, size := f.snapshot().Cards, jobspec.Size{MemoryBytes: gib << 30}
	kind := kinds[slices.IndexFunc(kinds, func(kind cluster.Card) bool { return kind.Model == model })]
	sizing, _ := planner.SizeOn(kind, kinds, size)
	jobspec.Resize(jobspec.Devices(job.TaskGroups[0].Tasks[0])[0], size, sizing.Count, sizing.Constraints)
}

// run gives a job's group a running allocation on each of some GPUs.
func (f *fixture) run(job *jobspec.Job, group string, gpus ...string) (last *cluster.Allocation) {
	for _, gpu := range gpus {
		f.index++
		node, _, _ := strings.Cut(gpu, "-")
		last = &cluster.Allocation{
			ID: strconv.FormatUint(f.index, 10), Job: job.Key(), Group: group, NodeID: node,
			Index:         len(f.allocations[job.Key()]),
			DesiredStatus: nomad.AllocDesiredStatusRun, ClientStatus: nomad.AllocClientStatusRunning,
			CreateIndex: f.index, ModifyIndex: f.index, Started: now.Add(-time.Hour),
			Instances: map[cluster.GroupID][]string{
				{Vendor: "nvidia", Type: "share", Name: gpu}: make([]string, job.Ask(job.Group(group)).Blocks[0].Count),
			},
		}
		f.allocations[job.Key()] = append(f.allocations[job.Key()], last)
	}
	return last
}

func (f *fixture) end(allocation *cluster.Allocation, desired string) {
	f.index++
	allocation.DesiredStatus, allocation.ClientStatus = desired, nomad.AllocClientStatusComplete
	allocation.ModifyIndex, allocation.Instances = f.index, nil
}

func (f *fixture) snapshot() *cluster.Snapshot {
	byNode := map[string][]*cluster.Allocation{}
	for _, allocations := range f.allocations {
		for _, allocation := range allocations {
			byNode[allocation.NodeID] = append(byNode[allocation.NodeID], allocation)
		}
	}
	var sites []*cluster.Site
	for _, node := range f.nodes {
		sites = append(sites, cluster.NewSite(node, byNode[node.ID]))
	}
	return cluster.NewSnapshot(sites, nil)
}

func (f *fixture) input() Input {
	input := Input{Snapshot: f.snapshot(), Quotas: f.quotas, Now: now}
	for _, job := range f.jobs {
		described := cluster.NewGPUJob(job)
		described.Allocations = f.allocations[job.Key()]
		if f.blocked[job.Key()] {
			described.Blocked = &cluster.Blocked{FailedTGAllocs: map[string]*nomad.AllocationMetric{}}
			for _, group := range job.TaskGroups {
				described.Blocked.FailedTGAllocs[*group.Name] = &nomad.AllocationMetric{}
			}
		}
		input.Jobs = append(input.Jobs, described)
	}
	return input
}

// round runs a round and applies its changes. It returns the IDs of the allocations to stop, and the jobs to.
func (f *fixture) round() (stopped []string) {
	round := f.queue.Run(f.input())
	changes := round.Evict(round.OverLimit)
	for _, item := range round.Items {
		changes = append(changes, round.Evict(item.Victims)...)
	}
	if len(changes) == 0 {
		changes = round.Changes()
	}
	for _, change := range changes {
		job := f.jobs[slices.IndexFunc(f.jobs, func(job *jobspec.Job) bool { return job.Key() == change.Job.Key })]
		if change.Edit != nil {
			change.Edit(job)
		}
		for _, scale := range change.Scales {
			job.Group(scale.Group).Count = &scale.Count
		}
		if change.Edit != nil || len(change.Scales) > 0 {
			f.register(job)
		}
		stopped = append(stopped, change.Stop...)
		if change.Finish {
			stopped = append(stopped, *job.ID)
		}
	}
	return stopped
}

// expect runs a round, and compares a job's groups: each as its name, its count, the count of its block, and any cap.
func (f *fixture) expect(job *jobspec.Job, want string) {
	f.t.Helper()
	f.round()
	var groups []string
	for _, group := range job.TaskGroups {
		text := fmt.Sprint(*group.Name, "=", *group.Count)
		for _, block := range job.Ask(group).Blocks {
			text += fmt.Sprint("x", block.Count)
		}
		if limit := jobspec.CapOf(group).Allocations; limit != jobspec.NoCap && *group.Name != jobspec.KeeperGroup {
			text += fmt.Sprint(" cap ", limit)
		}
		groups = append(groups, text)
	}
	if got := strings.Join(groups, ", "); got != want {
		f.t.Fatalf("the groups are %q, want %q", got, want)
	}
}

func (f *fixture) expectCause(job *jobspec.Job, want string) {
	f.t.Helper()
	round := f.queue.Run(f.input())
	if got := fmt.Sprint(round.Explain(round.ItemsOf(job.Key())[0])); !strings.Contains(got, want) {
		f.t.Errorf("the cause is %q, want %q", got, want)
	}
}
