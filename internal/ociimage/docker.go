package ociimage

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// dockerConfigs returns the paths at which Docker may keep the config of a container's image.
func dockerConfigs(id string, spec *specs.Spec) []string {
	data := dockerDataRoot(spec)
	var container struct {
		Image, Driver string
		// ImageManifest is set if the image is in containerd's store.
		ImageManifest struct{ Digest string }
	}
	if data == "" || ocispec.ReadJSON(filepath.Join(data, "containers", id, "config.v2.json"), &container) != nil {
		return nil
	}
	if container.ImageManifest.Digest == "" {
		return []string{filepath.Join(data, "image", container.Driver, "imagedb/content", digestPath(container.Image))}
	}

	// Docker uses the host's containerd, or else starts one of its own.
	for _, root := range []string{snapshotRoot(spec), "/var/lib/containerd", filepath.Join(data, "containerd/daemon")} {
		blobs := filepath.Join(root, "io.containerd.content.v1.content/blobs")
		var manifest struct{ Config struct{ Digest string } }
		manifestPath := filepath.Join(blobs, digestPath(container.ImageManifest.Digest))
		if root != "" && ocispec.ReadJSON(manifestPath, &manifest) == nil {
			return []string{filepath.Join(blobs, digestPath(manifest.Config.Digest))}
		}
	}
	return nil
}

// dockerDataRoot finds Docker's data-root by the files that it mounts from DATA/containers/ID/.
func dockerDataRoot(spec *specs.Spec) string {
	for _, mount := range spec.Mounts {
		containers := filepath.Dir(filepath.Dir(mount.Source))
		isDockers := slices.Contains([]string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"}, mount.Destination)
		if isDockers && filepath.Base(containers) == "containers" {
			return filepath.Dir(containers)
		}
	}
	return ""
}

// snapshotRoot finds containerd's root directory by the upper directory of the container's overlay mount.
func snapshotRoot(spec *specs.Spec) string {
	table, _ := os.ReadFile("/proc/self/mountinfo") // the usual roots are tried too
	for line := range strings.Lines(string(table)) {
		if spec.Root != nil && strings.Contains(line, " "+spec.Root.Path+" ") {
			_, upper, _ := strings.Cut(line, "upperdir=")
			if root, _, found := strings.Cut(upper, "/io.containerd.snapshotter.v1."); found {
				return root
			}
		}
	}
	return ""
}

// digestPath turns sha256:HEX into sha256/HEX.
func digestPath(digest string) string { return strings.Replace(digest, ":", "/", 1) }
