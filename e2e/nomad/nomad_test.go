package nomad

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestNomadJobsShareAGPU(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following().Up()
	c.Submit(
		c.Job("isolated", "exec", "info take=15GiB take=5GiB work wait", testbed.Shares(25)),
		c.Job("raw", "raw_exec", "info take=15GiB take=5GiB work wait", testbed.Shares(25)),
		c.Job("half", "raw_exec", "info take=38GiB wait", testbed.Shares(50)),
	)
	for _, job := range []string{"isolated", "raw"} {
		steps := c.Steps(job, 5)
		must.Equal(t, job, rig.Results(steps), "0 0 2 0 0")
		must.Equal(t, job+"'s total", steps[0].Number("total"), 25*rig.H100Share)
	}
	must.Equal(t, "half", rig.Results(c.Steps("half", 3)), "0 0 0")
	must.Equal(t, "the simulator's count", c.Held(), 68*rig.GiB+3*rig.ContextBytes)
	c.AwaitJobs("half", "isolated", "raw")

	// The GPU is full, so a fourth job waits for one of them.
	c.Submit(c.Job("late", "raw_exec", "info wait", testbed.Shares(30)))
	c.StopJob("half")
	must.Equal(t, "late's total", c.Steps("late", 2)[0].Number("total"), 30*rig.H100Share)
	c.AwaitJobs("isolated", "late", "raw")

	for args, wanted := range map[string][]string{
		"alloc status -stats " + c.AwaitStatus("isolated", "running").ID: {
			`Memory used += 15760 / 20269 MiB`, `Allocations refused += 1`, `Shares += 25`, `Compute request += 25 %`,
		},
		"node status -self -stats -verbose": {
			`\[device\]`, `Memory used += 31920 / 81079 MiB`, `Shares granted += 80 / 100`, `Temperature += 35 C`,
			`model += NVIDIA H100 80GB HBM3`, `memory += 81079 ?MiB`, `share_memory += 810 ?MiB`, `tflops += 989`,
			`driver_version += 580`,
		},
	} {
		must.Eventually(t, func() (err error) {
			output := must.Succeed(t, c.Agent.Command(strings.Fields(args)...))
			for _, want := range wanted {
				if !regexp.MustCompile(want).MatchString(output) {
					err = fmt.Errorf("`nomad %s` lacks %q:\n%s", args, want, output)
				}
			}
			return err
		})
	}

	// These grants end with no new Reserve to say so.
	c.StopJob("isolated")
	c.Submit(c.Job("brief", "raw_exec", "info", testbed.Shares(5)))
	c.AwaitStatus("brief", nomad.AllocClientStatusComplete)
	c.AwaitJobs("late", "raw")
	must.Equal(t, "warnings", len(c.Status().Warnings), 0)
}

func TestOldNomadRunsAJob(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.Agent.Nomad = need.Tool(t, "old-nomad", "nomad=1.7.7") + "/bin/nomad"
	must.Contain(t, must.Succeed(t, exec.Command(c.Agent.Nomad, "version")), "v1.7.7")
	c.Following().Up()
	c.Submit(c.Job("old", "exec", "info take=19GiB take=1GiB", testbed.Shares(25)))
	steps := c.Steps("old", 3)
	must.Equal(t, "results", rig.Results(steps), "0 0 2")
	must.Equal(t, "total", steps[0].Number("total"), 25*rig.H100Share)
	c.AwaitGrants(0)
}

func TestNomadTasksSeeOnlyTheirOwnDevices(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:3,a100/3g+1g:1").Following().Up()
	devices := c.Status().Devices
	for _, driver := range []string{"exec", "raw_exec"} {
		c.Submit(
			c.Job("same-"+driver, driver, "devices info take=11GiB take=1GiB", nomadrig.OnGPU(1, 10),
				nomadrig.OnGPU(1, 5)),
			c.Job("apart-"+driver, driver, "devices info use=1 info nvml=1", nomadrig.OnGPU(2, 20),
				nomadrig.OnGPU(0, 10)),
			c.Job("mig-"+driver, driver, "devices info",
				&nomad.RequestedDevice{Name: "nvidia/share/" + devices[3].UUID, Count: new(uint64(50))}),
		)
		same := c.Steps("same-"+driver, 4)
		must.Equal(t, "two blocks on one GPU", same[0]["uuids"], rig.BareUUIDs(devices[1].UUID))
		must.Equal(t, "their total", same[1].Number("total"), 15*rig.H100Share)
		must.Equal(t, "their results", rig.Results(same), "0 0 0 2")

		apart := c.Steps("apart-"+driver, 5)
		must.Equal(t, "two blocks on two GPUs", apart[0]["uuids"], rig.BareUUIDs(devices[0].UUID, devices[2].UUID))
		must.Equal(t, "the first's total", apart[1].Number("total"), 10*rig.H100Share)
		must.Equal(t, "the second's total", apart[3].Number("total"), 20*rig.H100Share)
		must.Equal(t, "NVML's count", apart[4].Number("count"), 2)

		mig := c.Steps("mig-"+driver, 2)
		must.Equal(t, "a MIG instance", mig[0]["uuids"], rig.BareUUIDs(devices[3].UUID))
		must.Equal(t, "its total", mig[1].Number("total"), 50*int64(devices[3].ShareBytes))
	}

	// The simulator's nodes have no driver: opening one that is allowed gives "No such device".
	c.Submit(testbed.Job("nodes", "exec", []string{"/bin/sh", "-c",
		`echo /dev/nvidia* /dev/.prorata/*; true </dev/nvidia2; for f in /dev/.prorata/*/limits; do true >>$f; ` +
			`done; echo done result=0`,
	}, nomadrig.OnGPU(2, 10)))
	c.Steps("nodes", 1)
	stdout, err := testbed.Output(c.Nomad, "nodes", "stdout")
	must.NoError(t, err)
	if !regexp.MustCompile(`^/dev/nvidia-uvm /dev/nvidia2 /dev/nvidiactl /dev/.prorata/\w+\n`).MatchString(stdout) {
		t.Fatalf("the task has: %s", stdout)
	}
	must.Eventually(t, func() error {
		stderr, err := testbed.Output(c.Nomad, "nodes", "stderr")
		if !strings.Contains(stderr, "No such device") || !strings.Contains(stderr, "Read-only") {
			err = errors.Join(err, fmt.Errorf("the task complained: %s", stderr))
		}
		return err
	})
}

func TestNomadTemplatesCannotLiftTheLimit(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:2").Following().Up()
	large := c.Reserve(api.Request{Shares: 100}) // the first GPU, whole
	c.AwaitShares(100, "in use outside Nomad")
	gpu := c.Status().Devices[1].UUID

	for name, test := range map[string]struct {
		driver, template string
		total            int64 // or -1 for no GPU
	}{
		"exec-no-stub": {"exec", "LD_PRELOAD=\nCUDA_VISIBLE_DEVICES=0,1", 10 * rig.H100Share},
		"exec-other-grant": {
			"exec", "PRORATA_GRANT_x=" + large.Edits.Env["PRORATA_GRANT_"+large.Grant.ID], 10 * rig.H100Share,
		},
		"raw-no-stub":     {"raw_exec", "LD_PRELOAD=", -1},
		"raw-all-gpus":    {"raw_exec", "CUDA_VISIBLE_DEVICES=0,1", 10 * rig.H100Share},
		"raw-own-preload": {"raw_exec", `LD_PRELOAD={{ env "LD_PRELOAD" }}:libm.so.6`, 10 * rig.H100Share},
	} {
		job := c.Job(name, test.driver, "info devices", testbed.Shares(10))
		nomadrig.TaskOf(job).Templates = []*nomad.Template{
			{EmbeddedTmpl: &test.template, DestPath: new("local/env"), Envvars: new(true)},
		}
		c.Submit(job)
		steps := c.Steps(name, 2)
		must.Equal(t, name+"'s total", steps[0].Number("total"), test.total)
		if test.total < 0 {
			must.Equal(t, name+"'s results", rig.Results(steps), "100 100")
		} else {
			must.Equal(t, name+"'s devices", steps[1]["uuids"], rig.BareUUIDs(gpu))
		}
	}
}

func TestNomadWithoutAPIAccessReleasesByReusingIDs(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Up()
	c.Submit(c.Job("first", "raw_exec", "info", testbed.Shares(100)))
	c.AwaitStatus("first", nomad.AllocClientStatusComplete)
	first := c.AwaitGrants(1)[0]
	must.Contain(t, must.Succeed(t, c.Prorata("status")), "not watching Nomad's API", "grants stay active")

	c.Submit(c.Job("second", "raw_exec", "info take=7GiB", testbed.Shares(10)))
	must.Equal(t, "results", rig.Results(c.Steps("second", 2)), "0 0")
	second := c.AwaitGrants(1)[0]
	if second.ID == first.ID {
		t.Fatal("the first grant is still there")
	}
	must.Succeed(t, c.Prorata("release", second.ID))
	c.AwaitGrants(0)
}

func TestNomadIsToldOfOutsideTenantsAndUnhealthyGPUs(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following().Up()
	local := c.RunProbe("--memory", "50GiB")
	local.Do("info")
	before := c.AwaitShares(36, "in use outside Nomad")

	// Nomad's own tasks change nothing about the node, so they cause no evaluations.
	c.Submit(c.Job("fits", "raw_exec", "info", testbed.Shares(36)))
	c.AwaitStatus("fits", nomad.AllocClientStatusComplete)
	c.AwaitGrants(1)
	after := c.AwaitShares(36, "in use outside Nomad")
	if !reflect.DeepEqual(before.NodeResources.Devices, after.NodeResources.Devices) {
		t.Fatal("a job changed the node's devices")
	}

	c.Submit(c.Job("waits", "raw_exec", "info wait", testbed.Shares(37)))
	must.Eventually(t, func() error {
		evaluations, _, err := c.Nomad.Jobs().Evaluations("waits", nil)
		if !slices.ContainsFunc(evaluations, func(e *nomad.Evaluation) bool {
			return e.Status == nomad.EvalStatusBlocked
		}) {
			return errors.Join(err, errors.New("the job is not blocked"))
		}
		return nil
	})
	local.Finish()
	must.Equal(t, "total", c.Steps("waits", 2)[0].Number("total"), 37*rig.H100Share)

	must.NoError(t, c.Simulator().RaiseXID("0", 79))
	node := c.AwaitShares(0, "critical XID 79")
	must.Equal(t, "the attribute", *node.NodeResources.Devices[0].Attributes["healthy"].BoolVal, false)
}

// Nomad finds the command among the plugin's mounts, which must keep their paths however close two tasks start.
func TestExecTasksThatStartTogetherFindTheDriversCommands(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following().Up()
	job := c.Job("together", "exec", "", nomadrig.OnGPU(0, 10))
	nomadrig.TaskOf(job).Config = map[string]any{"command": "/usr/bin/nvidia-smi"}
	job.TaskGroups[0].Count = new(4)
	c.Submit(job)
	must.Eventually(t, func() error {
		summary, _, err := c.Nomad.Jobs().Summary("together", nil)
		must.NoError(t, err)
		group := summary.Summary[*job.TaskGroups[0].Name]
		must.Equal(t, "the failed allocations", group.Failed, 0)
		if group.Complete < 4 {
			return fmt.Errorf("the allocations are %+v", group)
		}
		return nil
	})
}

func TestExampleJobsRun(t *testing.T) {
	t.Parallel()
	runExample := func(c *nomadrig.Cluster, name, steps string) []testbed.Step {
		command, err := json.Marshal(append([]string{c.Tree.Probe()}, strings.Fields(steps)...))
		must.NoError(t, err)
		must.Succeed(t, c.Agent.Command("job", "run", "-detach", "-var", "command="+string(command),
			"../../examples/nomad/"+name+".nomad.hcl"))
		c.AwaitStatus(name, nomad.AllocClientStatusComplete)
		return c.Steps(name, len(strings.Fields(steps)))
	}
	read := func(path string) string {
		text, err := os.ReadFile("../../examples/" + path)
		must.NoError(t, err)
		return string(text)
	}

	c := nomadrig.NewCluster(t, "h100:2").Following()
	c.Agent.Plugin = read("nomad/plugin.hcl")
	c.Up()
	must.Equal(t, "two-gpus", runExample(c, "two-gpus", "devices")[0].Number("count"), 2)
	must.Succeed(t, c.Agent.Command("job", "run", "-detach", "../../examples/nomad/quarter.nomad.hcl"))
	c.AwaitStatus("quarter", nomad.AllocClientStatusComplete)
	must.Contain(t, must.Succeed(t, c.Agent.Command("alloc", "logs", "-job", "quarter")), ", 20269, ")

	fleet := nomadrig.NewCluster(t, "t4:1,h100:1,l40s:1")
	fleet.Config = read("config/mixed-fleet.yaml")
	steps := runExample(fleet.Up(), "by-memory", "info devices")
	must.Equal(t, "by-memory's total", steps[0].Number("total"), 12*rig.GiB)
	must.Equal(t, "by-memory's GPU", steps[1]["uuids"], rig.BareUUIDs(fleet.Status().Devices[2].UUID))
}
