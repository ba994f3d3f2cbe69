// Package ociimage finds the environment variables of a container's image. An engine merges them with the container's
// own before it writes the spec, and passes neither the image nor its own API address to the runtime. So they are read
// from the engine's storage.
package ociimage

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// Env returns the image's variables under Docker or podman. Under any other engine, known is false.
func Env(bundle, id string, spec *specs.Spec) (env []string, known bool) {
	for _, path := range append(dockerConfigs(id, spec), podmanConfigs(bundle, id)...) {
		var image struct{ Config struct{ Env []string } }
		if ocispec.ReadJSON(path, &image) == nil {
			return image.Config.Env, true
		}
	}
	return nil, false
}
