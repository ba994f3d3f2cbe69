package containers

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestContainerUnderARuntime(t *testing.T) {
	t.Parallel()
	crun := []string{"--cgroup-manager=disabled"}
	for name, c := range map[string]struct {
		enter    func(*enginerig.Bundle) *enginerig.Bundle
		hasRules bool
	}{
		"runc and the hook": {(*enginerig.Bundle).Hooked, false},
		"crun and the hook": {func(b *enginerig.Bundle) *enginerig.Bundle {
			return b.Hooked().UnderV2(append([]string{"crun"}, crun...)...)
		}, false},
		"the wrapper": {(*enginerig.Bundle).Wrapped, true},
		"the wrapper on v2": {func(b *enginerig.Bundle) *enginerig.Bundle {
			return b.UnderV2("prorata-runtime")
		}, true},
		"the wrapper and crun": {func(b *enginerig.Bundle) *enginerig.Bundle {
			return b.UnderV2(append([]string{"prorata-runtime", "--prorata-next", "crun"}, crun...)...)
		}, false},
		"both": {func(b *enginerig.Bundle) *enginerig.Bundle { return b.Hooked().Wrapped() }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			need.Program(t, "crun")
			m := enginerig.StartMachine(t, "h100:2")
			b := c.enter(m.NewImage().Bundle(enginerig.Holder...))
			mounts, running := m.Mounts(), b.Start()
			grant := m.CheckShare(running, c.hasRules)
			must.Equal(t, "the grant's container", grant.Container.ID, b.ID)
			must.Equal(t, "the host's mounts", m.Mounts(), mounts)
			must.Contain(t, must.Succeed(t, m.Prorata("status")), "container "+b.ID)
			must.NoError(t, syscall.Kill(grant.Process.PID, syscall.SIGKILL))
			m.AwaitGrants(0)
		})
	}
}

func TestContainerInAUserNamespace(t *testing.T) {
	t.Parallel()
	for name, enter := range enginerig.Integrations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := enginerig.StartMachine(t, "h100:2")
			b := enter(m.NewImage().Bundle(enginerig.Holder...))
			b.MapUsers(100000, 65536)
			m.CheckShare(b.Start(), name == "wrapper")
		})
	}
}

func TestContainerWithoutRoot(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, enginerig.NeedingNodes("h100:2")).Public()
	h.Config = "socketGroup: 65534"
	m := enginerig.MachineOn(h.MustStart())
	for _, name := range []string{"hook", "wrapper", "wrapper in a user namespace"} {
		b := m.NewImage().Bundle(enginerig.Holder...)
		b.MapUsers(rig.Nobody, 1)
		b.Process.User, b.Linux.Resources, b.Linux.CgroupsPath = specs.User{}, nil, ""
		b.Mounts = b.Mounts[:2] // /proc and /dev
		must.NoError(t, os.Chown(b.Dir, rig.Nobody, rig.Nobody))
		runtime := "prorata-runtime"
		if name == "hook" {
			runtime, b.Hooks = "runc", &specs.Hooks{CreateContainer: enginerig.HookFor("createContainer")}
			for _, node := range m.GPUNodes() {
				b.Mounts = append(b.Mounts,
					specs.Mount{Destination: "/dev/" + filepath.Base(node), Source: node, Options: []string{"bind"}})
			}
		}
		b.Runtime = []string{
			"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", runtime, "--root", b.Dir + "/state",
		}
		if name == "wrapper in a user namespace" { // as rootless podman runs it
			b.Runtime = slices.Insert(b.Runtime, 4, "unshare", "--map-root-user", "--mount")
			b.Linux.Namespaces = b.Linux.Namespaces[:len(b.Linux.Namespaces)-1]
			b.Linux.UIDMappings = nil
			b.Linux.GIDMappings = nil
		}
		m.AwaitHolder(b.Start())
		owner := m.AwaitGrants(1)[0].Process
		must.Equal(t, "the grant's user", owner.UID, rig.Nobody)
		must.NoError(t, syscall.Kill(owner.PID, syscall.SIGKILL))
		m.AwaitGrants(0)
	}
}

func TestContainerOnAReadOnlyRoot(t *testing.T) {
	t.Parallel()
	for name, enter := range enginerig.Integrations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := enginerig.StartMachine(t, "h100:2")
			for _, mountedReadOnly := range []bool{false, true} {
				i := m.NewImage()
				i.Write("/etc/hosts", "")
				b := enter(i.Bundle(enginerig.Holder...))
				b.Root.Readonly = true
				must.WriteFile(t, b.Dir+"/hosts", "the engine's hosts\n")
				b.Mounts = append(b.Mounts,
					specs.Mount{Destination: "/etc/hosts", Source: b.Dir + "/hosts", Options: []string{"bind"}})
				b.Process.User = specs.User{}
				if mountedReadOnly {
					must.Succeed(t, m.Command("mount", "--bind", "-o", "ro", i.Dir, i.Dir))
				}
				c := b.Start()
				m.AwaitHolder(c)
				m.CheckExec(c)
				must.Equal(t, "a mount below /etc", c.Exec("cat /etc/hosts"), "the engine's hosts\n")
				output := c.Exec("touch /etc/a /usr/bin/a /run/a /a /etc/ld.so.preload /dev/.prorata/*/limits")
				must.Equal(t, "the refusals in "+output, strings.Count(output, "Read-only file system"), 6)
				c.Kill()
				m.AwaitGrants(0)
			}
		})
	}
}

func TestBundleCanBeRunAgain(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:1")
	b := m.NewImage().Shell("cuda-probe info; env; ls /dev").Wrapped()
	must.Contain(t, must.Succeed(t, b.Run()), fmt.Sprintf("total=%d ", enginerig.Quarter))
	b.Load()
	b.Annotations["prorata/shares"], b.Process.Env = "10", append(b.Process.Env, "ADDED=1")
	must.Contain(t, must.Succeed(t, b.Run()), fmt.Sprintf("total=%d ", 10*rig.H100Share), "ADDED=1")
	b.Load()
	used := b.Spec

	// A spec that is written afresh gets nothing of the old one.
	b.Spec = m.NewImage().Shell("env").Hooked().Spec
	b.Process.Env, b.Annotations = []string{"PATH=/bin"}, nil
	record := must.ReadFile(t, b.Dir+"/prorata.json")
	must.Equal(t, "the old variable is back", strings.Contains(must.Succeed(t, b.Run()), "NVIDIA"), false)

	must.WriteFile(t, b.Dir+"/prorata.json", record)
	b.Spec = used
	b.Annotations = nil
	output := must.Succeed(t, b.Run())
	must.Contain(t, output, "NVIDIA_VISIBLE_DEVICES=all", "ADDED=1")
	if strings.Contains(output, "PRORATA") || strings.Contains(output, "nvidia0") {
		t.Fatalf("the grant is still in the bundle:\n%s", output)
	}
}

func TestHookMakesNoNodeInAUserNamespace(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "310p3")
	b := m.NewImage().Bundle("true").Hooked()
	b.Annotations = map[string]string{"prorata/memory": "3GiB"}
	b.MapUsers(100000, 65536)
	must.Fail(t, b.Run(), "outside a user namespace; use the containerd shim")
	m.AwaitVNPUs("")
}

func TestAContainerNeedsItsGPUsNodes(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:2")
	for missing, want := range map[string]string{
		"nothing": "count=1", "nvidia1": "count=1", "nvidia": "result=100", "nvidiactl": "result=100",
		"nvidia-uvm": "result=999",
	} {
		b := m.NewImage().Bundle("cuda-probe", "devices").Hooked()
		b.Mounts = slices.DeleteFunc(b.Mounts, func(node specs.Mount) bool {
			return node.Destination == "/dev/"+missing || strings.TrimRight(node.Destination, "01") == "/dev/"+missing
		})
		must.Contain(t, must.Run(t, b.Run()).Stdout, want)
		m.AwaitGrants(0)
	}

	b := m.NewImage().Bundle("cuda-probe", "devices").Hooked()
	b.Linux.Resources.Devices = b.Linux.Resources.Devices[:1] // the nodes are there, and no rule allows them
	must.Contain(t, must.Run(t, b.Run()).Stdout, "result=100")
}
