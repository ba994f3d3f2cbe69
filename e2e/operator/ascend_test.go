package operator

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestOperatorPlacesAscendJobs(t *testing.T) {
	t.Parallel()
	f := operatorrig.StartFleet(t, func(string) string { return "910b3:2" }, 1, 2)
	o := f.StartOperator()
	ask := func(job *nomad.Job, script string, blocks ...*nomad.RequestedDevice) *nomad.Job {
		nomadrig.TaskOf(job).SetConfig("args", []string{"-c", script + "; exec sleep 1000"}).Resources.Devices = blocks
		return job
	}

	// Only rack b has room for both members under one switch.
	o.Submit(ask(operatorrig.GangOf("train", 2, "large-model-schema"), "echo $PRORATA_RANK $WORLD_SIZE",
		nomadrig.NPUShares("910B3", 4), nomadrig.NPUShares("910B3", 4)))
	f.AwaitLines("train", "b0: 0 2", "b1: 1 2")
	for _, name := range []string{"b0", "b1"} {
		h := rig.Host{Host: f.Clients[name].Host, T: t}
		for _, d := range h.Status().Devices {
			must.Equal(t, "the free shares of "+d.Label()+" on "+name, d.FreeShares, 0)
		}
		must.Equal(t, "the vNPUs on "+name, h.CountVNPUs(), 0)
	}

	// Admission rounds up a count that fits no template, and memory by what a template really holds.
	const show = "echo template=$ASCEND_VNPU_SPECS"
	bySize := ask(operatorrig.Sleeper("by-size", 1), show, nomadrig.NPUShares("910B3", 1))
	nomadrig.TaskOf(bySize).Meta = map[string]string{"prorata_memory": "16GiB"}
	o.Submit(ask(operatorrig.Sleeper("odd-count", 1), show, nomadrig.NPUShares("910B3", 3)), bySize)
	f.AwaitLines("odd-count", "a0: template=")
	f.AwaitLines("by-size", "a0: template=vir10_3c_32g")
}
