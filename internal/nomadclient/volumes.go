package nomadclient

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/device"
)

// volumesOf works out a task's volume_mount blocks as Nomad's client does.
func volumesOf(
	allocation *nomad.Allocation, taskName string, node *nomad.Node, mountPoints []string,
) ([]device.Mount, error) {
	group, task := definitionOf(allocation, taskName)
	variables := variablesOf(allocation, group, task, node)
	var mounts []device.Mount
	for _, block := range task.VolumeMounts {
		name, err := interpolate(valueOf(block.Volume), variables)
		if err != nil {
			return nil, err
		}
		request := group.Volumes[name]
		if request == nil {
			continue // Nomad ignores such a mount too
		}
		destination, err := interpolate(valueOf(block.Destination), variables)
		if err != nil {
			return nil, err
		}
		mount, err := sourceOf(request, allocation, node, mountPoints)
		if err != nil {
			return nil, err
		}
		mount.Path = path.Join("/", destination)
		mount.ReadOnly = mount.ReadOnly || request.ReadOnly || valueOf(block.ReadOnly)
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

func sourceOf(
	request *nomad.VolumeRequest, allocation *nomad.Allocation, node *nomad.Node, mountPoints []string,
) (device.Mount, error) {
	source := request.Source
	if request.PerAlloc {
		source += "[" + indexOf(allocation) + "]"
	}
	if request.Type != "csi" {
		volume := node.HostVolumes[source]
		if volume == nil {
			return device.Mount{}, fmt.Errorf("the node has no host volume %q", source)
		}
		return device.Mount{HostPath: volume.Path, ReadOnly: volume.ReadOnly}, nil
	}
	// A CSI plugin has published it at .../per-alloc/ALLOCATION/VOLUME/USAGE.
	at := slices.IndexFunc(mountPoints, func(point string) bool {
		return strings.HasSuffix(path.Dir(point), path.Join("/per-alloc", allocation.ID, source))
	})
	if at < 0 {
		return device.Mount{}, fmt.Errorf("the CSI volume %q is not mounted on the Nomad client", source)
	}
	return device.Mount{HostPath: mountPoints[at]}, nil
}

// indexOf reads the index from a name such as job.group[3].
func indexOf(allocation *nomad.Allocation) string {
	return strings.TrimSuffix(allocation.Name[strings.LastIndex(allocation.Name, "[")+1:], "]")
}

// variablesOf returns those of an isolated task's variables that are known before it starts.
func variablesOf(
	allocation *nomad.Allocation, group *nomad.TaskGroup, task *nomad.Task, node *nomad.Node,
) map[string]string {
	job := allocation.Job
	variables := map[string]string{
		"NOMAD_ALLOC_DIR":      "/alloc",
		"NOMAD_TASK_DIR":       "/local",
		"NOMAD_SECRETS_DIR":    "/secrets",
		"NOMAD_ALLOC_ID":       allocation.ID,
		"NOMAD_SHORT_ALLOC_ID": allocation.ID[:min(8, len(allocation.ID))],
		"NOMAD_ALLOC_NAME":     allocation.Name,
		"NOMAD_ALLOC_INDEX":    indexOf(allocation),
		"NOMAD_TASK_NAME":      task.Name,
		"NOMAD_GROUP_NAME":     allocation.TaskGroup,
		"NOMAD_NAMESPACE":      allocation.Namespace,
		"NOMAD_JOB_ID":         allocation.JobID,
		"NOMAD_JOB_NAME":       valueOf(job.Name),
		"NOMAD_JOB_PARENT_ID":  valueOf(job.ParentID),
		"NOMAD_DC":             node.Datacenter,
		"NOMAD_REGION":         valueOf(job.Region),
		"node.unique.id":       node.ID,
		"node.unique.name":     node.Name,
		"node.datacenter":      node.Datacenter,
		"node.class":           node.NodeClass,
		"node.pool":            node.NodePool,
		"node.region":          valueOf(job.Region),
	}
	for key, value := range node.Attributes {
		variables["attr."+key] = value
	}
	for key, value := range node.Meta {
		variables["meta."+key] = value
	}
	for _, meta := range []map[string]string{job.Meta, group.Meta, task.Meta} {
		for key, value := range meta {
			name := notInVariable.ReplaceAllString(key, "_")
			variables["NOMAD_META_"+name] = value
			variables["NOMAD_META_"+strings.ToUpper(name)] = value
		}
	}
	maps.Copy(variables, task.Env)
	return variables
}

var (
	reference = regexp.MustCompile(`\$\{[\w.-]+\}`)
	// notInVariable matches what Nomad replaces with an underscore when it makes a variable of a meta key.
	notInVariable = regexp.MustCompile(`[^\w.]`)
)

func interpolate(text string, variables map[string]string) (string, error) {
	const (
		rounds   = 3 // a variable may refer to meta, and that to the node
		maxBytes = 4096
	)
	result := text
	for round := 0; round < rounds && len(result) <= maxBytes; round++ {
		result = reference.ReplaceAllStringFunc(result, func(match string) string {
			if value, ok := variables[match[len("${"):len(match)-1]]; ok && len(value) <= maxBytes {
				return value
			}
			return match
		})
	}
	if len(result) > maxBytes {
		return "", fmt.Errorf("volume_mount value %.100q expands to more than %d bytes", text, maxBytes)
	}
	if unknown := reference.FindString(result); unknown != "" {
		return "", fmt.Errorf("volume_mount value %.100q uses %.60s, which prorata cannot interpolate; "+
			"use a literal value instead", text, unknown)
	}
	return result, nil
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
