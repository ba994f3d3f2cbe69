package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// withoutStub returns a command on the host's simulator.
func (h host) withoutStub(command ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = h.simulator().Edits().Environ(testbed.Environ())
	return cmd
}

func TestEveryRouteReachesTheHooks(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := []api.Reservation{h.reserve(api.Request{MemoryBytes: 4 * GiB})}
	driverDir := h.simulator().Edits().LibraryDirs[0]
	driver := filepath.Join(driverDir, "libcuda.so.1")
	linked := func(name string, flags ...string) string {
		return h.buildC("routes.c", name, append(flags, "-DLINKED", driver)...)
	}
	opener, plugin := h.buildC("routes.c", "opener"), linked("plugin.so", "-shared", "-fPIC")

	for name, command := range map[string][]string{
		"lazy binding":      {linked("lazy", "-Wl,-z,lazy")},
		"immediate binding": {linked("now", "-Wl,-z,now")},
		"no PLT":            {linked("no-plt", "-fno-plt")},
		"DT_RPATH":          {linked("rpath", "-Wl,--disable-new-dtags,-rpath,"+driverDir)},
		"dlopen":            {opener, "dlopen", "libcuda.so.1"},
		"no version":        {opener, "dlopen", "libcuda.so"},
		"absolute path":     {opener, "dlopen", driver},
		"RTLD_DEFAULT":      {opener, "global", "libcuda.so.1"},
		"dlmopen":           {opener, "dlmopen", "libcuda.so.1"},
		"a plug-in":         {opener, "dlopen", plugin},
		"a deep driver":     {opener, "deepbind", "libcuda.so.1"},
	} {
		equal(t, "the total by "+name, succeed(t, under(grant, command...)), fmt.Sprint(4*GiB))
	}
	// The manual says that this one is left to the enforcer.
	equal(t, "the total in a deep plug-in", succeed(t, under(grant, opener, "deepbind", plugin)), fmt.Sprint(h100Bytes))
}

func TestGetProcAddressGivesTheSameFunctionOrItsHook(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:2@13.2")
	program := h.buildC("lookups.c", "lookups")
	exports := func(library string) []string {
		return regexp.MustCompile(`\bcu[A-Z]\w+`).FindAllString(succeed(t, exec.Command(needProgram(t, "nm"), "-D", "--defined-only", library)), -1)
	}
	suffixes := regexp.MustCompile(`(_v\d|_pt\w\w)+$`)
	baseName := func(symbol string) string { return suffixes.ReplaceAllString(symbol, "") }
	names := []string{"cuNoSuchThing", "cudnnCreate", "cu"}
	for _, symbol := range exports(h.driverLibraries()[0]) {
		names = append(names, baseName(symbol))
	}
	ask := func(cmd *exec.Cmd) (answers string, hooked, passed []string) {
		cmd.Stdin = strings.NewReader(strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), "\n"))
		result := run(t, cmd)
		equal(t, "exit code", result.code, 0)
		for line := range strings.Lines(result.stderr) {
			if source, name, _ := strings.Cut(strings.TrimSpace(line), " "); source == "stub" {
				hooked = append(hooked, name)
			} else {
				passed = append(passed, name)
			}
		}
		return result.stdout, slices.Compact(slices.Sorted(slices.Values(hooked))), passed
	}

	want, _, _ := ask(h.withoutStub(program))
	got, hooked, passed := ask(under([]api.Reservation{h.reserve(api.Request{Shares: 10})}, program))
	wantLines := strings.Split(want, "\n")
	for i, line := range strings.Split(got, "\n") {
		equal(t, "an answer", line, wantLines[i])
	}
	hooks := slices.Sorted(slices.Values(exports(h.Tree.Stub())))
	equal(t, "the hooks that were handed out", strings.Join(hooked, " "), strings.Join(hooks, " "))
	passed = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(passed))), func(name string) bool {
		return !slices.ContainsFunc(hooks, func(hook string) bool { return baseName(hook) == baseName(name) })
	})
	equal(t, "the versions of hooked names that are passed on, all of 32 bits", strings.Join(passed, " "),
		"cuArray3DCreate cuArrayCreate cuMemAlloc cuMemAllocPitch cuMemFree cuMemcpyDtoD cuMemcpyDtoDAsync "+
			"cuMemsetD16 cuMemsetD2D16 cuMemsetD2D32 cuMemsetD2D8 cuMemsetD32 cuMemsetD8")

	_, hooked, _ = ask(under([]api.Reservation{h.reserve(api.Request{Shares: 100})}, program))
	contains(t, strings.Join(hooked, " "), "cuInit", "cuLaunchKernel", "cuGraphLaunch")
	equal(t, "whether a whole card's allocations are hooked", slices.Contains(hooked, "cuMemAlloc_v2"), false)
}

func TestLookupsOfOtherLibrariesAreAsWithoutTheStub(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{Shares: 10})
	layer := func(n int, flags ...string) string {
		return h.buildC("lookups.c", fmt.Sprintf("layer%d.so", n), append(flags, "-shared", "-fPIC", fmt.Sprint("-DLAYER=", n))...)
	}
	command := []string{h.buildC("lookups.c", "lookups"), layer(1), layer(2), layer(3)}
	want := succeed(t, h.withoutStub(command...))
	contains(t, want, "before cuInit: missing, error 1", "library 2: cudnnCreate 2, cuInit 2", "global cuMemAllocAsync: missing", "layers 1\n")
	equal(t, "the answers", succeed(t, under([]api.Reservation{grant}, command...)), want)

	// Preloaded after the stub, each layer finds the next, twice over.
	grant.Edits.Preload = append(grant.Edits.Preload, command[1:]...)
	contains(t, succeed(t, under([]api.Reservation{grant}, command...)), "layers 321\nlayers 321\n")
}

func TestProgramsStartWithAnOldDriverOrNone(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{Shares: 10})
	grant.Edits.LibraryDirs = nil
	equal(t, "a shell with no driver", run(t, under([]api.Reservation{grant}, "sh", "-c", "echo fine | cat")), outcome{stdout: "fine\n"})

	// This driver has cuInit and nothing else.
	old := h.buildC("lookups.c", "libcuda.so.1", "-shared", "-fPIC", "-DLAYER=0", "-Wl,-soname,libcuda.so.1")
	grant.Edits.LibraryDirs = []string{h.Dir}
	equal(t, "a shell with an old driver", run(t, under([]api.Reservation{grant}, "sh", "-c", "echo fine | cat")), outcome{stdout: "fine\n"})
	contains(t, succeed(t, under([]api.Reservation{grant}, h.buildC("lookups.c", "lookups"), old)),
		"cuInit 0", "handle cuMemAllocAsync: missing, error 1", "global cuMemAllocAsync: missing, error 1")
}

func TestTheStubWorksAtAnyPath(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{MemoryBytes: 4 * GiB})
	grant.Edits.Preload = []string{filepath.Join(h.Dir, "odd-name")}
	check(t, os.Symlink(h.Tree.Stub(), grant.Edits.Preload[0]))
	p := h.probe(grant)
	p.do("route=getproc")
	p.hasExactly(4*GiB - contextBytes)
}

func TestAScriptThatSetsLDPreloadKeepsItsShare(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:3")
	grant := []api.Reservation{h.reserve(api.Request{MemoryBytes: 4 * GiB, Devices: 2, Selector: api.Selector{NoUse: []string{"0"}}})}
	devices := h.status().Devices
	for script, want := range map[string]struct {
		total int64
		uuids string
	}{
		`export LD_PRELOAD=libm.so.6; "$0" devices info`:       {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
		`env LD_PRELOAD=libm.so.6 "$0" devices info`:           {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
		`unset LD_PRELOAD; "$0" devices info`:                  {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
		`LD_PRELOAD= CUDA_VISIBLE_DEVICES=1 "$0" devices info`: {4 * GiB, bare(devices[2].UUID)},

		`export LD_PRELOAD="$(ls /no/allocator.so.* 2>/dev/null)"; "$0" devices info`:        {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
		`LD_PRELOAD=" " "$0" devices info`:                                                   {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
		`LD_PRELOAD=$LD_PRELOAD.old "$0" devices info`:                                       {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
		`unset LD_PRELOAD PRORATA_DEVICES; sh -c '"$0" devices info' "$0"`:                   {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
		`env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" CUDA_VISIBLE_DEVICES=0 "$0" devices info`: {4 * GiB, bare(devices[1].UUID)},
		`env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" LD_PRELOAD=libm.so.6 "$0" devices info`:   {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
		`LD_PRELOAD= env $(seq -f V%g=1 5000) LD_PRELOAD= "$0" devices info`:                 {4 * GiB, bare(devices[1].UUID, devices[2].UUID)},
	} {
		for _, shell := range []string{"sh", "bash"} {
			steps := testbed.ParseSteps(succeed(t, under(grant, needProgram(t, shell), "-c", script, h.Tree.Probe())))
			equal(t, "the devices of "+script, steps[0]["uuids"], want.uuids)
			equal(t, "the total of "+script, steps[1].Number("total"), want.total)
		}
	}

	// A list with no room for the stub costs the child its GPU, and not its limit.
	steps := testbed.ParseSteps(run(t, under(grant, "sh", "-c", `LD_PRELOAD="$(printf %9000s)" "$0" info`, h.Tree.Probe())).stdout)
	equal(t, "the result with a very long list", steps[0].Result(), testbed.NoDevice)
}

func TestChildrenKeepTheShareHoweverTheyAreStarted(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:2")
	h.reserve(api.Request{Shares: 100})
	grant := []api.Reservation{h.reserve(api.Request{MemoryBytes: 4 * GiB})}
	program := h.buildC("children.c", "children", h.driverLibraries()[0])
	for way := range strings.FieldsSeq("execl execlp execle execv fexecve posix_spawn posix_spawnp system popen") {
		for _, change := range []string{"replace", "empty", "clear"} {
			steps := testbed.ParseSteps(succeed(t, under(grant, program, way, change, h.Tree.Probe())))
			equal(t, "the device after "+change+" and "+way, steps[0]["uuids"], bare(h.status().Devices[1].UUID))
			equal(t, "the total after "+change+" and "+way, steps[1].Number("total"), 4*GiB)
		}
	}
	equal(t, "what a daemon is given", succeed(t, under(grant, program, "daemon")), "2 0")
}

func TestHooksDoNotWaitForTheLoader(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	driver := h.driverLibraries()[0]
	program, plugin := h.buildC("constructor.c", "host", "-DHOST", driver), h.buildC("constructor.c", "plugin.so", "-shared", "-fPIC", driver)
	equal(t, "the call's result", succeed(t, under([]api.Reservation{h.reserve(api.Request{Shares: 10})}, program, plugin)), "0")
}
