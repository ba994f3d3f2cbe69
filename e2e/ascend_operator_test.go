package e2e

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func TestOperatorPlacesAscendJobs(t *testing.T) {
	t.Parallel()
	f := startFleet(t, func(string) string { return "910b3:2" }, 1, 2)
	o := f.startOperator()
	ask := func(job *nomad.Job, script string, blocks ...*nomad.RequestedDevice) *nomad.Job {
		taskOf(job).SetConfig("args", []string{"-c", script + "; exec sleep 1000"}).Resources.Devices = blocks
		return job
	}

	// Only rack b has room for both members under one switch.
	o.submit(ask(gangOf("train", 2, "large-model-schema"), "echo $PRORATA_RANK $WORLD_SIZE", npuShares("910B3", 4), npuShares("910B3", 4)))
	f.awaitLines("train", "b0: 0 2", "b1: 1 2")
	for _, name := range []string{"b0", "b1"} {
		h := host{f.clients[name].Host, t}
		for _, d := range h.status().Devices {
			equal(t, "the free shares of "+d.Label()+" on "+name, d.FreeShares, 0)
		}
		equal(t, "the vNPUs on "+name, h.countVNPUs(), 0)
	}

	// Admission rounds up a count that fits no template, and memory by what a template really holds.
	const show = "echo template=$ASCEND_VNPU_SPECS"
	bySize := ask(sleeper("by-size", 1), show, npuShares("910B3", 1))
	taskOf(bySize).Meta = map[string]string{"prorata_memory": "16GiB"}
	o.submit(ask(sleeper("misfit", 1), show, npuShares("910B3", 3)), bySize)
	f.awaitLines("misfit", "a0: template=")
	f.awaitLines("by-size", "a0: template=vir10_3c_32g")
}
