package outfit

import (
	"path/filepath"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// restoreImageLists gives a Nomad docker task its image's loader lists. The plugin's values, which
// have now been taken out, had replaced them before the spec was written.
func restoreImageLists(spec *specs.Spec, id string, before []string) {
	for _, name := range []string{ocispec.PreloadVariable, ocispec.SearchVariable} {
		_, had := ocispec.Lookup(before, name)
		if _, has := ocispec.Lookup(spec.Process.Env, name); has || !had {
			continue
		}
		if value, ok := ocispec.Lookup(dockerImageEnv(spec, id), name); ok {
			spec.Process.Env = ocispec.Set(spec.Process.Env, name, value)
		}
	}
}

// dockerImageEnv reads an image's variables from Docker's data folder, as a runtime is not told the
// engine's address. It returns nil under any other engine or image store.
func dockerImageEnv(spec *specs.Spec, id string) []string {
	for _, mount := range spec.Mounts {
		// The source is DATA/containers/ID/hostname, where the ID may be that of the network's owner.
		containers := filepath.Dir(filepath.Dir(mount.Source))
		if mount.Destination != "/etc/hostname" || filepath.Base(containers) != "containers" {
			continue
		}
		var container struct{ Image, Driver string }
		var image struct{ Config struct{ Env []string } }
		if ocispec.ReadJSON(filepath.Join(containers, id, "config.v2.json"), &container) != nil {
			continue
		}
		digest := strings.Replace(container.Image, ":", "/", 1)
		if ocispec.ReadJSON(filepath.Join(containers, "../image", container.Driver, "imagedb/content", digest), &image) == nil {
			return image.Config.Env
		}
	}
	return nil
}
