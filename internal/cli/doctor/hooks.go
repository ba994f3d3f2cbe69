package doctor

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
)

func (h Host) checkHooks() (findings []Finding) {
	for _, dir := range h.Engines.HooksDirs {
		entries, _ := os.ReadDir(dir) // most hosts have none
		for _, entry := range entries {
			file := filepath.Join(dir, entry.Name())
			text, _ := textfile.ReadBytes(file, maxSettingsBytes)
			if strings.HasSuffix(file, ".json") && strings.Contains(string(text), hookName) {
				findings = append(findings, firstNonEmpty(checkPodmanReads(dir, file), h.checkHook(file))...)
			}
		}
	}
	return orDefault(findings, skip("prorata-hook is not configured in %s, which only podman and CRI-O read",
		strings.Join(h.Engines.HooksDirs, " or ")))
}

// checkPodmanReads finds a file in one of the usual directories that podman does not read: its default is the one
// under /usr/share, and hooks_dir in containers.conf replaces that.
func checkPodmanReads(dir, file string) []Finding {
	const adminDir, defaultDir = "/etc/containers/oci/hooks.d", "/usr/share/containers/oci/hooks.d"
	dir = filepath.Clean(dir)
	if _, err := exec.LookPath("podman"); err != nil || (dir != adminDir && dir != defaultDir) {
		return nil
	}
	dropIns, _ := filepath.Glob("/etc/containers/containers.conf.d/*.conf")
	var config struct {
		Engine struct {
			HooksDirs []any `toml:"hooks_dir"`
		} `toml:"engine"`
	}
	mainFiles := []string{"/usr/share/containers/containers.conf", "/etc/containers/containers.conf"}
	for _, path := range append(mainFiles, dropIns...) {
		readSettings(path, toml.Unmarshal, &config) // each may be missing, and a later one overrides
	}
	isDir := func(listed any) bool { return filepath.Clean(fmt.Sprint(listed)) == dir }
	if slices.ContainsFunc(config.Engine.HooksDirs, isDir) || (len(config.Engine.HooksDirs) == 0 && dir == defaultDir) {
		return nil
	}
	return single(failure("podman may not read %s, and would then give a container its GPUs with no limit", file).
		fix("add %s to hooks_dir in containers.conf", dir))
}

func (h Host) checkHook(file string) []Finding {
	var config struct {
		Hook struct {
			Path string   `json:"path"`
			Args []string `json:"args"`
			Env  []string `json:"env"`
		} `json:"hook"`
		Stages  []string      `json:"stages"`
		Version string        `json:"version"`
		When    hookCondition `json:"when"`
	}
	if readFindings := readSettings(file, json.Unmarshal, &config); readFindings != nil {
		return readFindings
	}
	hook := config.Hook
	fix := fixSetting(file, "path", h.Tree.Program(hookName))
	findings := append(checkKernel(), h.checkCopy(hook.Path, hookName, fix)...)
	stages := []string{"createRuntime", "createContainer", "prestart", "poststop"}
	if len(hook.Args) != 2 || !slices.Contains(stages, hook.Args[1]) || !slices.Equal(config.Stages, hook.Args[1:]) {
		findings = append(findings, failure("%s runs prorata-hook at the stages %q with the arguments %q",
			file, config.Stages, hook.Args).
			fix(`set args to [%q, "createRuntime"] and stages to ["createRuntime"]`, hookName))
	}
	if config.Version != "1.0.0" {
		findings = append(findings,
			failure("%s has the unsupported version %q, so podman cannot start containers", file, config.Version).
				fix("%s", fixSetting(file, "version", `"1.0.0"`)))
	}
	if !config.When.coversShares() {
		findings = append(findings,
			failure("%s does not run prorata-hook for containers that request shares, so they have no limit", file).
				fix("%s", fixSetting(file, "when", `{"annotations": {"^prorata/": ".*"}}`)))
	}
	for _, entry := range hook.Env {
		if socket, ok := strings.CutPrefix(entry, "PRORATA_SOCKET="); ok && !sameFile(socket, h.Socket) {
			findings = append(findings,
				failure("%s uses the socket %s, but the hypervisor's is %s", file, socket, h.Socket).
					fix("%s", fixSetting(file, "PRORATA_SOCKET", h.Socket)))
		}
	}
	return orDefault(findings, pass("%s runs prorata-hook at %s", file, strings.Join(config.Stages, ", ")))
}

// hookCondition is a hook's "when".
type hookCondition struct {
	Always      bool              `json:"always"`
	Annotations map[string]string `json:"annotations"`
}

func (c hookCondition) coversShares() bool {
	matches := func(pattern, text string) bool {
		matched, _ := regexp.MatchString(pattern, text) // podman cannot use a bad pattern either
		return matched
	}
	covers := func(key, value string) bool {
		for keyPattern, valuePattern := range c.Annotations {
			if matches(keyPattern, key) && matches(valuePattern, value) {
				return true
			}
		}
		return false
	}
	return c.Always || (covers("prorata/shares", "25") && covers("prorata/memory", "4GiB"))
}
