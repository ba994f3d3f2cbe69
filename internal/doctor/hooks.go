package doctor

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/prorata-gpu/prorata/internal/textfile"
)

func (h Host) checkHooks() (findings []Finding) {
	for _, dir := range h.Engines.HooksDirs {
		entries, _ := os.ReadDir(dir) // most hosts have none
		for _, entry := range entries {
			file := filepath.Join(dir, entry.Name())
			if text, _ := textfile.ReadBytes(file, maxSettingsBytes); strings.HasSuffix(file, ".json") && strings.Contains(string(text), hookName) {
				findings = append(findings, orElseAll(checkPodmanReads(dir, file), h.checkHook(file))...)
			}
		}
	}
	return orElse(findings, skip("no file in %s names it; the shim and the wrapper need none", strings.Join(h.Engines.HooksDirs, " or ")))
}

// checkPodmanReads finds a file in the directory that is meant for administrators, which podman reads only
// if containers.conf says so.
func checkPodmanReads(dir, file string) []Finding {
	const adminDir = "/etc/containers/oci/hooks.d"
	if _, err := exec.LookPath("podman"); err != nil || filepath.Clean(dir) != adminDir {
		return nil
	}
	dropIns, _ := filepath.Glob("/etc/containers/containers.conf.d/*.conf")
	var config struct {
		Engine struct {
			HooksDirs []any `toml:"hooks_dir"`
		} `toml:"engine"`
	}
	for _, path := range append([]string{"/usr/share/containers/containers.conf", "/etc/containers/containers.conf"}, dropIns...) {
		readSettings(path, toml.Unmarshal, &config) // each may be missing, and a later one overrides
	}
	if slices.ContainsFunc(config.Engine.HooksDirs, func(dir any) bool { return filepath.Clean(fmt.Sprint(dir)) == adminDir }) {
		return nil
	}
	return only(failure("podman may not read %s, and would then give a container its GPUs with no limit", file).
		fix("move it to /usr/share/containers/oci/hooks.d, or add its directory to hooks_dir in containers.conf"))
}

func (h Host) checkHook(file string) []Finding {
	var config struct {
		Hook struct {
			Path string   `json:"path"`
			Args []string `json:"args"`
			Env  []string `json:"env"`
		} `json:"hook"`
		Stages []string `json:"stages"`
	}
	if unread := readSettings(file, json.Unmarshal, &config); unread != nil {
		return unread
	}
	hook := config.Hook
	findings := append(checkKernel(), h.checkCopy(hook.Path, hookName, setPath(file, "path", h.Tree.Program(hookName)))...)
	stages := []string{"createRuntime", "createContainer", "prestart", "poststop"}
	if len(hook.Args) != 2 || !slices.Contains(stages, hook.Args[1]) || !slices.Equal(config.Stages, hook.Args[1:]) {
		findings = append(findings, failure("%s runs it at %q with the arguments %q", file, config.Stages, hook.Args).
			fix(`set args to [%q, "createRuntime"] and stages to ["createRuntime"]`, hookName))
	}
	for _, entry := range hook.Env {
		if socket, ok := strings.CutPrefix(entry, "PRORATA_SOCKET="); ok && !sameFile(socket, h.Socket) {
			findings = append(findings, failure("%s names the socket %s, and the hypervisor's is %s", file, socket, h.Socket).
				fix("%s", setPath(file, "PRORATA_SOCKET", h.Socket)))
		}
	}
	return orElse(findings, pass("%s runs it at %s", file, strings.Join(config.Stages, ", ")))
}
