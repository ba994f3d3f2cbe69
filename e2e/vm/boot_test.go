//go:build vm

package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Installing the kernel calls for an initramfs tool, and this one takes no time.
const debianPackages = `mount systemd systemd-sysv dbus udev kmod linux-image-cloud-amd64 tiny-initramfs
	docker.io docker-cli containerd runc crun podman apparmor iproute2 iptables procps busybox-static`

// tool returns the directory under .tools that one of the scripts fills on first use.
func tool(t *testing.T, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("../../scripts/"+script, args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
	dir := output(t, cmd)
	if dir == "" {
		t.Fatalf("scripts/%s could not install %v", script, args)
	}
	return dir
}

func onlyFile(t *testing.T, pattern string) string {
	t.Helper()
	files, err := filepath.Glob(pattern)
	check(t, err)
	equal(t, "the number of files that match "+pattern, len(files), 1)
	return files[0]
}

func makeDisk(t *testing.T, m *machine) {
	debian := tool(t, "debian-root", append([]string{"trixie-vm"}, strings.Fields(debianPackages)...)...)
	m.kernel = onlyFile(t, debian+"/boot/vmlinuz-*")
	const nvidia = "github.com/NVIDIA/nvidia-container-toolkit/cmd/"
	toolkit := tool(t, "go-tool", "nvidia-toolkit",
		nvidia+"nvidia-container-runtime@v1.20.2", nvidia+"nvidia-cdi-hook@v1.20.2")

	agent := filepath.Join(t.TempDir(), "agent")
	build := exec.Command("go", "build", "-o", agent, "./agent")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output(t, build)

	output(t, exec.Command("unshare", "--mount", "testdata/make-disk",
		m.disk(), debian, onlyFile(t, os.Getenv("PRORATA_TEST_DIST")+"/prorata_*.deb"), agent,
		tool(t, "tool", "nomad", "nomad=1.11.3")+"/bin/nomad",
		tool(t, "tool", "kubelet", "kubernetes-node=1.34.3")+"/bin/kubelet",
		toolkit+"/bin/nvidia-container-runtime", toolkit+"/bin/nvidia-cdi-hook"))
}

func boot(t *testing.T, h *host) {
	if _, err := exec.LookPath("qemu-system-x86_64"); err != nil {
		t.Fatal("there is no qemu-system-x86_64: install qemu-system-x86")
	}
	makeDisk(t, &h.machine)
	t.Logf("booting; KVM: %t", kvmWorks())
	check(t, h.boot())
	equal(t, "the first process", h.sh(t, "cat /proc/1/comm"), "systemd\n")
	equal(t, "the cgroup file system", h.sh(t, "stat -fc %T /sys/fs/cgroup"), "cgroup2fs\n")
	equal(t, "the network devices", h.sh(t, "find /sys/class/net/ -type l ! -lname '*/virtual/*'"), "")
	t.Log("the versions:\n" + h.sh(t, "uname -r; dpkg-query -W systemd docker.io containerd runc crun podman"))
}
