package device

import (
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	// GrantsDir is where a tenant with mounts of its own has its grants' folders.
	GrantsDir = "/dev/.prorata"
	// PreloadFile lists the libraries that glibc loads into every program.
	PreloadFile = "/etc/ld.so.preload"
)

// Edits is what an entrance, such as the Nomad plugin, must change about a tenant for it to use a
// grant. An entrance that shares the host's files ignores Mounts, Links and Nodes.
type Edits struct {
	// Env holds variables to set.
	Env map[string]string `json:"env,omitempty"`
	// Unset names variables that the tenant must not have, unless Env sets them.
	Unset []string `json:"unset,omitempty"`
	// RuntimeEnv holds variables that keep a vendor's own container runtime from adding devices. They
	// are for an OCI spec; Nomad gives some of them a meaning of its own.
	RuntimeEnv map[string]string `json:"runtime_env,omitempty"`
	// Lists names those of Env and HostEnv that hold comma-separated lists, which [Merge] joins.
	Lists []string `json:"lists,omitempty"`
	// HostEnv holds further variables for a tenant that sees all of the host's devices.
	HostEnv map[string]string `json:"host_env,omitempty"`
	// Preload lists libraries to preload. Their paths are valid on the host and behind Mounts.
	Preload []string `json:"preload,omitempty"`
	// LibraryDirs and ProgramDirs are host folders to search first, for a driver that is not
	// installed at the root of the host.
	LibraryDirs []string `json:"library_dirs,omitempty"`
	ProgramDirs []string `json:"program_dirs,omitempty"`
	// CompatDirs are folders where an image may bring libraries of the driver. They come before the
	// host's if they are of a later major version.
	CompatDirs []string `json:"compat_dirs,omitempty"`
	// LibraryPath lists folders behind Mounts that the loader does not search by itself. They go at
	// the end of a container's LD_LIBRARY_PATH.
	LibraryPath []string `json:"library_path,omitempty"`
	// Mounts are to be made in this order.
	Mounts []Mount `json:"mounts,omitempty"`
	Links  []Link  `json:"links,omitempty"`
	Nodes  []Node  `json:"nodes,omitempty"`
	// Hidden has patterns of device nodes that the tenant must not have, except for Nodes. Where it is
	// set, nothing else keeps the tenant to its grant.
	Hidden []string `json:"hidden,omitempty"`
}

// Mount binds a file or folder of the host at Path.
type Mount struct {
	HostPath string `json:"host_path"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only"`
}

// Link is a symbolic link to make at Path, such as a library's SONAME.
type Link struct {
	Path   string `json:"path"`
	Target string `json:"target"`
}

// Node is a device node of the host, to be made at Path and allowed for reading and writing.
type Node struct {
	HostPath string `json:"host_path"`
	Path     string `json:"path"`
}

// Hides reports whether a path is that of a device node which the tenant must not have.
func (e Edits) Hides(name string) bool {
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	}
	return slices.ContainsFunc(e.Hidden, matches) && !slices.ContainsFunc(e.Nodes, func(node Node) bool { return node.Path == name })
}

// Merge returns the edits of all its arguments, in order and without repeats.
func Merge(all ...Edits) Edits {
	merged := Edits{Env: map[string]string{}, RuntimeEnv: map[string]string{}}
	for _, edits := range all {
		maps.Copy(merged.RuntimeEnv, edits.RuntimeEnv)
		merged.CompatDirs = appendNew(merged.CompatDirs, edits.CompatDirs)
		merged.Lists = appendNew(merged.Lists, edits.Lists)
		merged.Env = mergeEnv(merged.Env, edits.Env, merged.Lists)
		merged.HostEnv = mergeEnv(merged.HostEnv, edits.HostEnv, merged.Lists)
		merged.Unset = appendNew(merged.Unset, edits.Unset)
		merged.LibraryPath = appendNew(merged.LibraryPath, edits.LibraryPath)
		merged.Hidden = appendNew(merged.Hidden, edits.Hidden)
		merged.Preload = appendNew(merged.Preload, edits.Preload)
		merged.LibraryDirs = appendNew(merged.LibraryDirs, edits.LibraryDirs)
		merged.ProgramDirs = appendNew(merged.ProgramDirs, edits.ProgramDirs)
		merged.Mounts = appendNew(merged.Mounts, edits.Mounts)
		merged.Links = appendNew(merged.Links, edits.Links)
		merged.Nodes = appendNew(merged.Nodes, edits.Nodes)
	}
	return merged
}

func mergeEnv(env, more map[string]string, lists []string) map[string]string {
	for name, value := range more {
		if env == nil {
			env = map[string]string{}
		}
		if env[name] != "" && slices.Contains(lists, name) {
			value = strings.Join(appendNew(strings.Split(env[name], ","), strings.Split(value, ",")), ",")
		}
		env[name] = value
	}
	return env
}

func appendNew[T comparable](list, more []T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
