package e2e

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// cudaReleases are the oldest and newest that between them have everything that we declare.
var cudaReleases = []string{"12.9", "13.2"}

// needCUDA returns the folder with NVIDIA's include and lib for a release.
func needCUDA(t testing.TB, release string) string {
	t.Helper()
	tool := needTool(t, "cuda-headers-"+release, "cuda-version="+release, "cuda-cudart-dev", "cuda-driver-dev", "cuda-nvml-dev")
	return filesMatching(t, tool, "targets", "*")[0]
}

func filesMatching(t testing.TB, pattern ...string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(pattern...))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s (%v)", filepath.Join(pattern...), err)
	}
	return paths
}

func matchesIn(t testing.TB, expression string, paths ...string) (matches [][]string) {
	t.Helper()
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(t, err)
		matches = append(matches, regexp.MustCompile(expression).FindAllStringSubmatch(string(text), -1)...)
	}
	return matches
}

// declarations is what a compiler makes of some headers. Each function is a type, by its name.
type declarations struct {
	constants map[string]int64
	types     map[string]dwarf.Type
}

// declaredBy compiles headers, with a use of each function and of each of the macros that they
// have, and reads the debugging information.
func declaredBy(t *testing.T, headers, macros []string, flags ...string) declarations {
	t.Helper()
	source, object := filepath.Join(t.TempDir(), "abi.c"), filepath.Join(t.TempDir(), "abi.so")
	var text strings.Builder
	for _, header := range headers {
		fmt.Fprintf(&text, "#include %q\n", header)
	}
	check(t, os.WriteFile(source, []byte(text.String()), 0o644))
	expanded := succeed(t, exec.Command("cc", append(flags, "-E", source)...))
	for _, match := range regexp.MustCompile(`(?:CUresult|nvmlReturn_t|char ?\*)\s*((?:cu|nvml)[A-Z]\w*)\s*\(`).FindAllStringSubmatch(expanded, -1) {
		fmt.Fprintf(&text, "#undef %[1]s\ntypedef __typeof__(%[1]s) alias_%[1]s;\n", match[1])
	}
	for _, name := range macros {
		fmt.Fprintf(&text, "#ifdef %[1]s\nenum { alias_%[1]s = (long long)(%[1]s) };\n#endif\n", name)
	}
	check(t, os.WriteFile(source, []byte(text.String()), 0o644))
	succeed(t, exec.Command("cc", append(flags, "-w", "-g", "-fno-eliminate-unused-debug-types", "-shared", "-o", object, source)...))

	file, err := elf.Open(object)
	check(t, err)
	defer func() { check(t, file.Close()) }()
	data, err := file.DWARF()
	check(t, err)
	found := declarations{map[string]int64{}, map[string]dwarf.Type{}}
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		check(t, err)
		if entry == nil {
			return found
		}
		name, _ := entry.Val(dwarf.AttrName).(string)
		name = strings.TrimPrefix(name, "alias_")
		if prefix := strings.ToLower(name); !strings.HasPrefix(prefix, "cu") && !strings.HasPrefix(prefix, "nvml") {
			continue
		}
		switch entry.Tag {
		case dwarf.TagEnumerator:
			found.constants[name], _ = entry.Val(dwarf.AttrConstValue).(int64)
		case dwarf.TagTypedef:
			found.types[name], err = data.Type(entry.Offset)
			check(t, err)
		}
	}
}

func underlying(t dwarf.Type) dwarf.Type {
	switch named := t.(type) {
	case *dwarf.TypedefType:
		return underlying(named.Type)
	case *dwarf.QualType:
		return underlying(named.Type)
	}
	return t
}

// fieldsOf takes in the fields of anonymous members too.
func fieldsOf(t *dwarf.StructType, offset int64) map[string]dwarf.StructField {
	fields := map[string]dwarf.StructField{}
	for _, field := range t.Field {
		if inner, ok := field.Type.(*dwarf.StructType); ok && field.Name == "" {
			maps.Copy(fields, fieldsOf(inner, offset+field.ByteOffset))
		} else {
			fields[field.Name] = dwarf.StructField{Type: field.Type, ByteOffset: offset + field.ByteOffset}
		}
	}
	return fields
}

// mismatch says how our type would break a program built with theirs, or is empty. Ours may leave
// out fields, and may leave open a structure, or what a pointer points to.
func mismatch(ours, theirs dwarf.Type) string {
	ours, theirs = underlying(ours), underlying(theirs)
	if open, ok := ours.(*dwarf.StructType); ok && open.Incomplete {
		return ""
	}
	_, ourFloat := ours.(*dwarf.FloatType)
	_, theirFloat := theirs.(*dwarf.FloatType)
	if ours.Size() != theirs.Size() || ourFloat != theirFloat {
		return fmt.Sprintf("%v has %d bytes, and their %v has %d", ours, ours.Size(), theirs, theirs.Size())
	}
	switch ours := ours.(type) {
	case *dwarf.PtrType:
		if theirs, ok := theirs.(*dwarf.PtrType); ok && ours.Type.Size() > 0 && theirs.Type.Size() > 0 {
			return mismatch(ours.Type, theirs.Type)
		}
	case *dwarf.FuncType:
		theirs, ok := theirs.(*dwarf.FuncType)
		if !ok || len(ours.ParamType) != len(theirs.ParamType) {
			return fmt.Sprintf("%v is not %v", ours, theirs)
		}
		for i, parameter := range ours.ParamType {
			if why := mismatch(parameter, theirs.ParamType[i]); why != "" {
				return fmt.Sprintf("parameter %d: %s", i+1, why)
			}
		}
		return mismatch(ours.ReturnType, theirs.ReturnType)
	case *dwarf.StructType:
		theirs, ok := theirs.(*dwarf.StructType)
		if !ok {
			return fmt.Sprintf("%v is a structure, and theirs is not", ours)
		}
		theirFields := fieldsOf(theirs, 0)
		for name, field := range fieldsOf(ours, 0) {
			other, ok := theirFields[name]
			if !ok || other.ByteOffset != field.ByteOffset {
				return fmt.Sprintf("theirs has no field %s at offset %d", name, field.ByteOffset)
			}
			if why := mismatch(field.Type, other.Type); why != "" {
				return fmt.Sprintf("field %s: %s", name, why)
			}
		}
	}
	return ""
}

func TestABIMatchesNVIDIAsHeaders(t *testing.T) {
	t.Parallel()
	folder, err := filepath.Abs("../include/abi")
	check(t, err)
	headers := filesMatching(t, folder, "*.h")
	var macros []string
	for _, match := range matchesIn(t, `(?m)^#define (\w+)\s`, headers...) {
		macros = append(macros, match[1])
	}
	ours := declaredBy(t, headers, macros)
	if ours.types["cuMemAlloc_v2"] == nil || ours.types["nvmlMemory_v2_t"] == nil || ours.constants["nvmlMemory_v2"] == 0 {
		t.Fatalf("our headers were misread: %v", ours)
	}

	// One of ours may be a constant of either kind where theirs is a macro.
	macros = slices.Collect(maps.Keys(ours.constants))
	compared := map[string]bool{}
	for _, release := range cudaReleases {
		// These make the headers declare every version of a function by its exported name.
		theirs := declaredBy(t, []string{"cuda.h", "nvml.h"}, macros, "-I", filepath.Join(needCUDA(t, release), "include"),
			"-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS")
		for name, value := range ours.constants {
			if want, ok := theirs.constants[name]; ok {
				if compared[name] = true; value != want {
					t.Errorf("%s is %d, and in CUDA %s it is %d", name, value, release, want)
				}
			}
		}
		for name, kind := range ours.types {
			if want, ok := theirs.types[name]; ok {
				if compared[name] = true; mismatch(kind, want) != "" {
					t.Errorf("%s differs from CUDA %s: %s", name, release, mismatch(kind, want))
				}
			}
		}
	}
	for _, name := range slices.Concat(macros, slices.Collect(maps.Keys(ours.types))) {
		if !compared[name] {
			t.Errorf("NVIDIA declares no %s", name)
		}
	}
}

// driverExports gives the addresses of a library's functions, other than the debugger's.
func driverExports(t *testing.T, path string) map[string]uint64 {
	t.Helper()
	file, err := elf.Open(path)
	check(t, err)
	defer func() { check(t, file.Close()) }()
	symbols, err := file.DynamicSymbols()
	check(t, err)
	exports, public := map[string]uint64{}, regexp.MustCompile(`^(cu|nvml)[A-Z]`)
	for _, symbol := range symbols {
		// The exception is in no header.
		if symbol.Section != elf.SHN_UNDEF && public.MatchString(symbol.Name) && symbol.Name != "cuDriverGetGpuCodeIsaVersion" {
			exports[symbol.Name] = symbol.Value
		}
	}
	return exports
}

func TestABIOfTheSimulatorHasEveryFunction(t *testing.T) {
	t.Parallel()
	build := needPath(t, "PRORATA_TEST_BUILD")
	for _, library := range []string{"libcuda.so", "libnvidia-ml.so"} {
		want := map[string]uint64{}
		for _, release := range cudaReleases {
			maps.Copy(want, driverExports(t, filepath.Join(needCUDA(t, release), "lib/stubs", library)))
		}
		ours, addresses := driverExports(t, filepath.Join(build, "lib/prorata/sim", library+".1")), map[uint64]string{}
		for name := range want {
			address, ok := ours[name]
			if !ok || addresses[address] != "" {
				t.Errorf("%s is missing, or is the same function as %q", name, addresses[address])
			}
			addresses[address] = name
		}
		equal(t, "the number of functions in "+library, len(ours), len(want))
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
	for _, release := range cudaReleases {
		headers := filesMatching(t, needCUDA(t, release), "include", "*Typedefs.h")
		for _, match := range matchesIn(t, `\*\s*PFN_(cu\w+?)_v(\d{4,5})(_pt[sd][sz])?\)`, headers...) {
			key := family{match[1], match[3] != ""}
			since, _ := strconv.Atoi(match[2])
			want[key] = slices.Compact(slices.Sorted(slices.Values(append(want[key], since))))
		}
	}
	got, symbols := map[family][]int{}, map[family][]string{}
	for _, match := range matchesIn(t, `(?m)^(FUNCTION|PER_THREAD)\((\w+), ((_v\d)?(_pt[sd][sz])?), (\d+)\)`, "../include/cuda_functions.h") {
		key := family{match[2], match[5] != ""}
		equal(t, "whether "+match[0]+" is per thread", match[1] == "PER_THREAD", key.perThread)
		since, _ := strconv.Atoi(match[6])
		got[key], symbols[key] = append(got[key], since), append(symbols[key], match[4])
	}
	for key, versions := range want {
		// These two have a type and no symbol on Linux.
		if key.name != "cuWGLGetDevice" && key.name != "cuEventCreateFromEGLSync" &&
			(!slices.Equal(got[key], versions) || !slices.IsSorted(symbols[key])) {
			t.Errorf("%+v has the suffixes %q from %v, want them in order from %v", key, symbols[key], got[key], versions)
		}
	}
	equal(t, "the number of names", len(got), len(want)-2)
}
