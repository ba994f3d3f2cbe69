//go:build compat

package compat

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"
)

const modulePath = "github.com/prorata-gpu/prorata"

var sourceCache = struct {
	sync.Mutex
	byBuild map[string][]*packages.Package
}{byBuild: map[string][]*packages.Package{}}

// packages returns a build's type-checked packages, without their tests.
func (b build) packages(t *testing.T) []*packages.Package {
	t.Helper()
	sourceCache.Lock()
	defer sourceCache.Unlock()
	if sourceCache.byBuild[b.name] == nil {
		// With -trimpath, as in the Makefile, the dependencies come from the build cache.
		config := &packages.Config{Dir: b.source, Mode: packages.LoadSyntax, BuildFlags: []string{"-trimpath"}}
		loaded, err := packages.Load(config, "./...")
		check(t, err)
		if packages.PrintErrors(loaded) > 0 {
			t.Fatalf("cannot load the packages of %s", b.name)
		}
		sourceCache.byBuild[b.name] = loaded
	}
	return sourceCache.byBuild[b.name]
}

// publicPackages returns those that another module can import, by their paths within this one.
func (b build) publicPackages(t *testing.T) map[string]*packages.Package {
	t.Helper()
	public := map[string]*packages.Package{}
	for _, pkg := range b.packages(t) {
		if pkg.Name != "main" && !isInternal(pkg.PkgPath) && len(pkg.Syntax) > 0 {
			public[strings.TrimPrefix(pkg.PkgPath, modulePath+"/")] = pkg
		}
	}
	return public
}

func isInternal(importPath string) bool {
	return strings.HasPrefix(importPath, modulePath+"/") && slices.Contains(strings.Split(importPath, "/"), "internal")
}
