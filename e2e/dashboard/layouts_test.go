package dashboard

import (
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/browser"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const pooledAndWhole = `gpuInfoConfig: %s
deviceSharing:
  - modelName: ["NVIDIA H100 80GB HBM3"]
    sharesPerGpu: 100
    layout: pooled
  - layout: whole
`

func TestTheClusterShowsEachGPUOfAPoolAndWholeGPUs(t *testing.T) {
	t.Parallel()
	f := operatorrig.StartFleet(t, func(string) string { return "h100:2,t4:1" }, 1)
	node := rig.Host{Host: f.Clients["a0"].Host, T: t}
	must.Succeed(t, node.Reload(pooledAndWhole, node.WriteFile("prices.yaml", must.ReadFile(t, catalog))))
	node.Reserve(api.Request{Shares: 90, Selector: api.Selector{Use: []string{"0"}}})
	b := browser.Start(t)
	b.Open(f.StartOperator().URLs["API"] + "/prorata/")
	signIn(b, f.Server.Token)
	b.AwaitText("#totals", "GPUs 3 all healthy", "Free shares 111 of 201")
	for name, block := range map[string]*nomad.RequestedDevice{
		"pooled": testbed.Shares(40), "whole": {Name: "nvidia/gpu", Count: new(uint64(1))},
	} {
		_, _, err := f.Admin.Jobs().Register(testbed.Job(name, "raw_exec", []string{"/bin/sleep", "1000"}, block), nil)
		must.NoError(t, err)
	}
	b.AwaitText(row("default/pooled"), "GPU 1 a0")
	b.AwaitText(row("default/whole"), "GPU 2 a0")
	b.AwaitText("#totals", "Active tenants 3 1 not listed by name", "Free shares 70 of 201", "Free memory 55.4 GiB",
		"Cost per hour 1.00 of 1 active tenant unknown for 2 tenants") // the T4 has no price
	b.Fill("search", "h100")
	b.AwaitValue(listedNames, "default/pooled, (outside Nomad)")
	b.Fill("search", node.Status().Devices[2].UUID[:10])
	b.AwaitValue(listedNames, "default/whole")
	b.Click(row("default/whole") + " a")
	b.AwaitText("#events", "Out-of-memory errors are not counted on a whole GPU")
	checkAbsent(t, b.Text("#events"), "0 out-of-memory")
	b.Screenshot("layouts-whole")
	b.Click("#back")
	b.Fill("search", "default")

	must.Succeed(t, node.Prorata("sim", "fault", string(node.Simulator()), "1", "lost"))
	must.Succeed(t, node.Prorata("sim", "fault", string(node.Simulator()), "2", "lost"))
	b.AwaitText("#totals", "2 unhealthy", "Free shares 10 of 201", "Free memory 7.9 GiB")
	b.AwaitText("#attention", "a0 GPU 1 is unhealthy", "a0 GPU 2 is unhealthy", "2 tenants on an unhealthy GPU")
	b.AwaitText(".gpu:first-child", "a0 GPU 1")
	b.Screenshot("layouts")

	must.NoError(t, syscall.Kill(f.Server.PID(), syscall.SIGSTOP))
	defer func() { must.NoError(t, syscall.Kill(f.Server.PID(), syscall.SIGCONT)) }()
	b.AwaitText("[role=alert]", "The operator is running, but Nomad is not responding to it. This is the state at")
}
