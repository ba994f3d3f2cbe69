package host

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func takeGPUs(h rig.Host, shares, devices int, use ...string) string {
	h.T.Helper()
	return h.GPUsOf(h.Reserve(api.Request{Shares: shares, Devices: devices, Selector: api.Selector{Use: use}}).Grant)
}

func TestSmallRequestsLeaveAGPUWhole(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:2")
	for _, shares := range []int{25, 25, 30, 10} {
		must.Equal(t, fmt.Sprint("the GPU for ", shares), takeGPUs(h, shares, 1), "0")
	}
	must.Equal(t, "the whole one", takeGPUs(h, 100, 1), "1")
}

func TestMemoryIsTakenFromTheSmallestIdleDeviceThatHoldsIt(t *testing.T) {
	t.Parallel()
	for spec, want := range map[string]string{"a100/3g+2g+1g:1": "0:3 0:2", "h100,t4": "1 0"} {
		h := rig.StartHost(t, spec)
		take := func(bytes uint64) string { return h.GPUsOf(h.Reserve(api.Request{MemoryBytes: bytes}).Grant) }
		must.Equal(t, "the devices of "+spec+" for 12 and then 36 GiB", take(12*rig.GiB)+" "+take(36*rig.GiB), want)
	}
}

func TestSeveralDevicesAreWellConnected(t *testing.T) {
	t.Parallel()
	// GPUs are bridged in pairs, and 0 to 3 are on one socket.
	h := rig.StartHost(t, "a100-pcie:8")
	must.Equal(t, "GPU 2's links", h.Status().Devices[2].Links.String(), "3")
	takeGPUs(h, 100, 1, "1")
	must.Contain(t, must.Succeed(t, h.Prorata("place", "--shares", "100", "--devices", "4")),
		"devices 4, 5, 6, 7: 2 of 6 pair(s) directly linked, on 1 NUMA node(s)")
	must.Equal(t, "a pair", takeGPUs(h, 100, 2), "2 3")
	takeGPUs(h, 100, 1, "7")
	must.Equal(t, "one GPU, where a pair is already broken", takeGPUs(h, 100, 1, "4", "5", "6"), "6")
}

func TestSelectorsNarrowARequest(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "a10:1,a100:2,t4:1")
	devices := h.Status().Devices
	for flags, want := range map[string]int{
		"--model a10": 0, "--model A100": 1, "--model h100,t4": 3, "--model a100 --no-use 1": 2,
		"--use 3": 3, "--vendor NVIDIA --use " + devices[2].UUID: 2,
	} {
		args := slices.Concat([]string{"run", "--memory", "1GiB"}, strings.Fields(flags),
			[]string{"--", "printenv", "PRORATA_DEVICES"})
		must.Contain(t, must.Succeed(t, h.Prorata(args...)), devices[want].UUID)
	}
	must.Fail(t, h.Prorata("run", "--shares", "1", "--model", "h100", "--", "true"), `no device matches model "h100"`,
		"device 3 (Tesla T4)")
	must.Fail(t, h.Prorata("run", "--shares", "1", "--vendor", "huawei", "--", "true"),
		`no device matches vendor "huawei"`)
	must.Fail(t, h.Prorata("run", "--shares", "1", "--no-use", "0,1,2,3,GPU-elsewhere", "--", "true"),
		`no device matches no-use`)
}

func TestPlaceExplainsAndTakesNothing(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:4,t4:1")
	takeGPUs(h, 90, 1, "0")
	takeGPUs(h, 50, 1, "2")
	must.Succeed(t, h.Prorata("cordon", "1"))
	args := []string{"place", "--shares", "50", "--model", "H100"}
	must.Contain(t, rig.SingleSpaced(must.Succeed(t, h.Prorata(args...))),
		"phase 4 1 (cordoned)", "model 3 4", "resources 2 0 (10 shares free)", "50 of 100 39.58 GiB, 50%",
		"fragmentation-aware strategy would choose device 2.")

	var explanation api.Explanation
	must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, h.Prorata(append(args, "--json")...))), &explanation))
	must.Equal(t, "options", len(explanation.Options), 2)
	must.Equal(t, "the cheaper is first", explanation.Options[0].Cost < explanation.Options[1].Cost, true)
	must.Equal(t, "grants", len(h.Status().Grants), 2)
	grant := h.Reserve(api.Request{Shares: 50, Selector: api.Selector{Model: "H100"}}).Grant
	must.Equal(t, "the real choice", grant.Devices[0].UUID, explanation.Placement.GPUs[0].UUID)

	refused := must.Fail(t, h.Prorata("place", "--shares", "100", "--devices", "3"),
		"insufficient capacity for 100 share(s) on each of 3 devices", "device 1 (NVIDIA H100 80GB HBM3) is cordoned")
	must.Contain(t, refused.Stdout, "3 on one node")
	must.Fail(t, h.Prorata("place"), "give either --shares or --memory")
}

func TestTheStrategyCanBeChosen(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:2")
	must.Fail(t, h.Prorata("hypervisor", "--strategy", "tetris"), "compact-first or low-load-first")
	daemon, err := testbed.StartDaemon(h.DaemonCommand("hypervisor", "--config", os.DevNull,
		"--state-dir", h.StateDir(), "--sim", h.Sim, "--strategy", "low-load-first"), filepath.Join(h.Dir, "log"))
	must.NoError(t, err)
	h.Daemon = daemon
	must.Eventually(t, func() error {
		_, err := h.Client().Devices(t.Context())
		return err
	})
	must.Equal(t, "the GPUs", takeGPUs(h, 10, 1)+takeGPUs(h, 10, 1), "01")
}

func TestACordonLastsUntilItIsLifted(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:2,a100/3g+2g:1")
	tenant := h.Probe(h.Reserve(api.Request{Shares: 10, Selector: api.Selector{Use: []string{"0"}}}))
	must.Contain(t, must.Succeed(t, h.Prorata("cordon", "0", "2", "--reason", "new fan")),
		"device 0 (NVIDIA H100 80GB HBM3) is healthy, cordoned: new fan; 10 of its 100", "device 2:3")
	tenant.Do("take=1GiB")
	must.Fail(t, h.Prorata("cordon", "1", "9"), `device "9"`, "0 1 2:2 2:3")
	must.Fail(t, h.Prorata("cordon", "1", "--reason", "a\nb"), "line break")
	must.Fail(t, h.Prorata("uncordon", "2:3"), `"prorata uncordon 2"`)

	h.Crash()
	h.MustStart()
	must.Contain(t, must.Succeed(t, h.Prorata("status")), "cordoned: new fan")
	must.Equal(t, "the only open GPU", takeGPUs(h, 100, 1), "1")
	must.Fail(t, h.Prorata("run", "--shares", "1", "--", "true"), "is cordoned: new fan")
	must.Succeed(t, h.Prorata("uncordon", h.Status().Devices[0].UUID))
	must.Equal(t, "the GPU that is open again", takeGPUs(h, 1, 1), "0")

	h.Crash()
	must.NoError(t, os.WriteFile(filepath.Join(h.StateDir(), "cordons.json"), nil, 0o600))
	must.Fail(t, h.Prorata("hypervisor", "--config", os.DevNull, "--state-dir", h.StateDir(), "--sim", h.Sim),
		"cordons.json is damaged")
}

func TestOnlyAnAdministratorCordons(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, "h100:1").Public()
	h.Config = "socketGroup: 4321"
	h.MustStart()
	must.Succeed(t, rig.AsNobody(h.Prorata("place", "--shares", "1"), 4321))
	must.Fail(t, rig.AsNobody(h.Prorata("cordon", "0"), 4321), "only root")
}

func TestAPoolsOfferFollowsItsRule(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:2,t4:2")
	h.MustStart()
	old := h.Reserve(api.Request{ShareIDs: h.Status().Devices[0].ShareIDs()[:50]}).Grant
	h.Crash()
	h.Config = rig.PooledConfig
	devices := h.MustStart().Status().Devices
	must.Equal(t, "like GPUs share a pool",
		devices[0].Pool == devices[1].Pool && devices[2].Pool == devices[3].Pool, true)
	must.Equal(t, "unlike ones do not", devices[0].Pool == devices[2].Pool, false)

	// Nomad takes the new group's shares for free, so they must not be those of the old grant.
	must.Equal(t, "the GPU", h.GPUsOf(h.Reserve(api.Request{ShareIDs: devices[0].ShareIDs()}).Grant), "1")
	must.Equal(t, "the grant from before", h.Status().Grants[0].ID, old.ID)
	_, err := h.Client().Reserve(t.Context(),
		api.Request{ShareIDs: []string{devices[1].ShareIDs()[0], devices[2].ShareIDs()[0]}})
	must.Contain(t, fmt.Sprint(err), "does not exist on this host")

	config := h.WriteFile("bad.yaml", "deviceSharing:\n  - {metagpusPerGpu: 100, layout: shared}")
	must.Fail(t, h.Prorata("discover", "--sim", "h100:1", "--config", config), "bad.yaml:2",
		"bad.yaml:2", "device, pooled or whole")
}
