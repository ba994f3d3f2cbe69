package enginerig

import (
	"os/exec"
	"strings"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
)

// trixieSetup makes a copy-on-write view of a Debian root the root of a machine. The machine keeps its /run and
// /usr/local/bin, and the test's directory, which has the hypervisor's files.
const trixieSetup = `set -e
debian=$1 dir=$2 root=$2/trixie/root
mount --make-rprivate /
mkdir "$dir/trixie"
mount -t tmpfs tmpfs "$dir/trixie"
mkdir "$root" "$dir/trixie/upper" "$dir/trixie/work"
mount -t overlay -o "lowerdir=$debian,upperdir=$dir/trixie/upper,workdir=$dir/trixie/work" overlay "$root"
for path in /proc /sys /dev /run /usr/local/bin; do mount --rbind $path "$root$path"; done
# The engines' storage cannot be on an overlay, and podman keeps its locks in /dev/shm.
for path in /var/lib /dev/shm; do mount -t tmpfs -o mode=755 tmpfs "$root$path"; done
mkdir -p "$root$dir" "$root/old"
mount --bind "$dir" "$root$dir"
cd "$root"
pivot_root . old
umount --lazy /old
mount --make-rshared /`

// ToTrixie gives a machine Debian 13's engines in place of the host's. None may have been started yet.
func (m *Machine) ToTrixie() *Machine {
	m.T.Helper()
	packages := []string{"docker.io", "docker-cli", "containerd", "runc", "podman", "mount"}
	result := must.Run(m.T, exec.Command("../../scripts/debian-root",
		append([]string{"trixie-engines"}, packages...)...))
	if result.Stdout == "" {
		need.Skip(m.T, "a Debian root\n"+result.Stderr)
	}
	must.Succeed(m.T, m.Command("sh", "-c", trixieSetup, "sh", strings.TrimSpace(result.Stdout), m.Dir))
	must.Contain(m.T, must.ReadFile(m.T, m.Path("/usr/lib/os-release")), "VERSION_CODENAME=trixie")
	return m
}
