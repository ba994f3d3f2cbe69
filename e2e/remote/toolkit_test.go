package remote

import (
	"debug/elf"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/cabi"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

var mathHeaders = []string{"cublas_v2.h", "cublasLt.h", "cudnn.h"}

// Our runtime and math libraries have no prototypes of their own, so their definitions are what is compared.
func TestToolkitDeclarationsMatchNVIDIAsHeaders(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../..")
	must.NoError(t, err)
	sources := slices.Concat(must.Glob(t, root, "remote/runtime/*.c"), must.Glob(t, root, "remote/math/cu*.c"),
		must.Glob(t, root, "sim/toolkit/cu*.c"), must.Glob(t, root, "include/toolkit/math_prototypes.h"))
	sources = slices.DeleteFunc(sources, func(path string) bool { return filepath.Base(path) == "unsupported.c" })
	ofToolkit := regexp.MustCompile(`^((?i:cuda|cublas|cudnn)\w+?)(_pt[sd][sz])?$`)
	ofDriver := regexp.MustCompile(`^CUDA_(ERROR|SUCCESS|GRAPH|ARRAY|MEM|KERNEL|CHILD|LAUNCH)`)
	compared := map[string]bool{}
	for _, release := range need.CUDAReleases {
		toolkit := need.CUDAToolkit(t, release)
		theirs := cabi.DeclaredBy(t, append([]string{"cuda_runtime_api.h"}, mathHeaders...),
			[]string{"cudaInvalidDeviceId", "cudaDeviceMapHost", "CUDNN_DIM_MAX"},
			append(toolkit.IncludeFlags, "-D__CUDA_API_VERSION_INTERNAL")...)
		check := func(name string, differs func(base string) (known bool, why string)) {
			match := ofToolkit.FindStringSubmatch(name)
			if match == nil || ofDriver.MatchString(name) {
				return
			}
			known, why := differs(match[1])
			compared[name] = compared[name] || known
			if why != "" {
				t.Errorf("%s differs from CUDA %s: %s", name, release, why)
			}
		}
		for _, source := range sources {
			ours := cabi.DeclaredBy(t, []string{source}, []string{"CUDNN_DIM_MAX"}, "-D_GNU_SOURCE",
				"-I../../include", "-DLIBRARY_MAJOR="+toolkit.Major)
			for name, value := range ours.Constants {
				check(name, func(base string) (bool, string) {
					if want, known := theirs.Constants[base]; !known || want == value {
						return known, ""
					}
					return true, fmt.Sprint(value, " is not ", theirs.Constants[base])
				})
			}
			for name, kind := range ours.Types {
				check(name, func(base string) (bool, string) {
					if theirs.Types[base] == nil {
						return false, ""
					}
					return true, cabi.Mismatch(kind, theirs.Types[base])
				})
			}
		}
	}
	for _, name := range []string{"cudaGetDeviceProperties", "cudaErrorNotReady", "cublasLtMatmul",
		"CUDNN_TYPE_INT64"} {
		must.Equal(t, "whether "+name+" was compared", compared[name], true)
	}
	for name, known := range compared {
		// The profiler's two functions have no parameters, and their header is in another package.
		if !known && !strings.HasPrefix(name, "cudaProfiler") {
			t.Errorf("NVIDIA declares no %s", name)
		}
	}
}

// An application binds its symbols by version, and some bind all of them at load time.
func TestToolkitLibrariesExportEverythingAndNeedLittle(t *testing.T) {
	t.Parallel()
	tree := rig.BuiltTree(t)
	for _, release := range need.CUDAReleases {
		toolkit := need.CUDAToolkit(t, release)
		for name, dir := range map[string]string{
			"libcudart.so": toolkit.Runtime, "libcublas.so": toolkit.Stubs, "libcublasLt.so": toolkit.Stubs,
		} {
			ours := cabi.DriverExports(t, filepath.Join(tree.Remote(), name+"."+toolkit.Major))
			theirs := cabi.DriverExports(t, filepath.Join(dir, name))
			must.Equal(t, "what "+name+" exports for CUDA "+release,
				fmt.Sprint(slices.Sorted(maps.Keys(ours))), fmt.Sprint(slices.Sorted(maps.Keys(theirs))))
		}
	}
	for _, library := range tree.RemotePreload() {
		for _, symbol := range dynamicSymbols(t, library) {
			if symbol.Section != elf.SHN_UNDEF && symbol.Section != elf.SHN_ABS &&
				elf.ST_BIND(symbol.Info) != elf.STB_LOCAL {
				must.Equal(t, "the version of "+symbol.Name, symbol.Version, filepath.Base(library))
			}
		}
	}
}

// dynamicSymbols fails the test if a library needs a glibc that is newer than 2.17.
func dynamicSymbols(t *testing.T, library string) []elf.Symbol {
	t.Helper()
	file, err := elf.Open(library)
	must.NoError(t, err)
	symbols, err := file.DynamicSymbols()
	must.NoError(t, err)
	must.NoError(t, file.Close())
	for _, symbol := range symbols {
		var minor int
		_, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor)
		if symbol.Section == elf.SHN_UNDEF && symbol.Version != "" && (err != nil || minor > 17) {
			t.Errorf("%s needs %s of %s; see remote/client/libc.h", library, symbol.Name, symbol.Version)
		}
	}
	return symbols
}
