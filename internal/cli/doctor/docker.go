package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const reloadDocker = "systemctl reload docker, or without systemd send dockerd SIGHUP (containers keep running)"

// dockerSettings are Docker's runtimes, as its file or its API gives them.
type dockerSettings struct {
	DefaultRuntime  string
	Runtimes        map[string]dockerRuntime
	SecurityOptions []string
}

type dockerRuntime struct {
	Path string   `json:"path"`
	Args []string `json:"runtimeArgs"`
}

func (r dockerRuntime) isWrapper() bool { return filepath.Base(r.Path) == wrapperName }

func (r dockerRuntime) isNVIDIAs() bool {
	return strings.HasPrefix(filepath.Base(r.Path), "nvidia-container-runtime")
}

// checkDocker checks the running engine, or its config file if it is not running. It also returns the settings that the
// engine has loaded, if it runs.
func (h Host) checkDocker(ctx context.Context, agent *nomadclient.Agent) (*dockerSettings, []Finding) {
	var file struct {
		Default  string `json:"default-runtime"`
		Runtimes map[string]dockerRuntime
	}
	readFindings := readSettings(h.Engines.DockerConfig, json.Unmarshal, &file)
	onDisk := dockerSettings{DefaultRuntime: file.Default, Runtimes: file.Runtimes}

	address := h.dockerAddress(agent)
	loaded, err := queryDocker(ctx, address)
	if err != nil {
		findings := readFindings
		if readFindings == nil {
			findings = markFileOnly("Docker", h.evaluateDocker(ctx, onDisk, h.Engines.DockerConfig))
		}
		return nil, append(findings, engineUnreachable("Docker", address, err)...)
	}

	findings := slices.DeleteFunc(readFindings, func(f Finding) bool { return f.Result == Skipped })
	if stale := unloadedSetting(onDisk, *loaded); stale != "" {
		findings = append(findings,
			failure("the running Docker has not loaded %s from %s", stale, h.Engines.DockerConfig).
				fix(reloadDocker))
	}
	return loaded, append(findings, h.evaluateDocker(ctx, *loaded, "the running Docker")...)
}

// dockerAddress prefers the engine that Nomad's docker driver uses to the default one.
func (h Host) dockerAddress(agent *nomadclient.Agent) string {
	var endpoint string
	if block := blockOf(agent, "docker"); block != nil {
		endpoint, _ = block.Config.Endpoint.(string)
	}
	return cmp.Or(h.Engines.DockerHost, endpoint, "unix:///var/run/docker.sock")
}

func queryDocker(ctx context.Context, address string) (*dockerSettings, error) {
	socket, isLocal := strings.CutPrefix(address, "unix://")
	if !isLocal {
		return nil, errors.New("only unix:// addresses are supported")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker/info", nil)
	if err != nil {
		return nil, err
	}
	reply, err := roundTrip(socket, request, nil)
	if err != nil {
		return nil, err
	}
	settings := &dockerSettings{}
	return settings, json.Unmarshal(reply.body, settings)
}

// unloadedSetting names a setting about the wrapper that the file has and the engine lacks, or returns "".
func unloadedSetting(onDisk, loaded dockerSettings) string {
	for _, name := range slices.Sorted(maps.Keys(onDisk.Runtimes)) {
		want := onDisk.Runtimes[name]
		got := loaded.Runtimes[name]
		// Some versions of Docker do not report a runtime's arguments.
		if want.isWrapper() && (want.Path != got.Path || (got.Args != nil && !slices.Equal(want.Args, got.Args))) {
			return "the runtime " + name
		}
	}
	if onDisk.Runtimes[onDisk.DefaultRuntime].isWrapper() && onDisk.DefaultRuntime != loaded.DefaultRuntime {
		return "the default runtime " + onDisk.DefaultRuntime
	}
	return ""
}

func (h Host) evaluateDocker(ctx context.Context, settings dockerSettings, source string) (findings []Finding) {
	defaultRuntime := settings.DefaultRuntime
	_, ok := settings.Runtimes[defaultRuntime]
	if !ok && strings.Contains(defaultRuntime, "prorata") && defaultRuntime != runtimeType {
		return single(failure("the default runtime %q is not listed under runtimes in %s", defaultRuntime, source).
			fix("add it to runtimes; %s", seeContainers))
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Runtimes)) {
		runtime := settings.Runtimes[name]
		role := "a runtime"
		if name == defaultRuntime {
			role = "the default runtime"
		}
		_, missing := exec.LookPath(runtime.Path)
		switch {
		case runtime.isWrapper() || (name == "prorata" && runtime.Path != ""):
			passed := pass("%s is %s in %s", name, role, source)
			findings = append(findings, orDefault(h.checkWrapper(ctx, name, runtime), passed)...)
		case name == defaultRuntime && missing != nil && (filepath.IsAbs(runtime.Path) || runtime.isNVIDIAs()):
			findings = append(findings,
				failure("the default runtime of %s is %s, which is not installed, so no container starts",
					source, runtime.Path).
					fix("remove default-runtime from %s, or install the runtime", h.Engines.DockerConfig))
		case runtime.isNVIDIAs() || name == "nvidia":
			findings = append(findings,
				warning("%s is %s in %s, and does not go through prorata-runtime. A Nomad task that uses it gets its "+
					"share, but loses its GPU if it restarts after a Nomad restart. Other containers get whole GPUs, "+
					"regardless of their annotations",
					name, role, source).
					fix("wrap it with prorata-runtime, as in examples/containers/daemon-nvidia.json"))
		}
	}
	return orDefault(findings, skip("%s has no prorata runtime", source))
}

func (h Host) checkWrapper(ctx context.Context, name string, runtime dockerRuntime) []Finding {
	file := h.Engines.DockerConfig
	own := h.Tree.Program(wrapperName)
	if path, err := exec.LookPath(runtime.Path); err == nil {
		runtime.Path = path
	}
	fix := fmt.Sprintf("%s, and reload Docker", fixSetting(file, "the path of "+name, own))
	findings := append(checkKernel(), h.checkCopy(runtime.Path, wrapperName, fix)...)
	// The wrapper validates its own options, and with --version it only asks the next runtime for its version.
	if _, stderrText, err := execute(ctx, nil, own, append(wrapperOptions(runtime.Args), "--version")...); err != nil {
		findings = append(findings, failure("cannot run the runtime %s (%v): %.400s", name, err, stderrText).
			fix("install the runtime that it wraps, such as runc, and check that its --version works; "+
				"or correct runtimeArgs in %s and reload Docker", file))
	}
	for _, option := range wrapperOptions(runtime.Args) {
		if _, socket, ok := strings.Cut(option, "prorata-socket="); ok && !sameFile(socket, h.Socket) {
			findings = append(findings,
				failure("the runtime %s uses the socket %s, but the hypervisor's is %s", name, socket, h.Socket).
					fix("correct runtimeArgs in %s, and reload Docker", file))
		}
	}
	return findings
}

// wrapperOptions picks the wrapper's options, each with its value, out of a runtime's arguments.
func wrapperOptions(args []string) (own []string) {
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
