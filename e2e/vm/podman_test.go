//go:build vm

package vm

import (
	"fmt"
	"testing"
)

const wrapperFlags = "--runtime /usr/bin/prorata-runtime --runtime-flag prorata-next=crun"

func setUpPodman(t *testing.T, h *host) {
	equal(t, "podman's runtime and cgroup manager",
		h.sh(t, "podman info --format '{{.Host.OCIRuntime.Name}} {{.Host.CgroupManager}}'"), "crun systemd\n")
	// At boot this unit starts the containers that have --restart always, with none of their global flags.
	h.sh(t, "podman load --input image.tar; systemctl enable podman-restart")
}

// runPodman starts a container. Every later command on it is plain podman, with no flag.
func (h *host) runPodman(t *testing.T, name string, shares int64, globalFlags, runFlags string) *tenant {
	t.Helper()
	h.sh(t, fmt.Sprintf("podman %s run --detach --name %s --pull never --network none "+
		"--annotation prorata/shares=%d %s %s sh -c '%s'",
		globalFlags, name, shares, runFlags, image, holdHalf(imageProbe)))
	return &tenant{name: name, shares: shares, probe: imageProbe, exec: "podman exec " + name, isolated: true}
}

func runPodmanWithWrapper(t *testing.T, h *host) {
	n := h.runPodman(t, "podman-wrapper", podmanWrapperShares, wrapperFlags, "--restart always")
	contains(t, h.sh(t, "crun state $(podman inspect --format {{.Id}} podman-wrapper)"), `"status": "running"`)
	h.admit(t, n)
}

// checkAndRemove checks a container, and that plain podman can end it.
func (h *host) checkAndRemove(t *testing.T, n *tenant) {
	t.Helper()
	n.grant = h.awaitHolder(t, n.shares)
	h.checkTenant(t, n)
	h.sh(t, fmt.Sprintf("podman rm --force %s; test ! -e /proc/%d/exe", n.name, n.grant.Process.PID))
	h.awaitNoGrant(t, n.shares)
}

func removePodmanContainer(t *testing.T, h *host) {
	h.checkAndRemove(t, h.runPodman(t, "removed", transientShares, wrapperFlags, ""))
}

// Many hosts that have podman have crun alone.
func runPodmanWithoutRunc(t *testing.T, h *host) {
	h.sh(t, "mv /usr/sbin/runc /usr/sbin/runc.away; ! command -v runc")
	defer h.sh(t, "mv /usr/sbin/runc.away /usr/sbin/runc")
	h.checkAndRemove(t, h.runPodman(t, "without-runc", transientShares, "--runtime /usr/bin/prorata-runtime", ""))
}

// CDI supplies the second GPU's nodes, and the hook's grant follows them.
func runPodmanWithHook(t *testing.T, h *host) {
	h.sh(t, "install -D -m 644 "+examples+"/containers/hooks.d.json /etc/containers/oci/hooks.d/prorata.json")
	h.write(t, "/etc/containers/containers.conf.d/hooks.conf", "[engine]\nhooks_dir = ['/etc/containers/oci/hooks.d']")
	n := h.runPodman(t, "podman-hook", podmanHookShares, "", "--restart always --device nvidia.com/gpu="+h.gpus[1])
	h.admit(t, n)
	equal(t, "the granted GPU", n.grant.Devices[0].UUID, h.gpus[1])
}
