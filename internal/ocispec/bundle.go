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

// Load reads a bundle's spec.
func Load(bundle string) (*specs.Spec, error) {
	spec := &specs.Spec{}
	return spec, ReadJSON(filepath.Join(bundle, ConfigName), spec)
}

// ReadJSON reads a file that an engine has written for a runtime.
func ReadJSON(path string, into any) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := DecodeJSON(file, into); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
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
		return fmt.Errorf("it is not the JSON that the OCI runtime specification describes: %w", err)
	}
}

// RootOf returns the path of a bundle's root file system.
func RootOf(bundle string, spec *specs.Spec) string {
	if filepath.IsAbs(spec.Root.Path) {
		return spec.Root.Path
	}
	return filepath.Join(bundle, spec.Root.Path)
}
