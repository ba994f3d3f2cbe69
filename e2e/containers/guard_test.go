package containers

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestContainerProgramsAreStatic(t *testing.T) {
	t.Parallel()
	tree := rig.NewHost(t, "").Tree
	for _, name := range []string{"prorata-hook", "prorata-runtime", "containerd-shim-prorata-v1"} {
		program, err := elf.Open(tree.Program(name))
		must.NoError(t, err)
		must.Equal(t, name+" has a loader",
			slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
		must.NoError(t, program.Close())
	}
}

func TestContainerProgramsTellTheirVersion(t *testing.T) {
	t.Parallel()
	need.Program(t, "runc")
	tree := rig.NewHost(t, "").Tree
	for _, name := range []string{"prorata-hook", "prorata-runtime", "containerd-shim-prorata-v1"} {
		output := must.Succeed(t, exec.Command(tree.Program(name), "--version"))
		must.Equal(t, "whether this starts with a version: "+output, strings.HasPrefix(output, name+" version v"), true)
		must.Equal(t, "whether runc's follows", strings.Contains(output, "\nrunc version"), name == "prorata-runtime")
	}
	must.Contain(t, must.Fail(t, exec.Command(tree.Program("prorata-runtime"), "--prorata-next=/missing", "-v"),
		`runtime "/missing"`).Stdout, "version v")
}

func TestContainerCannotTouchAnothersGrant(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		first := enter(m.NewImage().Bundle(enginerig.Holder...)).Start()
		m.AwaitHolder(first)
		id := m.AwaitGrants(1)[0].ID
		dirs, _ := filepath.Glob(filepath.Dir(m.Socket()) + "/*/" + id + "-*")

		second := asRoot(enter(m.NewImage().Shell(fmt.Sprintf(
			"PRORATA_GRANT_%s=%s cuda-probe info take=15GiB; ls /dev/.prorata; ls %[2]s %s /run/prorata 2>&1; true",
			id, dirs[0], m.Socket()))))
		output := isLimited(t, second)
		must.Contain(t, output, "take bytes=16106127360 result=0")
		must.Equal(t, "the missing paths in "+output, strings.Count(output, "No such file"), 3)
		must.Equal(t, "the other's directory is mounted", strings.Contains(output, id+"\n"), false)

		for value, want := range map[string]string{
			"/dev/.prorata/" + id: "does not match its grant", dirs[0]: "belongs to another container",
		} {
			b := enter(m.NewImage().Bundle("true"))
			b.Process.Env = append(b.Process.Env, "PRORATA_GRANT_"+id+"="+value)
			must.Fail(t, b.Run(), want)
		}

		// A notice is no more than that, whomever it names.
		notice := m.Command("prorata-hook", "poststop")
		notice.Stdin = strings.NewReader(fmt.Sprintf(`{"id": %q}`, m.AwaitGrants(1)[0].Container.ID))
		must.Succeed(t, notice)
		must.Equal(t, "the grant", m.AwaitGrants(1)[0].ID, id)
		m.CheckExec(first)
	})
}

func TestHookExplainsBadInput(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:1")
	b := m.NewImage().Bundle("true")
	b.Save()
	must.WriteFile(t, m.Dir+"/broken/config.json", `{"process": [`)
	state := func(bundle string, pid int) string {
		return fmt.Sprintf(`{"id": "a", "bundle": %q, "pid": %d}`, bundle, pid)
	}
	for input, want := range map[string]string{
		"":                        "it is empty",
		"hello":                   "it is not valid JSON",
		`{"id": "a", "pid": "1"}`: "it is not valid JSON",
		"{}":                      `"id" field is missing`,
		`{"id": "` + strings.Repeat("a", 17*rig.MiB): "larger than the limit",
		state("here", 1):          "not an absolute path",
		state(b.Dir, 0):           `"pid" field is missing`,
		state(m.Dir, 1):           "config.json: no such file",
		state(m.Dir+"/broken", 1): "config.json: it is not valid JSON",
		state(b.Dir, 1):           "process 1 has no mount namespace",
		state(b.Dir, 1<<22):       "enter the container's mount namespace",
	} {
		hook := m.Command("prorata-hook", "createRuntime")
		hook.Stdin = strings.NewReader(input)
		must.Fail(t, hook, "prorata: ", want)
	}
	outside := m.Command("prorata-hook", "createContainer")
	outside.Stdin = strings.NewReader(state(b.Dir, 1))
	must.Fail(t, outside, "is not mounted as a container's root")
	must.Fail(t, m.Command("prorata-hook", "poststart"), "use createRuntime")
	must.Fail(t, m.Command("prorata-hook"), "usage:")
	must.Equal(t, "the grants", len(m.Status().Grants), 0)
}

func TestContainerThatCannotHaveItsShareDoesNotStart(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		i := m.NewImage()
		asking := func(annotations map[string]string) *exec.Cmd {
			b := enter(i.Bundle("echo", "started"))
			b.Annotations = annotations
			return b.Run()
		}
		must.Equal(t, "the output",
			must.Fail(t, asking(map[string]string{"prorata/share": "25"}), "unknown key").Stdout, "")
		must.Equal(t, "the output",
			must.Fail(t, asking(map[string]string{"prorata/memory": "1TiB"}), "capacity for 1 TiB").Stdout, "")
		must.Fail(t, enter(i.Bundle("missing")).Run(), "executable file not found")
		m.AwaitGrants(0)
		m.Crash()
		must.Equal(t, "the output",
			must.Fail(t, asking(map[string]string{"prorata/shares": "25"}), api.DefaultSocket).Stdout, "")
		must.Equal(t, "a plain container's output", must.Succeed(t, asking(nil)), "started\n")
	})
}

func TestGrantEndsWithAContainerThatIsNeverDeleted(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		b := enter(m.NewImage().Bundle("sleep", "3600"))
		b.Save()
		must.NoError(t, m.Command(b.Args("create", "--bundle", b.Dir, b.ID)...).Run())
		must.Succeed(t, m.Command(b.Args("start", b.ID)...))
		m.Crash()
		pid := m.MustStart().AwaitGrants(1)[0].Process.PID
		m.Crash()
		must.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		m.MustStart().AwaitGrants(0)
	})
}

func TestCommandHandsItsGrantToAContainer(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		owner := m.Prorata("run", "--shares", "25", "--", "sh", "-c", "env | grep ^PRORATA_GRANT_; exec sleep 3600")
		log := m.Background(owner)
		variable := strings.TrimSpace(m.AwaitOutput(enginerig.Container{Output: log.Log}, "\n"))
		b := enter(m.NewImage().Shell("cuda-probe info take=15GiB take=5GiB; echo wait result=0; sleep 3600"))
		b.Process.Env = append(b.Process.Env, variable)
		c := b.Start()
		m.AwaitHolder(c)
		m.AwaitGrants(1) // its annotation is not charged too
		_ = log.Stop(syscall.SIGKILL)
		must.Equal(t, "the grants once the command has gone", len(m.Status().Grants), 1)
		c.Kill()
		m.AwaitGrants(0)
		// A new container, because runc may not have deleted the killed one yet.
		late := enter(m.NewImage().Shell("true"))
		late.Process.Env = append(late.Process.Env, variable)
		must.Fail(t, late.Run(), "grant that does not exist")
	})
}

func TestWrapperWithholdsOtherDevices(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:2")
	for name, rule := range map[string]specs.LinuxDeviceCgroup{
		"privileged": {Allow: true, Access: "rwm"},
		"wildcard":   {Allow: true, Type: "a", Major: new(int64(-1)), Minor: new(int64(-1)), Access: "rwm"},
		"named":      {Allow: true, Type: "c", Major: new(int64(60)), Minor: new(int64(1)), Access: "rwm"},
	} {
		t.Run(name, func(t *testing.T) {
			m := m.In(t)
			b := m.NewImage().Bundle(enginerig.Holder...).Wrapped()
			b.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/nvidia1", Type: "c", Major: 60, Minor: 1}}
			b.Linux.Resources.Devices = append(b.Linux.Resources.Devices, rule)
			c := b.Start()
			m.AwaitHolder(c)
			grant := m.AwaitGrants(1)[0]
			m.CheckNodes(c, grant)
			// An update has the runtime write all rules anew, as systemd does when it reloads.
			must.Succeed(t, m.Command(b.Args("update", "--pids-limit", "100", b.ID)...))
			m.CheckNodes(c, grant)
			c.Kill()
			m.AwaitGrants(0)
		})
	}
}

func TestContainersBesideNvidiasRuntime(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:2")
	nvidia, second := m.WithToolkit(enginerig.ToolkitCDI), m.Status().Devices[1].UUID
	// The toolkit does nothing for `run`.
	onSecondGPU := func(b *enginerig.Bundle, runtime string) enginerig.Container {
		b.Process.Env = []string{"PATH=/bin", "NVIDIA_VISIBLE_DEVICES=" + second}
		b.Save()
		start := m.Command("sh", "-c",
			fmt.Sprintf("%s create --bundle %s %s && %[1]s start %[3]s", runtime, b.Dir, b.ID))
		return m.Attached(start, b.Args("exec", b.ID), b.Args("kill", b.ID, "KILL"))
	}

	// The toolkit chooses the GPU, and the hook's grant follows.
	b := m.NewImage().Bundle(enginerig.Holder...).HookedWithoutNodes()
	b.Root.Readonly = true
	c := onSecondGPU(b, nvidia)
	grant := m.CheckShare(c, false)
	must.Equal(t, "the hook's device", grant.Devices[0].UUID, second)
	must.Contain(t, c.Exec("cat /dev/nvidia1"), "No such device or address")
	c.Kill()
	m.AwaitGrants(0)

	// Behind the wrapper it adds nothing to a container with a share, and serves any other as before.
	c = onSecondGPU(m.NewImage().Bundle(enginerig.Holder...), "prorata-runtime --prorata-next="+nvidia)
	m.AwaitHolder(c)
	m.CheckNodes(c, m.AwaitGrants(1)[0])
	m.Crash()
	b = m.NewImage().Shell("ls /dev; cuda-probe info")
	b.Annotations = nil
	must.Contain(t, m.AwaitOutput(onSecondGPU(b, "prorata-runtime --prorata-next="+nvidia), "result="),
		fmt.Sprintf("total=%d ", rig.H100Bytes), "nvidia1\n")
}

func TestStartAndKillCyclesLeaveNothing(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:2")
	c, i := m.NewContainerd("1.6").Up(), m.NewImage()
	remains := func() string {
		descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", m.PID()))
		dirs, _ := filepath.Glob(filepath.Dir(m.Socket()) + "/*/*-*")
		bundles, _ := filepath.Glob(m.Path("/run/containerd/io.containerd.runtime.v2.task/*/*"))
		return fmt.Sprint(m.Mounts(), m.Processes(), dirs, bundles, "fewer than 40 descriptors: ",
			len(descriptors) < 40)
	}
	before := remains()
	for cycle := range 200 {
		id := m.ID(fmt.Sprint(cycle))
		remove := c.Ctr("tasks", "delete", "--force", id)
		if cycle%4 == 0 {
			must.Succeed(t, m.Command(c.RunArgs(id, "--detach --null-io --runtime "+enginerig.ShimName+
				" --annotation prorata/shares=25", enginerig.Holder...)...))
		} else {
			b := enginerig.Integrations[[]string{"hook", "wrapper"}[cycle%2]](i.Bundle(enginerig.Holder...))
			b.Save()
			must.NoError(t, m.Command(b.Args("run", "--detach", "--bundle", b.Dir, b.ID)...).Run())
			id, remove = b.ID, b.Args("delete", "--force", b.ID)
		}
		grants := m.Status().Grants
		at := slices.IndexFunc(grants, func(g api.Grant) bool { return g.Container.ID == id })
		must.NoError(t, syscall.Kill(grants[at].Process.PID, syscall.SIGKILL))
		m.Await(remove...)
	}
	m.AwaitGrants(0)
	must.Eventually(t, func() error {
		if after := remains(); after != before {
			return fmt.Errorf("there remains %s, where there was %s", after, before)
		}
		return nil
	})
	must.Equal(t, "the memory still held", m.Held(), 0)
}

func TestEnforcerCatchesAContainerThatDropsTheStub(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, enginerig.NeedingNodes("h100:1")).Public()
	h.Config = "enforcer: {action: kill, gracePeriod: 0s}"
	m := enginerig.MachineOn(h.MustStart())
	b := asRoot(
		m.NewImage().Shell(
			": >/dev/.prorata/.lib/ld.so.preload; env -i /bin/cuda-probe take=30GiB wait; echo status $?; sleep " +
				"3600").Wrapped())
	must.Contain(t, m.AwaitOutput(b.Start(), "status "), "take bytes=32212254720 result=0", "status 137")
	must.Eventually(t, func() error {
		if status := m.Status(); len(status.Breaches) == 0 || status.Breaches[0].Grants[0] != status.Grants[0].ID {
			return fmt.Errorf("the violations are %+v", status.Breaches)
		}
		return nil
	})
}
