package nomad

import (
	"fmt"
	"os"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// fillWithJobs runs as many smallest slices as a model takes, and shows that one more is blocked.
func fillWithJobs(c *nomadrig.Cluster, model string, count int) {
	c.T.Helper()
	sleeper := func(name string) *nomad.Job {
		return testbed.Job(name, "raw_exec", []string{"/bin/sleep", "600"}, nomadrig.NPUShares(model, 1))
	}
	first, last := sleeper(model), sleeper(model+"-late")
	first.TaskGroups[0].Count = &count
	c.Submit(first)
	c.AwaitVNPUCount(count)
	c.Submit(last)
	must.Eventually(c.T, func() error {
		summary, _, err := c.Nomad.Jobs().Summary(*last.ID, nil)
		if err == nil && summary.Summary["group"].Queued != 1 {
			err = fmt.Errorf("the last job is %+v, want it queued", summary.Summary)
		}
		return err
	})
	c.AwaitVNPUCount(count)

	c.StopJob(model)
	c.AwaitJobs(*last.ID)
	c.StopJob(*last.ID)
	c.AwaitVNPUCount(0)
}

func TestNomadServesAscendBesideNVIDIA(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "310p3,910b3,h100").Following().Up()
	fillWithJobs(c, "310P3", 7)
	fillWithJobs(c, "910B3", 4)

	example, err := os.ReadFile("../../examples/nomad/vnpu.nomad.hcl")
	must.NoError(t, err)
	job, err := c.Nomad.Jobs().ParseHCL(string(example), true)
	must.NoError(t, err)
	c.Submit(job)
	c.AwaitOutput("vnpu", "MEMORY\n1     0     107    vir02            5381 MiB\n")

	whole := testbed.Job("whole", "exec", []string{
		"/bin/sh", "-c",
		`echo "$ASCEND_VISIBLE_DEVICES,$ASCEND_VNPU_SPECS,$LD_PRELOAD,$ASCEND_RT_VISIBLE_DEVICES" /dev/davinci*`,
	}, nomadrig.NPUShares("910B3", 4))
	nomadrig.TaskOf(whole).Env = map[string]string{
		"ASCEND_VISIBLE_DEVICES": "0-7", "ASCEND_VNPU_SPECS": "vir04", "ASCEND_RT_VISIBLE_DEVICES": "0",
	}
	both := c.Job("both", "raw_exec", "devices info", nomadrig.NPUShares("310P3", 1), testbed.Shares(25))
	c.Submit(whole, both, testbed.Job("odd-count", "raw_exec", []string{"/bin/sleep", "600"},
		nomadrig.NPUShares("310P3", 3)))
	c.AwaitOutput("whole", "1,,,0 /dev/davinci1 /dev/davinci_manager\n")
	steps := c.Steps("both", 2)
	must.Equal(t, "the GPUs of a task that also has an NPU", steps[0].Number("count"), 1)
	must.Equal(t, "their memory", steps[1].Number("total"), 25*rig.H100Share)
	must.Contain(t, testbed.Events(c.AwaitStatus("odd-count", nomad.AllocClientStatusFailed)),
		"3 share(s) match no vNPU template of a 310P3", "counts: 1 (vir01")

	// A local request gets a GPU unless it says otherwise, and Nomad is told of the owner's vNPU.
	c.AwaitGrants(0)
	gpu := c.Reserve(api.Request{MemoryBytes: rig.GiB})
	must.Contain(t, gpu.Grant.Devices[0].UUID, "GPU-")
	c.Release(gpu)
	c.AwaitVNPUs("")
	c.CreateVNPU("vir04")
	node := c.AwaitShares(3+4+100, "in use outside Nomad")
	for _, group := range node.NodeResources.Devices {
		if group.Name == c.NPU().UUID {
			must.Equal(t, "the counts", group.Attributes["share_counts"].String()+" "+
				group.Attributes["share_counts_memory"].String(), "1,2,4,7 2690,5381,10763,21527")
		}
	}
}

func TestNomadPoolGivesLinkedAscendChips(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "910a/0+1+2+4+5+6+7").Following()
	c.Config = "deviceSharing: [{modelName: 910A, layout: pooled, metagpusPerGpu: 14}]"
	c.Up()
	job := func(name string, count uint64) *nomad.Job {
		return testbed.Job(name, "exec", []string{
			"/bin/sh", "-c", `echo "$ASCEND_VISIBLE_DEVICES" /dev/davinci[0-9]*; exec sleep 600`,
		}, nomadrig.NPUShares("910A", count))
	}
	c.Submit(job("ring", 4*14))
	c.AwaitOutput("ring", "4,5,6,7 /dev/davinci4 /dev/davinci5 /dev/davinci6 /dev/davinci7\n")
	c.Submit(job("three", 3*14))
	must.Contain(t, testbed.Events(c.AwaitStatus("three", nomad.AllocClientStatusFailed)),
		"counts: 1, 2, 4, 8")
	c.Submit(job("slice", 2))
	c.AwaitOutput("slice", "115 /dev/davinci115\n")
}
