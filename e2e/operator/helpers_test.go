package operator

import (
	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// interceptOnce has the next registration go through step, which may pass it on. The channel closes afterwards.
func interceptOnce(t *operatorrig.Interceptor, step func(pass func())) <-chan struct{} {
	done := make(chan struct{})
	t.Next.Store(new(func(pass func()) { defer close(done); step(pass) }))
	return done
}

// on keeps a job to the nodes whose names match a pattern.
func on(pattern string, job *nomad.Job) *nomad.Job {
	return job.Constrain(nomad.NewConstraint("${node.unique.name}", "regexp", pattern))
}

func idsOf(stubs []*nomad.AllocationListStub) string {
	return operatorrig.Joined(stubs, func(a *nomad.AllocationListStub) string { return a.ID + ":" + a.DesiredStatus })
}

// firstBlock returns what an allocation got for its first device block.
func firstBlock(a *nomad.AllocationListStub) *nomad.AllocatedDeviceResource {
	return a.AllocatedResources.Tasks[testbed.TaskName].Devices[0]
}

// gpuOf names the GPU of an allocation's first block. Simulated GPUs have the same UUIDs on every node.
func gpuOf(a *nomad.AllocationListStub) string { return a.NodeName + "/" + firstBlock(a).Name }
