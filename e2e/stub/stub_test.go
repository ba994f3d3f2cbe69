package stub

import (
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

func TestStubLimitsEveryRoute(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	for _, route := range []string{"link", "dlsym", "dlsym-unversioned", "getproc", "getproc-v1"} {
		t.Run(route, func(t *testing.T) {
			p := h.In(t).Probe(h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB}))
			p.Do("route=%s", route)
			info := p.Do("info")
			must.Equal(t, "cuMemGetInfo's total", info.Number("total"), 4*rig.GiB)
			must.Equal(t, "cuDeviceTotalMem", info.Number("device_total"), 4*rig.GiB)
			p.Do("take=3GiB")
			p.HasExactly(1*rig.GiB - rig.ContextBytes)

			nvml := p.Do("nvml=0")
			for key, want := range map[string]int64{
				"total": 4 * rig.GiB, "used": 3*rig.GiB + rig.ContextBytes, "free": 1*rig.GiB - rig.ContextBytes,
				"total_v2": 4 * rig.GiB, "used_v2": 3*rig.GiB + rig.ContextBytes,
				"free_v2": 1*rig.GiB - rig.ContextBytes, "reserved_v2": 0,
			} {
				must.Equal(t, "NVML's "+key, nvml.Number(key), want)
			}
			p.Do("free")
			must.Equal(t, "data intact", p.Do("work").Number("intact"), 1)
			p.HasExactly(4*rig.GiB - rig.ContextBytes)
			must.Equal(t, "lines of standard error", strings.Count(p.Stderr(), "\n"), 1)
			must.Contain(t, p.Stderr(), "requested 624.0 MiB", "3472.0 MiB in use", "including 400.0 MiB",
				"the limit is 4096.0 MiB")
		})
	}
}

func TestStubSumsProcessesAndForgetsDeadOnes(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{MemoryBytes: 8 * rig.GiB})
	first, second, neighbour := h.Probe(grant), h.Probe(grant), h.Probe(h.Reserve(api.Request{Shares: 50}))
	first.Do("take=5GiB")
	second.Do("take=1GiB")
	neighbour.Do("take=30GiB")
	first.HasExactly(2*rig.GiB - 2*rig.ContextBytes)
	second.HasExactly(2*rig.GiB - 2*rig.ContextBytes)
	must.Equal(t, "the simulator's count", h.Held(), 36*rig.GiB+3*rig.ContextBytes)
	must.Equal(t, "use in the status", h.Status().Grants[0].Devices[0].MemoryUsedBytes, 6*rig.GiB+2*rig.ContextBytes)
	must.Equal(t, "refusals in the status", h.Status().Grants[0].Devices[0].Refusals, 2)

	first.Kill()
	must.Equal(t, "use in the status", h.Status().Grants[0].Devices[0].MemoryUsedBytes, 1*rig.GiB+rig.ContextBytes)
	second.HasExactly(7*rig.GiB - rig.ContextBytes)
}

func TestStubHoldsTheLimitUnderContention(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	const limit = 4 * rig.GiB
	grant := h.Reserve(api.Request{MemoryBytes: limit})

	t.Run("threads", func(t *testing.T) {
		p := h.In(t).Probe(grant)
		churn := p.Do("churn=16MiB")
		if churn.Number("peak") > limit-rig.ContextBytes || churn.Number("peak") < limit*8/10 ||
			churn.Number("refused") == 0 {
			t.Fatalf("the churn should press against the limit and not pass it: %v", churn)
		}
		p.HasExactly(limit - rig.ContextBytes)
	})

	t.Run("processes", func(t *testing.T) {
		var probes []*rig.Probe
		for range 4 {
			p := h.In(t).Probe(grant)
			p.Do("use=0")
			probes = append(probes, p)
		}
		for _, p := range probes {
			p.Send(strings.Repeat("take=8MiB ", 300))
		}
		given := 0
		for _, p := range probes {
			for range 300 {
				if p.Receive().Result() == testbed.Success {
					given++
				}
			}
		}
		must.Equal(t, "allocations given", given, (limit-4*rig.ContextBytes)/(8*rig.MiB))
		must.Equal(t, "the simulator's count", h.Held(), limit)
	})
}

func TestStubSumsGrants(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:2")
	uuids := []string{h.Status().Devices[0].UUID, h.Status().Devices[1].UUID}
	small, large := h.Reserve(api.Request{MemoryBytes: 2 * rig.GiB}), h.Reserve(api.Request{MemoryBytes: 3 * rig.GiB})
	other := h.Reserve(api.Request{Shares: 100})

	all := h.Probe(other, large, small)
	must.Equal(t, "devices", all.Do("devices")["uuids"], rig.BareUUIDs(uuids...))
	must.Equal(t, "the first device's total", all.Do("info").Number("total"), 5*rig.GiB)
	all.Do("take=4GiB")
	all.HasExactly(1*rig.GiB - rig.ContextBytes)
	all.Do("use=1")
	must.Equal(t, "the second device's total", all.Do("info").Number("total"), rig.H100Bytes)

	// Processes that know of one grant each find no more room between them than is really left.
	must.Equal(t, "room in the two grants", h.Probe(small).Do("nvml=0").Number("free")+
		h.Probe(large).Do("nvml=0").Number("free"), 1*rig.GiB-rig.ContextBytes)
}

func TestStubCountsAGrantOnceHoweverOftenItIsNamed(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{MemoryBytes: 2 * rig.GiB})
	grant.Edits.Env["PRORATA_GRANT_again"] = grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID]
	h.Probe(grant).HasExactly(2*rig.GiB - rig.ContextBytes)
}

func TestStubShowsOnlyTheGrantsDevices(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:4")
	var uuids []string
	for _, d := range h.Status().Devices {
		uuids = append(uuids, d.UUID)
	}
	h.Reserve(api.Request{Shares: 100, Devices: 2})
	grant := h.Reserve(api.Request{Shares: 10, Devices: 2})

	p := h.Probe(grant)
	nvml := p.Do("nvml=1")
	must.Equal(t, "NVML's count", nvml.Number("count"), 2)
	must.Equal(t, "NVML's second GPU", nvml["uuid"], uuids[3])
	must.Equal(t, "its index", nvml.Number("index"), 1)
	const invalidArgument, notFound = 2, 6
	p.Expect(invalidArgument, "nvml=2")
	p.Expect(notFound, "nvml=%s", uuids[0])

	for value, want := range map[string][]string{
		"prorata-stub-not-loaded": {uuids[2], uuids[3]},
		"1":                       {uuids[3]},
		"1,0":                     {uuids[3], uuids[2]},
		"0,1,2,3":                 {uuids[2], uuids[3]},
		"0,7,1":                   {uuids[2]},
		uuids[3][:12]:             {uuids[3]},
		uuids[0]:                  nil,
		"2":                       nil,
		"":                        nil,
	} {
		grant.Edits.Env["CUDA_VISIBLE_DEVICES"] = value
		if want == nil {
			h.Probe(grant).Expect(testbed.NoDevice, "devices")
		} else {
			must.Equal(t, "devices under "+value, h.Probe(grant).Do("devices")["uuids"], rig.BareUUIDs(want...))
		}
	}
	delete(grant.Edits.Env, "CUDA_VISIBLE_DEVICES")
	must.Equal(t, "devices with the variable unset", h.Probe(grant).Do("devices")["uuids"],
		rig.BareUUIDs(uuids[2], uuids[3]))
}

func TestStubOnAMIGInstance(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "a100/3g+2g+1g:1")
	devices := h.Status().Devices
	p := h.Probe(h.Reserve(api.Request{
		MemoryBytes: 12 * rig.GiB, Selector: api.Selector{Use: []string{devices[1].UUID}},
	}))
	must.Equal(t, "the device", p.Do("devices")["uuids"], rig.BareUUIDs(devices[1].UUID))
	p.HasExactly(12*rig.GiB - rig.ContextBytes)
	must.Equal(t, "NVML's total", p.Do("nvml=%s", devices[1].UUID).Number("total"), 12*rig.GiB)
	must.Equal(t, "NVML's GPU", p.Do("nvml=0")["uuid"], devices[1].MIG.CardUUID)
	p.Expect(6, "nvml=%s", devices[0].UUID)
}

func TestStubNeverRunsUnlimited(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	overwrite := func(name string, offset int64, data string) func(*api.Reservation, string) {
		return func(_ *api.Reservation, dir string) {
			file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
			must.NoError(t, err)
			_, err = file.WriteAt([]byte(data), offset)
			must.NoError(t, err)
			must.NoError(t, file.Close())
		}
	}
	for _, c := range []struct {
		name, message string
		spoil         func(grant *api.Reservation, dir string)
	}{
		{"variable lost", "has no grant", func(g *api.Reservation, _ string) {
			delete(g.Edits.Env, "PRORATA_GRANT_"+g.Grant.ID)
		}},
		{"one of two unreachable", "cannot use grant other", func(g *api.Reservation, _ string) {
			g.Edits.Env["PRORATA_GRANT_other"] = "/nonexistent"
		}},
		{"released", "No such file", func(g *api.Reservation, _ string) {
			must.NoError(t, h.Client().Release(t.Context(), g.Grant.ID))
		}},
		{"usage truncated", "damaged", func(_ *api.Reservation, dir string) {
			must.NoError(t, os.Truncate(filepath.Join(dir, "usage"), 100))
		}},
		{"usage overwritten", "damaged", overwrite("usage", 0, "junk")},
		{"a newer format", "incompatible version", overwrite("limits", 4, "\x02")},
		{"stub lost", "", func(g *api.Reservation, _ string) { g.Edits.Preload = nil }},
	} {
		t.Run(c.name, func(t *testing.T) {
			grant := h.Reserve(api.Request{Shares: 5})
			c.spoil(&grant, grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID])
			p := h.In(t).Probe(grant)
			p.Expect(testbed.NoDevice, "info")
			p.Expect(testbed.NoDevice, "take=1MiB")
			must.Contain(t, p.Stderr(), c.message)
			must.Equal(t, "lines of standard error", strings.Count(p.Stderr(), "\n"), min(len(c.message), 1))
			h.Status()
		})
	}
}

func TestStubGivesNoMoreOnceAGrantHasEnded(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{Shares: 10})
	p := h.Probe(grant)
	p.Do("take=1GiB")
	must.Succeed(t, h.Prorata("release", grant.Grant.ID))
	p.HasExactly(0)
	p.Do("free")
	p.HasExactly(0)
	must.Contain(t, p.Stderr(), grant.Grant.ID+" has ended")
}

func TestPreloadedProgramsFindOrdinalsInTheirEnvironment(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:3")
	grants := []api.Reservation{h.Reserve(api.Request{Shares: 10, Devices: 2})}
	for _, shell := range []string{"sh", "bash"} {
		result := must.Run(t, rig.Under(grants, need.Program(t, shell), "-c", "echo $CUDA_VISIBLE_DEVICES"))
		must.Equal(t, shell, result, must.Result{Stdout: "0,1\n"})
	}
}

func TestAllocatingMakesNoSystemCalls(t *testing.T) {
	t.Parallel()
	strace := need.Program(t, "strace")
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{Shares: 50})
	h.Probe(grant).Do("take=1GiB")

	calls := func(rounds int) int {
		log := filepath.Join(t.TempDir(), "calls")
		// The probe prints a line for each step.
		command := []string{strace, "-f", "-o", log, "-e", "trace=!write", h.Tree.Probe()}
		must.Succeed(t, rig.Under([]api.Reservation{grant},
			append(command, slices.Repeat([]string{"take=1MiB", "free"}, rounds)...)...))
		text, err := os.ReadFile(log)
		must.NoError(t, err)
		return strings.Count(string(text), "\n")
	}
	if few, many := calls(1), calls(2001); many > few+10 {
		t.Fatalf("2,000 more allocations made %d more system calls", many-few)
	}
}
