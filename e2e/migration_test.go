package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// simulatedUUIDs returns those that a spec gives, before any hypervisor has started.
func (h host) simulatedUUIDs() (uuids []string) {
	h.t.Helper()
	for _, d := range h.discover("--sim", h.Sim).Devices {
		uuids = append(uuids, d.UUID)
	}
	return uuids
}

// stranger starts a probe on the host's first card that has no grant.
func (h host) stranger() *probe {
	h.t.Helper()
	return startProbe(h.t, h.Prorata("sim", "run", "--root", string(h.simulator()), h.Sim, "--", h.Tree.Probe(), "-"))
}

func (h host) awaitForeign(bytes uint64) (d api.Device) {
	h.t.Helper()
	eventually(h.t, func() error {
		if d = h.status().Devices[0]; d.ForeignBytes != bytes {
			return fmt.Errorf("strangers hold %d bytes, want %d", d.ForeignBytes, bytes)
		}
		return nil
	})
	return d
}

func TestJobsForNVIDIAsPluginRunUnchanged(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:4,t4:2").following()
	cards := c.simulatedUUIDs()
	example, err := os.ReadFile("../examples/config/whole-cards.yaml")
	check(t, err)
	c.Config = fmt.Sprintf("%s\nignored_gpu_ids: [%s]", example, strings.ToLower(cards[0]))
	c.agent.Plugin = fmt.Sprintf("plugin \"nomad-device-prorata\" {\n config {\n ignored_gpu_ids = [%q]\n }\n}", cards[5])
	c.start()
	node := c.startNomad().awaitShares(4, "")

	listed := map[string]string{}
	for _, group := range node.NodeResources.Devices {
		for _, instance := range group.Instances {
			listed[instance.ID] = group.ID()
		}
	}
	const h100 = "nvidia/gpu/NVIDIA H100 80GB HBM3"
	equal(t, "what Nomad is offered", fmt.Sprint(listed), fmt.Sprint(map[string]string{cards[1]: h100, cards[2]: h100, cards[3]: h100, cards[4]: "nvidia/gpu/Tesla T4"}))
	awaitDiagnosis(t, func() *exec.Cmd {
		cmd := c.doctor("--json")
		cmd.Env = append(cmd.Env, c.Env...)
		return cmd
	}, "ok nomad-plugin: all 4 device(s)")
	fail(t, c.Prorata("run", "--use", cards[0], "--memory", "1GiB", "true"), "is not shared")

	gpus := func(name string, count uint64, constraints ...string) *nomad.RequestedDevice {
		block := &nomad.RequestedDevice{Name: name, Count: &count}
		for _, text := range constraints {
			parts := strings.SplitN(text, " ", 3)
			block.Constraints = append(block.Constraints, nomad.NewConstraint("${device."+parts[0]+"}", parts[1], parts[2]))
		}
		return block
	}
	c.submit(c.job("pinned", "raw_exec", "devices wait", gpus("gpu", 1, "ids set_contains "+cards[2])))
	c.awaitStatus("pinned", nomad.AllocClientStatusRunning)
	c.submit(c.job("pair", "raw_exec", "devices wait", gpus("nvidia/gpu", 2,
		"attr.memory = 81559 MiB", "attr.power >= 250 W", "attr.bar1 >= 256 MiB", "attr.cores_clock > 1 GHz", "attr.memory_clock > 1000 MHz",
		"attr.pci_bandwidth = 49152 MB/s", "attr.driver_version version >= 535", "attr.persistence_mode is_set ", "attr.display_state is_set ",
	)), c.job("named", "raw_exec", "devices wait", gpus("nvidia/gpu/Tesla T4", 1, "model = Tesla T4")))
	c.awaitJobs("named", "pair", "pinned")
	for job, want := range map[string][]string{"pinned": {cards[2]}, "pair": {cards[1], cards[3]}, "named": {cards[4]}} {
		equal(t, "the cards of "+job, c.steps(job, 1)[0]["uuids"], bare(want...))
	}

	eventually(t, func() error {
		host, err := c.nomad.Nodes().Stats(node.ID, nil)
		if err != nil {
			return err
		}
		for _, group := range host.DeviceStats {
			if stats := group.InstanceStats[cards[2]]; stats != nil && stats.Stats.Attributes["Grant"] != nil && stats.Stats.Attributes["Model"] != nil {
				return nil
			}
		}
		return errors.New("no entry under the card's UUID has both its figures and its grant's")
	})

	// A card that is given back can go to a local tenant, and is then not Nomad's to give.
	c.stopJob("pair")
	c.awaitJobs("named", "pinned")
	c.reserve(api.Request{MemoryBytes: GiB, Selector: api.Selector{Use: cards[1:2]}})
	c.awaitShares(3, "in use outside Nomad")
}

func TestAPoolKeepsOffTheCardsThatThePluginIgnores(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:3")
	cards := c.simulatedUUIDs()
	c.Config = "deviceSharing: [{metagpusPerGpu: 10, layout: pooled}]"
	c.agent.Plugin = fmt.Sprintf("plugin \"nomad-device-prorata\" {\n config {\n ignored_gpu_ids = [%q]\n }\n}", cards[0])
	c.start()
	c.startNomad().awaitShares(20, "")
	c.submit(c.job("both", "raw_exec", "devices", testbed.Shares(20)))
	equal(t, "the cards", c.steps("both", 1)[0]["uuids"], bare(cards[1:]...))
}

func TestAStrangersMemoryIsPromisedToNobody(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	tenant := h.reserve(api.Request{MemoryBytes: 20 * GiB, ComputePercent: 1})
	h.probe(tenant).do("take=%d", 10*GiB)
	stranger := h.stranger()
	stranger.do("take=%d", 40*GiB)
	const held = 40*GiB + contextBytes
	equal(t, "free memory", h.awaitForeign(held).FreeMemoryBytes, h100Bytes-20*GiB-held)
	h.awaitWarning(fmt.Sprintf("(pid %d) hold 40.39 GiB of device 0 (NVIDIA H100 80GB HBM3), which is offered to nobody", stranger.cmd.Process.Pid))

	h.crash()
	equal(t, "what a new hypervisor knows at once", h.start().status().Devices[0].ForeignBytes, held)
	fail(t, h.Prorata("run", "--memory", "20GiB", "true"), "no room", "processes with no grant")
	fail(t, h.Prorata("resize", tenant.Grant.ID, "--memory", "40GiB"), "has room for this grant to grow to")
	_, err := h.Client().Reserve(t.Context(), api.Request{ShareIDs: h.status().Devices[0].ShareIDs()[:30]})
	contains(t, fmt.Sprint(err), "no room")

	stranger.do("take=%d", 20*GiB)
	h.awaitWarning("its tenants may run out of memory")
	stranger.finish()
	succeed(t, h.Prorata("run", "--memory", "55GiB", "true"))
}

func TestTenantsThatCannotBeToldApartAreNoStrangers(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := startHost(t, "h100:1")
	succeed(t, h.Prorata("sim", "fault", string(h.simulator()), "0", "pids", "own"))
	apart := func(cmd *exec.Cmd) *probe { // each is pid 1
		cmd.Args = slices.Insert(cmd.Args, 0, "unshare", "--pid", "--fork", "--kill-child")
		cmd.Path = needProgram(t, "unshare")
		return startProbe(t, cmd)
	}
	for range 2 {
		apart(under([]api.Reservation{h.reserve(api.Request{Shares: 25})}, h.Tree.Probe(), "-")).do("take=%d", 8*GiB)
	}
	h.stranger().do("take=%d", GiB)
	eventually(t, func() error {
		if d := h.status().Devices[0]; d.UnattributedBytes < 9*GiB {
			return fmt.Errorf("only %d bytes are unattributed", d.UnattributedBytes)
		}
		return nil
	})
	h.awaitForeign(GiB + contextBytes)
}
