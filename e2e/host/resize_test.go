package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestResizeChangesMemoryUnderARunningTenant(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1")
	h.Config = "enforcer: {action: kill, gracePeriod: 1s}"
	h.MustStart()
	grant := h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB})
	id, p := grant.Grant.ID, h.Probe(grant)
	p.HasExactly(4*rig.GiB - rig.ContextBytes)
	must.Contain(t, must.Succeed(t, h.Prorata("resize", id, "--memory", "10GiB")), "10 GiB")
	p.HasExactly(10*rig.GiB - rig.ContextBytes)
	p.Do("take=8GiB")
	must.Fail(t, h.Prorata("resize", id, "--memory", "100GiB"), "can grow to at most 79.17 GiB")

	// What it holds beyond its new limit stays its own, through a restart too, until it frees that.
	must.Succeed(t, h.Prorata("resize", id, "--memory", "2GiB"))
	h.Crash()
	h.MustStart()
	must.Equal(t, "the total", p.Do("info").Number("total"), 2*rig.GiB)
	p.HasExactly(0)
	must.Equal(t, "the GPU's free memory", h.Status().Devices[0].FreeMemoryBytes,
		rig.H100Bytes-8*rig.GiB-rig.ContextBytes)
	awaitEnforcerPass(h)
	must.Equal(t, "violations, with that of the tenant that was killed", len(h.Status().Breaches), 1)
	p.Do("free")
	p.HasExactly(2*rig.GiB - rig.ContextBytes)
	must.Eventually(t, func() error {
		if free := h.Status().Devices[0].FreeMemoryBytes; free != rig.H100Bytes-2*rig.GiB {
			return fmt.Errorf("the GPU has %d bytes free", free)
		}
		return nil
	})
}

func TestResizeChangesComputeUnderARunningTenant(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(rig.Compute(10, 0))
	id, l := grant.Grant.ID, h.Load("ns=2000000", grant)
	h.ExpectBusy(90, 101, l)
	must.Contain(t, must.Succeed(t, h.Prorata("resize", id, "--compute-limit", "20")), "10%, limit 20%")
	h.ExpectBusy(14, 26, l)
	// Debt that was run up under a tiny limit is paid at the new rate.
	must.Succeed(t, h.Prorata("resize", id, "--compute-limit", "0.0001"))
	h.ExpectBusy(0, 0, l)
	must.Succeed(t, h.Prorata("resize", id, "--compute-limit", "60"))
	h.ExpectBusy(45, 70, l)
	must.Succeed(t, h.Prorata("resize", id, "--compute-limit", "none"))

	h.Load("ns=2000000", h.Reserve(rig.Compute(20, 0)))
	h.ExpectBusy(20, 42, l)
	must.Fail(t, h.Prorata("resize", id, "--compute", "81"), "80% compute")
	must.Succeed(t, h.Prorata("resize", id, "--compute", "80"))
	h.ExpectBusy(68, 90, l)
}

// awaitWakeupsAfter waits until a load's blocked thread has woken twice after a delay, and so has checked at least
// once whether it may launch.
func awaitWakeupsAfter(l rig.Load, delay time.Duration) {
	t := l.Host.T
	t.Helper()
	tasks, err := os.Open(fmt.Sprintf("/proc/%d/task", l.Process.Pid))
	must.NoError(t, err)
	// The kernel lists threads in the order of their creation, and the launching thread follows the main one.
	threads, err := tasks.Readdirnames(2)
	must.NoError(t, errors.Join(err, tasks.Close()))
	status := filepath.Join(tasks.Name(), threads[1], "status")
	wakeups := func() int {
		count, err := strconv.Atoi(must.Matches(t, `\nvoluntary_ctxt_switches:\s*(\d+)`, status)[0][1])
		must.NoError(t, err)
		return count
	}
	time.Sleep(delay)
	want := wakeups() + 2
	must.Eventually(t, func() error {
		if wakeups() < want {
			return errors.New("the launching thread has not woken")
		}
		return nil
	})
}

func TestFreezeStopsLaunchesUntilAThaw(t *testing.T) {
	t.Parallel()
	for _, shares := range []int{10, 100} {
		t.Run(fmt.Sprint(shares), func(t *testing.T) {
			t.Parallel()
			h := rig.StartHost(t, "h100:1")
			grant := h.Reserve(api.Request{Shares: shares})
			l := h.Load("burst=1", grant)
			l.AwaitLaunches(300)
			must.Succeed(t, h.Prorata("freeze", grant.Grant.ID))
			frozenAt := l.Launches()
			h.Crash()
			h.MustStart()
			// A launch that waits for a time slice gives up sooner than this. A frozen one must go on waiting.
			awaitWakeupsAfter(l, 1500*time.Millisecond)
			must.Contain(t, must.Succeed(t, h.Prorata("status")), "paused")
			if got := l.Launches(); got > frozenAt+1 {
				t.Fatalf("it made %d launches while frozen", got-frozenAt)
			}
			must.Succeed(t, h.Prorata("thaw", grant.Grant.ID))
			l.AwaitLaunches(100)

			// Nobody could thaw a grant that has ended.
			must.Succeed(t, h.Prorata("freeze", grant.Grant.ID))
			must.Succeed(t, h.Prorata("release", grant.Grant.ID))
			must.NoError(t, l.Finish())
		})
	}
}

func TestResizeRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, "h100:2,unknown:1,310p3:1").Public()
	h.Config = fmt.Sprint("socketGroup: ", rig.Nobody)
	h.MustStart()
	of := func(model string, request api.Request) string {
		request.Model = model
		return h.Reserve(request).Grant.ID
	}
	whole, part := of("H100", api.Request{Shares: 100}), of("H100", rig.Compute(10, 0))
	for message, args := range map[string][]string{
		"give --memory":             {"resize", part},
		`"nothing" not found`:       {"freeze", "nothing"},
		"is not tracked":            {"resize", whole, "--memory", "1GiB"},
		"below the compute request": {"resize", part, "--compute", "30", "--compute-limit", "20"},
		"not a percentage":          {"resize", part, "--compute-limit", "0"},
		"not a number of TFLO":      {"resize", part, "--compute", "-1TFLOPS"},
		"enforced by the hardware":  {"freeze", of("310P3", api.Request{MemoryBytes: rig.GiB})},
		"not a QoS level":           {"run", "--shares", "1", "--qos", "urgent", "true"},
	} {
		must.Fail(t, h.Prorata(args...), message)
	}
	must.Fail(t, rig.AsNobody(h.Prorata("freeze", part)), "another user")

	unknown := h.Status().Devices[len(h.Status().Devices)-1]
	must.Fail(t, h.Prorata("run", "--use", unknown.UUID, "--memory", "1GiB", "--compute", "10TFLOPS", "true"),
		"on a model in the GPU catalog")
	tflops := h.Status().Devices[len(h.Status().Devices)-2].TFLOPS
	must.Contain(t, must.Succeed(t, h.Prorata("resize", part, "--compute", fmt.Sprint(tflops/4, " tflops"))), "25%")
	must.Contain(t, must.Succeed(t, h.Prorata("run", "--memory", "1GiB", "--compute", fmt.Sprint(tflops/2, "TFLOPS"),
		"--compute-limit", "60%", "--qos", "High",
		h.Tree.Program("prorata"), "status")), "50%, limit 60%, high")
}
