package hooks

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hooks/internal/rootfs"
	"github.com/prorata-gpu/prorata/internal/ocispec"
)

const useTheShim = "use the containerd shim or prorata-runtime"

// restrictDeviceNodes ensures that a container has exactly the granted device nodes, where those are its only
// isolation. The hook must create them: a slice's node is created with its grant, so no runtime can have added it.
func restrictDeviceNodes(root *rootfs.Root, spec *specs.Spec, pid int, edits device.Edits) error {
	if len(edits.Hidden) == 0 {
		return nil
	}
	for _, name := range root.List("/dev", maxNames) {
		name = path.Join("/dev", name)
		if edits.Hides(name) {
			return fmt.Errorf("the container has device %q, which is not part of its grant; remove the device, or %s",
				name, useTheShim)
		}
	}
	for _, node := range edits.Nodes {
		granted, err := ocispec.StatNode(node.HostPath)
		if errors.Is(err, ocispec.ErrNoNode) {
			continue
		} else if err != nil {
			return fmt.Errorf("cannot find a device node of the granted device: %w", err)
		}
		if err := addDeviceNode(root, spec, pid, node.Path, granted); err != nil {
			return fmt.Errorf("cannot add %s to the container: %w", node.Path, err)
		}
	}
	return nil
}

func addDeviceNode(root *rootfs.Root, spec *specs.Spec, pid int, name string, d specs.LinuxDevice) error {
	number := unix.Mkdev(uint32(d.Major), uint32(d.Minor))
	switch inside, err := root.Stat(name); {
	case err == nil && inside.Sys().(*syscall.Stat_t).Rdev == number:
		return nil
	case !errors.Is(err, fs.ErrNotExist):
		return errors.Join(errors.New("a different file already exists at that path"), err)
	case pid == 0 || ocispec.HasUserNamespace(spec):
		return errors.New("an OCI hook can create device nodes only at the createRuntime stage and outside a user " +
			"namespace; " + useTheShim)
	}
	if !ocispec.Allows(spec, d) {
		if err := allowInCgroup(pid, d); err != nil {
			return err
		}
	}
	return root.MakeNode(name, number)
}

// allowInCgroup adds a rule to a container's device cgroup. A hook can do that only under cgroup v1.
func allowInCgroup(pid int, d specs.LinuxDevice) error {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 || !slices.Contains(strings.Split(fields[1], ","), "devices") {
			continue
		}
		rules := path.Join("/sys/fs/cgroup", fields[1], fields[2], "devices.allow")
		if _, err := os.Stat(rules); err == nil {
			return os.WriteFile(rules, fmt.Appendf(nil, "c %d:%d rw", d.Major, d.Minor), 0)
		}
	}
	return fmt.Errorf("under cgroup v2, an OCI hook cannot grant access to a device; "+
		"add the device cgroup rule 'c %d:* rw' to the container, or %s", d.Major, useTheShim)
}
