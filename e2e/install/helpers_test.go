package install

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// blank is a machine that has no prorata, and cannot see the build. What is installed on it stays in its mount
// namespace, and it sees no process but its own.
type blank struct{ *enginerig.Machine }

const blankSetup = `set -e
mount -t proc proc /proc
for dir in usr etc var; do
	mkdir -p "$1/$dir/upper" "$1/$dir/work"
	mount -t overlay -o "lowerdir=/$dir,upperdir=$1/$dir/upper,workdir=$1/$dir/work" overlay /$dir
done
for dir in /run /opt /etc/docker /etc/containerd /etc/containers /etc/systemd/system "$2"; do
	[ ! -d "$dir" ] || mount -t tmpfs -o mode=755 tmpfs "$dir"
done
rm -rf /etc/prorata /var/lib/prorata
`

// systemdSetup leaves systemd none of this machine's units, devices or settings to act on.
const systemdSetup = `
rm -f /usr/sbin/policy-rc.d
mount --bind -o ro /proc/sys /proc/sys
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /dev
for node in null:3 zero:5 random:8 urandom:9; do mknod -m 666 /dev/${node%:*} c 1 ${node#*:}; done
for dir in /usr/lib/systemd/system /usr/lib/systemd/system-generators \
	/etc/systemd/system-generators /usr/local/lib/systemd; do
	[ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir
done
for target in sysinit basic shutdown multi-user; do echo '[Unit]' >/usr/lib/systemd/system/$target.target; done
mkdir /usr/lib/systemd/system/service.d
printf '[Service]\nStandardOutput=append:/run/services.log\n' >/usr/lib/systemd/system/service.d/log.conf
echo ready
container=prorata-test exec /usr/lib/systemd/systemd --unit=multi-user.target --log-target=null`

func startBlank(h rig.Host) blank {
	h.T.Helper()
	return bootBlank(h, "echo ready; sleep infinity & wait", &syscall.SysProcAttr{})
}

// startSystemd starts a blank machine whose first process is systemd, in a control group of its own.
func startSystemd(h rig.Host) blank {
	t := h.T
	t.Helper()
	need.Program(t, "/usr/lib/systemd/systemd")
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	must.NoError(t, err)
	if len(mounts) == 0 {
		need.Skip(t, "cgroup2")
	}
	path, err := os.MkdirTemp(mounts[0].Mountpoint, "prorata-")
	must.NoError(t, err)
	group, err := os.Open(path)
	must.NoError(t, err)
	t.Cleanup(func() { _ = group.Close(); enginerig.RemoveCgroups(path) })
	b := bootBlank(h, systemdSetup, &syscall.SysProcAttr{
		UseCgroupFD: true, CgroupFD: int(group.Fd()),
		Unshareflags: syscall.CLONE_NEWCGROUP | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	})
	b.Await("systemctl", "is-active", "multi-user.target")
	return b
}

func bootBlank(h rig.Host, script string, attributes *syscall.SysProcAttr) blank {
	t := h.T
	t.Helper()
	need.Root(t)
	need.Program(t, "nsenter")
	cmd := exec.Command("sh", "-c", blankSetup+script, "sh", filepath.Join(h.Dir, "layers"), string(h.Tree))
	attributes.Cloneflags, attributes.Pdeathsig = syscall.CLONE_NEWPID, syscall.SIGKILL
	attributes.Unshareflags |= syscall.CLONE_NEWNS
	cmd.Dir, cmd.SysProcAttr, cmd.Stderr = "/", attributes, os.Stderr
	output, err := cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	line, _ := bufio.NewReader(output).ReadString('\n')
	must.Equal(t, "the machine", line, "ready\n")
	return blank{&enginerig.Machine{Host: h, InitPID: cmd.Process.Pid}}
}

func (b blank) sh(format string, args ...any) *exec.Cmd {
	return b.Command("sh", "-ec", fmt.Sprintf(format, args...))
}

func (b blank) do(format string, args ...any) string {
	b.T.Helper()
	return must.Succeed(b.T, b.sh(format, args...))
}

// startHypervisor returns a function that stops it.
func (b blank) startHypervisor(prefix string) (stop func()) {
	b.T.Helper()
	b.Background(b.sh("echo $$ >/run/hypervisor.pid; exec %s/bin/prorata hypervisor --sim h100:1", prefix))
	b.Await(prefix+"/bin/prorata", "status")
	return func() {
		b.do("kill $(cat /run/hypervisor.pid)")
		b.Await("sh", "-c", "! kill -0 $(cat /run/hypervisor.pid)")
	}
}

// runMainJob follows docs/tasks/install.md from an installation to the job's output. It returns what stops the
// hypervisor.
func (b blank) runMainJob(c *nomadrig.Cluster, prefix string) (stop func()) {
	t := b.T
	t.Helper()
	address, err := c.Agent.Address()
	must.NoError(t, err)
	b.do("mkdir -p /etc/prorata /opt/plugins; echo 'nomad: {address: %s}' >>/etc/prorata/config.yaml", address)
	stop = b.startHypervisor(prefix)

	b.do("ln -s %s/bin/nomad-device-prorata /opt/plugins/", prefix)
	examples := b.Path(prefix + "/share/doc/prorata/examples/nomad/")
	inside := filepath.Join(b.Dir, "nomad-inside")
	must.WriteFile(t, inside, fmt.Sprintf("#!/bin/sh\nunset PRORATA_SOCKET\n[ $1 = agent ] || exec %[2]q \"$@\"\n"+
		"exec nsenter -t %[1]d -m -p %[2]q \"$@\" -plugin-dir /opt/plugins\n", b.InitPID, c.Agent.Nomad))
	c.Agent.Nomad, c.Agent.Plugin = inside, must.ReadFile(t, examples+"plugin.hcl")
	c.StartNomad().AwaitShares(100, "")
	must.Succeed(t, c.Agent.Command("job", "run", "-detach", examples+"quarter.nomad.hcl"))
	c.AwaitStatus("quarter", nomad.AllocClientStatusComplete)
	must.Contain(t, must.Succeed(t, c.Agent.Command("alloc", "logs", "-job", "quarter")),
		fmt.Sprintf(", %d, ", enginerig.Quarter/rig.MiB))

	b.Await(prefix+"/bin/prorata", "can-remove")
	rig.AwaitDiagnosis(t, func() *exec.Cmd { return b.Command(prefix+"/bin/prorata", "doctor", "--json") },
		"ok programs", "ok config", "ok driver", "ok stub", "ok nomad-api", "ok nomad-plugin")
	return stop
}

// tenant is a shell under a grant of 4 GiB, which starts a CUDA program for each step.
func (b blank) tenant(prefix string) *rig.Probe {
	b.T.Helper()
	p := rig.StartProbe(b.T, b.Command(prefix+"/bin/prorata", "run", "--memory", "4GiB", "--",
		"sh", "-c", "while read -r step; do "+prefix+"/lib/prorata/cuda-probe $step; done"))
	isLimited(p)
	return p
}

func isLimited(p *rig.Probe) {
	p.T.Helper()
	must.Equal(p.T, "the tenant's memory", p.Do("info").Number("total"), 4*rig.GiB)
	p.OutOfMemory("take=4GiB")
}

// upgrade runs a command that must replace the stub in one step, with no moment at which it is missing
// or half written.
func (b blank) upgrade(prefix, command string) {
	t := b.T
	t.Helper()
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must.NoError(t, err)
	defer func() { must.NoError(t, unix.Close(watch)) }()
	_, err = unix.InotifyAddWatch(watch, b.Path(prefix+"/lib/prorata"),
		unix.IN_CREATE|unix.IN_DELETE|unix.IN_MODIFY|unix.IN_MOVE)
	must.NoError(t, err)
	b.do("%s", command)

	events := make([]byte, rig.MiB)
	size, err := unix.Read(watch, events)
	must.NoError(t, err)
	var masks []uint32
	events = events[:size]
	for len(events) > 0 {
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
		if strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00") == "libcuda.so" {
			masks = append(masks, binary.NativeEndian.Uint32(events[4:]))
		}
		events = events[end:]
	}
	must.Equal(t, "what befell the stub", fmt.Sprint(masks), fmt.Sprint([]uint32{unix.IN_MOVED_TO}))
}

// lifeCycle takes an installation, whose hypervisor runs, through an upgrade and its removal.
func (b blank) lifeCycle(prefix string, stopHypervisor func(), install, upgrade, remove string) {
	t := b.T
	t.Helper()
	tenant := b.tenant(prefix)
	grant := regexp.MustCompile(`[0-9a-f]{12}`).FindString(b.do("%s/bin/prorata status", prefix)) + "  pid "
	b.upgrade(prefix, upgrade)
	isLimited(tenant)

	must.Fail(t, b.sh("%s", remove), grant, "1 grant(s) are active", "PRORATA_FORCE_REMOVE=1")
	stopHypervisor()
	must.Fail(t, b.sh("%s", remove), grant, "1 grant(s) are active")
	b.upgrade(prefix, upgrade)
	isLimited(tenant)

	const gone = "cd %s; find bin lib/prorata lib/systemd share/doc/prorata share/*sh* " +
		"-name '*prorata*' 2>/dev/null || true"
	b.do("PRORATA_FORCE_REMOVE=1 %s", remove)
	must.Equal(t, "what a forced removal leaves", b.do(gone, prefix), "")
	tenant.Finish()

	b.do("%s; %s", install, remove)
	must.Equal(t, "what a removal leaves", b.do(gone, prefix), "")
	b.do("test -f /var/lib/prorata/ledger.json")
}
