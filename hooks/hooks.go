// Package hooks is the OCI hook. By itself it gets a container its grant and mounts all that it needs,
// a GPU's nodes aside. After the shim or the wrapper, it does the part that depends on the image.
//
// It runs nothing from the image, and takes nothing to mount from the image, its variables or its
// annotations: that all comes from the hypervisor.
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

// doneFile shows a hook that is listed twice that it has already run.
const doneFile = ocispec.OwnDir + "/done"

// Run does a stage's work for the container whose state is in input. An error must stop the container.
func Run(ctx context.Context, hypervisor *api.Client, stage string, input io.Reader) error {
	if !slices.Contains([]string{"createRuntime", "createContainer", "prestart", "poststop"}, stage) {
		return fmt.Errorf("cannot run at the stage %.40q; use createRuntime, or createContainer without root", stage)
	}
	state, err := readState(stage, input)
	if err != nil {
		return fmt.Errorf("read the container's state from standard input: %w", err)
	}
	if stage == "poststop" {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = hypervisor.Sweep(ctx) // only a notice: the hypervisor sees for itself which containers have died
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
	// Until it is bound, a new grant ends with this process.
	return rootfs.Enter(state.Pid, ocispec.RootOf(state.Bundle, spec), ocispec.OwnDir, func(root *rootfs.Root) error {
		return configure(ctx, claim, root, spec, state.Pid)
	})
}

func readState(stage string, input io.Reader) (state specs.State, err error) {
	switch err := ocispec.DecodeJSON(input, &state); {
	case err != nil:
		return state, err
	case state.ID == "":
		return state, errors.New("it has no id")
	case stage == "poststop":
	case !filepath.IsAbs(state.Bundle):
		return state, errors.New("its bundle is not an absolute path")
	case stage == "createContainer":
		state.Pid = 0 // runtimes disagree on it; the hook is in the container already, as a child of its process
	case state.Pid <= 0:
		return state, errors.New("it has no pid")
	}
	return state, nil
}

func configure(ctx context.Context, claim *ocigrant.Claim, root *rootfs.Root, spec *specs.Spec, pid int) error {
	if _, err := root.Stat(doneFile); err == nil {
		return nil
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
	if err := restrictDeviceNodes(root, spec, pid, edits); err != nil {
		return err
	}
	var warnings []string
	if len(edits.Preload) > 0 {
		warnings = libcWarnings(root, spec.Process)
	}
	// The hypervisor writes its ledger meanwhile. If this fails, the container dies and its grant with it.
	bound := make(chan error)
	go func() { bound <- claim.Bind(ctx, pid, warnings) }()
	if err = inject(root, spec, edits); err != nil {
		err = fmt.Errorf("cannot give the container its share: %w", err)
	}
	if err := cmp.Or(err, <-bound); err != nil {
		return err
	}
	writeWarnings(pid, append(warnings, provision.Warnings...))
	return root.Create(doneFile, nil)
}

// writeWarnings writes warnings to the container's standard error, as runtimes drop that of a hook which
// succeeds. It may fail: the warnings are in the hypervisor's status too.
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
