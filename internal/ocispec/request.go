package ocispec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

const (
	prefix = "prorata/"
	// containersKey picks the containers of a pod that its other annotations are for.
	containersKey = prefix + "containers"
	maxValueBytes = 1024
)

// IsSandbox reports whether a spec is that of a pod's pause container, which has the pod's annotations.
func IsSandbox(spec *specs.Spec) bool {
	return spec.Annotations["io.kubernetes.cri.container-type"] == "sandbox" ||
		spec.Annotations["io.kubernetes.cri-o.ContainerType"] == "sandbox"
}

// Describe names a container as its engine does: containerd's annotations come first, and then CRI-O's.
func Describe(id string, spec *specs.Spec) api.Container {
	a := spec.Annotations
	return api.Container{
		ID:           id,
		Name:         cmp.Or(a["io.kubernetes.cri.container-name"], a["io.kubernetes.container.name"]),
		Pod:          cmp.Or(a["io.kubernetes.cri.sandbox-name"], a["io.kubernetes.pod.name"]),
		PodNamespace: cmp.Or(a["io.kubernetes.cri.sandbox-namespace"], a["io.kubernetes.pod.namespace"]),
	}
}

// GrantVariables returns the variables by which a container has been handed grants, as NAME=VALUE.
func GrantVariables(spec *specs.Spec) (variables []string) {
	if spec.Process == nil {
		return nil
	}
	for _, entry := range spec.Process.Env {
		if strings.HasPrefix(entry, device.GrantVariablePrefix) && !slices.Contains(variables, entry) {
			variables = append(variables, entry)
		}
	}
	return variables
}

// selectsContainer reports whether a pod's annotations apply to this one of its containers.
func selectsContainer(container api.Container, spec *specs.Spec) (bool, error) {
	names, ok := spec.Annotations[containersKey]
	list := strings.Fields(strings.ReplaceAll(names, ",", " "))
	if ok && (len(list) == 0 || container.Name == "") {
		return false, fmt.Errorf("annotation %s is only valid on a Kubernetes pod, and must list container names",
			containersKey)
	}
	return !ok || slices.Contains(list, container.Name), nil
}

// Request returns what a container's annotations ask for, or nil if they ask for nothing.
func Request(id string, spec *specs.Spec) (*api.Request, error) {
	container := Describe(id, spec)
	if selected, err := selectsContainer(container, spec); !selected {
		return nil, err
	}
	request := &api.Request{Container: &container}
	asked := false
	for _, key := range slices.Sorted(maps.Keys(spec.Annotations)) {
		// A key in another letter case is a typo, and must not be ignored as another tool's annotation.
		if !strings.HasPrefix(strings.ToLower(strings.TrimSpace(key)), prefix) {
			if err := checkPrefix(key); err != nil {
				return nil, err
			}
			continue
		}
		if key == compatKey {
			continue
		}
		asked = true
		if err := setField(request, key, strings.TrimSpace(spec.Annotations[key])); err != nil {
			return nil, fmt.Errorf("annotation %.60q: %w", key, err)
		}
	}
	switch {
	case !asked:
		return nil, nil
	case (request.Shares == 0) == (request.MemoryBytes == 0):
		return nil, errors.New(
			"set exactly one of the annotations prorata/shares and prorata/memory, for example prorata/shares=25")
	case request.Shares != 0 && request.ComputePercent != 0:
		return nil, errors.New(
			"annotation prorata/compute is only valid with prorata/memory, because shares already include compute")
	}
	return request, nil
}

func setField(r *api.Request, key, value string) (err error) {
	if value == "" {
		return errors.New("the value is empty")
	} else if len(value) > maxValueBytes {
		return fmt.Errorf("the value is longer than %d bytes", maxValueBytes)
	}
	switch strings.TrimPrefix(key, prefix) {
	case "shares":
		r.Shares, err = parseCount(value)
	case "memory":
		r.MemoryBytes, err = bytesize.Parse(value)
	case "compute":
		r.ComputePercent, err = device.ParsePercent(value)
	case "compute-limit":
		r.ComputeLimitPercent, err = device.ParsePercent(value)
	case "qos":
		r.QoS, err = device.ParseQoS(value)
	case "devices":
		r.Devices, err = parseCount(value)
	case "swappable":
		r.Swappable, err = strconv.ParseBool(value)
		if err != nil {
			err = fmt.Errorf("%.40q is neither true nor false", value)
		}
	case "vendor":
		r.Vendor = value
	case "model":
		r.Model = value
	case "use":
		r.Use = strings.Split(value, ",")
	case "no-use":
		r.NoUse = strings.Split(value, ",")
	case "containers":
	default:
		err = errors.New("unknown key; the valid keys after prorata/ are shares, memory, compute, compute-limit, " +
			"qos, devices, swappable, vendor, model, use, no-use, cuda-compat, remote and containers")
	}
	return err
}

func parseCount(text string) (int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 {
		return 0, fmt.Errorf("%.40q is not a whole number of at least 1", text)
	}
	return count, nil
}
