//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"
)

const exampleDaemonJSON = examples + "/containers/daemon.json"

// reloadDocker has Docker read daemon.json again, and waits until it has this default runtime.
func (h *host) reloadDocker(t *testing.T, defaultRuntime string) {
	t.Helper()
	h.sh(t, "systemctl start docker; systemctl reload docker")
	eventually(t, func() error {
		if got := strings.TrimSpace(h.sh(t, "docker info --format {{.DefaultRuntime}}")); got != defaultRuntime {
			return fmt.Errorf("the default runtime is %s, want %s", got, defaultRuntime)
		}
		return nil
	})
}

func (h *host) useExampleDaemonJSON(t *testing.T) {
	t.Helper()
	h.sh(t, "install -D -m 644 "+exampleDaemonJSON+" /etc/docker/daemon.json")
	h.reloadDocker(t, "prorata")
}

func setUpDocker(t *testing.T, h *host) {
	h.useExampleDaemonJSON(t)
	contains(t, h.sh(t, "docker info --format '{{.CgroupDriver}} v{{.CgroupVersion}} {{.SecurityOptions}}'"),
		"systemd v2", "apparmor")
	h.sh(t, "docker load --input image.tar")
}

func runDockerContainer(t *testing.T, h *host) {
	h.sh(t, fmt.Sprintf("docker run --detach --name holder --restart always --pull never "+
		"--annotation prorata/shares=%d %s sh -c '%s'", dockerShares, image, holdHalf(imageProbe)))
	h.admit(t, &tenant{name: "docker", shares: dockerShares, probe: imageProbe, exec: "docker exec holder", isolated: true})
}

// This is the daemon.json that nvidia-ctk writes, with or without --set-as-default.
func (h *host) useNvidiaRuntime(t *testing.T, defaultRuntime string) {
	t.Helper()
	h.write(t, "/etc/docker/daemon.json", fmt.Sprintf(`{
		"default-runtime": %q,
		"runtimes": {
			"nvidia": {"path": "nvidia-container-runtime", "args": []},
			"prorata": {"path": "/usr/bin/prorata-runtime"}
		}
	}`, defaultRuntime))
	h.reloadDocker(t, defaultRuntime)
}

// The image has NVIDIA_VISIBLE_DEVICES=all, and the job is like any other.
func runBesideNvidiaRuntime(t *testing.T, h *host) {
	defer h.useExampleDaemonJSON(t)
	for _, c := range []struct{ name, defaultRuntime, jobRuntime string }{
		{"as-default", "nvidia", ""},
		{"named-by-job", "prorata", "nvidia"},
	} {
		t.Run(c.name, func(t *testing.T) {
			h.useNvidiaRuntime(t, c.defaultRuntime)
			job := dockerJob(c.name, transientShares)
			job.TaskGroups[0].Tasks[0].SetConfig("runtime", c.jobRuntime)
			defer func() {
				_, _, err := h.nomad.Jobs().Deregister(c.name, false, nil)
				check(t, err)
				h.awaitNoGrant(t, transientShares)
			}()
			n := h.runDockerTask(t, job, transientShares)
			// NVIDIA's runtime adds the node of every GPU that the image asks for.
			n.isolated = false
			n.grant = h.awaitHolder(t, n.shares)
			h.checkTenant(t, n)
		})
	}
}
