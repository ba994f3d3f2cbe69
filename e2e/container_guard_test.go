package e2e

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
)

func TestContainerProgramsAreStatic(t *testing.T) {
	t.Parallel()
	tree := newHost(t, "").Tree
	for _, name := range []string{"prorata-hook", "prorata-runtime", "containerd-shim-prorata-v1"} {
		program, err := elf.Open(tree.Program(name))
		check(t, err)
		equal(t, name+" has a loader", slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
		check(t, program.Close())
	}
}

func TestContainerProgramsTellTheirVersion(t *testing.T) {
	t.Parallel()
	needProgram(t, "runc")
	tree := newHost(t, "").Tree
	for _, name := range []string{"prorata-hook", "prorata-runtime", "containerd-shim-prorata-v1"} {
		output := succeed(t, exec.Command(tree.Program(name), "--version"))
		equal(t, "whether this starts with a version: "+output, strings.HasPrefix(output, name+" version v"), true)
		equal(t, "whether runc's follows", strings.Contains(output, "\nrunc version"), name == "prorata-runtime")
	}
	contains(t, fail(t, exec.Command(tree.Program("prorata-runtime"), "--prorata-next=/missing", "-v"), "cannot find the next runtime").stdout, "version v")
}

func TestContainerCannotTouchAnothersGrant(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		first := enter(m.newImage().bundle(holder...)).start()
		m.awaitHolder(first)
		id := m.awaitGrants(1)[0].ID
		folders, _ := filepath.Glob(filepath.Dir(m.Socket()) + "/*/" + id + "-*")

		second := asRoot(enter(m.newImage().shell(fmt.Sprintf(
			"PRORATA_GRANT_%s=%s cuda-probe info take=15GiB; ls /dev/.prorata; ls %[2]s %s /run/prorata 2>&1; true", id, folders[0], m.Socket()))))
		output := isLimited(t, second)
		contains(t, output, "take bytes=16106127360 result=0")
		equal(t, "the missing paths in "+output, strings.Count(output, "No such file"), 3)
		equal(t, "the other's folder is mounted", strings.Contains(output, id+"\n"), false)

		for value, want := range map[string]string{"/dev/.prorata/" + id: "does not have its grant's value", folders[0]: "was made for another container"} {
			b := enter(m.newImage().bundle("true"))
			b.Process.Env = append(b.Process.Env, "PRORATA_GRANT_"+id+"="+value)
			fail(t, b.run(), want)
		}

		// A notice is no more than that, whomever it names.
		notice := m.command("prorata-hook", "poststop")
		notice.Stdin = strings.NewReader(fmt.Sprintf(`{"id": %q}`, m.awaitGrants(1)[0].Container.ID))
		succeed(t, notice)
		equal(t, "the grant", m.awaitGrants(1)[0].ID, id)
		m.checkExec(first)
	})
}

func TestHookExplainsBadInput(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:1")
	b := m.newImage().bundle("true")
	b.save()
	writeText(t, m.Dir+"/broken/config.json", `{"process": [`)
	state := func(bundle string, pid int) string {
		return fmt.Sprintf(`{"id": "a", "bundle": %q, "pid": %d}`, bundle, pid)
	}
	for input, want := range map[string]string{
		"":                                       "it is empty",
		"hello":                                  "it is not the JSON",
		`{"id": "a", "pid": "1"}`:                "it is not the JSON",
		"{}":                                     "it has no id",
		`{"id": "` + strings.Repeat("a", 17*MiB): "larger than the limit",
		state("here", 1):                         "not an absolute path",
		state(b.dir, 0):                          "it has no pid",
		state(m.Dir, 1):                          "config.json: no such file",
		state(m.Dir+"/broken", 1):                "config.json: it is not the JSON",
		state(b.dir, 1):                          "process 1 has none of its own",
		state(b.dir, 1<<22):                      "enter the container's mounts",
	} {
		hook := m.command("prorata-hook", "createRuntime")
		hook.Stdin = strings.NewReader(input)
		fail(t, hook, "prorata: ", want)
	}
	outside := m.command("prorata-hook", "createContainer")
	outside.Stdin = strings.NewReader(state(b.dir, 1))
	fail(t, outside, "is not mounted as a container's root")
	fail(t, m.command("prorata-hook", "poststart"), "use createRuntime")
	fail(t, m.command("prorata-hook"), "usage:")
	equal(t, "the grants", len(m.status().Grants), 0)
}

func TestContainerThatCannotHaveItsShareDoesNotStart(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		i := m.newImage()
		asking := func(annotations map[string]string) *exec.Cmd {
			b := enter(i.bundle("echo", "started"))
			b.Annotations = annotations
			return b.run()
		}
		equal(t, "the output", fail(t, asking(map[string]string{"prorata/share": "25"}), "there is no such key").stdout, "")
		equal(t, "the output", fail(t, asking(map[string]string{"prorata/memory": "1TiB"}), "no room for 1 TiB").stdout, "")
		fail(t, enter(i.bundle("missing")).run(), "executable file not found")
		m.awaitGrants(0)
		m.crash()
		equal(t, "the output", fail(t, asking(map[string]string{"prorata/shares": "25"}), "no hypervisor answers").stdout, "")
		equal(t, "a plain container's output", succeed(t, asking(nil)), "started\n")
	})
}

func TestGrantEndsWithAContainerThatIsNeverDeleted(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		b := enter(m.newImage().bundle("sleep", "3600"))
		b.save()
		check(t, m.command(b.args("create", "--bundle", b.dir, b.id)...).Run())
		succeed(t, m.command(b.args("start", b.id)...))
		m.crash()
		pid := m.start().awaitGrants(1)[0].Process.PID
		m.crash()
		check(t, syscall.Kill(pid, syscall.SIGKILL))
		m.start().awaitGrants(0)
	})
}

func TestCommandHandsItsGrantToAContainer(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		owner := m.Prorata("run", "--shares", "25", "--", "sh", "-c", "env | grep ^PRORATA_GRANT_; exec sleep 3600")
		log := m.background(owner)
		variable := strings.TrimSpace(m.awaitOutput(container{output: log.Log}, "\n"))
		b := enter(m.newImage().shell("cuda-probe info take=15GiB take=5GiB; echo wait result=0; sleep 3600"))
		b.Process.Env = append(b.Process.Env, variable)
		c := b.start()
		m.awaitHolder(c)
		m.awaitGrants(1) // its annotation is not charged too
		_ = log.Stop(syscall.SIGKILL)
		equal(t, "the grants once the command has gone", len(m.status().Grants), 1)
		c.kill()
		m.awaitGrants(0)
		fail(t, enter(b).run(), "names no grant of this host")
	})
}

func TestWrapperWithholdsOtherDevices(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:2")
	for name, rule := range map[string]specs.LinuxDeviceCgroup{
		"privileged": {Allow: true, Access: "rwm"},
		"wildcard":   {Allow: true, Type: "a", Major: new(int64(-1)), Minor: new(int64(-1)), Access: "rwm"},
		"named":      {Allow: true, Type: "c", Major: new(int64(60)), Minor: new(int64(1)), Access: "rwm"},
	} {
		t.Run(name, func(t *testing.T) {
			m := m.in(t)
			b := m.newImage().bundle(holder...).wrapped()
			b.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/nvidia1", Type: "c", Major: 60, Minor: 1}}
			b.Linux.Resources.Devices = append(b.Linux.Resources.Devices, rule)
			c := b.start()
			m.awaitHolder(c)
			grant := m.awaitGrants(1)[0]
			m.checkNodes(c, grant)
			// An update has the runtime write all rules anew, as systemd does when it reloads.
			succeed(t, m.command(b.args("update", "--pids-limit", "100", b.id)...))
			m.checkNodes(c, grant)
			c.kill()
			m.awaitGrants(0)
		})
	}
}

func TestContainersBesideNvidiasRuntime(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:2")
	nvidia, second := m.withToolkit(toolkitCDI), m.status().Devices[1].UUID
	// The toolkit does nothing for `run`.
	onSecondCard := func(b *bundle, runtime string) container {
		b.Process.Env = []string{"PATH=/bin", "NVIDIA_VISIBLE_DEVICES=" + second}
		b.save()
		start := m.command("sh", "-c", fmt.Sprintf("%s create --bundle %s %s && %[1]s start %[3]s", runtime, b.dir, b.id))
		return m.attached(start, b.args("exec", b.id), b.args("kill", b.id, "KILL"))
	}

	// The toolkit chooses the card, and the hook's grant follows.
	b := m.newImage().bundle(holder...).hookedWithoutNodes()
	b.Root.Readonly = true
	c := onSecondCard(b, nvidia)
	grant := m.checkShare(c, false)
	equal(t, "the hook's device", grant.Devices[0].UUID, second)
	contains(t, c.exec("cat /dev/nvidia1"), "No such device or address")
	c.kill()
	m.awaitGrants(0)

	// Behind the wrapper it adds nothing to a container with a share, and serves any other as before.
	c = onSecondCard(m.newImage().bundle(holder...), "prorata-runtime --prorata-next="+nvidia)
	m.awaitHolder(c)
	m.checkNodes(c, m.awaitGrants(1)[0])
	m.crash()
	b = m.newImage().shell("ls /dev; cuda-probe info")
	b.Annotations = nil
	contains(t, m.awaitOutput(onSecondCard(b, "prorata-runtime --prorata-next="+nvidia), "result="), fmt.Sprintf("total=%d ", h100Bytes), "nvidia1\n")
}

func TestStartAndKillCyclesLeaveNothing(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:2")
	c, i := m.newContainerd("1.6").up(), m.newImage()
	remains := func() string {
		descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", m.PID()))
		folders, _ := filepath.Glob(filepath.Dir(m.Socket()) + "/*/*-*")
		bundles, _ := filepath.Glob(m.path("/run/containerd/io.containerd.runtime.v2.task/*/*"))
		return fmt.Sprint(m.mounts(), m.processes(), folders, bundles, "fewer than 40 descriptors: ", len(descriptors) < 40)
	}
	before := remains()
	for cycle := range 200 {
		id := m.id(fmt.Sprint(cycle))
		remove := c.ctr("tasks", "delete", "--force", id)
		if cycle%4 == 0 {
			succeed(t, m.command(c.runArgs(id, "--detach --null-io --runtime "+shimName+" --annotation prorata/shares=25", holder...)...))
		} else {
			b := entrances[[]string{"hook", "wrapper"}[cycle%2]](i.bundle(holder...))
			b.save()
			check(t, m.command(b.args("run", "--detach", "--bundle", b.dir, b.id)...).Run())
			id, remove = b.id, b.args("delete", "--force", b.id)
		}
		grants := m.status().Grants
		at := slices.IndexFunc(grants, func(g api.Grant) bool { return g.Container.ID == id })
		check(t, syscall.Kill(grants[at].Process.PID, syscall.SIGKILL))
		m.await(remove...)
	}
	m.awaitGrants(0)
	eventually(t, func() error {
		if after := remains(); after != before {
			return fmt.Errorf("there remains %s, where there was %s", after, before)
		}
		return nil
	})
	equal(t, "the memory still held", m.held(), 0)
}

func TestEnforcerCatchesAContainerThatDropsTheStub(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := newHost(t, needingNodes("h100:1")).public()
	h.Config = "enforcer: {action: kill, gracePeriod: 0s}"
	m := machineOn(h.start())
	b := asRoot(m.newImage().shell(": >/dev/.prorata/.lib/ld.so.preload; env -i /bin/cuda-probe take=30GiB wait; echo status $?; sleep 3600").wrapped())
	contains(t, m.awaitOutput(b.start(), "status "), "take bytes=32212254720 result=0", "status 137")
	eventually(t, func() error {
		if status := m.status(); len(status.Breaches) == 0 || status.Breaches[0].Grants[0] != status.Grants[0].ID {
			return fmt.Errorf("the breaches are %+v", status.Breaches)
		}
		return nil
	})
}
