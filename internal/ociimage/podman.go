package ociimage

import (
	"encoding/base64"
	"path/filepath"
	"strings"

	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// podmanConfigs returns the path at which podman keeps the config of a container's image. Its bundles are at
// STORAGE/DRIVER-containers/ID/userdata.
func podmanConfigs(bundle, id string) []string {
	containers := filepath.Dir(filepath.Dir(bundle))
	prefix, isPodmans := strings.CutSuffix(containers, "-containers")
	if !isPodmans {
		return nil
	}
	for _, name := range []string{"containers.json", "volatile-containers.json"} {
		var list []struct{ ID, Image string }
		_ = ocispec.ReadJSON(filepath.Join(containers, name), &list) // either file may be missing
		for _, container := range list {
			if container.ID == id {
				key := base64.StdEncoding.EncodeToString([]byte("sha256:" + container.Image))
				return []string{filepath.Join(prefix+"-images", container.Image, "="+key)}
			}
		}
	}
	return nil
}
