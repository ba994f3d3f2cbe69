package nomad

import (
	"fmt"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/manual"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// codeOf returns the first block in a language from a section of a task page.
func codeOf(t *testing.T, name, section, language string) string {
	t.Helper()
	page, err := manual.Read("../../docs/tasks/" + name)
	must.NoError(t, err)
	blocks := page.Code(section, language)
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block under %q", name, language, section)
	}
	return blocks[0]
}

func TestTheManualsGiBJobGetsTheSameMemoryOnEveryModel(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1,a10:1").Following().Up()
	must.Succeed(t, c.Reload("%s", codeOf(t, "size-in-gib.md", "1. Offer 1 GiB shares", "yaml")))
	c.AwaitAllShares()

	for _, gpu := range c.Status().Devices {
		job, err := c.Nomad.Jobs().ParseHCL(codeOf(t, "size-in-gib.md", "2. Request GiB", "hcl"), false)
		must.NoError(t, err)
		job.ID = new("on-" + gpu.UUID)
		nomadrig.TaskOf(job).Resources.Devices[0].Name += "/" + gpu.UUID
		c.Submit(job)
		c.AwaitOutput(*job.ID, gpu.UUID+", 12288, ")
	}
}

func TestPreemptionEvictsOnlyWhatMakesRoomOnOneGPU(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:2").Following().Up()
	enable := strings.Fields(codeOf(t, "preemption.md", "Steps", "sh"))
	must.Succeed(t, c.Agent.Command(enable[1:]...))

	var names []string
	for i := range 4 {
		names = append(names, fmt.Sprint("low-", i))
		c.Submit(c.Job(names[i], "raw_exec", "take=90% wait", nomadrig.OnGPU(i/2, 50)))
	}
	c.AwaitJobs(names...)

	urgent := c.Job("urgent", "raw_exec", "take=95% wait", testbed.Shares(100))
	urgent.Priority = new(60)
	c.Submit(urgent)
	must.Equal(t, "the result of taking the GPU's memory", c.Steps("urgent", 1)[0].Number("result"), 0)

	evicted := ""
	for _, name := range names {
		allocation, err := testbed.Allocation(c.Nomad, name)
		must.NoError(t, err)
		if allocation.DesiredStatus == nomad.AllocDesiredStatusEvict {
			evicted += name + " "
		}
	}
	if evicted != "low-0 low-1 " && evicted != "low-2 low-3 " {
		t.Errorf("Nomad evicted %q, want the two jobs of one GPU", evicted)
	}
}
