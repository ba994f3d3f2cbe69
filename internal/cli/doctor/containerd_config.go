package doctor

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// handler is a CRI runtime handler, in containerd's file or in its CRI plugin's status.
type handler struct {
	Type           string   `toml:"runtime_type" json:"runtimeType"`
	Path           string   `toml:"runtime_path" json:"runtimePath"`
	PodAnnotations []string `toml:"pod_annotations" json:"PodAnnotations"`

	file string // where it is written, if that is known
}

type containerdFile struct {
	Version  int      `toml:"version"`
	Imports  []string `toml:"imports"`
	Disabled []string `toml:"disabled_plugins"`
	GRPC     struct {
		Address string `toml:"address"`
	} `toml:"grpc"`
	// The plugin's name differs with the version of the file.
	Plugins map[string]struct {
		Containerd struct {
			Runtimes map[string]handler `toml:"runtimes"`
		} `toml:"containerd"`
	} `toml:"plugins"`
}

// containerdConfig is what config.toml and its imports say.
type containerdConfig struct {
	// handlers are prorata's, by name.
	handlers map[string]handler
	address  string
	version  int
	// disablesCRI is the file that does so, if any.
	disablesCRI string
	// relativeGlob is an import that containerd 1.6 would look for in its working directory.
	relativeGlob string
}

func (c *containerdConfig) add(path string, file containerdFile) {
	c.version = max(c.version, file.Version)
	if file.GRPC.Address != "" {
		c.address = file.GRPC.Address
	}
	isCRI := func(plugin string) bool {
		return plugin == "cri" || plugin == "io.containerd.grpc.v1.cri" ||
			strings.HasPrefix(plugin, "io.containerd.cri.v1.")
	}
	if slices.ContainsFunc(file.Disabled, isCRI) {
		c.disablesCRI = path
	}
	for _, plugin := range file.Plugins {
		for name, settings := range prorataHandlers(plugin.Containerd.Runtimes) {
			settings.file = path
			c.handlers[name] = settings
		}
	}
}

func prorataHandlers(all map[string]handler) map[string]handler {
	own := maps.Clone(all)
	maps.DeleteFunc(own, func(name string, settings handler) bool {
		return settings.Type != runtimeType && name != "prorata"
	})
	return own
}

// readContainerd reads a file and its imports. It returns findings if one of them cannot be read.
func readContainerd(path string) (containerdConfig, []Finding) {
	config := containerdConfig{handlers: map[string]handler{}}
	files := []string{filepath.Clean(path)}
	for i := 0; i < len(files); i++ {
		var file containerdFile
		if readFindings := readSettings(files[i], toml.Unmarshal, &file); readFindings != nil {
			return config, readFindings
		}
		config.add(files[i], file)
		for _, pattern := range file.Imports {
			if !filepath.IsAbs(pattern) {
				if strings.Contains(pattern, "*") {
					config.relativeGlob = pattern
				}
				pattern = filepath.Join(filepath.Dir(files[i]), pattern)
			}
			matches, _ := filepath.Glob(filepath.Clean(pattern)) // containerd itself refuses a bad pattern
			isListed := func(match string) bool { return slices.Contains(files, match) }
			files = append(files, slices.DeleteFunc(matches, isListed)...)
		}
	}
	return config, nil
}

// dumpHandlers runs `containerd config dump`, because each version merges a file with its imports differently. It
// returns prorata's handlers in the result, and false if the command failed.
func dumpHandlers(ctx context.Context, binary, path string) (map[string]handler, bool) {
	dump, _, err := executeIn(ctx, filepath.Dir(path), nil, binary, "--config", filepath.Base(path), "config", "dump")
	var file containerdFile
	if err != nil || toml.Unmarshal([]byte(dump), &file) != nil {
		return nil, false
	}
	merged := containerdConfig{handlers: map[string]handler{}}
	merged.add(path, file)
	return merged.handlers, true
}
