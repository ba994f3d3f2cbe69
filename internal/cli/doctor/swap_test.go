package doctor

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

func files(namesAndTexts ...string) fstest.MapFS {
	root := fstest.MapFS{}
	for i := 0; i < len(namesAndTexts); i += 2 {
		root[namesAndTexts[i]] = &fstest.MapFile{Data: []byte(namesAndTexts[i+1] + "\n")}
	}
	return root
}

func TestSwapChecks(t *testing.T) {
	swap := api.HostSwap{LimitBytes: 8 << 30, UsedBytes: 2 << 30}
	driver := func(version string) Finding {
		devices := make([]api.Device, 2)
		devices[1].DriverVersion, devices[1].Swap.Shares = version, 50
		return evaluateSwapDriver(devices)
	}
	ram := func(line string) Finding {
		return evaluateAvailableRAM(files("proc/meminfo", "MemFree:  1 kB\n"+line), swap)
	}
	cgroup := func(table string, limits ...string) Finding {
		return evaluateCgroupLimit(files(append(limits, "proc/7/cgroup", table)...), 7, swap)
	}
	reserved := func(mebibytes string) Finding {
		var node nomadclient.NodeState
		text := `{"ReservedResources": {"Memory": {"MemoryMB": ` + mebibytes + `}}}`
		if err := json.Unmarshal([]byte(text), &node); err != nil {
			t.Fatal(err)
		}
		return evaluateReservedMemory(&node, swap)
	}
	const (
		service, slice = "sys/fs/cgroup/system.slice/prorata.service/", "sys/fs/cgroup/system.slice/"
		v2, v1         = "0::/system.slice/prorata.service", "4:cpu,memory:/a\n0::/b"
		v1Limit        = "sys/fs/cgroup/memory/a/memory.limit_in_bytes"
	)

	for name, c := range map[string]struct {
		got    Finding
		result Result
		text   string
	}{
		"a driver for CUDA 12.4": {driver("550.163.01"), Failed, "install driver 555"},
		"a driver for CUDA 12.5": {driver("555.42.02"), Passed, "555.42.02"},
		"an unknown driver":      {driver(""), Skipped, "cannot tell"},

		"RAM for the unused part": {ram("MemAvailable:    6291456 kB"), Passed, "the 6 GiB of swapMemory"},
		"too little RAM":          {ram("MemAvailable:    5242880 kB"), Warned, "free 1 GiB"},
		"an old kernel":           {ram(""), Skipped, "no MemAvailable"},

		"no limit":     {cgroup(v2, service+"memory.max", "max"), Passed, "no memory limit"},
		"a high limit": {cgroup(v2, service+"memory.max", "17179869184"), Passed, "may have 16 GiB"},
		"a low limit on a parent": {
			cgroup(v2, service+"memory.max", "17179869184", slice+"memory.high", "1073741824"),
			Failed, "1 GiB in /" + slice + "memory.high",
		},
		"a low limit in v1":   {cgroup(v1, v1Limit, "1073741824"), Failed, v1Limit},
		"no limit in v1":      {cgroup(v1, v1Limit, "9223372036854771712"), Passed, "no memory limit"},
		"another namespace":   {cgroup("0::/../x", service+"memory.max", "1"), Skipped, "namespace"},
		"no cgroup mount":     {cgroup(v2), Skipped, "sys/fs/cgroup"},
		"a hidden hypervisor": {evaluateCgroupLimit(files(), 0, swap), Skipped, "cannot see"},

		"enough reserved":     {reserved("8192"), Passed, "reserves 8 GiB"},
		"too little reserved": {reserved("8191"), Warned, "memory = 8192"},
		"no Nomad":            {evaluateReservedMemory(nil, swap), Skipped, "Nomad's API"},
	} {
		if c.got.Result != c.result || !strings.Contains(c.got.Message+" "+c.got.Fix, c.text) {
			t.Errorf("%s: got %+v, want %s with %q", name, c.got, c.result, c.text)
		}
	}
}

func TestAHostWithoutASwapRegionHasNoSwapCheck(t *testing.T) {
	if findings := (Host{}).checkSwap(t.Context(), &api.Status{}, nil); len(findings) > 0 {
		t.Errorf("got %+v", findings)
	}
}
