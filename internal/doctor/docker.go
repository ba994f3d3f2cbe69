package doctor

import (
	"context"
	"encoding/json"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func (h Host) checkDocker(ctx context.Context) (findings []Finding) {
	var config struct {
		Default  string `json:"default-runtime"`
		Runtimes map[string]struct {
			Path string   `json:"path"`
			Args []string `json:"runtimeArgs"`
		} `json:"runtimes"`
	}
	file, own := h.Engines.DockerConfig, h.Tree.Program(wrapperName)
	if unread := readSettings(file, json.Unmarshal, &config); unread != nil {
		return unread
	}
	if _, ok := config.Runtimes[config.Default]; !ok && strings.Contains(config.Default, "prorata") && config.Default != runtimeType {
		return only(failure("the default runtime %q is not among the runtimes of %s", config.Default, file).mend("add it; %s", seeContainers))
	}
	for _, name := range slices.Sorted(maps.Keys(config.Runtimes)) {
		runtime := config.Runtimes[name]
		if filepath.Base(runtime.Path) != wrapperName && (name != "prorata" || runtime.Path == "") {
			continue
		}
		if path, err := exec.LookPath(runtime.Path); err == nil {
			runtime.Path = path
		}
		troubles := append(checkKernel(), h.checkCopy(runtime.Path, wrapperName, setPath(file, "the path of "+name, own)+", and reload Docker")...)
		// The wrapper itself judges its options, and asks the next runtime for no more than its version.
		if _, complaints, err := execute(ctx, nil, own, append(ownOptions(runtime.Args), "--version")...); err != nil {
			troubles = append(troubles, failure("the runtime %s does not run (%v): %.400s", name, err, complaints).
				mend("install runc, or correct runtimeArgs in %s and reload Docker", file))
		}
		role := "a runtime"
		if name == config.Default {
			role = "the default runtime"
		}
		findings = append(findings, orElse(troubles, pass("%s is %s in %s", name, role, file))...)
	}
	return orElse(findings, skip("%s has no runtime of prorata's", file))
}

// ownOptions picks the wrapper's options, each with its value, out of a runtime's arguments.
func ownOptions(args []string) (own []string) {
	for i, arg := range args {
		if !strings.HasPrefix(arg, "-") || !strings.HasPrefix(strings.TrimLeft(arg, "-"), "prorata-") {
			continue
		}
		if !strings.Contains(arg, "=") {
			arg += "=" + strings.Join(args[i+1:min(i+2, len(args))], "")
		}
		own = append(own, arg)
	}
	return own
}
