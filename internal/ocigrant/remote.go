package ocigrant

import (
	"fmt"
	"os"
	"path"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/ocispec"
	"github.com/prorata-gpu/prorata/internal/remote"
)

// remoteProvision builds the edits for a remote GPU locally, because a machine with no GPU has no hypervisor.
func remoteProvision(address string) (api.Provision, error) {
	tree, err := install.Find()
	if err != nil {
		return api.Provision{}, err
	}
	edits := device.Edits{
		Env:         map[string]string{remote.AddressVariable: address},
		LibraryPath: []string{ocispec.OwnDir},
	}
	for _, name := range []string{"libcuda.so", "libnvidia-ml.so"} {
		edits.Mounts = append(edits.Mounts, ownMount(filepath.Join(tree.Remote(), name+".1")))
		edits.Links = append(edits.Links, device.Link{Path: path.Join(ocispec.OwnDir, name), Target: name + ".1"})
	}
	for _, library := range tree.RemotePreload() {
		edits.Mounts = append(edits.Mounts, ownMount(library))
		edits.Preload = append(edits.Preload, ownMount(library).Path)
	}
	for _, mount := range edits.Mounts {
		if _, err := os.Stat(mount.HostPath); err != nil {
			return api.Provision{}, fmt.Errorf("cannot find the remote GPU client libraries: %w; reinstall prorata",
				err)
		}
	}
	return api.Provision{Edits: edits}, nil
}

func ownMount(library string) device.Mount {
	return device.Mount{HostPath: library, Path: path.Join(ocispec.OwnDir, filepath.Base(library)), ReadOnly: true}
}

// IsRemote reports whether the container uses a worker's GPU, and so has no grant of its own.
func (c *Claim) IsRemote() bool { return c.worker != "" }

// CheckVariables checks that the container has the variables that it needs to reach its worker. It is for the hook,
// which cannot set variables.
func (c *Claim) CheckVariables(spec *specs.Spec) error {
	if !c.IsRemote() {
		return nil
	}
	if token, _ := ocispec.Lookup(spec.Process.Env, remote.TokenVariable); token == "" {
		return fmt.Errorf("a container with a remote GPU needs the worker's token; set the environment variable %s",
			remote.TokenVariable)
	}
	if address, _ := ocispec.Lookup(spec.Process.Env, remote.AddressVariable); address != c.worker {
		return fmt.Errorf("an OCI hook cannot set environment variables; "+
			"set %s=%s on the container, or use the containerd shim or prorata-runtime",
			remote.AddressVariable, c.worker)
	}
	return nil
}
