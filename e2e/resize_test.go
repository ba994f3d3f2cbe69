package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

func TestResizeChangesMemoryUnderARunningTenant(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1")
	h.Config = "enforcer: {action: kill, gracePeriod: 1s}"
	h.start()
	grant := h.reserve(api.Request{MemoryBytes: 4 * GiB})
	id, p := grant.Grant.ID, h.probe(grant)
	p.hasExactly(4*GiB - contextBytes)
	contains(t, succeed(t, h.Prorata("resize", id, "--memory", "10GiB")), "10 GiB")
	p.hasExactly(10*GiB - contextBytes)
	p.do("take=8GiB")
	fail(t, h.Prorata("resize", id, "--memory", "100GiB"), "has room for this grant to grow to 79.17 GiB")

	// What it holds beyond its new limit stays its own, through a restart too, until it frees that.
	succeed(t, h.Prorata("resize", id, "--memory", "2GiB"))
	h.crash()
	h.start()
	equal(t, "the total", p.do("info").Number("total"), 2*GiB)
	p.hasExactly(0)
	equal(t, "the card's free memory", h.status().Devices[0].FreeMemoryBytes, h100Bytes-8*GiB-contextBytes)
	time.Sleep(4 * time.Second) // long enough for the enforcer to have taken it for a breach
	equal(t, "breaches", len(h.status().Breaches), 0)
	p.do("free")
	p.hasExactly(2*GiB - contextBytes)
	eventually(t, func() error {
		if free := h.status().Devices[0].FreeMemoryBytes; free != h100Bytes-2*GiB {
			return fmt.Errorf("the card has %d bytes free", free)
		}
		return nil
	})
}

func TestResizeChangesComputeUnderARunningTenant(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(compute(10, 0))
	id, l := grant.Grant.ID, h.load("ns=2000000", grant)
	h.expectBusy(90, 101, l)
	contains(t, succeed(t, h.Prorata("resize", id, "--compute-limit", "20")), "10%, limit 20%")
	h.expectBusy(14, 26, l)
	// Debt that was run up under a tiny limit is paid at the new rate.
	succeed(t, h.Prorata("resize", id, "--compute-limit", "0.0001"))
	h.expectBusy(0, 0, l)
	succeed(t, h.Prorata("resize", id, "--compute-limit", "60"))
	h.expectBusy(45, 70, l)
	succeed(t, h.Prorata("resize", id, "--compute-limit", "none"))

	h.load("ns=2000000", h.reserve(compute(20, 0)))
	h.expectBusy(20, 42, l)
	fail(t, h.Prorata("resize", id, "--compute", "81"), "80% compute")
	succeed(t, h.Prorata("resize", id, "--compute", "80"))
	h.expectBusy(68, 90, l)
}

func TestFreezeStopsLaunchesUntilAThaw(t *testing.T) {
	t.Parallel()
	for _, shares := range []int{10, 100} {
		t.Run(fmt.Sprint(shares), func(t *testing.T) {
			t.Parallel()
			h := startHost(t, "h100:1")
			grant := h.reserve(api.Request{Shares: shares})
			l := h.load("burst=1", grant)
			l.awaitLaunches(300)
			succeed(t, h.Prorata("freeze", grant.Grant.ID))
			frozenAt := l.launches()
			h.crash()
			h.start()
			time.Sleep(1500 * time.Millisecond) // a wait for a turn would have been given up by now
			contains(t, succeed(t, h.Prorata("status")), "frozen")
			if got := l.launches(); got > frozenAt+1 {
				t.Fatalf("it made %d launches while frozen", got-frozenAt)
			}
			succeed(t, h.Prorata("thaw", grant.Grant.ID))
			l.awaitLaunches(100)

			// Nobody could thaw a grant that has ended.
			succeed(t, h.Prorata("freeze", grant.Grant.ID))
			succeed(t, h.Prorata("release", grant.Grant.ID))
			check(t, l.Finish())
		})
	}
}

func TestResizeRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := newHost(t, "h100:2,unknown:1,310p3:1").public()
	h.Config = fmt.Sprint("socketGroup: ", nobody)
	h.start()
	of := func(model string, request api.Request) string {
		request.Model = model
		return h.reserve(request).Grant.ID
	}
	whole, part := of("H100", api.Request{Shares: 100}), of("H100", compute(10, 0))
	for complaint, args := range map[string][]string{
		"give --memory":        {"resize", part},
		"no grant":             {"freeze", "nothing"},
		"is not counted":       {"resize", whole, "--memory", "1GiB"},
		"below the request":    {"resize", part, "--compute", "30", "--compute-limit", "20"},
		"not a percentage":     {"resize", part, "--compute-limit", "0"},
		"not a number of TFLO": {"resize", part, "--compute", "-1TFLOPS"},
		"the hardware holds":   {"freeze", of("310P3", api.Request{MemoryBytes: GiB})},
		"no QoS level":         {"run", "--shares", "1", "--qos", "urgent", "true"},
	} {
		fail(t, h.Prorata(args...), complaint)
	}
	fail(t, asNobody(h.Prorata("freeze", part)), "another user")

	unknown := h.status().Devices[len(h.status().Devices)-1]
	fail(t, h.Prorata("run", "--use", unknown.UUID, "--memory", "1GiB", "--compute", "10TFLOPS", "true"), "on a model that the catalogue knows")
	tflops := h.status().Devices[len(h.status().Devices)-2].TFLOPS
	contains(t, succeed(t, h.Prorata("resize", part, "--compute", fmt.Sprint(tflops/4, " tflops"))), "25%")
	contains(t, succeed(t, h.Prorata("run", "--memory", "1GiB", "--compute", fmt.Sprint(tflops/2, "TFLOPS"), "--compute-limit", "60%", "--qos", "High",
		h.Tree.Program("prorata"), "status")), "50%, limit 60%, high")
}
