package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func npuShares(model string, count uint64) *nomad.RequestedDevice {
	return &nomad.RequestedDevice{
		Name: "huawei/share", Count: &count, Constraints: []*nomad.Constraint{nomad.NewConstraint("${device.attr.model}", "=", model)},
	}
}

func (c *cluster) awaitOutput(job, want string) {
	c.t.Helper()
	eventually(c.t, func() error {
		output, err := testbed.Output(c.nomad, job, "stdout")
		if err == nil && !strings.Contains(output, want) {
			stderr, _ := testbed.Output(c.nomad, job, "stderr")
			err = fmt.Errorf("job %s has printed %q and %q, want %q", job, output, stderr, want)
		}
		return err
	})
}

// fill runs as many smallest slices as a model takes, and shows that one more waits for its turn.
func (c *cluster) fill(model string, count int) {
	c.t.Helper()
	sleeper := func(name string) *nomad.Job {
		return testbed.Job(name, "raw_exec", []string{"/bin/sleep", "600"}, npuShares(model, 1))
	}
	first, last := sleeper(model), sleeper(model+"-late")
	first.TaskGroups[0].Count = &count
	c.submit(first)
	c.awaitVNPUCount(count)
	c.submit(last)
	eventually(c.t, func() error {
		summary, _, err := c.nomad.Jobs().Summary(*last.ID, nil)
		if err == nil && summary.Summary["group"].Queued != 1 {
			err = fmt.Errorf("the last job is %+v, want it queued", summary.Summary)
		}
		return err
	})
	c.awaitVNPUCount(count)

	c.stopJob(model)
	c.awaitJobs(*last.ID)
	c.stopJob(*last.ID)
	c.awaitVNPUCount(0)
}

func TestNomadServesAscendBesideNVIDIA(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "310p3,910b3,h100").following().up()
	c.fill("310P3", 7)
	c.fill("910B3", 4)

	example, err := os.ReadFile("../examples/nomad/vnpu.nomad.hcl")
	check(t, err)
	job, err := c.nomad.Jobs().ParseHCL(string(example), true)
	check(t, err)
	c.submit(job)
	c.awaitOutput("vnpu", "MEMORY\n1     0     107    vir02            5381 MiB\n")

	whole := testbed.Job("whole", "exec", []string{"/bin/sh", "-c", `echo "$ASCEND_VISIBLE_DEVICES,$ASCEND_VNPU_SPECS,$LD_PRELOAD,$ASCEND_RT_VISIBLE_DEVICES" /dev/davinci*`}, npuShares("910B3", 4))
	taskOf(whole).Env = map[string]string{"ASCEND_VISIBLE_DEVICES": "0-7", "ASCEND_VNPU_SPECS": "vir04", "ASCEND_RT_VISIBLE_DEVICES": "0"}
	both := c.job("both", "raw_exec", "devices info", npuShares("310P3", 1), testbed.Shares(25))
	c.submit(whole, both, testbed.Job("misfit", "raw_exec", []string{"/bin/sleep", "600"}, npuShares("310P3", 3)))
	c.awaitOutput("whole", "1,,,0 /dev/davinci1 /dev/davinci_manager\n")
	steps := c.steps("both", 2)
	equal(t, "the GPUs of a task that also has an NPU", steps[0].Number("count"), 1)
	equal(t, "their memory", steps[1].Number("total"), 25*h100Share)
	contains(t, testbed.Events(c.awaitStatus("misfit", nomad.AllocClientStatusFailed)), "3 share(s) fit no template of a 310P3; the counts that do are 1 (vir01")

	// A local request gets a GPU unless it says otherwise, and Nomad is told of the owner's vNPU.
	c.awaitGrants(0)
	gpu := c.reserve(api.Request{MemoryBytes: GiB})
	contains(t, gpu.Grant.Devices[0].UUID, "GPU-")
	c.release(gpu)
	c.awaitVNPUs("")
	c.byHand("vir04")
	node := c.awaitShares(3+4+100, "in use outside Nomad")
	for _, group := range node.NodeResources.Devices {
		if group.Name == c.npu().UUID {
			equal(t, "the counts", group.Attributes["share_counts"].String()+" "+group.Attributes["share_counts_memory"].String(), "1,2,4,7 2690,5381,10763,21527")
		}
	}
}

func TestNomadPoolGivesLinkedAscendChips(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "910a/0+1+2+4+5+6+7").following()
	c.Config = "deviceSharing: [{modelName: 910A, layout: pooled, metagpusPerGpu: 14}]"
	c.up()
	job := func(name string, count uint64) *nomad.Job {
		return testbed.Job(name, "exec", []string{"/bin/sh", "-c", `echo "$ASCEND_VISIBLE_DEVICES" /dev/davinci[0-9]*; exec sleep 600`}, npuShares("910A", count))
	}
	c.submit(job("ring", 4*14))
	c.awaitOutput("ring", "4,5,6,7 /dev/davinci4 /dev/davinci5 /dev/davinci6 /dev/davinci7\n")
	c.submit(job("three", 3*14))
	contains(t, testbed.Events(c.awaitStatus("three", nomad.AllocClientStatusFailed)), "the numbers that can are 1, 2, 4, 8")
	c.submit(job("slice", 2))
	c.awaitOutput("slice", "115 /dev/davinci115\n")
}
