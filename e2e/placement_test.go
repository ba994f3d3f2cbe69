package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const pooledConfig = "deviceSharing: [{metagpusPerGpu: 100, layout: pooled}]"

// cards returns the labels of a grant's devices, as in "0 1".
func (h host) cards(grant api.Grant) string {
	var labels []string
	for _, d := range h.status().Devices {
		if slices.ContainsFunc(grant.Devices, func(holding api.Holding) bool { return holding.UUID == d.UUID }) {
			labels = append(labels, d.Label())
		}
	}
	return strings.Join(labels, " ")
}

func (h host) take(shares, devices int, use ...string) string {
	h.t.Helper()
	return h.cards(h.reserve(api.Request{Shares: shares, Devices: devices, Selector: api.Selector{Use: use}}).Grant)
}

func TestSmallRequestsLeaveACardWhole(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:2")
	for _, shares := range []int{25, 25, 30, 10} {
		equal(t, fmt.Sprint("the card for ", shares), h.take(shares, 1), "0")
	}
	equal(t, "the whole one", h.take(100, 1), "1")
}

func TestMemoryIsTakenFromTheSmallestIdleDeviceThatHoldsIt(t *testing.T) {
	t.Parallel()
	for spec, want := range map[string]string{"a100/3g+2g+1g:1": "0:3 0:2", "h100,t4": "1 0"} {
		h := startHost(t, spec)
		take := func(bytes uint64) string { return h.cards(h.reserve(api.Request{MemoryBytes: bytes}).Grant) }
		equal(t, "the devices of "+spec+" for 12 and then 36 GiB", take(12*GiB)+" "+take(36*GiB), want)
	}
}

func TestSeveralDevicesAreWellConnected(t *testing.T) {
	t.Parallel()
	// Cards are bridged in pairs, and 0 to 3 are on one socket.
	h := startHost(t, "a100-pcie:8")
	equal(t, "card 2's links", h.status().Devices[2].Links.String(), "3")
	h.take(100, 1, "1")
	contains(t, succeed(t, h.Prorata("place", "--shares", "100", "--devices", "4")), "devices 4, 5, 6, 7: 2 of 6 pair(s) linked, on 1 NUMA node(s)")
	equal(t, "a pair", h.take(100, 2), "2 3")
	h.take(100, 1, "7")
	equal(t, "one card, where a pair is already broken", h.take(100, 1, "4", "5", "6"), "6")
}

func TestSelectorsNarrowARequest(t *testing.T) {
	t.Parallel()
	h := startHost(t, "a10:1,a100:2,t4:1")
	devices := h.status().Devices
	for flags, want := range map[string]int{
		"--model a10": 0, "--model A100": 1, "--model h100,t4": 3, "--model a100 --no-use 1": 2,
		"--use 3": 3, "--vendor NVIDIA --use " + devices[2].UUID: 2,
	} {
		args := slices.Concat([]string{"run", "--memory", "1GiB"}, strings.Fields(flags), []string{"--", "printenv", "PRORATA_DEVICES"})
		contains(t, succeed(t, h.Prorata(args...)), devices[want].UUID)
	}
	fail(t, h.Prorata("run", "--shares", "1", "--model", "h100", "--", "true"), `no device matches model "h100"`, "device 3 (Tesla T4)")
	fail(t, h.Prorata("run", "--shares", "1", "--vendor", "huawei", "--", "true"), `no device matches vendor "huawei"`)
	fail(t, h.Prorata("run", "--shares", "1", "--no-use", "0,1,2,3,GPU-elsewhere", "--", "true"), `no device matches no-use`)
}

func TestPlaceExplainsAndTakesNothing(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:4,t4:1")
	h.take(90, 1, "0")
	h.take(50, 1, "2")
	succeed(t, h.Prorata("cordon", "1"))
	args := []string{"place", "--shares", "50", "--model", "H100"}
	contains(t, strings.Join(strings.Fields(succeed(t, h.Prorata(args...))), " "),
		"phase 4 1 (cordoned)", "model 3 4", "resources 2 0 (10 free)", "50 of 100 39.58 GiB, 50%", "fragmentation-aware would take device 2.")

	var explanation api.Explanation
	check(t, json.Unmarshal([]byte(succeed(t, h.Prorata(append(args, "--json")...))), &explanation))
	equal(t, "options", len(explanation.Options), 2)
	equal(t, "the cheaper is first", explanation.Options[0].Cost < explanation.Options[1].Cost, true)
	equal(t, "grants", len(h.status().Grants), 2)
	grant := h.reserve(api.Request{Shares: 50, Selector: api.Selector{Model: "H100"}}).Grant
	equal(t, "the real choice", grant.Devices[0].UUID, explanation.Placement.GPUs[0].UUID)

	refused := fail(t, h.Prorata("place", "--shares", "100", "--devices", "3"), "no room for 100 share(s) on each of 3 devices", "device 1 (NVIDIA H100 80GB HBM3) is cordoned")
	contains(t, refused.stdout, "3 on one node")
	fail(t, h.Prorata("place"), "give either --shares or --memory")
}

func TestTheStrategyCanBeChosen(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:2")
	fail(t, h.Prorata("hypervisor", "--strategy", "tetris"), "compact-first or low-load-first")
	daemon, err := testbed.StartDaemon(h.Prorata("hypervisor", "--config", os.DevNull, "--state-dir", h.StateDir(), "--sim", h.Sim, "--strategy", "low-load-first"), filepath.Join(h.Dir, "log"))
	check(t, err)
	h.Daemon = daemon
	eventually(t, func() error {
		_, err := h.Client().Devices(t.Context())
		return err
	})
	equal(t, "the cards", h.take(10, 1)+h.take(10, 1), "01")
}

func TestACordonLastsUntilItIsLifted(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:2,a100/3g+2g:1")
	tenant := h.probe(h.reserve(api.Request{Shares: 10, Selector: api.Selector{Use: []string{"0"}}}))
	contains(t, succeed(t, h.Prorata("cordon", "0", "2", "--reason", "new fan")), "device 0 (NVIDIA H100 80GB HBM3) is healthy, cordoned: new fan; 10 of its 100", "device 2:3")
	tenant.do("take=1GiB")
	fail(t, h.Prorata("cordon", "1", "9"), `no device "9"`, "0 1 2:2 2:3")
	fail(t, h.Prorata("cordon", "1", "--reason", "a\nb"), "one line")
	fail(t, h.Prorata("uncordon", "2:3"), "all of card 2 is cordoned")

	h.crash()
	h.start()
	contains(t, succeed(t, h.Prorata("status")), "cordoned: new fan")
	equal(t, "the only open card", h.take(100, 1), "1")
	fail(t, h.Prorata("run", "--shares", "1", "--", "true"), "is cordoned: new fan")
	succeed(t, h.Prorata("uncordon", h.status().Devices[0].UUID))
	equal(t, "the card that is open again", h.take(1, 1), "0")

	h.crash()
	check(t, os.WriteFile(filepath.Join(h.StateDir(), "cordons.json"), nil, 0o600))
	fail(t, h.Prorata("hypervisor", "--config", os.DevNull, "--state-dir", h.StateDir(), "--sim", h.Sim), "cordons.json is damaged")
}

func TestOnlyAnAdministratorCordons(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := newHost(t, "h100:1").public()
	h.Config = "socketGroup: 4321"
	h.start()
	succeed(t, asNobody(h.Prorata("place", "--shares", "1"), 4321))
	fail(t, asNobody(h.Prorata("cordon", "0"), 4321), "only root")
}

func TestNomadSeesACordon(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:2").following().up()
	succeed(t, c.Prorata("cordon", "0", "--reason", "new fan"))
	c.awaitShares(100, "cordoned: new fan")
	c.submit(c.job("first", "raw_exec", "info wait", testbed.Shares(100)))
	c.steps("first", 2)
	equal(t, "its card", c.cards(c.status().Grants[0]), "1")

	c.submit(c.job("waiting", "raw_exec", "info wait", testbed.Shares(100)))
	succeed(t, c.Prorata("uncordon", "0"))
	c.steps("waiting", 2)
}

func TestNomadJobsInAPool(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a100-pcie:8").following()
	c.Config = pooledConfig
	groups := c.up().awaitShares(800, "").NodeResources.Devices
	equal(t, "groups", len(groups), 1)
	equal(t, "attributes", fmt.Sprint(groups[0].Attributes["layout"], groups[0].Attributes["devices"], groups[0].Attributes["shares"]), "pooled 8 100")
	start := func(job string, shares uint64) string {
		c.submit(c.job(job, "raw_exec", "devices wait", testbed.Shares(shares)))
		c.steps(job, 2)
		grants := c.status().Grants
		return c.cards(grants[len(grants)-1])
	}
	equal(t, "two halves", start("half", 50)+start("other-half", 50), "00")
	equal(t, "four whole cards", start("four", 400), "4 5 6 7")
	equal(t, "what the task sees", c.steps("four", 2)[0].Number("count"), 4)
	equal(t, "three quarters of two", start("two", 150), "2 3")
	equal(t, "most of the last", start("most", 60), "1")

	// Nomad counts 90 free shares, of which no card has more than 40.
	job := c.job("unlucky", "raw_exec", "info wait", testbed.Shares(50))
	// The test asks for the second attempt. Nomad reports a failed Reserve 4 s late, so after a delay of 5 s it
	// would replace the allocation the moment that it shows as failed.
	job.TaskGroups[0].ReschedulePolicy = rescheduled(1)
	job.TaskGroups[0].ReschedulePolicy.Delay = new(30 * time.Minute)
	c.submit(job)
	contains(t, testbed.Events(c.awaitStatus("unlucky", nomad.AllocClientStatusFailed)), "no room for 50 share(s)", "fragmented", "has 40 of 100 shares free")
	c.stopJob("half")
	c.awaitJobs("four", "most", "other-half", "two")
	_, _, err := c.nomad.Jobs().EvaluateWithOpts("unlucky", nomad.EvalOptions{ForceReschedule: true}, nil)
	check(t, err)
	c.awaitStatus("unlucky", nomad.AllocClientStatusRunning)
	c.awaitJobs("four", "most", "other-half", "two", "unlucky")

	// A cordon takes only the card's free shares from the pool, and its tasks keep theirs.
	succeed(t, c.Prorata("cordon", "1"))
	c.awaitShares(760, "device 1 is cordoned")
	eventually(t, func() error {
		if stats := succeed(t, c.agent.Command("node", "status", "-self", "-stats")); !strings.Contains(stats, "[device 7]") {
			return fmt.Errorf("the stats lack device 7:\n%s", stats)
		}
		return nil
	})
}

func TestAPoolsOfferFollowsItsRule(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:2,t4:2")
	h.start()
	old := h.reserve(api.Request{ShareIDs: h.status().Devices[0].ShareIDs()[:50]}).Grant
	h.crash()
	h.Config = pooledConfig
	devices := h.start().status().Devices
	equal(t, "like cards share a pool", devices[0].Pool == devices[1].Pool && devices[2].Pool == devices[3].Pool, true)
	equal(t, "unlike ones do not", devices[0].Pool == devices[2].Pool, false)

	// Nomad takes the new group's shares for free, so they must not be those of the old grant.
	equal(t, "the card", h.cards(h.reserve(api.Request{ShareIDs: devices[0].ShareIDs()}).Grant), "1")
	equal(t, "the grant from before", h.status().Grants[0].ID, old.ID)
	_, err := h.Client().Reserve(t.Context(), api.Request{ShareIDs: []string{devices[1].ShareIDs()[0], devices[2].ShareIDs()[0]}})
	contains(t, fmt.Sprint(err), "no device of this host has the shares")

	config := h.file("bad.yaml", "deviceSharing:\n  - {metagpusPerGpu: 100, layout: shared}")
	fail(t, h.Prorata("discover", "--sim", "h100:1", "--config", config), "bad.yaml:2", "must be device, pooled or whole")
}
