package wrapper

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/prorata-gpu/prorata/internal/ocispec"
	"github.com/prorata-gpu/prorata/shim/internal/bundle"
)

// settings are the wrapper's own, for one container.
//
// podman passes --runtime-flag only to the command that it is given with, and runs later ones with another
// environment. Another runtime would not know the container, so the settings are saved when it is created.
type settings struct {
	Next   string `json:"next"`
	Socket string `json:"socket,omitempty"`
	Bundle string `json:"bundle"`
}

// settingsStore is a directory with a file for each container id. The empty string is a store that saves nothing.
type settingsStore string

// storeFor returns the store for a command. An engine that gives --root, as Docker does, also repeats the
// wrapper's options, and its ids are unique only under that root.
func storeFor(line commandLine, id string) settingsStore {
	const name = "prorata-runtime"
	switch runtimeDir := os.Getenv("XDG_RUNTIME_DIR"); {
	case line.globalValue("root") != "" || !filepath.IsLocal(id) || strings.Contains(id, "/"):
		return ""
	case !bundle.Rootless():
		return "/run/" + name
	case runtimeDir != "":
		return settingsStore(filepath.Join(runtimeDir, name))
	}
	return ""
}

// load returns the zero value if nothing was saved.
func (s settingsStore) load(id string) (saved settings) {
	if s == "" || ocispec.ReadJSON(filepath.Join(string(s), id), &saved) != nil {
		return settings{}
	}
	return saved
}

// save is best effort. A failure must not stop a container, whose engine may repeat the options and not need the file.
func (s settingsStore) save(id string, resolved settings) {
	data, err := json.Marshal(resolved)
	if s != "" && err == nil && os.MkdirAll(string(s), 0o700) == nil {
		_ = os.WriteFile(filepath.Join(string(s), id), data, 0o600)
	}
}

// prune removes the settings of containers whose bundles are gone. podman keeps a stopped container's bundle, so that
// it can be started again.
func (s settingsStore) prune() {
	entries, _ := os.ReadDir(string(s)) // there may be no store
	for _, entry := range entries {
		bundle := s.load(entry.Name()).Bundle
		if _, err := os.Stat(bundle); bundle != "" && errors.Is(err, fs.ErrNotExist) {
			_ = os.Remove(filepath.Join(string(s), entry.Name()))
		}
	}
}

// resolveSettings returns the settings for a command. Options override variables, which override the saved settings.
func resolveSettings(line commandLine, saved settings) (settings, error) {
	resolved := settings{Socket: cmp.Or(line.wrapperOptions[socketOption], os.Getenv("PRORATA_SOCKET"), saved.Socket)}
	if name := cmp.Or(line.wrapperOptions[nextOption], os.Getenv("PRORATA_NEXT_RUNTIME")); name != "" {
		resolved.Next = findRuntime(name)
		if resolved.Next == "" {
			return resolved, fmt.Errorf(
				"cannot find the underlying OCI runtime %q; install it, or name another with --%s", name, nextOption)
		}
		return resolved, nil
	}
	for _, name := range []string{saved.Next, "runc", "crun"} {
		resolved.Next = findRuntime(name)
		if resolved.Next != "" {
			return resolved, nil
		}
	}
	return resolved, fmt.Errorf(
		"cannot find an underlying OCI runtime; install runc or crun, or name another with --%s", nextOption)
}

// findRuntime returns a runtime's path, or "". It also looks in the usual directories, as podman runs some
// commands with no PATH.
func findRuntime(name string) string {
	if name == "" {
		return ""
	}
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		for _, dir := range []string{
			"/usr/local/sbin/", "/usr/local/bin/", "/usr/sbin/", "/usr/bin/", "/sbin/", "/bin/",
		} {
			candidates = append(candidates, dir+name)
		}
	}
	self, _ := os.Stat("/proc/self/exe")
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			if info, err := os.Stat(path); err == nil && !os.SameFile(info, self) {
				return path
			}
		}
	}
	return ""
}
