package bundle

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// recordName is the file in a bundle that says how its spec was changed.
const recordName = "prorata.json"

type record struct {
	Before specFields `json:"before"`
	After  specFields `json:"after"`
}

// specFields are all the fields of a spec that prorata changes.
type specFields struct {
	Env     []string                  `json:"env"`
	Mounts  []specs.Mount             `json:"mounts"`
	Hooks   specs.Hooks               `json:"hooks"`
	Devices []specs.LinuxDevice       `json:"devices"`
	Rules   []specs.LinuxDeviceCgroup `json:"rules"`
}

func fieldsOf(spec *specs.Spec) specFields {
	p := specFields{Mounts: slices.Clone(spec.Mounts)}
	if spec.Process != nil {
		p.Env = slices.Clone(spec.Process.Env)
	}
	if spec.Hooks != nil {
		p.Hooks = *spec.Hooks
		p.Hooks.CreateRuntime = slices.Clone(p.Hooks.CreateRuntime)
		p.Hooks.CreateContainer = slices.Clone(p.Hooks.CreateContainer)
	}
	if spec.Linux != nil {
		p.Devices = slices.Clone(spec.Linux.Devices)
		if spec.Linux.Resources != nil {
			p.Rules = slices.Clone(spec.Linux.Resources.Devices)
		}
	}
	return p
}

// commit writes a changed spec to its bundle, and the record of what it was before.
func (r record) commit(dir string, spec *specs.Spec) error {
	r.After = fieldsOf(spec)
	if err := writeJSON(filepath.Join(dir, recordName), r); err != nil {
		return err
	}
	return r.After.save(dir)
}

// readRecord returns nil for a bundle that has not been changed.
func readRecord(dir string) (*record, error) {
	r := &record{}
	if err := ocispec.ReadJSON(filepath.Join(dir, recordName), r); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return r, nil
}

// undo removes a previous container's grant from a bundle that is run again, and keeps the changes that its owner has
// made since. It returns false if the spec has been regenerated.
func (r record) undo(spec *specs.Spec) bool {
	isOurs := func(m specs.Mount) bool { return strings.HasPrefix(m.Destination, device.GrantsDir+"/") }
	if spec.Process == nil || spec.Linux == nil || spec.Hooks == nil || !slices.ContainsFunc(spec.Mounts, isOurs) {
		return false
	}
	spec.Process.Env = ocispec.ApplyEnvDiff(spec.Process.Env, r.After.Env, r.Before.Env)
	spec.Mounts = revert(spec.Mounts, r.After.Mounts, r.Before.Mounts)
	spec.Hooks.CreateRuntime = revert(spec.Hooks.CreateRuntime, r.After.Hooks.CreateRuntime,
		r.Before.Hooks.CreateRuntime)
	spec.Hooks.CreateContainer = revert(spec.Hooks.CreateContainer, r.After.Hooks.CreateContainer,
		r.Before.Hooks.CreateContainer)
	spec.Linux.Devices = revert(spec.Linux.Devices, r.After.Devices, r.Before.Devices)
	spec.Linux.Resources.Devices = revert(spec.Linux.Resources.Devices, r.After.Rules, r.Before.Rules)
	return true
}

// revert undoes the change from before to after in a list. If the list is unchanged since, it returns before. Otherwise
// it only removes the items that were added.
func revert[T any](list, after, before []T) []T {
	now := keysOf(list)
	was := keysOf(after)
	original := keysOf(before)
	if slices.Equal(now, was) {
		return before
	}
	var kept []T
	for i, key := range now {
		if slices.Contains(original, key) || !slices.Contains(was, key) {
			kept = append(kept, list[i])
		}
	}
	return kept
}

func keysOf[T any](list []T) (keys []string) {
	for _, item := range list {
		key, _ := json.Marshal(item) // all of the spec's types can be marshalled
		keys = append(keys, string(key))
	}
	return keys
}

// save writes only these fields to the spec's file, and preserves any from a newer OCI specification.
func (p specFields) save(dir string) error {
	path := filepath.Join(dir, ocispec.ConfigName)
	config, err := readObject(path)
	if err != nil {
		return err
	}
	err = cmp.Or(
		config.set(p.Env, "process", "env"),
		config.set(p.Mounts, "mounts"),
		config.set(p.Hooks, "hooks"),
		config.set(p.Devices, "linux", "devices"),
		config.set(p.Rules, "linux", "resources", "devices"),
	)
	if err != nil {
		return err
	}
	return writeJSON(path, config)
}
