package swap

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/cabi"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/simroot"
)

func simulatedDriver() string { return filepath.Join(need.Build().Simulator(), "libcuda.so.1") }

// buildCases compiles testdata/swap/cases.c.
func buildCases(t *testing.T) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "cases")
	args := []string{"-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-O1", "-g", "-o", program}
	if strings.HasSuffix(string(need.Build()), "sanitized") {
		args = append(args, "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
	}
	must.Succeed(t, exec.Command(need.Program(t, "cc"), append(args, "../testdata/swap/cases.c", simulatedDriver())...))
	return program
}

// driven is a case that is running.
type driven struct {
	rig.Host
	*rig.Probe
	grantID string
	swapIns uint64 // at its last swap-out
}

func startCase(h rig.Host, program, name string, env ...string) *driven {
	request := rig.Swappable(200)
	request.Devices = 2
	grant := h.Reserve(request)
	cmd := rig.Under([]api.Reservation{grant}, program, name)
	cmd.Env = append(cmd.Env, env...)
	return &driven{Host: h, Probe: rig.StartProbe(h.T, cmd), grantID: grant.Grant.ID}
}

// swapOut also has the simulator confirm that only unswappable memory is left.
func (d *driven) swapOut(t *testing.T) {
	t.Helper()
	grant := d.SwapOut(d.grantID)
	d.swapIns = grant.Swap.SwapIns
	devices, err := d.Simulator().Devices()
	must.NoError(t, err)
	for i, holding := range grant.Devices {
		if held := devices[i].HeldBytes[d.Cmd.Process.Pid]; held > holding.Swap.UnswappableBytes+2*rig.MiB {
			t.Fatalf("device %d still has %d bytes of a tenant that is swapped out: %+v", i, held, *holding.Swap)
		}
	}
}

func (d *driven) awaitMiB(t *testing.T, want string, measure func() uint64) {
	t.Helper()
	must.Eventually(t, func() error {
		if got := strconv.FormatUint(measure()/rig.MiB, 10); got != want {
			return fmt.Errorf("it is %s MiB, want %s", got, want)
		}
		return nil
	})
}

// serve does what the case asks for, until it has passed.
func (d *driven) serve(t *testing.T) {
	for {
		line, _ := d.Output.ReadString('\n')
		switch request, argument, _ := strings.Cut(strings.TrimSpace(line), " "); request {
		case "passed":
			return
		case "swap":
			d.swapOut(t)
		case "order":
			must.NoError(t, d.Client().SwapOut(t.Context(), d.grantID))
		case "stays":
			must.Equal(t, "the swap-ins", d.Grant(d.grantID).Swap.SwapIns, d.swapIns)
		case "unswappable":
			d.awaitMiB(t, argument, func() uint64 { return d.Grant(d.grantID).Devices[0].Swap.UnswappableBytes })
		case "image":
			d.awaitMiB(t, argument, func() uint64 { return rig.HostImageBytes(d.Cmd.Process.Pid) })
		case "swapMemory":
			d.awaitMiB(t, argument, func() uint64 { return d.Status().SwapMemory.UsedBytes })
		case "said":
			must.AwaitText(t, d.Stderr, argument)
		case "freeze":
			_, err := d.Client().Freeze(t.Context(), d.grantID)
			must.NoError(t, err)
		case "thaw":
			_, err := d.Client().Thaw(t.Context(), d.grantID)
			must.NoError(t, err)
		case "fail":
			must.NoError(t, d.Simulator().FailCopies("0", simroot.CopyIn))
		case "clear":
			must.NoError(t, d.Simulator().ClearFaults("0"))
		case "exiting":
		case "neighbour":
			neighbour := rig.Swappable(200)
			neighbour.Use = []string{"0"}
			d.Reserve(neighbour)
		default:
			t.Fatalf("the case said %q:\n%s", line, d.Stderr())
		}
		d.Send("")
	}
}

func TestStubSwapsEveryKindOfMemory(t *testing.T) {
	t.Parallel()
	program := buildCases(t)
	video := filepath.Join(t.TempDir(), "libnvcuvid.so.1")
	must.Succeed(t, exec.Command("cc", "-shared", "-o", video, "-x", "c", "/dev/null"))
	list := exec.Command(program)
	list.Env = append(list.Environ(), "LD_LIBRARY_PATH="+need.Build().Simulator())
	for name := range strings.FieldsSeq(must.Succeed(t, list)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			startCase(rig.NewSwapHost(t, 2).MustStart(), program, name, "VIDEO_LIBRARY="+video).serve(t)
		})
	}
}

func TestStubSwapsForProcessesThatAreExiting(t *testing.T) {
	t.Parallel()
	h, program := rig.NewSwapHost(t, 2).MustStart(), buildCases(t)
	var both [2]*driven
	for i := range both {
		both[i] = startCase(h, program, "memory_is_usable_during_exit")
		line, _ := both[i].Output.ReadString('\n')
		must.Equal(t, "what the case has said", line, "exiting\n")
	}
	for _, d := range both {
		d.Send("")
	}
	for _, d := range both {
		d.serve(t)
	}
}

// passive is written apart from the stub's own list, from what docs/reference/swap.md promises.
var passive = regexp.MustCompile(`^cu(` + strings.Join([]string{
	`Init|DriverGetVersion|GetError\w+|GetProcAddress|GetExportTable|ModuleGetLoadingMode`,
	`Device(Get\w*|TotalMem|ComputeCapability|CanAccessPeer|GraphMemTrim|PrimaryCtx(GetState|Release|Reset))`,
	`Ctx(Get\w+|(Set|Push|Pop)Current|Synchronize|Destroy|Detach)|GreenCtxDestroy|ThreadExchangeStreamCaptureMode`,
	`Stream(Get\w+|IsCapturing|Synchronize|Query|Destroy)|Event(Synchronize|Query|ElapsedTime|Destroy)`,
	`Mem(GetInfo|GetAllocationGranularity|Free|FreeAsync|FreeHost|HostUnregister|Unmap|Release|AddressFree)`,
	`MemPool(GetAttribute|TrimTo|Destroy)|IpcCloseMemHandle|(Module|Library)Unload`,
	`(Graph|GraphExec|Array|MipmappedArray|Link|TexObject|SurfObject)Destroy`,
}, "|") + `)(_v\d)?(_pt[sd][sz])?$`)

func TestStubSwapsInForEveryFunctionThatIsNotPassive(t *testing.T) {
	t.Parallel()
	d := startCase(rig.NewSwapHost(t, 2).MustStart(), buildCases(t), "call_by_name")
	d.AwaitLine("ready")
	d.swapOut(t)
	names := slices.Sorted(maps.Keys(cabi.DriverExports(t, simulatedDriver())))
	must.Equal(t, "whether the driver has its hundreds of functions", len(names) > 600, true)
	for _, name := range names {
		d.Send(name)
		result := d.Receive().Result()
		swappedIn := d.Grant(d.grantID).Swap.SwapIns > d.swapIns
		must.Equal(t, "whether "+name+" swaps the tenant in", swappedIn, !passive.MatchString(name))
		if strings.HasPrefix(name, "cuStreamBeginCapture") && result == 0 {
			d.Send("cuStreamEndCapture_ptsz") // only the per-thread stream can be captured
			d.Receive()
		}
		if swappedIn {
			d.swapOut(t)
		}
	}
}

func TestStubsRefuseTheWrongKindOfGrant(t *testing.T) {
	t.Parallel()
	h := rig.NewSwapHost(t, 1).MustStart()
	swappable, guaranteed := h.Reserve(rig.Swappable(100)), h.Reserve(api.Request{Shares: 10})
	run := func(grants ...api.Reservation) *exec.Cmd { return rig.Under(grants, h.NotebookCommand("mib=4")...) }
	must.Fail(t, run(swappable, guaranteed), "a swappable grant must be its tenant's only grant")
	must.Fail(t, run(guaranteed, swappable), "a swappable grant must be its tenant's only grant")
	swappable.Edits.Preload, guaranteed.Edits.Preload = guaranteed.Edits.Preload, swappable.Edits.Preload
	must.Fail(t, run(swappable), "the wrong stub for its grant")
	must.Fail(t, run(guaranteed), "the wrong stub for its grant")
}
