// Package bundle rewrites a bundle for its grants, before the shim or the wrapper hands it to a runtime.
package bundle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/ocigrant"
	"github.com/prorata-gpu/prorata/internal/ociimage"
	"github.com/prorata-gpu/prorata/internal/ocispec"
)

const hookName = "prorata-hook"

// Rewrite gets the grants that a container's spec requests from the hypervisor at socket, and applies them to the
// bundle. If the spec requests nothing, it does not contact the hypervisor and returns nil. If the container then fails
// to start, a caller that keeps running must release the claim.
func Rewrite(ctx context.Context, socket, id, dir string) (*ocigrant.Claim, error) {
	spec, err := ocispec.Load(dir)
	if err != nil {
		return nil, err
	}
	previous, err := readRecord(dir)
	if err != nil {
		return nil, err
	}
	undone := previous != nil && previous.undo(spec)
	r := record{Before: fieldsOf(spec)}
	image := sync.OnceValues(func() ([]string, bool) { return ociimage.Env(dir, id, spec) })
	dropped := ocispec.DropInherited(spec, image)
	claim, err := ocigrant.New(api.NewClient(socket), id, spec)
	switch {
	case err != nil:
		return nil, err
	case claim == nil && dropped:
		return nil, r.commit(dir, spec)
	case claim == nil && undone:
		return nil, errors.Join(fieldsOf(spec).save(dir), os.Remove(filepath.Join(dir, recordName)))
	case claim == nil && previous != nil:
		return nil, os.Remove(filepath.Join(dir, recordName))
	case claim == nil:
		return nil, nil
	}
	err = apply(ctx, claim, socket, spec)
	if err == nil {
		restoreImageLists(spec, r.Before.Env, image)
		err = r.commit(dir, spec)
	}
	if err != nil {
		claim.Release(ctx)
		return nil, err
	}
	return claim, nil
}

func apply(ctx context.Context, claim *ocigrant.Claim, socket string, spec *specs.Spec) error {
	hook, err := findHook(socket)
	if err != nil {
		return err
	}
	provision, err := claim.Acquire(ctx, nil)
	if err != nil {
		return err
	}
	host := ocispec.Host{Hook: hook, Rootless: Rootless(), Unprivileged: os.Geteuid() != 0, Node: ocispec.StatNode}
	return ocispec.Apply(spec, provision, host)
}

// restoreImageLists gives a Nomad docker task its image's LD_PRELOAD and LD_LIBRARY_PATH. The plugin's values replaced
// them before the spec was written, and have now been removed.
func restoreImageLists(spec *specs.Spec, before []string, image ocispec.ImageEnv) {
	for _, name := range []string{ocispec.PreloadVariable, ocispec.SearchVariable} {
		_, had := ocispec.Lookup(before, name)
		if _, has := ocispec.Lookup(spec.Process.Env, name); has || !had {
			continue
		}
		env, _ := image()
		if value, ok := ocispec.Lookup(ocispec.WithoutPluginLists(slices.Clone(env)), name); ok {
			spec.Process.Env = ocispec.Set(spec.Process.Env, name, value)
		}
	}
}

// findHook locates the hook's binary. It gives the hook an explicit environment, because some runtimes would otherwise
// give it the image's.
func findHook(socket string) (specs.Hook, error) {
	self, err := os.Executable()
	if err != nil {
		return specs.Hook{}, err
	}
	path, err := exec.LookPath(filepath.Join(filepath.Dir(self), hookName))
	if err != nil {
		path, err = exec.LookPath(hookName)
		if err != nil {
			return specs.Hook{}, fmt.Errorf("cannot find %s next to %s or on PATH; reinstall prorata", hookName, self)
		}
	}
	socket, err = filepath.Abs(socket)
	return specs.Hook{Path: path, Env: []string{"PRORATA_SOCKET=" + socket}}, err
}

// Rootless reports whether this process lacks root on the host. Root in a user namespace counts as rootless.
func Rootless() bool {
	uids, err := os.ReadFile("/proc/self/uid_map")
	return os.Geteuid() != 0 || (err == nil && !strings.Contains(string(uids), "4294967295"))
}

// Changed reports whether a bundle has been rewritten for a grant.
func Changed(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, recordName))
	return err == nil
}

// Process rewrites the JSON spec of an exec process in a bundle's container. Engines build it from their own copy of
// the container's spec, which lacks prorata's changes.
func Process(dir string, process json.RawMessage) (json.RawMessage, error) {
	r, err := readRecord(dir)
	if r == nil {
		return process, err
	}
	var whole object
	var known struct{ Env []string }
	if err := errors.Join(json.Unmarshal(process, &whole), json.Unmarshal(process, &known)); err != nil {
		return nil, fmt.Errorf("cannot read the spec of the process to exec: %w", err)
	}
	if err := whole.set(ocispec.ApplyEnvDiff(known.Env, r.Before.Env, r.After.Env), "env"); err != nil {
		return nil, err
	}
	return json.Marshal(whole)
}
