package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/simroot"
)

func (h host) discover(args ...string) (found report.Discovery) {
	h.t.Helper()
	output := succeed(h.t, h.Prorata(append([]string{"discover", "--json", "--config", os.DevNull}, args...)...))
	check(h.t, json.Unmarshal([]byte(output), &found))
	return found
}

func (h host) file(name, text string) string {
	h.t.Helper()
	path := filepath.Join(h.Dir, name)
	check(h.t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestDiscoverKeepsItsContract(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	var found struct{ Devices []map[string]any }
	check(t, json.Unmarshal([]byte(succeed(t, h.Prorata("discover", "--config", os.DevNull, "--sim", "h100:2", "--json"))), &found))
	equal(t, "devices", len(found.Devices), 2)
	for key, want := range map[string]any{
		"index": 1.0, "vendor": "nvidia", "model": "NVIDIA H100 80GB HBM3", "memory_bytes": float64(h100Bytes),
		"shares": 100.0, "share_bytes": float64(h100Share), "healthy": true,
		"pci_bus_id": "0000:1b:00.0", "numa_node": 1.0, "tflops": 989.0,
	} {
		equal(t, key, found.Devices[1][key], want)
	}
	if found.Devices[0]["uuid"] == found.Devices[1]["uuid"] {
		t.Fatal("the cards have one UUID")
	}
}

func TestDiscoverListsMIGInstancesInPlaceOfTheirCard(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	config := h.file("config.yaml", `
deviceSharing:
  - {resourceName: example/small, metagpusPerGpu: 10, modelName: [NVIDIA A100-SXM4-80GB], migid: [9, 10]}
  - {resourceName: example/whole, metagpusPerGpuMemoryChunkMB: 1024, reservedChunks: 2, migid: -1}`)
	var lines []string
	for _, d := range h.discover("--sim", "a100/3g+1g+1g:1,t4:1", "--config", config).Devices {
		lines = append(lines, fmt.Sprintf("%s %.3s %s %d %.0f", d.Label(), d.UUID, d.Resource, d.Shares, d.TFLOPS))
	}
	equal(t, "devices", strings.Join(lines, "|"),
		"0:2 MIG  0 134|0:9 MIG example/small 10 45|0:10 MIG example/small 10 45|1 GPU example/whole 12 65")
}

func TestDiscoverUsesTheCatalogue(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	plain := h.discover("--sim", "unknown:1").Devices[0]
	equal(t, "an unknown model's TFLOPS", plain.TFLOPS, 0)
	equal(t, "its shares", plain.Shares, 100)

	found := h.discover("--sim", "unknown:1,h100:1,t4:1", "--hostname", "gpu-7", "--gpu-info-config", "../examples/config/gpu-info.yaml")
	equal(t, "hostname", found.Hostname, "gpu-7")
	equal(t, "an added model's TFLOPS", found.Devices[0].TFLOPS, 90.5)
	equal(t, "an overridden model's cost", found.Devices[1].CostPerHour, 2.5)
	equal(t, "a built-in model's TFLOPS", found.Devices[2].TFLOPS, 65)
}

func TestABadConfigStopsDiscoveryAndTheHypervisor(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	config := h.file("bad.yaml", "deviceSharing:\n  - modelName: other\n    metagpusPerGpu: 1\n  - metagpusPerGpuMemoryChunkMB: 1024\n    reservedChunks: 15\n")
	complaint := config + ":4: reservedShares is 15, but device 0 (Tesla T4) has only 14 shares"
	fail(t, h.Prorata("discover", "--sim", "t4:1", "--config", config), complaint)
	fail(t, h.Prorata("hypervisor", "--sim", "t4:1", "--config", config, "--state-dir", h.StateDir()), complaint)
	fail(t, h.Prorata("discover", "--config", config+".absent"), "bad.yaml.absent", "no such file")
}

func TestAHostWithNoDriverHasNoDevices(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	root := filepath.Join(h.Dir, "driver")
	h.Config = "driverRoot: " + root
	h.start()
	output := succeed(t, h.Prorata("discover", "--json", "--config", filepath.Join(h.Dir, "config.yaml")))
	contains(t, output, `"devices": []`, "no driver")
	fail(t, h.Prorata("run", "--shares", "1", "true"), "this host has no devices")

	// The hypervisor finds a driver that comes later.
	_, err := simroot.Create(root, "l4:1", h.Tree.Simulator())
	check(t, err)
	eventually(t, func() error {
		_, err := h.Client().Reserve(t.Context(), api.Request{Shares: 10})
		return err
	})
}

// awaitHealth waits until each device has the problem that is wanted, or with "" is healthy.
func (h host) awaitHealth(problems ...string) {
	h.t.Helper()
	eventually(h.t, func() (err error) {
		for i, d := range h.status().Devices {
			if d.Healthy != (problems[i] == "") || !strings.Contains(d.Problem, problems[i]) {
				err = errors.Join(err, fmt.Errorf("%s has the problem %q, want %q", d.Device, d.Problem, problems[i]))
			}
		}
		return err
	})
}

func TestHealthFollowsCriticalXIDsOnly(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:2,a100/3g+3g:2")
	h.Config = "ignoredXids: [63]"
	h.start()
	for _, xid := range []uint32{13, 31, 43, 45, 68, 109, 63} {
		check(t, h.simulator().RaiseXID("0", xid))
	}
	succeed(t, h.Prorata("sim", "fault", string(h.simulator()), "1", "xid", "48"))
	check(t, h.simulator().RaiseXID(h.status().Devices[3].UUID, 95))
	check(t, h.simulator().RaiseXID("3", 79))
	h.awaitHealth("", "XID 48", "", "XID 95", "XID 79", "XID 79")

	h.reserve(api.Request{MemoryBytes: 60 * GiB})
	fail(t, h.Prorata("run", "--memory", "60GiB", "true"), "device 1 (NVIDIA H100 80GB HBM3) is unhealthy (critical XID 48")
}

func TestHealthFollowsCardsThatAreLostOrHang(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:3")
	stuck := h.reserve(api.Request{Shares: 10, Selector: api.Selector{Use: []string{"1"}}})
	check(t, h.simulator().SetFault("0", simroot.Lost))
	check(t, h.simulator().SetFault("1", simroot.Hung))
	h.awaitHealth("fallen off the bus", "does not answer", "")
	contains(t, succeed(t, h.Prorata("status")), stuck.Grant.ID, "does not answer")
	succeed(t, h.Prorata("release", stuck.Grant.ID))
	h.awaitGrants(0)
	grant := h.reserve(api.Request{Shares: 1})
	equal(t, "the card chosen", grant.Grant.Devices[0].UUID, h.status().Devices[2].UUID)

	check(t, h.simulator().SetFault("1", simroot.Sound))
	equal(t, "what a tenant's NVML finds", h.probe(grant).do("nvml=0")["uuid"], grant.Grant.Devices[0].UUID)
	h.awaitWarning("card 0") // a rediscovery has met the lost card
	h.awaitHealth("fallen off the bus", "", "")
	check(t, h.simulator().SetFault("0", simroot.Sound))
	h.awaitHealth("", "", "")
}
