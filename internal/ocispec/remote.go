package ocispec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/internal/remote"
)

const remoteKey = prefix + "remote"

// Worker returns the address of the worker whose GPU a container's annotations ask for, if any.
func Worker(id string, spec *specs.Spec) (string, error) {
	address, ok := spec.Annotations[remoteKey]
	if selected, err := selectsContainer(Describe(id, spec), spec); !ok || !selected {
		return "", err
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Annotations)) {
		if strings.HasPrefix(strings.ToLower(strings.TrimSpace(key)), prefix) && key != remoteKey &&
			key != containersKey {
			return "", fmt.Errorf("annotation %.60q cannot be combined with %s, because the worker's own grant sets "+
				"the limits; remove one of them", key, remoteKey)
		}
	}
	address = strings.TrimSpace(address)
	if err := remote.CheckAddress(address); err != nil {
		return "", fmt.Errorf("annotation %s: %w", remoteKey, err)
	}
	return address, nil
}
