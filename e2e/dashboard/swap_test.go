package dashboard

import (
	"math"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/browser"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestWhatUsersSeeOfAHostThatSwaps(t *testing.T) {
	t.Parallel()
	f := operatorrig.StartFleet(t, func(string) string { return "h100:1" + rig.SmallGPUs }, 1)
	node := rig.Host{Host: f.Clients["a0"].Host, T: t}
	must.Contain(t, must.Succeed(t, node.Reload("%s", rig.SwapConfig)), "20 share(s) and 200 swappable share(s)")
	operator := f.StartOperator().URLs["API"]
	// output gives what a command prints, with single spaces between its words.
	output := func(args ...string) func() string {
		return func() string {
			cmd := node.Prorata(args...)
			cmd.Env = append(cmd.Env, "NOMAD_ADDR="+operator, "NOMAD_TOKEN="+f.Server.Token)
			return strings.Join(strings.Fields(must.Succeed(t, cmd)), " ")
		}
	}

	// Each tenant has 192 MiB of data, and only one fits in the swap region of 320 MiB.
	script := "sleep 1000 | " + strings.Join(node.NotebookCommand("mib=192"), " ")
	job := testbed.Job("idle", "raw_exec", []string{"/bin/sh", "-c", script}, testbed.Swappable(60))
	_, _, err := f.Admin.Jobs().Register(job, nil)
	must.NoError(t, err)
	b := browser.Start(t)
	b.Open(operator + "/prorata/")
	signIn(b, f.Server.Token)
	idle := node.AwaitGrants(1)[0].ID
	idleOutput := func() string { out, _ := testbed.Output(f.Admin, "idle", "stdout"); return out }
	must.AwaitText(t, idleOutput, "load result=0")
	must.Contain(t, output("swap", "out", idle)(), "Swapped out 192 MiB of grant "+idle, "10 MiB is unswappable")

	local := node.Notebook(rig.Swappable(240), "mib=192")
	must.Contain(t, output("swap", "out", local.ID)(), "Swapped out 192 MiB")
	must.Contain(t, output("swap", "in", local.ID)(), "Swapped in 192 MiB")
	must.Contain(t, output("swap", "in", local.ID)(), "has nothing swapped out")
	must.Contain(t, output("swap", "out", "--json", idle)(), `"id": "`+idle, `"state": "swapped-out"`)
	must.Contain(t, output("swap", "in", "--json", local.ID)(), `"id": "`+local.ID, `"swapped_bytes": 0`)
	must.Contain(t, output("__complete", "swap", "in", "")(), idle, local.ID)

	const region, swappedOut = "320 MiB 480 MiB 212 MiB 192 MiB", "swapped-out 10 MiB 192 MiB 0 "
	must.Contain(t, output("status")(), region, swappedOut, "384 MiB of 2 GiB in use")
	must.AwaitText(t, output("status", "--cluster"), region, swappedOut, "384 MiB of 2 GiB in use", "60 swappable")
	for _, top := range []func() string{output("top"), output("top", "--cluster")} {
		must.Contain(t, top(), "20 of 20 shares free", "212 MiB of 320 MiB resident, 480 MiB granted", swappedOut)
	}
	must.AwaitText(t, output("explain", "--cluster", "idle"), "60 swappable share(s), charged as 24", "1 swap-out(s)")
	must.Contain(t, output("doctor", "--config", node.Dir+"/config.yaml")(), "Swapping is experimental",
		"supports CUDA 12.5", "reserves 0 B of memory, which is less than the 2 GiB of swapMemory")

	b.AwaitText("#totals", "GPUs 1", "Active tenants 2")
	b.AwaitText("#swap", "Resident 212 MiB of 320 MiB", "Swapped out 192 MiB")
	b.AwaitText(row("default/idle"), "Swapped out", "10 MiB resident 192 MiB swapped out")
	b.Screenshot("swapping")

	local.Finish()
	must.NoError(t, node.Client().Release(t.Context(), local.ID))
	must.Contain(t, output("explain", local.ID)(), "Ended", "1 swap-out(s) and 1 swap-in(s)")
	total := node.Chargeback().Total
	must.Equal(t, "the percentage of the swappable share-hours that is charged",
		math.Round(100*total.ShareHours/total.SwappableShareHours), 40)
}
