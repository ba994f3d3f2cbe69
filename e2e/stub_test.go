package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Tests whose names start with TestStub or TestSim run a second time, under ASan and UBSan.

func TestStubLimitsEveryRoute(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	for _, route := range []string{"link", "dlsym", "dlsym-unversioned", "getproc", "getproc-v1"} {
		t.Run(route, func(t *testing.T) {
			p := host{h.Host, t}.probe(h.reserve(api.Request{MemoryBytes: 4 * GiB}))
			p.do("route=%s", route)
			info := p.do("info")
			equal(t, "cuMemGetInfo's total", info.Number("total"), 4*GiB)
			equal(t, "cuDeviceTotalMem", info.Number("device_total"), 4*GiB)
			p.do("take=3GiB")
			p.hasExactly(1*GiB - contextBytes)

			nvml := p.do("nvml=0")
			for key, want := range map[string]int64{
				"total": 4 * GiB, "used": 3*GiB + contextBytes, "free": 1*GiB - contextBytes,
				"total_v2": 4 * GiB, "used_v2": 3*GiB + contextBytes, "free_v2": 1*GiB - contextBytes, "reserved_v2": 0,
			} {
				equal(t, "NVML's "+key, nvml.Number(key), want)
			}
			p.do("free")
			equal(t, "data intact", p.do("work").Number("intact"), 1)
			p.hasExactly(4*GiB - contextBytes)
			equal(t, "lines of complaint", strings.Count(p.complaints(), "\n"), 1)
			contains(t, p.complaints(), "asked for 624.0 MiB", "3472.0 MiB in use", "400.0 MiB of it", "the limit is 4096.0 MiB")
		})
	}
}

func TestStubSumsProcessesAndForgetsDeadOnes(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{MemoryBytes: 8 * GiB})
	first, second, neighbour := h.probe(grant), h.probe(grant), h.probe(h.reserve(api.Request{Shares: 50}))
	first.do("take=5GiB")
	second.do("take=1GiB")
	neighbour.do("take=30GiB")
	first.hasExactly(2*GiB - 2*contextBytes)
	second.hasExactly(2*GiB - 2*contextBytes)
	equal(t, "the simulator's count", h.held(), 36*GiB+3*contextBytes)
	equal(t, "use in the status", h.status().Grants[0].Devices[0].MemoryUsedBytes, 6*GiB+2*contextBytes)
	equal(t, "refusals in the status", h.status().Grants[0].Devices[0].Refusals, 2)

	first.kill()
	equal(t, "use in the status", h.status().Grants[0].Devices[0].MemoryUsedBytes, 1*GiB+contextBytes)
	second.hasExactly(7*GiB - contextBytes)
}

func TestStubHoldsTheLimitUnderContention(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	const limit = 4 * GiB
	grant := h.reserve(api.Request{MemoryBytes: limit})

	t.Run("threads", func(t *testing.T) {
		p := host{h.Host, t}.probe(grant)
		churn := p.do("churn=16MiB")
		if churn.Number("peak") > limit-contextBytes || churn.Number("peak") < limit*8/10 || churn.Number("refused") == 0 {
			t.Fatalf("the churn should press against the limit and not pass it: %v", churn)
		}
		p.hasExactly(limit - contextBytes)
	})

	t.Run("processes", func(t *testing.T) {
		var probes []*probe
		for range 4 {
			p := host{h.Host, t}.probe(grant)
			p.do("use=0")
			probes = append(probes, p)
		}
		for _, p := range probes {
			p.send(strings.Repeat("take=8MiB ", 300))
		}
		given := 0
		for _, p := range probes {
			for range 300 {
				if p.receive().Result() == testbed.Success {
					given++
				}
			}
		}
		equal(t, "allocations given", given, (limit-4*contextBytes)/(8*MiB))
		equal(t, "the simulator's count", h.held(), limit)
	})
}

func TestStubSumsGrants(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:2")
	uuids := []string{h.status().Devices[0].UUID, h.status().Devices[1].UUID}
	small, large := h.reserve(api.Request{MemoryBytes: 2 * GiB}), h.reserve(api.Request{MemoryBytes: 3 * GiB})
	other := h.reserve(api.Request{Shares: 100})

	all := h.probe(other, large, small)
	equal(t, "devices", all.do("devices")["uuids"], bare(uuids...))
	equal(t, "the first device's total", all.do("info").Number("total"), 5*GiB)
	all.do("take=4GiB")
	all.hasExactly(1*GiB - contextBytes)
	all.do("use=1")
	equal(t, "the second device's total", all.do("info").Number("total"), h100Bytes)

	// Processes that know of one grant each find no more room between them than is really left.
	equal(t, "room in the two grants", h.probe(small).do("nvml=0").Number("free")+h.probe(large).do("nvml=0").Number("free"), 1*GiB-contextBytes)
}

func TestStubCountsAGrantOnceHoweverOftenItIsNamed(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{MemoryBytes: 2 * GiB})
	grant.Edits.Env["PRORATA_GRANT_again"] = grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID]
	h.probe(grant).hasExactly(2*GiB - contextBytes)
}

func TestStubShowsOnlyTheGrantsDevices(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:4")
	var uuids []string
	for _, d := range h.status().Devices {
		uuids = append(uuids, d.UUID)
	}
	h.reserve(api.Request{Shares: 100, Devices: 2})
	grant := h.reserve(api.Request{Shares: 10, Devices: 2})

	p := h.probe(grant)
	nvml := p.do("nvml=1")
	equal(t, "NVML's count", nvml.Number("count"), 2)
	equal(t, "NVML's second card", nvml["uuid"], uuids[3])
	equal(t, "its index", nvml.Number("index"), 1)
	const invalidArgument, notFound = 2, 6
	p.expect(invalidArgument, "nvml=2")
	p.expect(notFound, "nvml=%s", uuids[0])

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
			h.probe(grant).expect(testbed.NoDevice, "devices")
		} else {
			equal(t, "devices under "+value, h.probe(grant).do("devices")["uuids"], bare(want...))
		}
	}
	delete(grant.Edits.Env, "CUDA_VISIBLE_DEVICES")
	equal(t, "devices with the variable unset", h.probe(grant).do("devices")["uuids"], bare(uuids[2], uuids[3]))
}

func TestStubOnAMIGInstance(t *testing.T) {
	t.Parallel()
	h := startHost(t, "a100/3g+2g+1g:1")
	devices := h.status().Devices
	p := h.probe(h.reserve(api.Request{MemoryBytes: 12 * GiB, Selector: api.Selector{Use: []string{devices[1].UUID}}}))
	equal(t, "the device", p.do("devices")["uuids"], bare(devices[1].UUID))
	p.hasExactly(12*GiB - contextBytes)
	equal(t, "NVML's total", p.do("nvml=%s", devices[1].UUID).Number("total"), 12*GiB)
	equal(t, "NVML's card", p.do("nvml=0")["uuid"], devices[1].MIG.CardUUID)
	p.expect(6, "nvml=%s", devices[0].UUID)
}

func TestStubNeverRunsUnlimited(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	overwrite := func(name string, offset int64, data string) func(*api.Reservation, string) {
		return func(_ *api.Reservation, folder string) {
			file, err := os.OpenFile(filepath.Join(folder, name), os.O_WRONLY, 0)
			check(t, err)
			_, err = file.WriteAt([]byte(data), offset)
			check(t, err)
			check(t, file.Close())
		}
	}
	for _, c := range []struct {
		name, complaint string
		spoil           func(grant *api.Reservation, folder string)
	}{
		{"variable lost", "has no grant", func(g *api.Reservation, _ string) { delete(g.Edits.Env, "PRORATA_GRANT_"+g.Grant.ID) }},
		{"one of two unreachable", "cannot use grant other", func(g *api.Reservation, _ string) { g.Edits.Env["PRORATA_GRANT_other"] = "/nonexistent" }},
		{"released", "No such file", func(g *api.Reservation, _ string) { check(t, h.Client().Release(t.Context(), g.Grant.ID)) }},
		{"usage truncated", "damaged", func(_ *api.Reservation, folder string) { check(t, os.Truncate(filepath.Join(folder, "usage"), 100)) }},
		{"usage overwritten", "damaged", overwrite("usage", 0, "junk")},
		{"a newer format", "another version", overwrite("limits", 4, "\x02")},
		{"stub lost", "", func(g *api.Reservation, _ string) { g.Edits.Preload = nil }},
	} {
		t.Run(c.name, func(t *testing.T) {
			grant := h.reserve(api.Request{Shares: 5})
			c.spoil(&grant, grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID])
			p := host{h.Host, t}.probe(grant)
			p.expect(testbed.NoDevice, "info")
			p.expect(testbed.NoDevice, "take=1MiB")
			contains(t, p.complaints(), c.complaint)
			equal(t, "lines of complaint", strings.Count(p.complaints(), "\n"), min(len(c.complaint), 1))
			h.status()
		})
	}
}

func TestStubGivesNoMoreOnceAGrantHasEnded(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{Shares: 10})
	p := h.probe(grant)
	p.do("take=1GiB")
	succeed(t, h.Prorata("release", grant.Grant.ID))
	p.hasExactly(0)
	p.do("free")
	p.hasExactly(0)
	contains(t, p.complaints(), grant.Grant.ID+" has ended")
}

func TestPreloadedProgramsFindOrdinalsInTheirEnvironment(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:3")
	grants := []api.Reservation{h.reserve(api.Request{Shares: 10, Devices: 2})}
	for _, shell := range []string{"sh", "bash"} {
		result := run(t, under(grants, needProgram(t, shell), "-c", "echo $CUDA_VISIBLE_DEVICES"))
		equal(t, shell, result, outcome{stdout: "0,1\n"})
	}
}

func TestAllocatingMakesNoSystemCalls(t *testing.T) {
	t.Parallel()
	strace := needProgram(t, "strace")
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{Shares: 50})
	h.probe(grant).do("take=1GiB")

	calls := func(rounds int) int {
		log := filepath.Join(t.TempDir(), "calls")
		// The probe prints a line for each step.
		command := []string{strace, "-f", "-o", log, "-e", "trace=!write", h.Tree.Probe()}
		succeed(t, under([]api.Reservation{grant}, append(command, slices.Repeat([]string{"take=1MiB", "free"}, rounds)...)...))
		text, err := os.ReadFile(log)
		check(t, err)
		return strings.Count(string(text), "\n")
	}
	if few, many := calls(1), calls(2001); many > few+10 {
		t.Fatalf("2,000 more allocations made %d more system calls", many-few)
	}
}
