// Package hooks is the OCI hook. On its own, it reserves a container's grant and mounts everything that the container
// needs, except a GPU's device nodes. After the shim or the wrapper, it does only the part that depends on the image.
//
// It executes nothing from the image. What it mounts comes only from the hypervisor, and never from the image, its
// variables or its annotations.
package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hooks/internal/rootfs"
	"github.com/prorata-gpu/prorata/internal/ocigrant"
	"github.com/prorata-gpu/prorata/internal/ociimage"
	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// doneFile marks a container as configured, so that a hook which is listed twice does its work once.
const doneFile = ocispec.OwnDir + "/done"

// Run does a stage's work for the container whose state is in input. An error must stop the container.
func Run(ctx context.Context, hypervisor *api.Client, stage string, input io.Reader) error {
	if !slices.Contains([]string{"createRuntime", "createContainer", "prestart", "poststop"}, stage) {
		return fmt.Errorf("unsupported hook stage %.40q; use createRuntime, or createContainer for rootless containers",
			stage)
	}
	state, err := readState(stage, input)
	if err != nil {
		return fmt.Errorf("cannot read the container state from standard input: %w", err)
	}
	if stage == "poststop" {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = hypervisor.Sweep(ctx) // best effort: the hypervisor also detects exited containers by itself
		return nil
	}
	spec, err := ocispec.Load(state.Bundle)
	if err != nil {
		return err
	}
	ocispec.DropInherited(spec, func() ([]string, bool) { return ociimage.Env(state.Bundle, state.ID, spec) })
	claim, err := ocigrant.New(hypervisor, state.ID, spec)
	if claim == nil {
		return err
	}
	if err := ocispec.Check(spec, device.Edits{}); err != nil {
		return err
	}
	if err := claim.CheckVariables(spec); err != nil {
		return err
	}
	// A new grant belongs to this process until it is bound, so it ends if the hook fails.
	return rootfs.Enter(state.Pid, ocispec.RootOf(state.Bundle, spec), ocispec.OwnDir, func(root *rootfs.Root) error {
		return configure(ctx, claim, root, spec, state.Pid)
	})
}

func readState(stage string, input io.Reader) (state specs.State, err error) {
	switch err := ocispec.DecodeJSON(input, &state); {
	case err != nil:
		return state, err
	case state.ID == "":
		return state, errors.New("the \"id\" field is missing")
	case stage == "poststop":
	case !filepath.IsAbs(state.Bundle):
		return state, errors.New("the \"bundle\" field is not an absolute path")
	case stage == "createContainer":
		state.Pid = 0 // runtimes disagree on the pid here, and the hook is already in the container's namespaces
	case state.Pid <= 0:
		return state, errors.New("the \"pid\" field is missing")
	}
	return state, nil
}

func configure(ctx context.Context, claim *ocigrant.Claim, root *rootfs.Root, spec *specs.Spec, pid int) error {
	if _, err := root.Stat(doneFile); err == nil {
		return nil
	}
	allowsCompat, err := ocispec.AllowsCompat(spec)
	if err != nil {
		return err
	}
	var numbers []uint64
	if claim.NeedsNewGrant() {
		numbers = deviceNumbers(root)
	}
	provision, err := claim.Acquire(ctx, numbers)
	if err != nil {
		return err
	}
	if err := ocispec.Check(spec, provision.Edits); err != nil {
		return err
	}
	edits := ocispec.RelocatePreload(provision.Edits)
	edits.HostDriverOnly = edits.HostDriverOnly || !allowsCompat
	if err := restrictDeviceNodes(root, spec, pid, edits); err != nil {
		return err
	}
	var warnings []string
	if len(edits.Preload) > 0 && !claim.IsRemote() {
		warnings = libcWarnings(root, spec.Process)
	}
	// Bind concurrently, so that the hypervisor's ledger write overlaps the mounts. If either fails, the container
	// exits, which ends its grant.
	bound := make(chan error)
	go func() { bound <- claim.Bind(ctx, pid, warnings) }()
	err = inject(root, spec, edits)
	if err != nil {
		err = fmt.Errorf("cannot add the GPU share to the container: %w", err)
	}
	if err := cmp.Or(err, <-bound); err != nil {
		return err
	}
	writeWarnings(pid, append(warnings, provision.Warnings...))
	return root.Create(doneFile, nil)
}

// writeWarnings writes to the container's standard error, because runtimes discard that of a hook which succeeds. It is
// best effort, since the warnings are also in the hypervisor's status.
func writeWarnings(pid int, warnings []string) {
	if len(warnings) == 0 {
		return
	}
	if pid == 0 {
		pid = os.Getppid()
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(process) }()
	stderr, err := unix.PidfdGetfd(process, unix.Stderr, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(stderr) }()
	for _, warning := range warnings {
		_, _ = unix.Write(stderr, []byte("prorata: warning: "+warning+"\n"))
	}
}
