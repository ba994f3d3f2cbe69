package containers

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestTheDoctorAsksTheRunningDocker(t *testing.T) {
	t.Parallel()
	d := newDockerWith(t, "h100:1", func(*enginerig.Machine) string { return "{}" })
	d.MustStart()
	d.diagnose("skipped docker: the running Docker has no prorata runtime")
	must.WriteFile(t, d.m.Path("/run/daemon.json"), must.ReadFile(t, enginerig.Examples+"daemon.json"))
	d.diagnose("fault docker: has not loaded the runtime prorata")

	reload := func(settings string) {
		must.WriteFile(t, d.m.Path("/run/daemon.json"), settings)
		must.Succeed(t, d.m.Command("sh", "-c", "kill -HUP $(cat /run/docker.pid)"))
	}
	reload(must.ReadFile(t, enginerig.Examples+"daemon.json"))
	d.diagnose("ok docker: the default runtime in the running Docker")
	reload(strings.Replace(nvidiaAsDefault, "nvidia-container-runtime", "/removed/nvidia-container-runtime", 1))
	d.diagnose("fault docker: no container starts")
	must.WriteFile(t, d.m.Path("/run/daemon.json"), "{}")
	d.diagnose("fault docker: no container starts")
}

func TestTheDoctorAsksTheRunningContainerd(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *enginerig.Containerd) {
		c.UseShippedDaemons()
		config := c.Dir + "/containerd.toml"
		diagnose := func(wanted ...string) {
			t.Helper()
			rig.AwaitDiagnosis(t, func() *exec.Cmd {
				cmd := c.Command(c.Tree.Program("prorata"), "doctor", "--json", "--config", os.DevNull,
					"--containerd-config", config)
				cmd.Env[0] = "PATH=" + c.Bin + ":" + strings.TrimPrefix(cmd.Env[0], "PATH=")
				return cmd
			}, wanted...)
		}
		good := must.ReadFile(t, config)
		withFirst := func(line string) string { return line + "\n" + good }

		must.WriteFile(t, config, withFirst(`disabled_plugins = ["io.containerd.grpc.v1.cri"]`))
		diagnose("fault containerd: disabled_plugins")
		c.Launch()
		must.WriteFile(t, config, good)
		diagnose("fault containerd: the running containerd has no runtime handlers")
		c.Restart()
		diagnose("ok containerd: a runtime handler in the running containerd")
		must.WriteFile(t, config, strings.Replace(good, "runtimes.prorata]", "runtimes.gpu]", 1))
		diagnose("fault containerd: has not loaded the handler gpu")

		// This is the drop-in that `nvidia-ctk runtime configure` writes. containerd 2 merges it with the rest.
		must.WriteFile(t, config, withFirst(`imports = ["`+c.Dir+`/conf.d/*.toml"]`))
		must.WriteFile(t, c.Dir+"/conf.d/99-nvidia.toml",
			strings.NewReplacer("runtimes.prorata", "runtimes.nvidia", enginerig.ShimName, "io.containerd.runc.v2").
				Replace(must.ReadFile(t, enginerig.Examples+"containerd-"+c.Version+".toml")))
		want := map[string]string{
			"1.6": "fault containerd: move the handler to the last imported file", "2": "ok containerd",
		}[c.Version]
		c.Restart()
		diagnose(want)
		must.Succeed(t, c.Command("rm", enginerig.ContainerdSocket))
		diagnose(want)
	})
}

func TestTheDoctorOnSELinuxAndPodmansHookDirectories(t *testing.T) {
	t.Parallel()
	need.Program(t, "podman")
	m := enginerig.StartMachine(t, "h100:1")
	diagnose := func(wanted ...string) {
		t.Helper()
		rig.AwaitDiagnosis(t, func() *exec.Cmd {
			return m.Command(m.Tree.Program("prorata"), "doctor", "--json", "--config", os.DevNull)
		}, wanted...)
	}
	must.Succeed(t, m.Command("sh", "-c", "mount -t tmpfs tmpfs /etc/containers && mount -t tmpfs tmpfs /sys/fs"))
	must.WriteFile(t, m.Path("/etc/containers/oci/hooks.d/prorata.json"),
		must.ReadFile(t, enginerig.Examples+"hooks.d.json"))
	diagnose("fault hook: podman may not read")
	must.WriteFile(t, m.Path("/etc/containers/containers.conf.d/hooks.conf"),
		"[engine]\nhooks_dir = ['/etc/containers/oci/hooks.d/']")
	diagnose("ok hook")
	for _, edit := range [][3]string{
		{`"1.0.0"`, `"1.0"`, "unsupported version"}, {"^prorata/", "^prorata$", "does not run prorata-hook"},
	} {
		must.WriteFile(t, m.Path("/etc/containers/oci/hooks.d/prorata.json"),
			strings.Replace(must.ReadFile(t, enginerig.Examples+"hooks.d.json"), edit[0], edit[1], 1))
		diagnose("fault hook: " + edit[2])
	}
	must.NoError(t, os.Remove(m.Path("/etc/containers/oci/hooks.d/prorata.json")))

	must.WriteFile(t, m.Path("/sys/fs/selinux/enforce"), "1") // only the file: no policy is loaded
	diagnose("warning selinux: label=disable")
}
