package device

import (
	"maps"
	"slices"
)

// Edits is what an entrance, such as the Nomad plugin, must change about a tenant for it to use a
// grant. An entrance that shares the host's files ignores Mounts, Links and Nodes.
type Edits struct {
	// Env holds variables to set.
	Env map[string]string `json:"env,omitempty"`
	// Preload lists libraries to preload. Their paths are valid on the host and behind Mounts.
	Preload []string `json:"preload,omitempty"`
	// LibraryDirs and ProgramDirs are host folders to search first, for a driver that is not
	// installed at the root of the host.
	LibraryDirs []string `json:"library_dirs,omitempty"`
	ProgramDirs []string `json:"program_dirs,omitempty"`
	// Mounts are to be made in this order.
	Mounts []Mount `json:"mounts,omitempty"`
	Links  []Link  `json:"links,omitempty"`
	Nodes  []Node  `json:"nodes,omitempty"`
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

// Merge returns the edits of all its arguments, in order and without repeats.
func Merge(all ...Edits) Edits {
	merged := Edits{Env: map[string]string{}}
	for _, edits := range all {
		maps.Copy(merged.Env, edits.Env)
		merged.Preload = appendNew(merged.Preload, edits.Preload)
		merged.LibraryDirs = appendNew(merged.LibraryDirs, edits.LibraryDirs)
		merged.ProgramDirs = appendNew(merged.ProgramDirs, edits.ProgramDirs)
		merged.Mounts = appendNew(merged.Mounts, edits.Mounts)
		merged.Links = appendNew(merged.Links, edits.Links)
		merged.Nodes = appendNew(merged.Nodes, edits.Nodes)
	}
	return merged
}

func appendNew[T comparable](list, more []T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
