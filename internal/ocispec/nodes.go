package ocispec

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// ErrNoNode means that a file is no device node.
var ErrNoNode = errors.New("not a device node")

// StatNode is the usual [Host.Node].
func StatNode(hostPath string) (specs.LinuxDevice, error) {
	var stat unix.Stat_t
	if err := unix.Stat(hostPath, &stat); err != nil {
		return specs.LinuxDevice{}, &fs.PathError{Op: "stat", Path: hostPath, Err: err}
	}
	var kind string
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFCHR:
		kind = "c"
	case unix.S_IFBLK:
		kind = "b"
	default:
		return specs.LinuxDevice{}, &fs.PathError{Op: "stat", Path: hostPath, Err: ErrNoNode}
	}
	return specs.LinuxDevice{Type: kind, Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev))}, nil
}

// applyNodes adds the granted device nodes to the spec, and removes the others. They must be in the spec, because the
// runtime regenerates the cgroup rules from it whenever systemd or an update rewrites them.
func applyNodes(spec *specs.Spec, p api.Provision, host Host) error {
	if spec.Linux.Resources == nil {
		spec.Linux.Resources = &specs.LinuxResources{}
	}
	for _, node := range p.Withheld {
		if other, err := host.Node(node.HostPath); err == nil {
			denyDevice(spec, other, node.Path)
		}
	}
	for _, other := range slices.Clone(spec.Linux.Devices) {
		if p.Edits.Hides(other.Path) {
			denyDevice(spec, other, other.Path)
		}
	}
	for _, node := range p.Edits.Nodes {
		granted, err := host.Node(node.HostPath)
		if errors.Is(err, ErrNoNode) {
			continue
		} else if err != nil {
			return fmt.Errorf("cannot find a device node of the granted device: %w", err)
		}
		allowDevice(spec, granted, node, host.Rootless || HasUserNamespace(spec))
	}
	return nil
}

// Allows reports whether a spec's own rules let the container read and write a device.
func Allows(spec *specs.Spec, d specs.LinuxDevice) (allowed bool) {
	if spec.Linux.Resources == nil {
		return false
	}
	covers := func(number *int64, own int64) bool { return number == nil || *number == own }
	for _, rule := range spec.Linux.Resources.Devices {
		if covers(rule.Major, d.Major) && covers(rule.Minor, d.Minor) && rule.Type != "b" && rule.Access != "m" {
			allowed = rule.Allow && strings.Contains(rule.Access, "r") && strings.Contains(rule.Access, "w")
		}
	}
	return allowed
}

func allowsAll(rules []specs.LinuxDeviceCgroup) (all bool) {
	for _, rule := range rules {
		if rule.Major == nil && rule.Minor == nil && rule.Type != "b" && rule.Access != "m" {
			all = rule.Allow
		}
	}
	return all
}

// removeDevice removes a device from the spec under any name, and anything else at its path.
func removeDevice(spec *specs.Spec, d specs.LinuxDevice, at string) {
	spec.Linux.Devices = slices.DeleteFunc(spec.Linux.Devices, func(other specs.LinuxDevice) bool {
		return other.Path == at || (other.Type == d.Type && other.Major == d.Major && other.Minor == d.Minor)
	})
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return destination(m) == at })
	isOwnRule := func(rule specs.LinuxDeviceCgroup) bool {
		return rule.Type == d.Type &&
			rule.Major != nil && *rule.Major == d.Major &&
			rule.Minor != nil && *rule.Minor == d.Minor
	}
	spec.Linux.Resources.Devices = slices.DeleteFunc(spec.Linux.Resources.Devices, isOwnRule)
}

func addRule(spec *specs.Spec, d specs.LinuxDevice, allow bool) {
	rule := specs.LinuxDeviceCgroup{Allow: allow, Type: d.Type, Major: &d.Major, Minor: &d.Minor, Access: "rw"}
	spec.Linux.Resources.Devices = append(spec.Linux.Resources.Devices, rule)
}

func denyDevice(spec *specs.Spec, d specs.LinuxDevice, at string) {
	removeDevice(spec, d, at)
	// Add a deny rule only if a wider rule would allow the device, because systemd cannot express one.
	allowsIt := func(rule specs.LinuxDeviceCgroup) bool {
		return rule.Allow && rule.Access != "m" &&
			(rule.Major == nil || *rule.Major == d.Major) &&
			(rule.Minor == nil || *rule.Minor == d.Minor)
	}
	if slices.ContainsFunc(spec.Linux.Resources.Devices, allowsIt) {
		addRule(spec, d, false)
	}
}

func allowDevice(spec *specs.Spec, d specs.LinuxDevice, node device.Node, bind bool) {
	removeDevice(spec, d, node.Path)
	addRule(spec, d, true)
	if bind {
		// Bind the node explicitly. In a user namespace the runtime would bind the host's file at the container's path.
		spec.Mounts = append(spec.Mounts, specs.Mount{
			Destination: node.Path,
			Type:        "bind",
			Source:      node.HostPath,
			Options:     []string{"bind", "private", "nosuid", "noexec"},
		})
		return
	}
	// Allow every user: the image's users are in none of the host's groups, and the node is private to the container.
	d.Path = node.Path
	d.FileMode = new(fs.FileMode(0o666))
	d.UID = new(uint32(0))
	d.GID = new(uint32(0))
	spec.Linux.Devices = append(spec.Linux.Devices, d)
}
