package nomad

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func unmanagedProbe(h rig.Host, command ...string) *exec.Cmd {
	return h.Prorata(append([]string{"sim", "run", "--root", string(h.Simulator()), h.Sim, "--"}, command...)...)
}

func TestAWholeGPUIsPlacedBesideADesktop(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "t4:1").Following()
	c.Config = rig.WholeConfig
	// The block of nomad-device-nvidia, with only its label changed.
	c.Agent.Plugin = `plugin "nomad-device-prorata" {
		config {
			enabled            = true
			ignored_gpu_ids    = []
			fingerprint_period = "1m"
		}
	}`
	c.MustStart()
	desktop := rig.StartProbe(t, unmanagedProbe(c.Host, c.Tree.Probe(), "-"))
	desktop.Do("take=%d", 400*rig.MiB)
	gpu := c.AwaitUnmanaged(400*rig.MiB + rig.ContextBytes)
	must.Fail(t, c.Prorata("run", "--memory", "14500MiB", "true"), "insufficient capacity", "unmanaged processes")

	// What a process with no grant sees is what a task sees under nomad-device-nvidia.
	alone := rig.StartProbe(t, unmanagedProbe(c.Host, c.Tree.Probe(), "-"))
	want := []testbed.Step{alone.Do("info"), alone.Do("nvml=0")}
	alone.Finish()

	node := c.StartNomad().AwaitShares(1, "")
	steps := fmt.Sprintf("info nvml=0 take=%d wait", want[0].Number("free")&^(2*rig.MiB-1))
	c.Submit(c.Job("train", "raw_exec", steps, &nomad.RequestedDevice{Name: "nvidia/gpu", Count: new(uint64(1))}))
	got := c.Steps("train", 3)
	for _, key := range []string{"total", "free"} {
		must.Equal(t, "CUDA's "+key, got[0].Number(key), want[0].Number(key))
		must.Equal(t, "NVML's "+key, got[1].Number(key), want[1].Number(key))
	}
	must.Equal(t, "the results", rig.Results(got[:3]), "0 0 0")

	must.Eventually(t, func() error {
		host, err := c.Nomad.Nodes().Stats(node.ID, nil)
		if err != nil || len(host.DeviceStats) == 0 {
			return errors.Join(err, errors.New("the node has no device stats"))
		}
		stats := host.DeviceStats[0].InstanceStats[gpu.UUID]
		total := int64(gpu.Ratings.TotalMemoryBytes >> 20)
		if used := *stats.Summary.IntNumeratorVal; used < total-2 || *stats.Summary.IntDenominatorVal != total {
			return fmt.Errorf("the summary is %s, and the GPU's %d MiB are full", stats.Summary, total)
		}
		for name, want := range map[string]string{
			"Power usage": "60 / ", "GPU utilization": "0 %", "Memory utilization": "0 %", "Encoder utilization": "0 %",
			"Decoder utilization": "0 %", "Temperature": "35 C", "Memory state": " MiB",
			"BAR1 buffer state": "0 / 256 MiB",
			"ECC L1 errors":     "0 #", "ECC L2 errors": "0 #", "ECC memory errors": "0 #",
		} {
			stat := stats.Stats.Attributes[name]
			if stat == nil || !strings.Contains(stat.String(), want) || stat.Desc == "" {
				return fmt.Errorf("the stat %q is %v, want %q and a description", name, stat, want)
			}
		}
		return nil
	})
}
