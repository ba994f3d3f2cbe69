package cabi

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

// functionPattern matches a function of the driver, NVML or the toolkit where it is declared.
var functionPattern = regexp.MustCompile(`[\w*]\s*\b((?:cu|nvml|cuda|cublas|cudnn)[A-Z]\w*)\s*\([^*]`)

// Declarations is what a compiler makes of some headers. Each function is a type, by its name.
type Declarations struct {
	Constants map[string]int64
	Types     map[string]dwarf.Type
}

// DeclaredBy compiles headers, with a use of each function and of each of the macros that they
// have, and reads the debugging information.
func DeclaredBy(t *testing.T, headers, macros []string, flags ...string) Declarations {
	t.Helper()
	source, object := filepath.Join(t.TempDir(), "abi.c"), filepath.Join(t.TempDir(), "abi.so")
	var text strings.Builder
	for _, header := range headers {
		fmt.Fprintf(&text, "#include %q\n", header)
	}
	must.NoError(t, os.WriteFile(source, []byte(text.String()), 0o644))
	expanded := must.Succeed(t, exec.Command("cc", append(flags, "-E", source)...))
	for _, match := range functionPattern.FindAllStringSubmatch(expanded, -1) {
		fmt.Fprintf(&text, "#undef %[1]s\ntypedef __typeof__(%[1]s) alias_%[1]s;\n", match[1])
	}
	for _, name := range macros {
		fmt.Fprintf(&text, "#ifdef %[1]s\nenum { alias_%[1]s = (long long)(%[1]s) };\n#endif\n", name)
	}
	must.NoError(t, os.WriteFile(source, []byte(text.String()), 0o644))
	must.Succeed(t, exec.Command("cc",
		append(flags, "-w", "-g", "-fno-eliminate-unused-debug-types", "-shared", "-fPIC", "-o", object, source)...))

	file, err := elf.Open(object)
	must.NoError(t, err)
	defer func() { must.NoError(t, file.Close()) }()
	data, err := file.DWARF()
	must.NoError(t, err)
	found := Declarations{map[string]int64{}, map[string]dwarf.Type{}}
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		must.NoError(t, err)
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
			found.Constants[name], _ = entry.Val(dwarf.AttrConstValue).(int64)
		case dwarf.TagTypedef:
			found.Types[name], err = data.Type(entry.Offset)
			must.NoError(t, err)
		}
	}
}

// Underlying strips typedefs and qualifiers from a type.
func Underlying(t dwarf.Type) dwarf.Type {
	switch named := t.(type) {
	case *dwarf.TypedefType:
		return Underlying(named.Type)
	case *dwarf.QualType:
		return Underlying(named.Type)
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

// Mismatch says how our type would break a program built with theirs, or is empty. Ours may leave
// out fields, and may leave open a structure, or what a pointer points to.
func Mismatch(ours, theirs dwarf.Type) string {
	ours, theirs = Underlying(ours), Underlying(theirs)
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
		// What NVIDIA calls opaque is only ever read by the library that made it.
		if theirs, ok := theirs.(*dwarf.PtrType); ok && ours.Type.Size() > 0 && theirs.Type.Size() > 0 &&
			!strings.Contains(theirs.Type.String(), "Opaque") {
			return Mismatch(ours.Type, theirs.Type)
		}
	case *dwarf.FuncType:
		theirs, ok := theirs.(*dwarf.FuncType)
		if !ok || len(ours.ParamType) != len(theirs.ParamType) {
			return fmt.Sprintf("%v is not %v", ours, theirs)
		}
		for i, parameter := range ours.ParamType {
			if why := Mismatch(parameter, theirs.ParamType[i]); why != "" {
				return fmt.Sprintf("parameter %d: %s", i+1, why)
			}
		}
		return Mismatch(ours.ReturnType, theirs.ReturnType)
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
			if why := Mismatch(field.Type, other.Type); why != "" {
				return fmt.Sprintf("field %s: %s", name, why)
			}
		}
	}
	return ""
}

// DriverExports gives the addresses of a library's functions, other than the debugger's.
func DriverExports(t *testing.T, path string) map[string]uint64 {
	t.Helper()
	file, err := elf.Open(path)
	must.NoError(t, err)
	defer func() { must.NoError(t, file.Close()) }()
	symbols, err := file.DynamicSymbols()
	must.NoError(t, err)
	exports, public := map[string]uint64{}, regexp.MustCompile(`^(cu|nvml|(__)?cuda|cublas|cudnn)[A-Z_]`)
	for _, symbol := range symbols {
		// The exception is in no header.
		if symbol.Section != elf.SHN_UNDEF && public.MatchString(symbol.Name) &&
			symbol.Name != "cuDriverGetGpuCodeIsaVersion" {
			exports[symbol.Name] = symbol.Value
		}
	}
	return exports
}
