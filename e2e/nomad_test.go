package e2e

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
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestNomadJobsShareACard(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").following().up()
	c.submit(
		c.job("isolated", "exec", "info take=15GiB take=5GiB work wait", testbed.Shares(25)),
		c.job("raw", "raw_exec", "info take=15GiB take=5GiB work wait", testbed.Shares(25)),
		c.job("half", "raw_exec", "info take=38GiB wait", testbed.Shares(50)),
	)
	for _, job := range []string{"isolated", "raw"} {
		steps := c.steps(job, 5)
		equal(t, job, results(steps), "0 0 2 0 0")
		equal(t, job+"'s total", steps[0].Number("total"), 25*h100Share)
	}
	equal(t, "half", results(c.steps("half", 3)), "0 0 0")
	equal(t, "the simulator's count", c.held(), 68*GiB+3*contextBytes)
	c.awaitJobs("half", "isolated", "raw")

	// The card is full, so a fourth job waits for one of them.
	c.submit(c.job("late", "raw_exec", "info wait", testbed.Shares(30)))
	c.stopJob("half")
	equal(t, "late's total", c.steps("late", 2)[0].Number("total"), 30*h100Share)
	c.awaitJobs("isolated", "late", "raw")

	for args, wanted := range map[string][]string{
		"alloc status -stats " + c.awaitStatus("isolated", "running").ID: {
			`Memory used += 15760 / 20269 MiB`, `Allocations refused += 1`, `Shares += 25`, `Compute request += 25 %`,
		},
		"node status -self -stats -verbose": {
			`\[device\]`, `Memory used += 31920 / 81079 MiB`, `Shares granted += 80 / 100`, `Temperature += 35 C`,
			`model += NVIDIA H100 80GB HBM3`, `memory += 81079 ?MiB`, `share_memory += 810 ?MiB`, `tflops += 989`, `driver_version += 580`,
		},
	} {
		eventually(t, func() (err error) {
			output := succeed(t, c.agent.Command(strings.Fields(args)...))
			for _, want := range wanted {
				if !regexp.MustCompile(want).MatchString(output) {
					err = fmt.Errorf("`nomad %s` lacks %q:\n%s", args, want, output)
				}
			}
			return err
		})
	}

	// These grants end with no new Reserve to say so.
	c.stopJob("isolated")
	c.submit(c.job("brief", "raw_exec", "info", testbed.Shares(5)))
	c.awaitStatus("brief", nomad.AllocClientStatusComplete)
	c.awaitJobs("late", "raw")
	equal(t, "warnings", len(c.status().Warnings), 0)
}

func TestOldNomadRunsAJob(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.agent.Nomad = needTool(t, "old-nomad", "nomad=1.7.7") + "/bin/nomad"
	contains(t, succeed(t, exec.Command(c.agent.Nomad, "version")), "v1.7.7")
	c.following().up()
	c.submit(c.job("old", "exec", "info take=19GiB take=1GiB", testbed.Shares(25)))
	steps := c.steps("old", 3)
	equal(t, "results", results(steps), "0 0 2")
	equal(t, "total", steps[0].Number("total"), 25*h100Share)
	c.awaitGrants(0)
}

func TestNomadTasksSeeOnlyTheirOwnDevices(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:3,a100/3g+1g:1").following().up()
	devices := c.status().Devices
	for _, driver := range []string{"exec", "raw_exec"} {
		c.submit(
			c.job("same-"+driver, driver, "devices info take=11GiB take=1GiB", onCard(1, 10), onCard(1, 5)),
			c.job("apart-"+driver, driver, "devices info use=1 info nvml=1", onCard(2, 20), onCard(0, 10)),
			c.job("mig-"+driver, driver, "devices info", &nomad.RequestedDevice{Name: "nvidia/share/" + devices[3].UUID, Count: new(uint64(50))}),
		)
		same := c.steps("same-"+driver, 4)
		equal(t, "two blocks on one card", same[0]["uuids"], bare(devices[1].UUID))
		equal(t, "their total", same[1].Number("total"), 15*h100Share)
		equal(t, "their results", results(same), "0 0 0 2")

		apart := c.steps("apart-"+driver, 5)
		equal(t, "two blocks on two cards", apart[0]["uuids"], bare(devices[0].UUID, devices[2].UUID))
		equal(t, "the first's total", apart[1].Number("total"), 10*h100Share)
		equal(t, "the second's total", apart[3].Number("total"), 20*h100Share)
		equal(t, "NVML's count", apart[4].Number("count"), 2)

		mig := c.steps("mig-"+driver, 2)
		equal(t, "a MIG instance", mig[0]["uuids"], bare(devices[3].UUID))
		equal(t, "its total", mig[1].Number("total"), 50*int64(devices[3].ShareBytes))
	}

	// The simulator's nodes have no driver: opening one that is allowed gives "No such device".
	c.submit(testbed.Job("nodes", "exec", []string{"/bin/sh", "-c",
		`echo /dev/nvidia* /dev/.prorata/*; true </dev/nvidia2; for f in /dev/.prorata/*/limits; do true >>$f; done; echo done result=0`,
	}, onCard(2, 10)))
	c.steps("nodes", 1)
	stdout, err := testbed.Output(c.nomad, "nodes", "stdout")
	check(t, err)
	if !regexp.MustCompile(`^/dev/nvidia-uvm /dev/nvidia2 /dev/nvidiactl /dev/.prorata/\w+\n`).MatchString(stdout) {
		t.Fatalf("the task has: %s", stdout)
	}
	eventually(t, func() error {
		stderr, err := testbed.Output(c.nomad, "nodes", "stderr")
		if !strings.Contains(stderr, "No such device") || !strings.Contains(stderr, "Read-only") {
			err = errors.Join(err, fmt.Errorf("the task complained: %s", stderr))
		}
		return err
	})
}

func TestNomadTemplatesCannotLiftTheLimit(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:2").following().up()
	large := c.reserve(api.Request{Shares: 100}) // the first card, whole
	c.awaitShares(100, "in use outside Nomad")
	card := c.status().Devices[1].UUID

	for name, test := range map[string]struct {
		driver, template string
		total            int64 // or -1 for no GPU
	}{
		"exec-no-stub":     {"exec", "LD_PRELOAD=\nCUDA_VISIBLE_DEVICES=0,1", 10 * h100Share},
		"exec-other-grant": {"exec", "PRORATA_GRANT_x=" + large.Edits.Env["PRORATA_GRANT_"+large.Grant.ID], 10 * h100Share},
		"raw-no-stub":      {"raw_exec", "LD_PRELOAD=", -1},
		"raw-all-cards":    {"raw_exec", "CUDA_VISIBLE_DEVICES=0,1", 10 * h100Share},
		"raw-own-preload":  {"raw_exec", `LD_PRELOAD={{ env "LD_PRELOAD" }}:libm.so.6`, 10 * h100Share},
	} {
		job := c.job(name, test.driver, "info devices", testbed.Shares(10))
		taskOf(job).Templates = []*nomad.Template{{EmbeddedTmpl: &test.template, DestPath: new("local/env"), Envvars: new(true)}}
		c.submit(job)
		steps := c.steps(name, 2)
		equal(t, name+"'s total", steps[0].Number("total"), test.total)
		if test.total < 0 {
			equal(t, name+"'s results", results(steps), "100 100")
		} else {
			equal(t, name+"'s devices", steps[1]["uuids"], bare(card))
		}
	}
}

func TestNomadWithoutAPIAccessReleasesByReusingIDs(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").up()
	c.submit(c.job("first", "raw_exec", "info", testbed.Shares(100)))
	c.awaitStatus("first", nomad.AllocClientStatusComplete)
	first := c.awaitGrants(1)[0]
	contains(t, succeed(t, c.Prorata("status")), "not following Nomad", "stays held")

	c.submit(c.job("second", "raw_exec", "info take=7GiB", testbed.Shares(10)))
	equal(t, "results", results(c.steps("second", 2)), "0 0")
	second := c.awaitGrants(1)[0]
	if second.ID == first.ID {
		t.Fatal("the first grant is still there")
	}
	succeed(t, c.Prorata("release", second.ID))
	c.awaitGrants(0)
}

func TestNomadIsToldOfOutsideTenantsAndSickCards(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").following().up()
	local := c.runProbe("--memory", "50GiB")
	local.do("info")
	before := c.awaitShares(36, "in use outside Nomad")

	// Nomad's own tasks change nothing about the node, so they cause no evaluations.
	c.submit(c.job("fits", "raw_exec", "info", testbed.Shares(36)))
	c.awaitStatus("fits", nomad.AllocClientStatusComplete)
	c.awaitGrants(1)
	after := c.awaitShares(36, "in use outside Nomad")
	if !reflect.DeepEqual(before.NodeResources.Devices, after.NodeResources.Devices) {
		t.Fatal("a job changed the node's devices")
	}

	c.submit(c.job("waits", "raw_exec", "info wait", testbed.Shares(37)))
	eventually(t, func() error {
		evaluations, _, err := c.nomad.Jobs().Evaluations("waits", nil)
		if !slices.ContainsFunc(evaluations, func(e *nomad.Evaluation) bool { return e.Status == nomad.EvalStatusBlocked }) {
			return errors.Join(err, errors.New("the job is not blocked"))
		}
		return nil
	})
	local.finish()
	equal(t, "total", c.steps("waits", 2)[0].Number("total"), 37*h100Share)

	check(t, c.simulator().RaiseXID("0", 79))
	node := c.awaitShares(0, "critical XID 79")
	equal(t, "the attribute", *node.NodeResources.Devices[0].Attributes["healthy"].BoolVal, false)
}

func TestExampleJobsRun(t *testing.T) {
	t.Parallel()
	runExample := func(c *cluster, name, steps string) []testbed.Step {
		command, err := json.Marshal(append([]string{c.Tree.Probe()}, strings.Fields(steps)...))
		check(t, err)
		succeed(t, c.agent.Command("job", "run", "-detach", "-var", "command="+string(command), "../examples/nomad/"+name+".nomad.hcl"))
		c.awaitStatus(name, nomad.AllocClientStatusComplete)
		return c.steps(name, len(strings.Fields(steps)))
	}
	read := func(path string) string {
		text, err := os.ReadFile("../examples/" + path)
		check(t, err)
		return string(text)
	}

	c := newCluster(t, "h100:2")
	c.agent.Plugin = read("nomad/plugin.hcl")
	c.up()
	equal(t, "two-cards", runExample(c, "two-cards", "devices")[0].Number("count"), 2)
	succeed(t, c.agent.Command("job", "run", "-detach", "../examples/nomad/quarter.nomad.hcl"))
	c.awaitStatus("quarter", nomad.AllocClientStatusComplete)
	contains(t, succeed(t, c.agent.Command("alloc", "logs", "-job", "quarter")), ", 20269, ")

	fleet := newCluster(t, "t4:1,h100:1,l40s:1")
	fleet.Config = read("config/mixed-fleet.yaml")
	steps := runExample(fleet.up(), "by-memory", "info devices")
	equal(t, "by-memory's total", steps[0].Number("total"), 12*GiB)
	equal(t, "by-memory's card", steps[1]["uuids"], bare(fleet.status().Devices[2].UUID))
}
