package containers

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func newTrixieDocker(t *testing.T, daemonJSON string) docker {
	t.Helper()
	c := nomadrig.NewCluster(t, enginerig.NeedingNodes("h100:2"))
	c.Host = c.Public()
	d := docker{c, enginerig.MachineOn(c.Host).ToTrixie()}.launch(func(*enginerig.Machine) string { return daemonJSON })
	must.Contain(t, must.Succeed(t, d.m.Command(d.cli("version", "--format", "server {{.Server.Version}}")...)),
		"server 26.")
	return d
}

// That store is the default of new installations from Docker 29.
func TestTrixieDockerWithContainerdsImageStore(t *testing.T) {
	t.Parallel()
	const imageStore = `{"features": {"containerd-snapshotter": true},`
	d := newTrixieDocker(t, strings.Replace(must.ReadFile(t, enginerig.Examples+"daemon.json"), "{", imageStore, 1))
	must.Contain(t, must.Succeed(t, d.m.Command(d.cli("info")...)), "io.containerd.snapshotter.v1")
	d.keepContainers().Following().Up()
	i := d.m.NewImage()
	i.Compile("gcc", "greet.c", "/opt/libgreet.so", "-shared", "-fPIC")
	d.load(i, "LD_PRELOAD=/opt/libgreet.so")
	d.checkCommittedImage()
	must.Contain(t, outputOf(d.Cluster, "first")(), "the image's library is loaded")
}

func TestTrixieDocker(t *testing.T) {
	t.Parallel()
	d := newTrixieDocker(t, must.ReadFile(t, enginerig.Examples+"daemon.json"))
	d.Following().Up()
	d.load(d.m.NewImage())

	d.Submit(d.job("a", testbed.Shares(25)))
	d.m.CheckShare(d.task("a"), true)
	d.StopJob("a")
	d.AwaitGrants(0)

	// From version 24, Docker passes annotations on.
	start := func(shares string, command ...string) *exec.Cmd {
		flags := "run --rm --name plain --pull=never --network=none --annotation prorata/shares=" + shares
		return d.m.Command(d.cli(slices.Concat(strings.Fields(flags), []string{enginerig.ImageName}, command)...)...)
	}
	must.Fail(t, start("101", "true"), "insufficient capacity for 101 share(s)")
	d.m.Await("sh", "-c", "! docker container inspect plain")
	running := d.m.Attached(start("25", enginerig.Holder...), d.cli("exec", "plain"), d.cli("kill", "plain"))
	grant := d.m.CheckShare(running, true)
	must.Succeed(t, d.m.Command(d.cli("update", "--pids-limit", "100", "plain")...))
	d.m.CheckNodes(running, grant)
	running.Kill()
	d.AwaitGrants(0)
}

func TestTrixieContainerd(t *testing.T) {
	t.Parallel()
	// containerd 1.7 takes the config of 1.6.
	c := &enginerig.Containerd{Machine: enginerig.StartMachine(t, "h100:2").ToTrixie(), Version: "1.6", Bin: "/usr/bin"}
	must.Contain(t, must.Succeed(t, c.Command("containerd", "--version")), " 1.7.")
	c.Configure("")
	running := c.Up().RunHolder(c.ID("a"))
	grant := c.CheckShare(running, true)
	c.Restart()
	c.CheckExec(running)
	c.CheckNodes(running, grant)
	running.Kill()
	c.AwaitGrants(0)

	running, err := runPod(c, "/"+c.Name).add("cuda", nil, enginerig.Holder...)
	must.NoError(t, err)
	must.Equal(t, "the grant's pod", c.CheckShare(running, true).Container.Pod, "quarter")
	running.Kill()
	c.AwaitGrants(0)
}

// crun refuses a host with both versions of cgroups, so it is tested in the virtual machine.
func TestTrixiePodman(t *testing.T) {
	t.Parallel()
	for _, integration := range []string{"wrapper", "hook"} {
		t.Run(integration, func(t *testing.T) {
			t.Parallel()
			m := enginerig.StartMachine(t, "h100:2").ToTrixie()
			podman := func(args string, more ...string) []string {
				return append(strings.Fields("env PODMAN_IGNORE_CGROUPSV1_WARNING=1 podman "+args), more...)
			}
			must.Contain(t, must.Succeed(t, m.Command(podman("--version")...)), "version 5.")
			must.WriteFile(t, m.Path("/etc/containers/containers.conf"),
				"[engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n")
			must.Succeed(t, m.Command(podman("load --input", m.NewImage().Archive())...))

			globalFlags, runFlags := "--runtime /usr/local/bin/prorata-runtime", ""
			if integration == "hook" {
				must.WriteFile(t, m.Path("/etc/containers/oci/hooks.d/prorata.json"),
					must.ReadFile(t, enginerig.Examples+"hooks.d.json"))
				globalFlags = "--hooks-dir /etc/containers/oci/hooks.d"
				for _, node := range m.GPUNodes() {
					runFlags += " --device " + node + ":/dev/" + filepath.Base(node)
				}
			}
			start := podman(fmt.Sprintf("%s run %s --name a --pull=never --network=none --cgroup-parent=/%s "+
				"--ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --annotation prorata/shares=25 %s",
				globalFlags, runFlags, m.Name, enginerig.ImageName), enginerig.Holder...)

			// Only the first command has the flags.
			running := m.Attached(m.Command(start...), podman("exec a"), podman("rm --force --time 0 a"))
			m.CheckShare(running, integration == "wrapper")
			running.Kill()
			m.AwaitGrants(0)
			must.Equal(t, "the memory still held", m.Held(), 0)
		})
	}
}
