package rig

import (
	"os"
	"os/exec"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/internal/install"
)

// MakeCommand runs make on the build under test, which it takes as up to date.
func MakeCommand(t *testing.T, args ...string) {
	t.Helper()
	args = append([]string{
		"-C", "../..", "-o", "build", "-o", "dev-programs", "BUILD=" + string(need.Build()),
	}, args...)
	must.Succeed(t, exec.Command(need.Program(t, "make"), args...))
}

// BuiltTree returns the build under test.
func BuiltTree(t testing.TB) install.Tree {
	return NewHost(t, "").Tree
}

// MakeIn builds files of lib/prorata in a tree of the test's own.
func MakeIn(t *testing.T, tree install.Tree, settings []string, files ...string) {
	t.Helper()
	args := append([]string{"-C", "../..", "BUILD=" + string(tree)}, settings...)
	cmd := exec.Command(need.Program(t, "make"), append(args, files...)...)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=")
	must.Succeed(t, cmd)
}
