// Package install locates the files that were built or installed together with the running binary.
package install

import (
	"fmt"
	"os"
	"path/filepath"
)

// Version is set by the build. Nomad needs it to parse as a version.
var Version = "v0.0.0"

// Tree is the root of a build or an installation: the directory that holds bin and lib.
type Tree string

// Own returns the tree of the running binary, without checking its content.
func Own() (Tree, error) {
	executable, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("cannot find the directory of this binary: %w", err)
	}
	return Tree(filepath.Dir(filepath.Dir(executable))), nil
}

// Find returns the tree of the running binary, and checks that it has the stub.
func Find() (Tree, error) {
	tree, err := Own()
	if err != nil {
		return "", err
	}
	for _, library := range tree.Preload() {
		if _, err := os.Stat(library); err != nil {
			return "", fmt.Errorf("cannot find the stub library: %w; "+
				"run this binary from where it was built or installed, because it needs ../lib/prorata", err)
		}
	}
	return tree, nil
}

// Program returns the path of one of prorata's binaries.
func (t Tree) Program(name string) string { return filepath.Join(string(t), "bin", name) }

// Preload returns the libraries that are preloaded into tenants, in order.
func (t Tree) Preload() []string { return []string{t.AddPath(), t.Stub()} }

// AddPath returns the path of the library that extends a tenant's search paths.
func (t Tree) AddPath() string { return t.lib("libadd_path.so") }

// Stub returns the path of the library that keeps a tenant to its grant.
func (t Tree) Stub() string { return t.lib("libcuda.so") }

// SwapPreload returns the libraries that are preloaded into swappable tenants, in order.
func (t Tree) SwapPreload() []string { return []string{t.AddPath(), t.SwapStub()} }

// SwapStub returns the path of the stub that can also swap its tenant's memory out.
func (t Tree) SwapStub() string { return t.lib("libcuda-swap.so") }

// Probe returns the path of the sample CUDA program.
func (t Tree) Probe() string { return t.lib("cuda-probe") }

// Simulator returns the directory of the simulated driver's files.
func (t Tree) Simulator() string { return t.lib("sim") }

// Unit returns the path of the systemd unit, which a build does not have.
func (t Tree) Unit() string { return filepath.Join(string(t), "lib/systemd/system/prorata.service") }

// Manual returns the directory that holds docs and examples, which a build does not have.
func (t Tree) Manual() string { return filepath.Join(string(t), "share/doc/prorata") }

// SetupRecord returns the path of the list of files that setup has added to Nomad's directories. It is in the tree so
// that a removal finds it whatever flags setup had, and so that each installation has its own.
func (t Tree) SetupRecord() string { return t.lib("setup-files.json") }

// IsInstalled reports whether the tree is an installation, and not a build.
func (t Tree) IsInstalled() bool {
	_, err := os.Stat(t.Unit())
	return err == nil
}

func (t Tree) lib(name string) string { return filepath.Join(string(t), "lib", "prorata", name) }
