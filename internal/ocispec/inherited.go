package ocispec

import (
	"path"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/device"
)

// ImageEnv returns the variables of a container's image, if they can be found.
type ImageEnv func() (env []string, known bool)

// DropInherited removes the grants that a container has only because its image was committed from another
// tenant, with that tenant's variables. It reports whether there were any.
func DropInherited(spec *specs.Spec, image ImageEnv) bool {
	// Mounts never come from an image, so a grant whose directory is mounted is the container's own.
	variables := GrantVariables(spec)
	inherited := slices.DeleteFunc(slices.Clone(variables), func(variable string) bool {
		return isMounted(spec, variable)
	})
	if len(inherited) == 0 {
		return false
	}
	imageEnv, known := image()
	fromImage := func(entry string) bool { return !known || slices.Contains(imageEnv, entry) }
	if !known && len(inherited) == len(variables) && !hasAnotherTasksEnv(spec) {
		return false // they may have been passed in deliberately, so keep them
	}
	inherited = slices.DeleteFunc(inherited, func(variable string) bool { return !fromImage(variable) })
	if len(inherited) == 0 {
		return false
	}

	env := slices.DeleteFunc(slices.Clone(spec.Process.Env), func(entry string) bool {
		isOrphan := len(inherited) == len(variables) && accompaniesGrant(entry) && fromImage(entry)
		return isOrphan || slices.Contains(inherited, entry)
	})
	if len(inherited) == len(variables) {
		env = WithoutPluginLists(env)
	}
	spec.Process.Env = env
	return true
}

func isMounted(spec *specs.Spec, variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	dir := path.Join(device.GrantsDir, strings.TrimPrefix(name, device.GrantVariablePrefix))
	return slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return destination(m) == dir })
}

// hasAnotherTasksEnv reports whether a container has the variables of a containerised Nomad task, and not
// that task's allocation directory.
func hasAnotherTasksEnv(spec *specs.Spec) bool {
	dir, _ := Lookup(spec.Process.Env, "NOMAD_ALLOC_DIR")
	id, _ := Lookup(spec.Process.Env, "NOMAD_ALLOC_ID")
	isOwn := func(m specs.Mount) bool { return strings.HasSuffix(m.Source, "/"+id+"/alloc") }
	return dir == "/alloc" && !slices.ContainsFunc(spec.Mounts, isOwn)
}

// accompaniesGrant reports whether an entry is one that Nomad's plugin sets beside a grant's own variable.
func accompaniesGrant(entry string) bool {
	prefixes := []string{
		"CUDA_VISIBLE_DEVICES=prorata-", "PRORATA_DEVICES=", "PRORATA_NVIDIA_VISIBLE_DEVICES=",
		"ASCEND_VISIBLE_DEVICES=", "ASCEND_RUNTIME_OPTIONS=", "ASCEND_VNPU_SPECS=",
	}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
}

// WithoutPluginLists removes what Nomad's plugin adds to the loader's lists. In a committed image, the
// libraries that they name are empty files.
func WithoutPluginLists(env []string) []string {
	preload, _ := Lookup(env, PreloadVariable)
	ours := slices.DeleteFunc(strings.Split(preload, ":"), func(library string) bool {
		return !strings.HasSuffix(path.Dir(library), "/lib/prorata")
	})
	env = editList(env, PreloadVariable, ours, nil)
	return editList(env, SearchVariable, []string{"${" + SearchVariable + "}"}, nil)
}
