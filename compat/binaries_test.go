//go:build compat

package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// TestInstalledFiles checks that every released binary and library is still built, under its name.
func TestInstalledFiles(t *testing.T) {
	files := func(t *testing.T, b build) surface {
		s := surface{}
		for _, pattern := range []string{"bin/*", "lib/prorata/*", "lib/prorata/*/*"} {
			for _, path := range glob(t, string(b.Tree), pattern) {
				s[strings.TrimPrefix(path, string(b.Tree)+"/")] = "built"
			}
		}
		return s
	}
	forEachRelease(t, func(t *testing.T, released build) {
		assertKept(t, files(t, released), files(t, current))
	})
}

// TestArgumentsOfOtherBinaries covers the plugin, the shim, the hook and the runc wrapper. TestAnnotations uses the
// wrapper's other option.
func TestArgumentsOfOtherBinaries(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		usage := string(output(t, released.command("prorata-hook", "--help")))
		stages := strings.Split(regexp.MustCompile(`\w+(\|\w+)+`).FindString(usage), "|")
		assertKept(t, otherBinariesSurface(t, released, stages), otherBinariesSurface(t, current, stages))
	})
}

func otherBinariesSurface(t *testing.T, b build, hookStages []string) surface {
	s := surface{}
	for _, line := range [][]string{
		{"nomad-device-prorata", "--version"},
		{"containerd-shim-prorata-v1", "-v"},
		{"prorata-hook", "--version"},
		{"prorata-runtime", "--prorata-next=true", "--version"},
	} {
		output(t, b.command(line[0], line[1:]...))
		s[strings.Join(line, " ")] = "accepted"
	}

	// The flag package's exit status for -help depends on how it was set up.
	help, _ := b.command("containerd-shim-prorata-v1", "-help").CombinedOutput()
	for _, match := range regexp.MustCompile(`(?m)^  (-[\w-]+) ?(\w*)`).FindAllStringSubmatch(string(help), -1) {
		s["containerd-shim-prorata-v1 "+match[1]] = "a flag " + match[2]
	}

	// For a container that asks for no GPU, the hook checks its arguments and input, and does nothing.
	bundle := writeBundle(t, nil)
	state := encode(t, map[string]any{"id": "plain", "bundle": bundle, "pid": os.Getpid()})
	for _, stage := range hookStages {
		hook := b.command("prorata-hook", stage)
		hook.Stdin = strings.NewReader(string(state))
		output(t, hook)
		s["prorata-hook "+stage] = "accepted"
	}
	return s
}

// TestReleasedConfigFiles loads the config files that a release came with, and compares the shares that they give.
func TestReleasedConfigFiles(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		before, after := surface{}, surface{}
		paths := append(glob(t, released.source, "examples/config/*.yaml"), released.source+"/packaging/config.yaml")
		for _, path := range paths {
			args := []string{"discover", "--json", "--sim", "h100:1,t4:1,a100/3g+2g:1,910b3:1", "--config", path}
			if filepath.Base(path) == "gpu-info.yaml" {
				args = append(args[:len(args)-1], os.DevNull, "--gpu-info-config", path)
			}
			name := filepath.Base(path)
			before.addJSONValues(name, decode[any](t, output(t, released.command("prorata", args...))), "warnings")
			after.addJSONValues(name, decode[any](t, output(t, current.command("prorata", args...))), "warnings")
		}
		assertKept(t, before, after)
	})
}
