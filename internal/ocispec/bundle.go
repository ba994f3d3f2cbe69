// Package ocispec reads what an OCI spec asks of prorata, and applies a grant's edits to one.
package ocispec

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const (
	// ConfigName is the spec's file in a bundle.
	ConfigName = "config.json"
	// maxBytes is well above what the kernel lets a process have in arguments and variables.
	maxBytes = 16 << 20
)

// Load reads only the fields of a bundle's spec that prorata uses. Decoding the whole type takes a millisecond longer.
func Load(bundle string) (*specs.Spec, error) {
	var file struct {
		Annotations map[string]string
		Root        *specs.Root
		Mounts      []specs.Mount
		Hooks       *specs.Hooks
		Process     *struct {
			Args, Env []string
			Cwd       string
		}
		Linux *struct {
			CgroupsPath string
			Namespaces  []specs.LinuxNamespace
			Devices     []specs.LinuxDevice
			Resources   struct{ Devices []specs.LinuxDeviceCgroup }
		}
	}
	if err := ReadJSON(filepath.Join(bundle, ConfigName), &file); err != nil {
		return nil, err
	}
	spec := &specs.Spec{Annotations: file.Annotations, Root: file.Root, Mounts: file.Mounts, Hooks: file.Hooks}
	if p := file.Process; p != nil {
		spec.Process = &specs.Process{Args: p.Args, Env: p.Env, Cwd: p.Cwd}
	}
	if l := file.Linux; l != nil {
		for i, rule := range l.Resources.Devices {
			l.Resources.Devices[i].Major = nilForAny(rule.Major)
			l.Resources.Devices[i].Minor = nilForAny(rule.Minor)
		}
		spec.Linux = &specs.Linux{
			CgroupsPath: l.CgroupsPath, Namespaces: l.Namespaces, Devices: l.Devices,
			Resources: &specs.LinuxResources{Devices: l.Resources.Devices},
		}
	}
	return spec, nil
}

// nilForAny normalizes a device rule's wildcard to nil. Docker writes it as -1.
func nilForAny(number *int64) *int64 {
	if number != nil && *number < 0 {
		return nil
	}
	return number
}

// ReadJSON reads a file that an engine has written for a runtime.
func ReadJSON(path string, into any) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := DecodeJSON(file, into); err != nil {
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	return nil
}

// DecodeJSON reads one value and, as runc does, ignores whatever follows it.
func DecodeJSON(from io.Reader, into any) error {
	limited := &io.LimitedReader{R: from, N: maxBytes}
	err := json.NewDecoder(limited).Decode(into)
	switch {
	case err == nil:
		return nil
	case limited.N == 0:
		return errors.New("it is larger than the limit of 16 MiB")
	case errors.Is(err, io.EOF):
		return errors.New("it is empty")
	default:
		return fmt.Errorf("it is not valid JSON for the OCI runtime specification: %w", err)
	}
}

// RootOf returns the path of a bundle's root file system.
func RootOf(bundle string, spec *specs.Spec) string {
	if filepath.IsAbs(spec.Root.Path) {
		return spec.Root.Path
	}
	return filepath.Join(bundle, spec.Root.Path)
}
