package stub

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/cabi"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
)

func TestABIMatchesNVIDIAsHeaders(t *testing.T) {
	t.Parallel()
	dir, err := filepath.Abs("../../include/abi")
	must.NoError(t, err)
	headers := must.Glob(t, dir, "*.h")
	var macros []string
	for _, match := range must.Matches(t, `(?m)^#define (\w+)\s`, headers...) {
		macros = append(macros, match[1])
	}
	ours := cabi.DeclaredBy(t, headers, macros)
	if ours.Types["cuMemAlloc_v2"] == nil || ours.Types["nvmlMemory_v2_t"] == nil ||
		ours.Constants["nvmlMemory_v2"] == 0 {
		t.Fatalf("our headers were misread: %v", ours)
	}

	// One of ours may be a constant of either kind where theirs is a macro.
	macros = slices.Collect(maps.Keys(ours.Constants))
	compared := map[string]bool{}
	for _, release := range need.CUDAReleases {
		// These make the headers declare every version of a function by its exported name.
		theirs := cabi.DeclaredBy(t, []string{"cuda.h", "nvml.h"}, macros,
			"-I", filepath.Join(need.CUDAHeaders(t, release), "include"),
			"-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS")
		for name, value := range ours.Constants {
			if want, ok := theirs.Constants[name]; ok {
				compared[name] = true
				if value != want {
					t.Errorf("%s is %d, and in CUDA %s it is %d", name, value, release, want)
				}
			}
		}
		for name, kind := range ours.Types {
			if want, ok := theirs.Types[name]; ok {
				compared[name] = true
				if cabi.Mismatch(kind, want) != "" {
					t.Errorf("%s differs from CUDA %s: %s", name, release, cabi.Mismatch(kind, want))
				}
			}
		}
	}
	for _, name := range slices.Concat(macros, slices.Collect(maps.Keys(ours.Types))) {
		if !compared[name] {
			t.Errorf("NVIDIA declares no %s", name)
		}
	}
}

func TestABIOfTheSimulatorHasEveryFunction(t *testing.T) {
	t.Parallel()
	build := string(need.Build())
	for _, library := range []string{"libcuda.so", "libnvidia-ml.so"} {
		want := map[string]uint64{}
		for _, release := range need.CUDAReleases {
			maps.Copy(want, cabi.DriverExports(t, filepath.Join(need.CUDAHeaders(t, release), "lib/stubs", library)))
		}
		ours := cabi.DriverExports(t, filepath.Join(build, "lib/prorata/sim", library+".1"))
		addresses := map[uint64]string{}
		for name := range want {
			address, ok := ours[name]
			if !ok || addresses[address] != "" {
				t.Errorf("%s is missing, or is the same function as %q", name, addresses[address])
			}
			addresses[address] = name
		}
		must.Equal(t, "the number of functions in "+library, len(ours), len(want))
	}
}

// NVIDIA's headers have a pointer type for each signature, named for the release that brought it.
// In order of release, those of one name go with its symbols in order of suffix.
func TestABIVersionsOfTheSimulatorsFunctions(t *testing.T) {
	t.Parallel()
	type family struct {
		name      string
		perThread bool
	}
	want := map[family][]int{}
	for _, release := range need.CUDAReleases {
		headers := must.Glob(t, need.CUDAHeaders(t, release), "include", "*Typedefs.h")
		for _, match := range must.Matches(t, `\*\s*PFN_(cu\w+?)_v(\d{4,5})(_pt[sd][sz])?\)`, headers...) {
			key := family{match[1], match[3] != ""}
			since, _ := strconv.Atoi(match[2])
			want[key] = slices.Compact(slices.Sorted(slices.Values(append(want[key], since))))
		}
	}
	got, symbols := map[family][]int{}, map[family][]string{}
	for _, match := range must.Matches(t, `(?m)^(FUNCTION|PER_THREAD)\((\w+), ((_v\d)?(_pt[sd][sz])?), (\d+)\)`,
		"../../include/cuda_functions.h") {
		key := family{match[2], match[5] != ""}
		must.Equal(t, "whether "+match[0]+" is per thread", match[1] == "PER_THREAD", key.perThread)
		since, _ := strconv.Atoi(match[6])
		got[key], symbols[key] = append(got[key], since), append(symbols[key], match[4])
	}
	for key, versions := range want {
		// These two have a type and no symbol on Linux.
		if key.name != "cuWGLGetDevice" && key.name != "cuEventCreateFromEGLSync" &&
			(!slices.Equal(got[key], versions) || !slices.IsSorted(symbols[key])) {
			t.Errorf("%+v has the suffixes %q from %v, want them in order from %v",
				key, symbols[key], got[key], versions)
		}
	}
	must.Equal(t, "the number of names", len(got), len(want)-2)
}
