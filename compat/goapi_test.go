//go:build compat

package compat

import (
	"go/types"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
)

// TestGoAPI runs apidiff on every public package. That covers the values of constants too.
func TestGoAPI(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		before, after := released.publicPackages(t), current.publicPackages(t)
		if len(before) == 0 {
			t.Fatal("found no public package in the release")
		}
		breaks := map[string]string{}
		for path, pkg := range before {
			if after[path] == nil {
				breaks[path] = "package removed"
				continue
			}
			for _, change := range apidiff.Changes(pkg.Types, after[path].Types).Changes {
				name, message, _ := strings.Cut(change.Message, ": ")
				if !change.Compatible && !replacesInternalTypes(message) {
					breaks[path+"."+name] = message
				}
			}
		}
		reportBreaks(t, breaks)
	})
}

var (
	typeChange   = regexp.MustCompile(`^changed from (.+) to (.+)$`)
	internalType = regexp.MustCompile(`\*?` + regexp.QuoteMeta(modulePath) + `(/\w+)*/internal(/\w+)*\.\w+(\[[^]]+\])?`)
)

// replacesInternalTypes reports whether all that an apidiff message tells of is that types of internal packages
// have given way to others. No outside program can name such a type. TestGoAPIOfInternalTypes checks what a
// program can do with one.
func replacesInternalTypes(message string) bool {
	match := typeChange.FindStringSubmatch(message)
	if match == nil {
		return false
	}
	fixedParts := internalType.Split(match[1], -1)
	for i, part := range fixedParts {
		fixedParts[i] = regexp.QuoteMeta(part)
	}
	// With no internal type in it the pattern matches only the same text. apidiff reports that for the uses of an
	// alias whose target has changed, and reports the alias as well.
	return regexp.MustCompile("^" + strings.Join(fixedParts, `[\w./*\[\]-]+`) + "$").MatchString(match[2])
}

// TestGoAPIOfInternalTypes checks the exported fields and methods of the internal types that an outside program
// can get a value of: through an alias, or as a function's result.
func TestGoAPIOfInternalTypes(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		assertKept(t, reachableMembers(t, released, isInternalType), reachableMembers(t, current, isNamedType))
	})
}

// namedType returns the named type that typ is or points to, or nil.
func namedType(typ types.Type) *types.Named {
	pointer, isPointer := types.Unalias(typ).(*types.Pointer)
	if isPointer {
		typ = pointer.Elem()
	}
	named, _ := types.Unalias(typ).(*types.Named)
	return named
}

func isNamedType(typ types.Type) bool { return namedType(typ) != nil }

func isInternalType(typ types.Type) bool {
	named := namedType(typ)
	return named != nil && named.Obj().Pkg() != nil && isInternal(named.Obj().Pkg().Path())
}

// reachableMembers lists the members of the wanted types among a build's public type names and first results.
func reachableMembers(t *testing.T, b build, wanted func(types.Type) bool) surface {
	members := surface{}
	for path, pkg := range b.publicPackages(t) {
		for _, name := range pkg.Types.Scope().Names() {
			object := pkg.Types.Scope().Lookup(name)
			typ := object.Type()
			function, isFunction := typ.(*types.Signature)
			if isFunction && function.Results().Len() > 0 {
				typ = function.Results().At(0).Type()
			}
			if object.Exported() && wanted(typ) {
				members.addMembers(path+"."+name, typ)
			}
		}
	}
	return members
}

func (s surface) addMembers(name string, typ types.Type) {
	for method := range types.NewMethodSet(typ).Methods() {
		if method.Obj().Exported() {
			signature := method.Type().(*types.Signature)
			params, results := tupleString(signature.Params()), tupleString(signature.Results())
			s[name+"."+method.Obj().Name()] = "func" + params + results
		}
	}
	structure, isStruct := namedType(typ).Underlying().(*types.Struct)
	if !isStruct {
		return
	}
	for field := range structure.Fields() {
		if field.Exported() {
			s[name+"."+field.Name()] = typeString(field.Type())
		}
	}
}

// tupleString leaves out the names of parameters.
func tupleString(tuple *types.Tuple) string {
	var list []string
	for variable := range tuple.Variables() {
		list = append(list, typeString(variable.Type()))
	}
	return "(" + strings.Join(list, ", ") + ")"
}

// typeString leaves out the names of internal types.
func typeString(typ types.Type) string {
	return internalType.ReplaceAllString(types.TypeString(typ, nil), "internal")
}
