//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"
)

const exampleDaemonJSON = examples + "/containers/daemon.json"

// useDaemonJSON installs a file as daemon.json, and waits until Docker has loaded its default runtime.
func (h *host) useDaemonJSON(t *testing.T, path, defaultRuntime string) {
	t.Helper()
	h.sh(t, "install -D -m 644 "+path+" /etc/docker/daemon.json; systemctl start docker; systemctl reload docker")
	eventually(t, func() error {
		if got := strings.TrimSpace(h.sh(t, "docker info --format {{.DefaultRuntime}}")); got != defaultRuntime {
			return fmt.Errorf("the default runtime is %s, want %s", got, defaultRuntime)
		}
		return nil
	})
}

func setUpDocker(t *testing.T, h *host) {
	h.useDaemonJSON(t, exampleDaemonJSON, "prorata")
	contains(t, h.sh(t, "docker info --format '{{.CgroupDriver}} v{{.CgroupVersion}} {{.SecurityOptions}}'"),
		"systemd v2", "apparmor")
	h.sh(t, "docker load --input image.tar")
}

func runDockerContainer(t *testing.T, h *host) {
	h.sh(t, fmt.Sprintf("docker run --detach --name holder --restart always --pull never "+
		"--annotation prorata/shares=%d %s sh -c '%s'", dockerShares, image, holdHalf(imageProbe)))
	const exec = "docker exec holder"
	h.admit(t, &tenant{name: "docker", shares: dockerShares, probe: imageProbe, exec: exec, isolated: true})
}

// nvidiaDaemonJSON has the runtime as nvidia-ctk writes it, and no wrapper.
const nvidiaDaemonJSON = `{
	"default-runtime": %q,
	"runtimes": {"nvidia": {"path": "nvidia-container-runtime", "args": []}}
}`

// The image has NVIDIA_VISIBLE_DEVICES=all, and the job has nothing to counter that.
func runBesideNvidiaRuntime(t *testing.T, h *host) {
	defer h.useDaemonJSON(t, exampleDaemonJSON, "prorata")
	for _, c := range []struct{ name, defaultRuntime, jobRuntime string }{
		{"as-default", "nvidia", ""},
		{"named-by-job", "runc", "nvidia"},
	} {
		t.Run(c.name, func(t *testing.T) {
			h.write(t, "/root/nvidia.json", fmt.Sprintf(nvidiaDaemonJSON, c.defaultRuntime))
			h.useDaemonJSON(t, "/root/nvidia.json", c.defaultRuntime)
			job := dockerJob(c.name, transientShares)
			job.TaskGroups[0].Tasks[0].SetConfig("runtime", c.jobRuntime)
			defer func() {
				_, _, err := h.nomad.Jobs().Deregister(c.name, false, nil)
				check(t, err)
				h.awaitNoGrant(t, transientShares)
			}()
			n := h.runDockerTask(t, job, transientShares)
			n.grant = h.awaitHolder(t, n.shares)
			inspect := strings.Replace(n.exec, "exec", "inspect --format {{.HostConfig.Runtime}}", 1)
			equal(t, "the container's runtime", h.sh(t, inspect), "nvidia\n")
			h.checkTenant(t, n)
		})
	}
}
