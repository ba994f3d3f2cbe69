package stub

// The cases of the option strict-memory are in testdata/sim/strict_*.c. TestSimIsAsStrictAsTheDriver runs those that
// need no fault.

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
)

func TestSimInjectsFaultsOfMemory(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "")
	program := buildSimCases(h)
	for _, name := range []string{
		"freed_memory_comes_back_late", "a_dead_process_frees_late", "pinning_is_refused",
		"copies_fail_in_one_direction",
	} {
		for _, spec := range []string{"h100:1", "h100:1,strict-memory"} {
			t.Run(name+" on "+spec, func(t *testing.T) {
				cmd := h.Prorata("sim", "run", spec, "--", program, name)
				cmd.Env = append(cmd.Environ(), "PRORATA="+cmd.Path)
				must.Equal(t, "the outcome", must.Run(t, cmd), must.Result{Stdout: "passed\n"})
			})
		}
	}
	must.Fail(t, h.Prorata("sim", "fault", h.Dir, "0", "fail-copies", "both"), "expected in or out")
}

func TestSimCountsPeaksAndRefusalsOnASmallGPU(t *testing.T) {
	t.Parallel()
	const outOfMemory, context = 2, 16 * rig.MiB
	h := rig.NewHost(t, "")
	root := filepath.Join(h.Dir, "sim")
	start := func(spec string) *rig.Probe {
		return rig.StartProbe(t, h.Prorata("sim", "run", "--root", root, spec, "--", h.Tree.Probe(), "-"))
	}
	status := func() simroot.DeviceStatus {
		var truth struct{ Devices []simroot.DeviceStatus }
		must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, h.Prorata("sim", "status", "--json", root))), &truth))
		return truth.Devices[0]
	}
	const spec = "h100:2,memory=1GiB,context=16MiB"
	first := start(spec)
	must.Equal(t, "total", first.Do("info").Number("total"), rig.GiB)
	first.Do("take=600MiB")
	second := start(spec)
	second.Do("take=100MiB")
	second.Expect(outOfMemory, "take=600MiB")
	first.Expect(outOfMemory, "take=600MiB")
	first.Kill()
	second.Do("take=200MiB")

	got := status()
	must.Equal(t, "the peak", got.PeakBytes, 700*rig.MiB+2*context)
	must.Equal(t, "all refusals", got.TotalRefusals, 2)
	must.Equal(t, "live processes that were refused", len(got.Refusals), 1)
	must.Equal(t, "the second's refusals", got.Refusals[second.Cmd.Process.Pid], 1)

	must.Equal(t, "total after a change", start("h100:2,memory=2GiB").Do("info").Number("total"), 2*rig.GiB)
}

func TestSimRefusesBadOptions(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "")
	for spec, message := range map[string]string{
		"h100,memory=1GB":              "option memory: \"1GB\" is ambiguous",
		"h100,memory":                  "needs a size, as in memory=1GiB",
		"h100,link=":                   "needs a size, as in link=1GiB",
		"h100,link=fast":               "is not a size",
		"h100,context=0":               "less than one byte",
		"h100,memory=1GiB,memory=2GiB": "given twice",
		"h100,memory=1000000KiB":       "whole number of MiB",
		"h100,memory=256MiB":           "a context of 400 MiB does not fit",
		"h100,speed=1GiB":              "unknown simulator option",
		"a100/1g+1g:1,memory=512MiB":   "MIG needs memory=1GiB",
	} {
		must.Fail(t, h.Prorata("sim", "run", spec, "--", "true"), message)
	}
}
