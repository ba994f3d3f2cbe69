package stub

import (
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/install"
)

// hookNames has the compiler expand the lists of the driver's and the C library's hooks.
func hookNames(t *testing.T) []string {
	headers := []string{"../../include/hooks.h", "../../stub/core/exec_hooks.h"}
	source := fmt.Sprintf("#include %q\n#include %q\n#define X(name, ...) @name@\n", headers[0], headers[1])
	for _, list := range must.Matches(t, `\w+_HOOKS\(X\)`, headers...) {
		source += list[0] + "\n"
	}
	cmd := exec.Command(need.Program(t, "cc"), "-E", "-P", "-x", "c", "-")
	cmd.Stdin = strings.NewReader(source)
	var names []string
	for _, match := range regexp.MustCompile(`@\s*(\w+)\s*@`).FindAllStringSubmatch(must.Succeed(t, cmd), -1) {
		names = append(names, match[1])
	}
	return names
}

// checkLibraries holds a tree's preloaded libraries to what they may import and export.
func checkLibraries(t *testing.T, tree install.Tree) {
	t.Helper()
	hooks := append(hookNames(t), "dlsym")
	thunks := slices.Clone(hooks)
	for _, match := range must.Matches(t, `(?m)^\w+\((\w+), (\w*),`, "../../include/cuda_functions.h") {
		thunks = append(thunks, match[1]+match[2])
	}
	for path, want := range map[string][]string{tree.Stub(): hooks, tree.SwapStub(): thunks, tree.AddPath(): nil} {
		file, err := elf.Open(path)
		must.NoError(t, err)
		symbols, err := file.DynamicSymbols()
		must.NoError(t, err)
		needed, err := file.ImportedLibraries()
		must.NoError(t, err)
		must.NoError(t, file.Close())

		for _, library := range needed {
			if library != "libc.so.6" && !strings.HasPrefix(library, "ld-linux") {
				t.Errorf("%s needs %s", path, library)
			}
		}
		exported := map[string]bool{}
		for _, symbol := range symbols {
			var minor int
			if symbol.Section != elf.SHN_UNDEF && elf.ST_BIND(symbol.Info) != elf.STB_LOCAL {
				exported[symbol.Name] = true
			} else if _, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor); symbol.Version != "" &&
				(err != nil || minor > 17) {
				t.Errorf("%s needs %s of %s; do without it", path, symbol.Name, symbol.Version)
			}
		}
		slices.Sort(want)
		must.Equal(t, "what "+path+" exports", fmt.Sprint(slices.Sorted(maps.Keys(exported))),
			fmt.Sprint(slices.Compact(want)))
	}
}

func TestTheLibrariesNeedLittleAndExportOnlyHooks(t *testing.T) {
	t.Parallel()
	checkLibraries(t, rig.BuiltTree(t))
}

func TestALimitHoldsOnTheOldestGlibc(t *testing.T) {
	t.Parallel()
	if runtime.GOARCH != "amd64" {
		t.Skip("the old glibc is for x86-64")
	}
	root := need.Tool(t, "glibc-2.17", "sysroot_linux-64=2.17") + "/x86_64-conda-linux-gnu/sysroot"
	// With --sysroot alone, Debian's compiler still links to the host's libraries.
	old := []string{"--sysroot=" + root, "-B" + root + "/usr/lib64", "-L" + root + "/usr/lib64", "-L" + root + "/lib64"}
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{MemoryBytes: 8 * rig.GiB})

	// The program and the simulator are built for that glibc. The libraries under test are not.
	program, tree := filepath.Join(h.Dir, "limited"), install.Tree(filepath.Join(h.Dir, "old"))
	must.Succeed(t, exec.Command(need.Program(t, "cc"),
		append(old, "-o", program, "../testdata/portability/limited.c", "-ldl")...))
	driver := filepath.Join(tree.Simulator(), "libcuda.so.1")
	rig.MakeIn(t, tree, []string{
		"CFLAGS=-w -include e2e/testdata/portability/simulator.h", "LDFLAGS=" + strings.Join(old, " "),
	}, driver)
	// The simulator finds its state in a directory above it.
	driverDir := filepath.Join(string(h.Simulator()), "old")
	must.NoError(t, os.Rename(tree.Simulator(), driverDir))

	cmd := rig.Under([]api.Reservation{grant}, root+"/lib64/ld-linux-x86-64.so.2",
		"--library-path", root+"/lib64:"+driverDir, program)
	cmd.Env = append(cmd.Env, "LD_BIND_NOW=1", "PATH=/bin", "TF_PATH=/added")
	must.Equal(t, "the output", must.Succeed(t, cmd),
		fmt.Sprintf("total=%d first=0 second=2 path=/bin:/added\n", 8*rig.GiB))

	// A program that has no libdl starts too, and can start another.
	plain := filepath.Join(h.Dir, "plain")
	build := exec.Command(need.Program(t, "cc"), append(old, "-o", plain, "-x", "c", "-")...)
	build.Stdin = strings.NewReader(
		"#include <unistd.h>\nint main(int argc, char **argv) { return execvp(argv[1], argv + 1); }")
	must.Succeed(t, build)
	cmd = rig.Under([]api.Reservation{grant}, root+"/lib64/ld-linux-x86-64.so.2", "--library-path", root+"/lib64",
		plain, "echo", "fine")
	cmd.Env = append(cmd.Env, "LD_BIND_NOW=1")
	must.Equal(t, "the outcome", must.Run(t, cmd), must.Result{Stdout: "fine\n"})
}

func TestTheLibrariesCrossBuildForArm64(t *testing.T) {
	t.Parallel()
	compiler, emulator := need.Program(t, "aarch64-linux-gnu-gcc"), need.Program(t, "qemu-aarch64")
	dir := must.TempDir(t)
	tree := install.Tree(dir)
	rig.MakeIn(t, tree, []string{"CC=" + compiler}, append(tree.Preload(), tree.SwapStub())...)
	checkLibraries(t, tree)

	const source = "../testdata/portability/lookup.c"
	wrapper, program := filepath.Join(dir, "libwrapper.so"), filepath.Join(dir, "lookup")
	must.Succeed(t, exec.Command(compiler, "-D_GNU_SOURCE", "-DLIBRARY", "-shared", "-fPIC", "-o", wrapper, source))
	must.Succeed(t, exec.Command(compiler, "-D_GNU_SOURCE", "-o", program, source, wrapper))
	preload := "LD_PRELOAD=" + strings.Join(tree.Preload(), ":")
	must.Equal(t, "dlsym's library", must.Succeed(t,
		exec.Command(emulator, "-L", "/usr/aarch64-linux-gnu", "-E", preload, program)), tree.Stub()+"\n")
	checkThunks(t, tree, compiler, func(program string, environ ...string) *exec.Cmd {
		return exec.Command(emulator, "-L", "/usr/aarch64-linux-gnu", "-E", environ[0], "-E", environ[1], program)
	})
}

// checkThunks has the swappable stub forward every kind of argument to a function that it does not know.
func checkThunks(t *testing.T, tree install.Tree, compiler string, run func(string, ...string) *exec.Cmd) {
	t.Helper()
	const source = "../testdata/portability/future.c"
	dir := t.TempDir()
	driver, program := filepath.Join(dir, "libcuda.so.1"), filepath.Join(dir, "future")
	must.Succeed(t, exec.Command(compiler, "-DLIBRARY", "-shared", "-fPIC", "-o", driver, source))
	must.Succeed(t, exec.Command(compiler, "-D_GNU_SOURCE", "-o", program, source))
	must.Equal(t, "the call", must.Succeed(t, run(program, "LD_PRELOAD="+tree.SwapStub(), "LD_LIBRARY_PATH="+dir)),
		"1 2.5 3 4 5 6 7 8 9.5 10 eleven 12: 34 through "+tree.SwapStub()+"\n")
}

func TestThunksForwardAFunctionOfANewerDriver(t *testing.T) {
	t.Parallel()
	checkThunks(t, rig.BuiltTree(t), need.Program(t, "cc"), func(program string, environ ...string) *exec.Cmd {
		return exec.Command("env", append(environ, program)...)
	})
}

// NVIDIA's driver does not work with musl, but a tenant's helpers may be built with it.
func TestAMuslProgramRunsUnderAGrant(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	program := filepath.Join(h.Dir, "musl")
	build := exec.Command(need.Program(t, "musl-gcc"), "-o", program, "-x", "c", "-")
	build.Stdin = strings.NewReader(`#include <dlfcn.h>
		#include <unistd.h>
		int main(int argc, char **argv) { return !dlsym(dlopen(0, RTLD_NOW), "puts") || execvp(argv[1], argv + 1); }`)
	must.Succeed(t, build)
	result := must.Run(t, rig.Under([]api.Reservation{h.Reserve(api.Request{MemoryBytes: 4 * rig.GiB})}, program,
		h.Tree.Probe(), "info"))
	must.Equal(t, "standard error", result.Stderr, "")
	must.Contain(t, result.Stdout, fmt.Sprint("total=", 4*rig.GiB))
}
