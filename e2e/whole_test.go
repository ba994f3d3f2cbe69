package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const wholeConfig = "deviceSharing: [{layout: whole}]"

func (h host) unmanaged(command ...string) *exec.Cmd {
	return h.Prorata(append([]string{"sim", "run", "--root", string(h.simulator()), h.Sim, "--"}, command...)...)
}

func TestAWholeGPUIsPlacedBesideADesktop(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "t4:1").following()
	c.Config = wholeConfig
	// The block of nomad-device-nvidia, with only its label changed.
	c.agent.Plugin = `plugin "nomad-device-prorata" {
		config {
			enabled            = true
			ignored_gpu_ids    = []
			fingerprint_period = "1m"
		}
	}`
	c.start()
	desktop := startProbe(t, c.unmanaged(c.Tree.Probe(), "-"))
	desktop.do("take=%d", 400*MiB)
	gpu := c.awaitForeign(400*MiB + contextBytes)
	fail(t, c.Prorata("run", "--memory", "14500MiB", "true"), "no room", "processes with no grant")

	// What a process with no grant sees is what a task sees under nomad-device-nvidia.
	alone := startProbe(t, c.unmanaged(c.Tree.Probe(), "-"))
	want := []testbed.Step{alone.do("info"), alone.do("nvml=0")}
	alone.finish()

	node := c.startNomad().awaitShares(1, "")
	steps := fmt.Sprintf("info nvml=0 take=%d wait", want[0].Number("free")&^(2*MiB-1))
	c.submit(c.job("train", "raw_exec", steps, &nomad.RequestedDevice{Name: "nvidia/gpu", Count: new(uint64(1))}))
	got := c.steps("train", 3)
	for _, key := range []string{"total", "free"} {
		equal(t, "CUDA's "+key, got[0].Number(key), want[0].Number(key))
		equal(t, "NVML's "+key, got[1].Number(key), want[1].Number(key))
	}
	equal(t, "the results", results(got[:3]), "0 0 0")

	eventually(t, func() error {
		host, err := c.nomad.Nodes().Stats(node.ID, nil)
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

func TestATaskCanHaveSeveralWholeMIGInstances(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100/1g+1g+1g")
	h.Config = wholeConfig
	devices := h.start().status().Devices
	uuids := []string{devices[0].UUID, devices[2].UUID}
	grant := h.reserve(api.Request{ShareIDs: uuids})

	// A CUDA process uses one MIG instance, so such a task starts a process for each.
	for i, uuid := range uuids {
		cmd := under([]api.Reservation{grant}, h.Tree.Probe(), "-")
		cmd.Env = append(cmd.Env, fmt.Sprint("CUDA_VISIBLE_DEVICES=", i))
		equal(t, "the process's device", startProbe(t, cmd).do("devices")["uuids"], bare(uuid))
	}
}
