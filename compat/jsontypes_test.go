//go:build compat

package compat

import (
	"cmp"
	"go/ast"
	"go/types"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// TestJSONKeysOfPublicTypes reads struct tags, which apidiff ignores. It sees the keys that are seldom set.
func TestJSONKeysOfPublicTypes(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		assertKept(t, publicJSONKeys(t, released), publicJSONKeys(t, current))
	})
}

func publicJSONKeys(t *testing.T, b build) surface {
	keys := surface{}
	for path, pkg := range b.publicPackages(t) {
		for _, object := range jsonStructs(pkg.Types) {
			if object.Exported() {
				keys.addJSONType(path+"."+object.Name(), object.Type(), nil)
			}
		}
	}
	return keys
}

// TestJSONKeysOfPrintedTypes does the same for the internal types that commands print with --json. Those may move
// and be renamed, so each is compared with whichever current type is closest to it.
func TestJSONKeysOfPrintedTypes(t *testing.T) {
	var candidates []surface
	for _, pkg := range current.packages(t) {
		for _, object := range jsonStructs(pkg.Types) {
			candidates = append(candidates, jsonKeysOf(object.Type()))
		}
	}
	forEachRelease(t, func(t *testing.T, released build) {
		before, after := surface{}, surface{}
		for name, typ := range printedTypes(t, released) {
			keys := jsonKeysOf(typ)
			closest := slices.MinFunc(candidates, func(a, b surface) int {
				return cmp.Compare(len(keys.breaks(a)), len(keys.breaks(b)))
			})
			maps.Copy(before, prefixed(name, keys))
			maps.Copy(after, prefixed(name, closest))
		}
		assertKept(t, before, after)
	})
}

func prefixed(prefix string, s surface) surface {
	result := surface{}
	for name, description := range s {
		result[prefix+name] = description
	}
	return result
}

// printedTypes returns the internal types that the commands pass to a function named JSON.
func printedTypes(t *testing.T, b build) map[string]types.Type {
	printed := map[string]types.Type{}
	for _, pkg := range b.packages(t) {
		if pkg.PkgPath != modulePath+"/cmd/prorata" {
			continue
		}
		for expression := range pkg.TypesInfo.Types {
			call, isCall := expression.(*ast.CallExpr)
			if !isCall || !strings.HasSuffix(types.ExprString(call.Fun), ".JSON") {
				continue
			}
			typ := pkg.TypesInfo.TypeOf(call.Args[len(call.Args)-1])
			if isInternalType(typ) {
				printed[types.TypeString(typ, (*types.Package).Name)] = typ
			}
		}
	}
	return printed
}

// jsonStructs returns a package's struct types that have JSON tags.
func jsonStructs(pkg *types.Package) (found []types.Object) {
	for _, name := range pkg.Scope().Names() {
		object, isType := pkg.Scope().Lookup(name).(*types.TypeName)
		if !isType {
			continue
		}
		structure, isStruct := object.Type().Underlying().(*types.Struct)
		if isStruct && strings.Contains(structure.String(), `json:\"`) {
			found = append(found, object)
		}
	}
	return found
}

func jsonKeysOf(typ types.Type) surface {
	keys := surface{}
	keys.addJSONType("", typ, nil)
	return keys
}

// addJSONType adds the paths and kinds that encoding/json gives a type. The enclosing types end a recursive one.
func (s surface) addJSONType(path string, typ types.Type, enclosing []types.Type) {
	if slices.Contains(enclosing, typ) {
		return
	}
	enclosing = append(enclosing, typ)
	for _, name := range []string{"MarshalJSON", "MarshalText"} {
		if types.NewMethodSet(types.NewPointer(typ)).Lookup(nil, name) != nil {
			s[path] = "custom encoding"
			return
		}
	}
	switch underlying := typ.Underlying().(type) {
	case *types.Pointer:
		s.addJSONType(path, underlying.Elem(), enclosing)
	case *types.Slice:
		s.addJSONType(path+"[]", underlying.Elem(), enclosing)
	case *types.Array:
		s.addJSONType(path+"[]", underlying.Elem(), enclosing)
	case *types.Map:
		s.addJSONType(path+".*", underlying.Elem(), enclosing)
	case *types.Struct:
		s.addJSONFields(path, underlying, enclosing)
	case *types.Basic:
		s[path] = underlying.Name()
		if underlying.Info()&types.IsInteger != 0 {
			s[path] = "integer"
		}
	default:
		s[path] = "any"
	}
}

func (s surface) addJSONFields(path string, structure *types.Struct, enclosing []types.Type) {
	for i := range structure.NumFields() {
		field := structure.Field(i)
		key, options, _ := strings.Cut(reflect.StructTag(structure.Tag(i)).Get("json"), ",")
		switch {
		case key == "" && field.Embedded():
			s.addJSONType(path, field.Type(), enclosing)
		case key != "-" && field.Exported():
			fieldPath := path + "." + cmp.Or(key, field.Name())
			s.addJSONType(fieldPath, field.Type(), enclosing)
			if !strings.Contains(options, "omit") {
				s[fieldPath+" when empty"] = "present"
			}
		}
	}
}
