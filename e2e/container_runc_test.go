package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// bundle is a container for a runtime that a test runs itself.
type bundle struct {
	specs.Spec
	m       *machine
	dir, id string
	// runtime is the command, up to its verb.
	runtime []string
}

// entrances are the two ways to give a bundle its share.
var entrances = map[string]func(*bundle) *bundle{"hook": (*bundle).hooked, "wrapper": (*bundle).wrapped}

// bundle starts from runc's own sample, and asks for a quarter of a card.
func (i image) bundle(command ...string) *bundle {
	m := i.m
	m.t.Helper()
	id := m.id(strings.ToLower(rand.Text()[:6]))
	b := &bundle{m: m, dir: filepath.Join(m.Dir, id), id: id, runtime: []string{"runc"}}
	check(m.t, os.Mkdir(b.dir, 0o755))
	succeed(m.t, exec.Command("runc", "spec", "--bundle", b.dir))
	b.load()
	b.Root = &specs.Root{Path: i.dir}
	b.Process.Terminal, b.Process.Rlimits, b.Process.Args = false, nil, command
	b.Process.User = specs.User{UID: 4321, GID: 4321}
	b.Process.Env = []string{"PATH=/bin:/usr/bin", "NVIDIA_VISIBLE_DEVICES=all"}
	b.Linux.CgroupsPath = "/" + id
	b.Annotations = map[string]string{"prorata/shares": "25"}
	return b
}

func (i image) shell(script string) *bundle {
	i.m.t.Helper()
	return i.bundle("/bin/sh", "-c", script)
}

func (b *bundle) load() {
	b.m.t.Helper()
	b.Spec = specs.Spec{}
	check(b.m.t, json.Unmarshal([]byte(readText(b.m.t, b.dir+"/config.json")), &b.Spec))
}

func (b *bundle) save() {
	b.m.t.Helper()
	data, err := json.Marshal(b.Spec)
	check(b.m.t, err)
	writeText(b.m.t, b.dir+"/config.json", string(data))
}

func hookFor(stage string) []specs.Hook {
	return []specs.Hook{{Path: "/usr/local/bin/prorata-hook", Args: []string{"prorata-hook", stage}, Env: []string{"LANG=C"}}}
}

// hooked also adds the GPUs' nodes, as --device would: the hook cannot.
func (b *bundle) hooked() *bundle {
	for _, path := range b.m.gpuNodes() {
		node, err := ocispec.StatNode(path)
		check(b.m.t, err)
		rule := specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &node.Major, Minor: &node.Minor, Access: "rw"}
		b.Linux.Resources.Devices = append(b.Linux.Resources.Devices, rule)
		b.Mounts = append(b.Mounts, specs.Mount{Destination: "/dev/" + filepath.Base(path), Source: path, Options: []string{"bind"}})
	}
	return b.hookedWithoutNodes()
}

func (b *bundle) hookedWithoutNodes() *bundle {
	b.Hooks = &specs.Hooks{CreateRuntime: hookFor("createRuntime"), Poststop: hookFor("poststop")}
	return b
}

func (b *bundle) wrapped() *bundle {
	b.runtime = []string{"prorata-runtime"}
	return b
}

// underV2 runs the runtime where it sees cgroup v2 alone, which is all that crun accepts.
func (b *bundle) underV2(runtime ...string) *bundle {
	const script = `umount -R /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$@"`
	b.runtime = append([]string{"unshare", "-m", "sh", "-c", script, "sh"}, runtime...)
	return b
}

func (b *bundle) args(args ...string) []string { return slices.Concat(b.runtime, args) }

func (b *bundle) run() *exec.Cmd {
	b.m.t.Helper()
	b.save()
	return b.m.command(b.args("run", "--bundle", b.dir, b.id)...)
}

func (b *bundle) start() container {
	b.m.t.Helper()
	return b.m.attached(b.run(), b.args("exec", "--user", fmt.Sprint(b.Process.User.UID), b.id), b.args("kill", b.id, "KILL"))
}

// mapUsers puts the container in a user namespace, and gives it the image.
func (b *bundle) mapUsers(first uint32, count uint32) {
	b.m.t.Helper()
	mapping := []specs.LinuxIDMapping{{HostID: first, Size: count}}
	b.Linux.UIDMappings, b.Linux.GIDMappings = mapping, mapping
	b.Linux.Namespaces = append(b.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
	check(b.m.t, filepath.WalkDir(b.Root.Path, func(path string, _ os.DirEntry, _ error) error {
		return os.Lchown(path, int(first), int(first))
	}))
}

func TestContainerUnderARuntime(t *testing.T) {
	t.Parallel()
	crun := []string{"--cgroup-manager=disabled"}
	for name, c := range map[string]struct {
		enter    func(*bundle) *bundle
		hasRules bool
	}{
		"runc and the hook": {(*bundle).hooked, false},
		"crun and the hook": {func(b *bundle) *bundle { return b.hooked().underV2(append([]string{"crun"}, crun...)...) }, false},
		"the wrapper":       {(*bundle).wrapped, true},
		"the wrapper on v2": {func(b *bundle) *bundle { return b.underV2("prorata-runtime") }, true},
		"the wrapper and crun": {func(b *bundle) *bundle {
			return b.underV2(append([]string{"prorata-runtime", "--prorata-next", "crun"}, crun...)...)
		}, false},
		"both": {func(b *bundle) *bundle { return b.hooked().wrapped() }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needProgram(t, "crun")
			m := startMachine(t, "h100:2")
			b := c.enter(m.newImage().bundle(holder...))
			mounts, running := m.mounts(), b.start()
			grant := m.checkShare(running, c.hasRules)
			equal(t, "the grant's container", grant.Container.ID, b.id)
			equal(t, "the host's mounts", m.mounts(), mounts)
			contains(t, succeed(t, m.Prorata("status")), "container "+b.id)
			check(t, syscall.Kill(grant.Process.PID, syscall.SIGKILL))
			m.awaitGrants(0)
		})
	}
}

func TestContainerInAUserNamespace(t *testing.T) {
	t.Parallel()
	for name, enter := range entrances {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startMachine(t, "h100:2")
			b := enter(m.newImage().bundle(holder...))
			b.mapUsers(100000, 65536)
			m.checkShare(b.start(), name == "wrapper")
		})
	}
}

func TestContainerWithoutRoot(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := newHost(t, needingNodes("h100:2")).public()
	h.Config = "socketGroup: 65534"
	m := machineOn(h.start())
	for _, name := range []string{"hook", "wrapper", "wrapper in a user namespace"} {
		b := m.newImage().bundle(holder...)
		b.mapUsers(nobody, 1)
		b.Process.User, b.Linux.Resources, b.Linux.CgroupsPath = specs.User{}, nil, ""
		b.Mounts = b.Mounts[:2] // /proc and /dev
		check(t, os.Chown(b.dir, nobody, nobody))
		runtime := "prorata-runtime"
		if name == "hook" {
			runtime, b.Hooks = "runc", &specs.Hooks{CreateContainer: hookFor("createContainer")}
			for _, node := range m.gpuNodes() {
				b.Mounts = append(b.Mounts, specs.Mount{Destination: "/dev/" + filepath.Base(node), Source: node, Options: []string{"bind"}})
			}
		}
		b.runtime = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", runtime, "--root", b.dir + "/state"}
		if name == "wrapper in a user namespace" { // as rootless podman runs it
			b.runtime = slices.Insert(b.runtime, 4, "unshare", "--map-root-user", "--mount")
			b.Linux.Namespaces, b.Linux.UIDMappings, b.Linux.GIDMappings = b.Linux.Namespaces[:len(b.Linux.Namespaces)-1], nil, nil
		}
		m.awaitHolder(b.start())
		owner := m.awaitGrants(1)[0].Process
		equal(t, "the grant's user", owner.UID, nobody)
		check(t, syscall.Kill(owner.PID, syscall.SIGKILL))
		m.awaitGrants(0)
	}
}

func TestContainerOnAReadOnlyRoot(t *testing.T) {
	t.Parallel()
	for name, enter := range entrances {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startMachine(t, "h100:2")
			for _, mountedReadOnly := range []bool{false, true} {
				i := m.newImage()
				i.write("/etc/hosts", "")
				b := enter(i.bundle(holder...))
				b.Root.Readonly = true
				writeText(t, b.dir+"/hosts", "the engine's hosts\n")
				b.Mounts = append(b.Mounts, specs.Mount{Destination: "/etc/hosts", Source: b.dir + "/hosts", Options: []string{"bind"}})
				b.Process.User = specs.User{}
				if mountedReadOnly {
					succeed(t, m.command("mount", "--bind", "-o", "ro", i.dir, i.dir))
				}
				c := b.start()
				m.awaitHolder(c)
				m.checkExec(c)
				equal(t, "a mount below /etc", c.exec("cat /etc/hosts"), "the engine's hosts\n")
				output := c.exec("touch /etc/a /usr/bin/a /run/a /a /etc/ld.so.preload /dev/.prorata/*/limits")
				equal(t, "the refusals in "+output, strings.Count(output, "Read-only file system"), 6)
				c.kill()
				m.awaitGrants(0)
			}
		})
	}
}

func TestBundleCanBeRunAgain(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:1")
	b := m.newImage().shell("cuda-probe info; env; ls /dev").wrapped()
	contains(t, succeed(t, b.run()), fmt.Sprintf("total=%d ", quarter))
	b.load()
	b.Annotations["prorata/shares"], b.Process.Env = "10", append(b.Process.Env, "ADDED=1")
	contains(t, succeed(t, b.run()), fmt.Sprintf("total=%d ", 10*h100Share), "ADDED=1")
	b.load()
	used := b.Spec

	// A spec that is written afresh gets nothing of the old one.
	b.Spec = m.newImage().shell("env").hooked().Spec
	b.Process.Env, b.Annotations = []string{"PATH=/bin"}, nil
	record := readText(t, b.dir+"/prorata.json")
	equal(t, "the old variable is back", strings.Contains(succeed(t, b.run()), "NVIDIA"), false)

	writeText(t, b.dir+"/prorata.json", record)
	b.Spec = used
	b.Annotations = nil
	output := succeed(t, b.run())
	contains(t, output, "NVIDIA_VISIBLE_DEVICES=all", "ADDED=1")
	if strings.Contains(output, "PRORATA") || strings.Contains(output, "nvidia0") {
		t.Fatalf("the grant is still in the bundle:\n%s", output)
	}
}

func TestHookMakesNoNodeInAUserNamespace(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "310p3")
	b := m.newImage().bundle("true").hooked()
	b.Annotations = map[string]string{"prorata/memory": "3GiB"}
	b.mapUsers(100000, 65536)
	fail(t, b.run(), "outside a user namespace; use the shim")
	m.awaitVNPUs("")
}

func TestAContainerNeedsItsGPUsNodes(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:2")
	for missing, want := range map[string]string{
		"nothing": "count=1", "nvidia1": "count=1", "nvidia": "result=100", "nvidiactl": "result=100", "nvidia-uvm": "result=999",
	} {
		b := m.newImage().bundle("cuda-probe", "devices").hooked()
		b.Mounts = slices.DeleteFunc(b.Mounts, func(node specs.Mount) bool {
			return node.Destination == "/dev/"+missing || strings.TrimRight(node.Destination, "01") == "/dev/"+missing
		})
		contains(t, run(t, b.run()).stdout, want)
		m.awaitGrants(0)
	}

	b := m.newImage().bundle("cuda-probe", "devices").hooked()
	b.Linux.Resources.Devices = b.Linux.Resources.Devices[:1] // the nodes are there, and no rule allows them
	contains(t, run(t, b.run()).stdout, "result=100")
}
