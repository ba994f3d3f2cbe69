//go:build compat

// Package compat checks the working tree against each released commit. `make compat` runs it, and
// docs/internals/compatibility.md describes it. It sees only what users see: binaries, sockets, files and public
// packages.
package compat

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/install"
)

// build is one version of the project.
type build struct {
	// name is a released commit, or "current".
	name string
	// source is the root of the module.
	source string
	install.Tree
}

var (
	current  = build{name: "current", source: "..", Tree: install.Tree(os.Getenv("PRORATA_TEST_BUILD"))}
	releases []build
)

func TestMain(m *testing.M) {
	for dir := range strings.FieldsSeq(os.Getenv("PRORATA_TEST_RELEASES")) {
		releases = append(releases, build{filepath.Base(dir), dir, install.Tree(filepath.Join(dir, "build"))})
	}
	if current.Tree == "" || len(releases) == 0 {
		fmt.Fprintln(os.Stderr, "run these tests with `make compat`")
		os.Exit(2)
	}
	code := m.Run()
	ranAll := flag.Lookup("test.run").Value.String() == "" && flag.Lookup("test.skip").Value.String() == ""
	if code == 0 && ranAll {
		for _, stale := range unusedExceptions() {
			fmt.Fprintf(os.Stderr, "FAIL: the exception for %q in %s matches no change\n", stale.name, stale.test)
			code = 1
		}
	}
	os.Exit(code)
}

// forEachRelease runs a subtest for each released commit.
func forEachRelease(t *testing.T, test func(t *testing.T, released build)) {
	for _, released := range releases {
		t.Run(released.name, func(t *testing.T) { test(t, released) })
	}
}
