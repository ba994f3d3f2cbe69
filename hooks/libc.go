package hooks

import (
	"bytes"
	"encoding/binary"
	"path"
	"runtime"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/hooks/internal/rootfs"
	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// abi has the values that identify a CPU architecture in an image's files.
type abi struct {
	machine                 uint16
	cacheFlags              uint32
	glibcLoader, muslLoader string
}

func nativeABI() abi {
	if runtime.GOARCH == "arm64" {
		return abi{183, 0x0a03, "/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"}
	}
	return abi{62, 0x0303, "/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"}
}

// isLibrary reports whether a path leads to a 64-bit ELF file for this machine.
func isLibrary(root *rootfs.Root, name string) bool {
	const machineAt = 18
	header, err := root.ReadPrefix(name, machineAt+2)
	return err == nil && len(header) == machineAt+2 && bytes.HasPrefix(header, []byte("\x7fELF\x02")) &&
		binary.NativeEndian.Uint16(header[machineAt:]) == nativeABI().machine
}

// libcWarnings warns of an image whose executables will not read the preload list, because they do not use glibc.
func libcWarnings(root *rootfs.Root, process *specs.Process) []string {
	const outcome = ", so the stub cannot be loaded into its processes and only the enforcer limits them; " +
		"use a glibc-based image, which the GPU driver also requires"
	hasGlibc := isLibrary(root, nativeABI().glibcLoader)
	// Both C libraries may be installed, so check which one the executables use.
	if needsMusl(root, "/bin/sh") || needsMusl(root, findCommand(root, process)) ||
		(!hasGlibc && isLibrary(root, nativeABI().muslLoader)) {
		return []string{"the container's image is built on musl" + outcome}
	} else if !hasGlibc {
		return []string{"the container's image has no " + nativeABI().glibcLoader + outcome}
	}
	return nil
}

// needsMusl looks for musl's loader in an executable's PT_INTERP string, which linkers put right after the headers.
func needsMusl(root *rootfs.Root, executable string) bool {
	head, _ := root.ReadPrefix(executable, 2048)
	return bytes.HasPrefix(head, []byte("\x7fELF")) && bytes.Contains(head, []byte("/ld-musl-"))
}

func findCommand(root *rootfs.Root, process *specs.Process) string {
	switch {
	case len(process.Args) == 0:
		return ""
	case path.IsAbs(process.Args[0]):
		return process.Args[0]
	case strings.Contains(process.Args[0], "/"):
		return path.Join(process.Cwd, process.Args[0])
	}
	dirs, _ := ocispec.Lookup(process.Env, "PATH")
	for dir := range strings.SplitSeq(dirs, ":") {
		if _, err := root.Stat(path.Join(dir, process.Args[0])); err == nil {
			return path.Join(dir, process.Args[0])
		}
	}
	return ""
}
