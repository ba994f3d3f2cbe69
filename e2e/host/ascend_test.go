package host

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestAscendDiscovery(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "")
	config := filepath.Join(h.Dir, "config.yaml")
	must.NoError(t, os.WriteFile(config,
		[]byte("vnpus: {hamiVnpuCore: true}\nnodes: [{name: here, filterDevices: {index: [3]}}]\n"+
			"deviceSharing: [{uuid: '*', resourceName: nvidia/part, metagpusPerGpu: 10}]"), 0o600))
	var found report.Discovery
	output := must.Succeed(t, h.Prorata("discover", "--json", "--config", config, "--hostname", "here",
		"--sim", "310p3-duo/2+3+4+5,910b3/9,unknown-npu,t4"))
	must.NoError(t, json.Unmarshal([]byte(output), &found))

	var got []string
	for _, d := range found.Devices {
		got = append(got, fmt.Sprint(d.Label(), " ", d.Model, " ", d.Type, " ", d.MemoryBytes/rig.MiB, " ", d.Resource,
			" ", d.Shares, " ", d.Healthy))
		if d.Vendor == "huawei" && (!regexp.MustCompile(`^[0-9A-F]{8}(-[0-9A-F]{8}){4}$`).MatchString(d.UUID) ||
			d.NUMANode == nil) {
			t.Errorf("%s has the UUID %s and the NUMA node %v", d.Device, d.UUID, d.NUMANode)
		}
	}
	must.Equal(t, "the devices", strings.Join(got, "\n"), `npu2 310P3 Ascend310P 21527 huawei/share 7 true
npu4 310P3 Ascend310P 21527 huawei/share 7 true
npu5 310P3 Ascend310P 21527 huawei/share 7 true
npu9 910B3 Ascend910B3 65536 huawei/share 4 true
npu10 Prototype  16384 huawei/share 1 true
0 Tesla T4  14916 nvidia/part 10 true`)
	must.Contain(t, strings.Join(found.Warnings, "\n"), "hamiVnpuCore is ignored", `chipName "Prototype"`)

	// Neither vendor's absence is worth a warning.
	for _, spec := range []string{"310p3", "t4"} {
		must.Equal(t, "a warning on "+spec,
			strings.Contains(must.Succeed(t, h.Prorata("discover", "--sim", spec)), "warning"), false)
	}
	must.Contain(t, must.Succeed(t, h.Prorata("sim", "run", "310p3", "--", h.Tree.Program("prorata"), "discover")),
		"310P3  4       vir04     10.51 GiB  50%")
}

func TestAscendRequestsAreRoundedToWhatReallyHoldsThem(t *testing.T) {
	t.Parallel()
	memory := func(mebibytes uint64, devices int) api.Request {
		return api.Request{MemoryBytes: mebibytes * rig.MiB, Devices: devices}
	}
	type row struct {
		request api.Request
		want    string // each device's template and MiB, or the reason for a refusal
	}
	for spec, rows := range map[string][]row{
		"310p3": {
			{api.Request{Shares: 7}, "[=21527]"},
			{memory(1024, 1), "[vir01=2690]"},
			{memory(2690, 1), "[vir01=2690]"},
			{memory(2691, 1), "[vir02=5381]"},
			{memory(3072, 1), "[vir02=5381]"}, // the nominal size of vir01
			{memory(3073, 1), "[vir02=5381]"},
			{memory(7000, 1), "[vir04=10763]"},
			{memory(12288, 1), "[=21527]"},
			{memory(13000, 1), "[=21527]"},
			{memory(24576, 1), "[=21527] a whole device has 21.02 GiB usable, which is less than the 24 GiB asked for"},
			{memory(24577, 1), "is more than a 310P3 has"},
			{api.Request{MemoryBytes: rig.GiB, ComputePercent: 26}, "[vir04=10763]"},
			{api.Request{MemoryBytes: rig.GiB, ComputeLimitPercent: 50}, "does not support a compute limit"},
			{api.Request{Shares: 2}, "[vir02=5381]"},
			{
				api.Request{Shares: 3}, "counts: 1 (vir01, 2.62 GiB), 2 (vir02, 5.25 GiB), 4 (vir04, " +
					"10.51 GiB), 7 (whole, 21.02 GiB)",
			},
			{api.Request{Shares: 25}, "match no vNPU template"},
		},
		"910a": {{memory(4370, 1), "[vir08=8192]"}},
		"910b3:2": {
			{memory(1, 1), "[vir05_1c_16g=15360]"},
			{memory(16384, 1), "[vir10_3c_32g=30720]"},
			{memory(32769, 1), "[=65536]"},
			{memory(16384, 2), "must use whole devices"},
			{memory(40000, 2), "[=65536 =65536]"},
			{api.Request{Shares: 4, Devices: 2}, "[=65536 =65536]"},
		},
	} {
		h := rig.StartHost(t, spec)
		for _, row := range rows {
			reservation, err := h.Client().Reserve(t.Context(), row.request)
			got := fmt.Sprint(err)
			if err == nil {
				var sizes []string
				for _, info := range h.Status().Grants[0].RuntimeInfo {
					sizes = append(sizes, fmt.Sprintf("%s=%d", info.Template, info.MemoryMiB))
				}
				got = fmt.Sprint(sizes) + " " + strings.Join(reservation.Grant.Warnings, " ")
				h.Release(reservation)
			}
			if !strings.Contains(got, row.want) {
				t.Errorf("%+v on %s gave %q, want %q", row.request, spec, got, row.want)
			}
		}
	}
}

func TestAscendChipsHoldAsManySlicesAsTheyCan(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		spec   string
		shares []int // all but the last fit
	}{
		{"310p3", slices.Repeat([]int{1}, 8)},
		{"310p3", []int{1, 2, 4, 1}},
		{"310p3", []int{4, 4}},
		{"310p3", []int{1, 7}},
		{"310p3", []int{7, 1}},
		{"310p3", []int{7, 7}}, // grants of a whole chip never overlap
		{"910a", slices.Repeat([]int{1}, 15)},
		{"910b2", []int{2, 1, 1, 1}},
		{"910b3", slices.Repeat([]int{1}, 5)},
		{"910b4", []int{2, 2, 1}},
		{"910b4-1", []int{2, 1, 2}},
	} {
		h := rig.StartHost(t, c.spec)
		for _, shares := range c.shares[:len(c.shares)-1] {
			h.Reserve(api.Request{Shares: shares})
		}
		h.ExpectNoRoom(api.Request{Shares: c.shares[len(c.shares)-1]})
		h.Crash()
	}
}

func TestAscendChipsAreTakenByTheRulesOfTheirLinks(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		spec  string // the chips that are free
		count int
		want  string
	}{
		{"910a/0+1+4+5+6", 1, "=4."},
		{"910a/0+4+5+6", 1, "=0."},
		{"910a/0+1+2+3+4+5", 1, "=4."},
		{"910a/0+1+2+4+5+6+7", 2, "=4,5."},
		{"910a/0+1+2+3+6+7", 2, "=6,7."},
		{"910a/2+3+4+5", 4, "1 ring(s) with 4 free"},
		{"910a/1+2+3+4+5+6+7", 4, "=4,5,6,7."},
		{"910a:8", 3, "counts: 1, 2, 4, 8"},
		{"910a:8", 8, "=0,1,2,3,4,5,6,7."},
		{"910b3/0+1+2+3+4+8+9+10", 3, "=8,9,10."},
		{"910b3/0+1+2+3+4+8+9+10", 6, "1 ring(s) with 6 free"},
		{"910b3:16", 9, "counts: 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16"},
		{"910b3:16", 10, "=0,1,2,3,4,8,9,10,11,12."},
		{"910b3/1+3+4", 3, "=1,3,4."},
		{"910c/1+2+3+4", 2, "=2,3."},
		{"910c/0+1+3", 1, "=3."},
		{"910c/1+2+4+7", 2, "1 ring(s) with 2 free"},
		{"910c:16", 3, "does not support 3 of these devices"},
		{"910c/0+1+2+4+5", 4, "=0,1,4,5."},
		{"310p3,310p3-duo:2", 2, "=1,2."},
		{"310p3-duo:4", 4, "counts: 1, 2"},
	} {
		h := rig.NewHost(t, c.spec)
		h.Config = "vnpus: [{chipName: 310P3, sameCard: true}]"
		whole := h.MustStart().Status().Devices[0].Shares
		reservation, err := h.Client().Reserve(t.Context(), api.Request{Shares: whole, Devices: c.count})
		got := fmt.Sprintf("=%s. %v", reservation.Edits.Env["ASCEND_VISIBLE_DEVICES"], err)
		if !strings.Contains(got, c.want) {
			t.Errorf("%d of %s gave %q, want %q", c.count, c.spec, got, c.want)
		}
		h.Crash()
	}
}

func TestAscendSelection(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "310p3:2,910b3,t4")
	devices := h.Status().Devices
	first, second := devices[0].UUID, devices[1].UUID
	for _, c := range []struct {
		flags []string
		want  string
	}{
		{[]string{"--model", "Ascend910B3"}, "of device npu2"},
		{[]string{"--model", "910b3"}, "of device npu2"},
		{[]string{"--model", "Ascend910B"}, "no device matches"},
		{[]string{"--use", second}, "of device npu1"},
		{[]string{"--model", "Ascend310P", "--no-use", first}, "of device npu1"},
		{[]string{"--use", first + ", " + second, "--no-use", " " + first}, "of device npu1"},
		{[]string{"--use", first, "--no-use", first}, "no device matches"},
		{[]string{"--vendor", "huawei", "--use", ""}, "of device npu"},
	} {
		must.Contain(t, must.Run(t,
			h.Prorata(slices.Concat([]string{"run", "--memory", "1GiB"}, c.flags, []string{"true"})...)).Stderr, c.want)
	}
	must.Contain(t, must.Succeed(t, h.Prorata("run", "--memory", "1GiB", h.Tree.Probe(), "info")),
		fmt.Sprint("total=", rig.GiB))
}

func TestAscendSliceOfAPairedChipStaysOneDevice(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "910c:4")
	must.Equal(t, "the devices", len(h.Reserve(api.Request{MemoryBytes: rig.GiB}).Grant.Devices), 1)
	must.Equal(t, "the vNPUs", h.VNPUs(), "107=vir05_1c_16g")
	must.Equal(t, "a pair", h.Reserve(api.Request{Shares: 4, Devices: 2}).Edits.Env["ASCEND_VISIBLE_DEVICES"], "2,3")
}

func TestAscendTemplateNamesAreNotTrusted(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "910b4-1-old")
	h.ExpectRefusal(api.Request{Shares: 1}, "template vir05_1c_16g", "20 AI cores",
		"does not support the template", "the built-in table")

	// The host's own table fixes it.
	h.Crash()
	example, err := os.ReadFile("../../examples/config/ascend.yaml")
	must.NoError(t, err)
	h.Config = string(example)
	reservation := h.MustStart().Reserve(api.Request{MemoryBytes: 15 * rig.GiB})
	must.Contain(t, reservation.Granted, "vir05_1c_8g, 15 GiB")
	h.Release(reservation)

	// A table that promises more than the driver gives, or charges less than it takes, is caught.
	for _, template := range []string{
		"{name: vir05_1c_8g, memory: 32768, aiCore: 10}", "{name: vir10_3c_16g, memory: 16384, aiCore: 5}",
	} {
		h.Crash()
		h.Config = "vnpus: [{chipName: 910B4-1, templates: [" + template + "]}]"
		h.MustStart().ExpectRefusal(api.Request{MemoryBytes: rig.GiB}, "on this driver, template", "config.yaml:1")
		must.Equal(t, "the vNPUs", h.VNPUs(), "")
	}
}

func TestAscendHealthRecovers(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "910b3")
	awaitProblem := func(want string) {
		must.Eventually(t, func() error {
			if d := h.Status().Devices[0]; d.Healthy != (want == "") || !strings.Contains(d.Problem, want) {
				return fmt.Errorf("the problem is %q, want %q", d.Problem, want)
			}
			return nil
		})
	}
	for fault, problem := range map[string]string{
		"alarm 2": "major alarm with fault code 80E01801", "lost": "no such device",
	} {
		must.Succeed(t,
			h.Prorata(append([]string{"sim", "fault", string(h.Simulator()), "npu0"}, strings.Fields(fault)...)...))
		awaitProblem(problem)
		h.ExpectRefusal(api.Request{Shares: 1}, problem)
		h.InjectNPUFaults(simroot.NPUFaults{})
		awaitProblem("")
	}
	h.Reserve(api.Request{Shares: 1})
}

func TestAscendInVirtualMachineModeGivesOnlyWholeChips(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "310p3")
	h.Crash()
	must.NoError(t, h.Simulator().SetVNPUMode(1))
	must.Contain(t, h.MustStart().Reserve(api.Request{MemoryBytes: rig.GiB}).Granted, "all of device npu0")
	h.AwaitWarning("npu-smi set -t vnpu-mode -d 0")
}

func TestAscendRunGetsItsOwnDevicesAndVariables(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, "310p3/2+5").Public()
	h.Config = fmt.Sprint("socketGroup: ", rig.Nobody)
	h.MustStart()
	command := func(request, script string) *exec.Cmd {
		cmd := h.Prorata(append(append([]string{"run"}, strings.Fields(request)...), "--", "sh", "-c", script)...)
		cmd.Env = append(cmd.Env, "ASCEND_VISIBLE_DEVICES=0-7", "ASCEND_VNPU_SPECS=vir04",
			"ASCEND_RUNTIME_OPTIONS=NODRV", "ASCEND_RT_VISIBLE_DEVICES=3", "ASCEND_HOME_PATH=/cann")
		return cmd
	}
	const show = `echo $(env | grep -E '^(ASCEND|LD_PRELOAD)' | sort); echo /dev/davinci*; : </dev/ptmx >/dev/stdout`

	result := must.Run(t, command("--memory 3000MiB",
		show+"; npu-smi info | tail -n +2; npu-smi take 5381 && npu-smi take 5382"))
	must.Equal(t, "the output", result.Stdout,
		`ASCEND_HOME_PATH=/cann ASCEND_RUNTIME_OPTIONS=VIRTUAL ASCEND_VISIBLE_DEVICES=139 ASCEND_VNPU_SPECS=vir02
/dev/davinci139 /dev/davinci_manager
7     0     139    vir02            5381 MiB
took 5381 MiB of 139
`)
	must.Equal(t, "the messages", result.Stderr, "prorata: granted slice 139 (vir02, 5.25 GiB, 25% compute) of "+
		"device npu2 (310P3)\nnpu-smi: take memory: error -8001\n")
	must.Equal(t, "the output for whole chips", must.Succeed(t, command("--shares 7 --devices 2", show)),
		"ASCEND_HOME_PATH=/cann ASCEND_VISIBLE_DEVICES=2,5\n/dev/davinci2 /dev/davinci5 /dev/davinci_manager\n")

	// Without the privilege for a /dev of its own, a command is pointed at its chips by logic id.
	must.Equal(t, "a user's variable",
		must.Succeed(t, rig.AsNobody(command("--shares 7 --devices 2", "echo $ASCEND_RT_VISIBLE_DEVICES"))), "0,1\n")
	must.Contain(t, must.Run(t, rig.AsNobody(command("--shares 1", "true"))).Stderr,
		"unable to open its vNPU")
}

func TestAscendStatusShowsSlicesAndTheirUse(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.StartHost(t, "310p3")
	tenant, err := testbed.StartDaemon(h.Prorata("run", "--shares", "2", "--", "npu-smi", "take", "1024", "wait"),
		filepath.Join(h.Dir, "tenant.log"))
	must.NoError(t, err)
	t.Cleanup(func() { _ = tenant.Stop(syscall.SIGKILL) })
	must.Eventually(t, func() error {
		status := h.Status()
		reading := status.Devices[0].Reading
		if len(status.Grants) == 0 || status.Grants[0].Devices[0].MemoryUsedBytes != rig.GiB ||
			reading.MemoryUsedBytes != (1848+1024)*rig.MiB || *reading.UtilizationPercent != 25 ||
			reading.PowerWatts != nil {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	must.Contain(t, must.Succeed(t, h.Prorata("status")), "npu0:107 vir02", "5 of 7")
	must.Contain(t, strings.Join(strings.Fields(must.Succeed(t, h.Prorata("status", "--json"))), ""),
		fmt.Sprintf(`"runtime_info":[{"UUID":%q,"temp":"vir02","memory":5381}]`, h.NPU().UUID))
}

// The program creates a vNPU through the vendor's package, on a simulator that lacks the newer
// functions, as an old driver does.
func TestAscendRunsOnArm64AndOnAnOldDriver(t *testing.T) {
	t.Parallel()
	compiler, emulator := need.Program(t, "aarch64-linux-gnu-gcc"), need.Program(t, "qemu-aarch64")
	tree := install.Tree(must.TempDir(t))
	exports := filepath.Join(string(tree), "exports")
	must.NoError(t, os.WriteFile(exports,
		[]byte("{ local: dcmi_get_device_chip_info_v2; dcmi_get_card_list; dcmi_get_device_pcie_info_v2; "+
			"dcmi_get_vdevice_mode; };"), 0o600))
	rig.MakeIn(t, tree, []string{"CC=" + compiler, "LDFLAGS=-Wl,--version-script=" + exports},
		filepath.Join(tree.Simulator(), "libdcmi.so"))
	must.NoError(t, os.WriteFile(filepath.Join(tree.Simulator(), "npu-smi"), nil, 0o600))
	root, err := simroot.Create(filepath.Join(string(tree), "root"), "910b3/3", tree.Simulator())
	must.NoError(t, err)

	program := filepath.Join(string(tree), "slice")
	build := exec.Command("go", "build", "-o", program, "../testdata/ascend")
	build.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=1", "CC="+compiler)
	must.Succeed(t, build)
	must.Equal(t, "the output",
		must.Succeed(t, exec.Command(emulator, "-L", "/usr/aarch64-linux-gnu", program, string(root))),
		"device npu3 (910B3) has [{155 vir05_1c_16g 1}]\n"+
			"cannot destroy vNPU 65535: 65535 is not a valid vNPU ID\n")
	npus, err := root.NPUs()
	must.NoError(t, err)
	must.Equal(t, "the vNPUs", fmt.Sprint(npus[0].VNPUs), "map[155:vir05_1c_16g]")
}

func TestSimNPUIsStrict(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "310p3")
	h.Crash()
	const create, destroy = "set -t create-vnpu -i 1 -c 0 -f ", "set -t destroy-vnpu -i 1 -c 0 -v "
	for _, step := range [][2]string{
		{"set -t create-vnpu -i 0 -c 0 -f vir01", "-8007"},
		{create + "vir08", "-8001"},
		{create + "vir01 -v 108", "-8001"},
		{create + "vir04", "vNPU 100"},
		{create + "vir04", "-8001"}, // AI CPUs
		{create + "vir01 -v 100", "-8001"},
		{create + "vir02_1c -v 105", "vNPU 105"},
		{create + "vir02_1c", "vNPU 101"},
		{create + "vir01", "-8001"}, // AI cores
		{"take 1", "-8020"},
		{destroy + "102", "-8008"},
		{destroy + "65535", ""},
		{"take 19679", "took"},
		{"take 19680", "-8001"},
	} {
		result := must.Run(t, h.NPUSMI(step[0]))
		failed := strings.HasPrefix(step[1], "-")
		if !strings.Contains(result.Stdout+result.Stderr, step[1]) || failed != (result.Code != 0) {
			t.Fatalf("%s gave %+v, want %q", step[0], result, step[1])
		}
	}
	if os.Geteuid() == 0 {
		must.Fail(t, rig.AsNobody(h.NPUSMI(create+"vir01")), "-8002")
	}
}
