package enginerig

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	cdispecs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
)

// ToolkitMode is how NVIDIA's runtime finds what to put in a container.
type ToolkitMode string

const (
	// ToolkitCDI reads a CDI spec that was written beforehand.
	ToolkitCDI ToolkitMode = "cdi"
	// ToolkitDefault asks the driver at each start. It is the default from toolkit 1.18.
	ToolkitDefault ToolkitMode = "jit-cdi"
)

// Runtime returns the path, on a machine, of NVIDIA's runtime in this mode.
func (mode ToolkitMode) Runtime() string { return "/run/nvidia-" + string(mode) }

// WithToolkit gives a machine NVIDIA's runtime, which serves the simulator's devices, and returns its path.
func (m *Machine) WithToolkit(mode ToolkitMode) string {
	m.T.Helper()
	const programs = "github.com/NVIDIA/nvidia-container-toolkit/cmd/"
	bin := need.GoTool(m.T, "nvidia-toolkit", "1",
		programs+"nvidia-container-runtime@v1.20.2", programs+"nvidia-cdi-hook@v1.20.2") + "/bin"
	if mode == ToolkitCDI {
		must.WriteFile(m.T, m.Path("/run/cdi/nvidia.json"), m.toolkitSpec(bin+"/nvidia-cdi-hook"))
	}
	configDir := mode.Runtime() + ".d"
	must.WriteFile(m.T, m.Path(configDir+"/nvidia-container-runtime/config.toml"), fmt.Sprintf(`
		[nvidia-container-cli]
		root = %q
		[nvidia-ctk]
		path = %q
		[nvidia-container-runtime]
		mode = %q
		runtimes = ["runc"]`, m.Simulator(), bin+"/nvidia-cdi-hook", mode))
	must.WriteFile(m.T, m.Path(mode.Runtime()),
		fmt.Sprintf("#!/bin/sh\nXDG_CONFIG_HOME=%s exec %s/nvidia-container-runtime \"$@\"", configDir, bin))
	return mode.Runtime()
}

// toolkitSpec returns the simulator's CDI spec with what `nvidia-ctk cdi generate` adds: the device "all", and
// the hook for the linker cache.
func (m *Machine) toolkitSpec(hook string) string {
	var spec cdispecs.Spec
	must.NoError(m.T, json.Unmarshal([]byte(must.ReadFile(m.T, string(m.Simulator())+"/etc/cdi/nvidia.json")), &spec))
	spec.ContainerEdits.Hooks = slices.Insert(spec.ContainerEdits.Hooks, 0,
		&cdispecs.Hook{HookName: "createContainer", Args: []string{"nvidia-cdi-hook", "update-ldcache"}})
	for _, h := range spec.ContainerEdits.Hooks {
		h.Path = hook
	}
	all := cdispecs.Device{Name: "all"}
	for _, d := range spec.Devices {
		all.ContainerEdits.DeviceNodes = append(all.ContainerEdits.DeviceNodes, d.ContainerEdits.DeviceNodes...)
	}
	spec.Devices = append(spec.Devices, all)
	data, err := json.Marshal(spec)
	must.NoError(m.T, err)
	return strings.ReplaceAll(string(data), "/usr/bin/nvidia-cdi-hook", hook)
}
