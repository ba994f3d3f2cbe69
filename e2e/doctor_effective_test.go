package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestTheDoctorJudgesTheHypervisorsOwnToken(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	setPolicy := c.secured()
	withToken := c.Config
	administrator, _, err := c.nomad.ACLTokens().Create(&nomad.ACLToken{Type: "management"}, nil)
	check(t, err)
	diagnose := func(wanted ...string) {
		t.Helper()
		awaitDiagnosis(t, func() *exec.Cmd {
			cmd := c.doctor("--json")
			cmd.Env = append(cmd.Env, "NOMAD_TOKEN="+administrator.SecretID)
			return cmd
		}, wanted...)
	}
	diagnose("ok nomad-api: lacks alloc-lifecycle", "ok nomad-node")

	token := readText(t, c.Dir+"/nomad-token")
	c.file("nomad-token", "Secret ID = "+token)
	diagnose("fault nomad-api: would not start again")
	c.file("nomad-token", token)

	succeed(t, c.reload("%s", strings.Replace(withToken, "tokenFile:", "# tokenFile:", 1)))
	diagnose("fault nomad-api: with the hypervisor's own settings, Nomad refuses the token", "ok nomad-plugin: may reserve")
	c.file("config.yaml", withToken)
	diagnose("fault nomad-api: Nomad refuses the token", "warning nomad-api: has changed since")

	succeed(t, c.reload("%s\nrescheduleAfter: 30s", withToken))
	_, err = c.nomad.Namespaces().Register(&nomad.Namespace{Name: "team-a"}, nil)
	check(t, err)
	diagnose("fault nomad-api: no task of namespace default, team-a: the token lacks alloc-lifecycle")
	for rule, want := range map[string]string{
		`namespace "team-*" { policy = "write" }`:                                "fault nomad-api: namespace default: the token lacks",
		`namespace "default" { capabilities = ["read-job", "alloc-lifecycle"] }`: "fault nomad-api: namespace team-a: the token lacks",
		`namespace "*a*" { policy = "write" }`:                                   "ok nomad-api",
	} {
		setPolicy(func(rules string) string { return rules + rule })
		diagnose(want)
	}
}

func TestTheDoctorFaultsANodeThatTakesNoGPUTask(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1").following().up()
	c.diagnose("ok nomad-api", "ok nomad-plugin", "ok nomad-node: exec, raw_exec")

	node, err := testbed.Node(c.nomad)
	check(t, err)
	_, err = c.nomad.Nodes().ToggleEligibility(node.ID, false, nil)
	check(t, err)
	c.diagnose("fault nomad-node: ineligible")
	fail(t, c.doctor("--wait", "1ms"), "found 1 fault(s)")
	waiting := c.doctor("--wait", "90s")
	check(t, waiting.Start())
	_, err = c.nomad.Nodes().ToggleEligibility(node.ID, true, nil)
	check(t, err)
	check(t, waiting.Wait())

	succeed(t, c.Prorata("cordon", "0"))
	c.diagnose("fault driver: every shared device is cordoned")
	succeed(t, c.Prorata("uncordon", "0"))

	_ = c.agent.Stop(syscall.SIGINT)
	c.agent.Config += `client { options = { "driver.allowlist" = "qemu" } }`
	c.startNomad().diagnose("fault nomad-node: no healthy task driver")
}

func TestTheDoctorFaultsAnAgentWithNoPluginEvenWithoutItsAPI(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.agent.Plugin = "# none"
	c.start()
	c.startNomad().diagnose("fault nomad-plugin: no plugin is connected")

	check(t, os.Chmod(filepath.Dir(c.Socket()), 0o700))
	c.diagnose("fault nomad-plugin", "warning stub: chmod o+x")
}

// A member of the socket's group may list the devices, so Nomad shows healthy shares that it cannot reserve.
func TestTheDoctorFaultsAPluginThatMayNotReserve(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.host = c.public()
	c.Config = fmt.Sprint("socketGroup: ", nobody)
	c.following().up()
	_ = c.agent.Stop(syscall.SIGINT)

	// This leaves the agent root, as the tests' agents must be, and has only its plugin run as another user.
	plugin, moved := c.Tree.Program("nomad-device-prorata"), c.Dir+"/nomad-device-prorata"
	succeed(t, exec.Command("install", plugin, moved))
	replace(t, plugin, fmt.Appendf(nil, "#!/bin/sh\nTMPDIR=/tmp PLUGIN_UNIX_SOCKET_DIR=/tmp exec setpriv --reuid=%[1]d --regid=%[1]d --clear-groups %s \"$@\"\n", nobody, moved))
	check(t, os.RemoveAll(c.agent.Dir()+"/plugins"))
	c.startNomad().awaitAllShares()
	c.diagnose("fault nomad-plugin: run the Nomad client as root")
}

func TestTheDoctorAsksTheRunningDocker(t *testing.T) {
	t.Parallel()
	d := newDockerWith(t, "h100:1", func(*machine) string { return "{}" })
	d.start()
	d.diagnose("skipped docker: the running Docker has no runtime")
	writeText(t, d.m.path("/run/daemon.json"), readText(t, examples+"daemon.json"))
	d.diagnose("fault docker: has not loaded the runtime prorata")

	reload := func(settings string) {
		writeText(t, d.m.path("/run/daemon.json"), settings)
		succeed(t, d.m.command("sh", "-c", "kill -HUP $(cat /run/docker.pid)"))
	}
	reload(readText(t, examples+"daemon.json"))
	d.diagnose("ok docker: the default runtime in the running Docker")
	reload(strings.Replace(nvidiaAsDefault, "nvidia-container-runtime", "/removed/nvidia-container-runtime", 1))
	d.diagnose("fault docker: no container starts")
	writeText(t, d.m.path("/run/daemon.json"), "{}")
	d.diagnose("fault docker: no container starts")
}

func TestTheDoctorAsksTheRunningContainerd(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *containerd) {
		config := c.Dir + "/containerd.toml"
		diagnose := func(wanted ...string) {
			t.Helper()
			awaitDiagnosis(t, func() *exec.Cmd {
				cmd := c.command(c.Tree.Program("prorata"), "doctor", "--json", "--config", os.DevNull, "--containerd-config", config)
				cmd.Env[0] = "PATH=" + c.bin + ":" + strings.TrimPrefix(cmd.Env[0], "PATH=")
				return cmd
			}, wanted...)
		}
		good := readText(t, config)
		withFirst := func(line string) string { return line + "\n" + good }

		writeText(t, config, withFirst(`disabled_plugins = ["io.containerd.grpc.v1.cri"]`))
		diagnose("fault containerd: disabled_plugins")
		c.launch()
		writeText(t, config, good)
		diagnose("fault containerd: the running containerd has no runtime handlers")
		c.restart()
		diagnose("ok containerd: a handler in the running containerd")
		writeText(t, config, strings.Replace(good, "runtimes.prorata]", "runtimes.gpu]", 1))
		diagnose("fault containerd: has not loaded the handler gpu")

		// This is the drop-in that `nvidia-ctk runtime configure` writes. containerd 2 merges it with the rest.
		writeText(t, config, withFirst(`imports = ["`+c.Dir+`/conf.d/*.toml"]`))
		writeText(t, c.Dir+"/conf.d/99-nvidia.toml", strings.NewReplacer("runtimes.prorata", "runtimes.nvidia", shimName, "io.containerd.runc.v2").
			Replace(readText(t, examples+"containerd-"+c.version+".toml")))
		want := map[string]string{"1.6": "fault containerd: move the handler to the last imported file", "2": "ok containerd"}[c.version]
		c.restart()
		diagnose(want)
		succeed(t, c.command("rm", containerdSocket))
		diagnose(want)
	})
}

func TestTheDoctorOnSELinuxAndPodmansHookDirectories(t *testing.T) {
	t.Parallel()
	needProgram(t, "podman")
	m := startMachine(t, "h100:1")
	diagnose := func(wanted ...string) {
		t.Helper()
		awaitDiagnosis(t, func() *exec.Cmd {
			return m.command(m.Tree.Program("prorata"), "doctor", "--json", "--config", os.DevNull)
		}, wanted...)
	}
	succeed(t, m.command("sh", "-c", "mount -t tmpfs tmpfs /etc/containers && mount -t tmpfs tmpfs /sys/fs"))
	writeText(t, m.path("/etc/containers/oci/hooks.d/prorata.json"), readText(t, examples+"hooks.d.json"))
	diagnose("fault hook: podman may not read")
	writeText(t, m.path("/etc/containers/containers.conf.d/hooks.conf"), "[engine]\nhooks_dir = ['/etc/containers/oci/hooks.d/']")
	diagnose("ok hook")
	for _, edit := range [][3]string{{`"1.0.0"`, `"1.0"`, "has the version"}, {"^prorata/", "^prorata$", "does not run it for"}} {
		writeText(t, m.path("/etc/containers/oci/hooks.d/prorata.json"), strings.Replace(readText(t, examples+"hooks.d.json"), edit[0], edit[1], 1))
		diagnose("fault hook: " + edit[2])
	}
	check(t, os.Remove(m.path("/etc/containers/oci/hooks.d/prorata.json")))

	writeText(t, m.path("/sys/fs/selinux/enforce"), "1") // only the file: no policy is loaded
	diagnose("warning selinux: label=disable")
}

func TestTheDoctorFindsTasksThatTheTokenCannotSee(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	setPolicy := c.secured()
	diagnose := func(wanted string) {
		t.Helper()
		awaitDiagnosis(t, func() *exec.Cmd { return c.doctor("--json") }, wanted)
	}
	diagnose("ok nomad-api: the jobs of every namespace")
	_, err := c.nomad.Namespaces().Register(&nomad.Namespace{Name: "team"}, nil)
	check(t, err)
	setPolicy(func(rules string) string { return rules + `namespace "team" { policy = "deny" }` })
	diagnose("ok nomad-api: only the jobs of namespace default")
	setPolicy(func(rules string) string { return strings.Replace(rules, `"*"`, `"default"`, 1) })
	diagnose("ok nomad-api: only the jobs of namespace default")

	job := testbed.Job("hidden", "raw_exec", []string{"/bin/sleep", "1000"}, testbed.Shares(10))
	job.Namespace = new("team")
	c.submit(job)
	diagnose("warning nomad-api: 1 grant(s) match no task that the token can see")
	contains(t, c.Log(), "in no allocation that Nomad's token can read")

	// A query that began under the old policy may have shown the first task. None shows this one.
	job.ID = new("second")
	c.submit(job)
	diagnose("warning nomad-api: 2 grant(s) match no task that the token can see")
}
