package nomad

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestJobsForNVIDIAsPluginRunUnchanged(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:4,t4:2").Following()
	c.UseShippedDaemons()
	uuids := c.SimulatedUUIDs()
	example, err := os.ReadFile("../../examples/config/whole-gpus.yaml")
	must.NoError(t, err)
	c.Config = fmt.Sprintf("%s\nignored_gpu_ids: [%s]", example, strings.ToLower(uuids[0]))
	c.Agent.Plugin = fmt.Sprintf("plugin \"nomad-device-prorata\" {\n config {\n ignored_gpu_ids = [%q]\n }\n}",
		uuids[5])
	c.MustStart()
	node := c.StartNomad().AwaitShares(4, "")

	listed := map[string]string{}
	for _, group := range node.NodeResources.Devices {
		for _, instance := range group.Instances {
			listed[instance.ID] = group.ID()
		}
	}
	const h100 = "nvidia/gpu/NVIDIA H100 80GB HBM3"
	must.Equal(t, "what Nomad is offered", fmt.Sprint(listed),
		fmt.Sprint(map[string]string{uuids[1]: h100, uuids[2]: h100, uuids[3]: h100, uuids[4]: "nvidia/gpu/Tesla T4"}))
	rig.AwaitDiagnosis(t, func() *exec.Cmd {
		cmd := c.Doctor("--json")
		cmd.Env = append(cmd.Env, c.Env...)
		return cmd
	}, "ok nomad-plugin: all 4 device(s)")
	must.Fail(t, c.Prorata("run", "--use", uuids[0], "--memory", "1GiB", "true"), "excluded from sharing")

	gpus := func(name string, count uint64, constraints ...string) *nomad.RequestedDevice {
		block := &nomad.RequestedDevice{Name: name, Count: &count}
		for _, text := range constraints {
			parts := strings.SplitN(text, " ", 3)
			block.Constraints = append(block.Constraints,
				nomad.NewConstraint("${device."+parts[0]+"}", parts[1], parts[2]))
		}
		return block
	}
	c.Submit(c.Job("pinned", "raw_exec", "devices wait", gpus("gpu", 1, "ids set_contains "+uuids[2])))
	c.AwaitStatus("pinned", nomad.AllocClientStatusRunning)
	c.Submit(c.Job("pair", "raw_exec", "devices wait", gpus("nvidia/gpu", 2,
		"attr.memory = 81559 MiB", "attr.power >= 250 W", "attr.bar1 >= 256 MiB", "attr.cores_clock > 1 GHz",
		"attr.memory_clock > 1000 MHz",
		"attr.pci_bandwidth = 49152 MB/s", "attr.driver_version version >= 535", "attr.persistence_mode is_set ",
		"attr.display_state is_set ",
	)), c.Job("named", "raw_exec", "devices wait", gpus("nvidia/gpu/Tesla T4", 1, "model = Tesla T4")))
	c.AwaitJobs("named", "pair", "pinned")
	for job, want := range map[string][]string{
		"pinned": {uuids[2]}, "pair": {uuids[1], uuids[3]}, "named": {uuids[4]},
	} {
		must.Equal(t, "the GPUs of "+job, c.Steps(job, 1)[0]["uuids"], rig.BareUUIDs(want...))
	}

	must.Eventually(t, func() error {
		host, err := c.Nomad.Nodes().Stats(node.ID, nil)
		if err != nil {
			return err
		}
		for _, group := range host.DeviceStats {
			stats := group.InstanceStats[uuids[2]]
			if stats != nil && stats.Stats.Attributes["Grant"] != nil && stats.Stats.Attributes["Model"] != nil {
				return nil
			}
		}
		return errors.New("no entry under the GPU's UUID has both its figures and its grant's")
	})

	// A GPU that is given back can go to a local tenant, and is then not Nomad's to give.
	c.StopJob("pair")
	c.AwaitJobs("named", "pinned")
	c.Reserve(api.Request{MemoryBytes: rig.GiB, Selector: api.Selector{Use: uuids[1:2]}})
	c.AwaitShares(3, "in use outside Nomad")
}

func TestAPoolKeepsOffTheGPUsThatThePluginIgnores(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:3")
	uuids := c.SimulatedUUIDs()
	c.Config = "deviceSharing: [{metagpusPerGpu: 10, layout: pooled}]"
	c.Agent.Plugin = fmt.Sprintf("plugin \"nomad-device-prorata\" {\n config {\n ignored_gpu_ids = [%q]\n }\n}",
		uuids[0])
	c.MustStart()
	c.StartNomad().AwaitShares(20, "")
	c.Submit(c.Job("both", "raw_exec", "devices", testbed.Shares(20)))
	must.Equal(t, "the GPUs", c.Steps("both", 1)[0]["uuids"], rig.BareUUIDs(uuids[1:]...))
}
