package doctor

import (
	"cmp"
	"maps"
	"os/exec"
	"path"
	"path/filepath"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

const runtimeType = "io.containerd.prorata.v1"

type containerdConfig struct {
	Imports []string `toml:"imports"`
	// The plugin's name differs with the version of the file.
	Plugins map[string]struct {
		Containerd struct {
			Runtimes map[string]handler `toml:"runtimes"`
		} `toml:"containerd"`
	} `toml:"plugins"`
}

type handler struct {
	Type           string   `toml:"runtime_type"`
	Path           string   `toml:"runtime_path"`
	PodAnnotations []string `toml:"pod_annotations"`
}

func (h Host) checkContainerd() (findings []Finding) {
	files := []string{filepath.Clean(h.Engines.ContainerdConfig)}
	for i := 0; i < len(files); i++ {
		var config containerdConfig
		if unread := readSettings(files[i], toml.Unmarshal, &config); unread != nil {
			return append(findings, unread...)
		}
		for _, pattern := range config.Imports {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(filepath.Dir(files[i]), pattern)
			}
			matches, _ := filepath.Glob(filepath.Clean(pattern)) // containerd itself refuses a bad pattern
			files = append(files, slices.DeleteFunc(matches, func(file string) bool { return slices.Contains(files, file) })...)
		}
		for _, plugin := range slices.Sorted(maps.Keys(config.Plugins)) {
			handlers := config.Plugins[plugin].Containerd.Runtimes
			for _, name := range slices.Sorted(maps.Keys(handlers)) {
				if handlers[name].Type == runtimeType || name == "prorata" {
					findings = append(findings, h.checkHandler(files[i], name, handlers[name])...)
				}
			}
		}
	}
	return orElse(findings, skip("%s has no handler of prorata's; ctr needs none", files[0]))
}

func (h Host) checkHandler(file, name string, settings handler) []Finding {
	if settings.Type != runtimeType {
		return only(failure("the handler %s has the runtime_type %q", name, settings.Type).mend("%s, and restart containerd", setPath(file, "it", runtimeType)))
	}
	findings, own := checkKernel(), h.Tree.Program(shimName)
	if shim, err := exec.LookPath(shimName); err != nil && settings.Path == "" {
		findings = append(findings, failure("%s is not on PATH", shimName).mend("ln -s %s /usr/local/bin/", own))
	} else {
		shim = cmp.Or(settings.Path, shim)
		findings = append(findings, h.checkCopy(shim, shimName, "ln -sf "+own+" "+shim)...)
	}
	if !slices.ContainsFunc(settings.PodAnnotations, func(pattern string) bool {
		shares, _ := path.Match(pattern, "prorata/shares")
		memory, _ := path.Match(pattern, "prorata/memory")
		return shares || memory
	}) {
		findings = append(findings, failure("the handler %s is not given pods' annotations, so they start with no GPU", name).
			mend("%s, and restart containerd", setPath(file, "its pod_annotations", `["prorata/*"]`)))
	}
	return orElse(findings, pass("%s is a handler in %s", name, file))
}
