package enginerig

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// Bundle is a container for a runtime that a test runs itself.
type Bundle struct {
	specs.Spec
	m       *Machine
	Dir, ID string
	// Runtime is the command, up to its verb.
	Runtime []string
}

// Integrations are the two ways to give a bundle its share.
var Integrations = map[string]func(*Bundle) *Bundle{"hook": (*Bundle).Hooked, "wrapper": (*Bundle).Wrapped}

// Bundle starts from runc's own sample, and asks for a quarter of a GPU.
func (i Image) Bundle(command ...string) *Bundle {
	m := i.Machine
	m.T.Helper()
	id := m.ID(strings.ToLower(rand.Text()[:6]))
	b := &Bundle{m: m, Dir: filepath.Join(m.Dir, id), ID: id, Runtime: []string{"runc"}}
	must.NoError(m.T, os.Mkdir(b.Dir, 0o755))
	must.Succeed(m.T, exec.Command("runc", "spec", "--bundle", b.Dir))
	b.Load()
	b.Root = &specs.Root{Path: i.Dir}
	b.Process.Terminal, b.Process.Rlimits, b.Process.Args = false, nil, command
	b.Process.User = specs.User{UID: 4321, GID: 4321}
	b.Process.Env = []string{"PATH=/bin:/usr/bin", "NVIDIA_VISIBLE_DEVICES=all"}
	b.Linux.CgroupsPath = "/" + id
	b.Annotations = map[string]string{"prorata/shares": "25"}
	return b
}

// Shell returns a bundle that runs a shell script.
func (i Image) Shell(script string) *Bundle {
	i.Machine.T.Helper()
	return i.Bundle("/bin/sh", "-c", script)
}

// Load reads the spec back from config.json.
func (b *Bundle) Load() {
	b.m.T.Helper()
	b.Spec = specs.Spec{}
	must.NoError(b.m.T, json.Unmarshal([]byte(must.ReadFile(b.m.T, b.Dir+"/config.json")), &b.Spec))
}

// Save writes the spec to config.json.
func (b *Bundle) Save() {
	b.m.T.Helper()
	data, err := json.Marshal(b.Spec)
	must.NoError(b.m.T, err)
	must.WriteFile(b.m.T, b.Dir+"/config.json", string(data))
}

// HookFor returns prorata's OCI hook for one stage.
func HookFor(stage string) []specs.Hook {
	return []specs.Hook{
		{Path: "/usr/local/bin/prorata-hook", Args: []string{"prorata-hook", stage}, Env: []string{"LANG=C"}},
	}
}

// Hooked also adds the GPUs' nodes, as --device would: the hook cannot.
func (b *Bundle) Hooked() *Bundle {
	for _, path := range b.m.GPUNodes() {
		node, err := ocispec.StatNode(path)
		must.NoError(b.m.T, err)
		rule := specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &node.Major, Minor: &node.Minor, Access: "rw"}
		b.Linux.Resources.Devices = append(b.Linux.Resources.Devices, rule)
		b.Mounts = append(b.Mounts,
			specs.Mount{Destination: "/dev/" + filepath.Base(path), Source: path, Options: []string{"bind"}})
	}
	return b.HookedWithoutNodes()
}

// HookedWithoutNodes adds the hook, and no device nodes.
func (b *Bundle) HookedWithoutNodes() *Bundle {
	b.Hooks = &specs.Hooks{CreateRuntime: HookFor("createRuntime"), Poststop: HookFor("poststop")}
	return b
}

// Wrapped has the bundle run by the runc wrapper.
func (b *Bundle) Wrapped() *Bundle {
	b.Runtime = []string{"prorata-runtime"}
	return b
}

// UnderV2 runs the runtime where it sees cgroup v2 alone, which is all that crun accepts.
func (b *Bundle) UnderV2(runtime ...string) *Bundle {
	const script = `umount -R /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$@"`
	b.Runtime = append([]string{"unshare", "-m", "sh", "-c", script, "sh"}, runtime...)
	return b
}

// Args returns the runtime's command line with these arguments.
func (b *Bundle) Args(args ...string) []string { return slices.Concat(b.Runtime, args) }

// Run saves the spec, and returns the command that runs the container.
func (b *Bundle) Run() *exec.Cmd {
	b.m.T.Helper()
	b.Save()
	return b.m.Command(b.Args("run", "--bundle", b.Dir, b.ID)...)
}

// Start runs the container in the background.
func (b *Bundle) Start() Container {
	b.m.T.Helper()
	return b.m.Attached(b.Run(), b.Args("exec", "--user", fmt.Sprint(b.Process.User.UID), b.ID),
		b.Args("kill", b.ID, "KILL"))
}

// MapUsers puts the container in a user namespace, and gives it the image.
func (b *Bundle) MapUsers(first uint32, count uint32) {
	b.m.T.Helper()
	mapping := []specs.LinuxIDMapping{{HostID: first, Size: count}}
	b.Linux.UIDMappings, b.Linux.GIDMappings = mapping, mapping
	b.Linux.Namespaces = append(b.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
	must.NoError(b.m.T, filepath.WalkDir(b.Root.Path, func(path string, _ os.DirEntry, _ error) error {
		return os.Lchown(path, int(first), int(first))
	}))
}
