package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// packages is the directory that `make dist` has filled.
type packages string

func (p packages) file(t testing.TB, suffix string) string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(string(p), "prorata*"+suffix))
	must.NoError(t, err)
	must.Equal(t, "the number of "+suffix+" files", len(files), 1)
	return files[0]
}

func TestThePackages(t *testing.T) {
	t.Parallel()
	need.Root(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("the old glibc is for x86-64")
	}
	sysroot := need.Tool(t, "glibc-2.17", "sysroot_linux-64=2.17") + "/x86_64-conda-linux-gnu/sysroot"
	dist := packages(must.TempDir(t))
	rig.MakeIn(t, rig.BuiltTree(t), []string{"-j2", "DIST=" + string(dist), "VERSION=v1.2.0-rc1-3-gabc1234"}, "dist")
	must.Succeed(t, exec.Command("sh", "-c", `cd "$0" && sha256sum --check SHA256SUMS`, string(dist)))

	for name, test := range map[string]func(*testing.T){
		"deb": dist.testDeb, "rpm": dist.testRPM, "tarball": dist.testTarball, "systemd": dist.testSystemd,
		"glibc 2.17": func(t *testing.T) { dist.testOldGlibc(t, sysroot) },
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}
}

func (p packages) testDeb(t *testing.T) {
	need.Program(t, "dpkg")
	c := nomadrig.NewCluster(t, "")
	b, deb := startBlank(c.Host), p.file(t, ".deb")
	b.do("dpkg -i %s", deb)
	b.undoesSetup("dpkg -i "+deb, "dpkg -r prorata")
	b.do(`v=$(dpkg-query -Wf '${Version}' prorata); dpkg --compare-versions $v gt 1.2.0~rc1-1; dpkg ` +
		`--compare-versions $v lt 1.2.0~rc2-1`)
	must.Equal(t, "what it needs", b.do(`dpkg-query -Wf '${Depends}' prorata`), "libc6 (>= 2.17)")
	must.Contain(t, b.do("cat /usr/share/doc/prorata/examples/containers/daemon.json"), `"/usr/bin/prorata-runtime"`)
	b.do("cd /usr/share; ls bash-completion/completions/prorata zsh/vendor-completions/_prorata " +
		"fish/vendor_completions.d/prorata.fish")

	b.lifeCycle("/usr", b.runMainJob(c, "/usr"), "dpkg -i "+deb, "dpkg -i "+deb, "dpkg -r prorata")
	must.Contain(t, b.do("cat /etc/prorata/config.yaml"), "nomad: {address")
	b.do("touch /etc/prorata/nomad-access.yaml /etc/prorata/nomad-token; dpkg -P prorata")
	b.do("test ! -e /etc/prorata/nomad-access.yaml; test ! -e /etc/prorata/nomad-token")
	must.Equal(t, "what a purge leaves", b.do("find /etc /var/lib -maxdepth 4 -name 'prorata*'"), "")
}

func (p packages) testRPM(t *testing.T) {
	need.Program(t, "rpm")
	b, file := startBlank(rig.NewHost(t, "")), p.file(t, ".rpm")
	// Its database is empty on a machine that dpkg has filled.
	const rpm = "rpm --dbpath /var/lib/rpm-of-the-test --nodeps "
	must.Contain(t, b.do("rpm --dbpath /run/rpm -qp --requires --conflicts %s", file), "glibc >= 2.17", "systemd < 235")
	b.do(rpm+"-i %s; "+rpm+"-V prorata; test -L /etc/systemd/system/multi-user.target.wants/prorata.service", file)
	b.do("echo 'ignoredXids: [94]' >>/etc/prorata/config.yaml; "+rpm+
		"--reinstall %s; grep -q ^ignoredXids /etc/prorata/config.yaml", file)
	b.undoesSetup(rpm+"--replacepkgs -U "+file, rpm+"-e prorata")
	b.lifeCycle("/usr", b.startHypervisor("/usr"), rpm+"-i "+file, rpm+"--reinstall "+file, rpm+"-e prorata")
	must.Equal(t, "the units left", b.do("find /etc/systemd -name 'prorata*'"), "")
}

func (p packages) testTarball(t *testing.T) {
	c := nomadrig.NewCluster(t, "")
	b := startBlank(c.Host)
	b.do("mkdir /opt/unpacked; tar -C /opt/unpacked -xzf %s", p.file(t, ".tar.gz"))
	const install = "umask 077; /opt/unpacked/prorata-*/install.sh"
	must.Contain(t, b.do(install), "Installed prorata version v1.2.0", "systemctl enable --now prorata")
	must.Equal(t, "what others cannot read",
		b.do("find /usr/local/*/prorata* /usr/local/share/doc/prorata ! -perm -o=r"), "")

	// A file that only the last version had goes, and an upgrade that fails changes nothing.
	b.do("cd /usr/local; touch lib/prorata/older; echo lib/prorata/older >>lib/prorata/installed-files; %s; test ! "+
		"-e lib/prorata/older", install)
	const listing = "cd /opt/small; find . -type f -printf '%%i %%s %%p\\n'"
	b.do("mkdir /opt/small; mount -t tmpfs -o size=$(($(du -sk /opt/unpacked | cut -f1) * 3 / 2))k tmpfs "+
		"/opt/small; %s /opt/small", install)
	must.Contain(t, b.do("cat /opt/small/lib/systemd/system/prorata.service"), "ExecStart=/opt/small/bin/prorata ")
	before := b.do(listing)
	must.Fail(t, b.sh("%s /opt/small", install), "No space left")
	must.Equal(t, "the files after a failed upgrade", b.do(listing), before)
	must.Fail(t, b.sh("/opt/unpacked/*/lib/prorata/uninstall"), "nothing was removed")

	b.lifeCycle("/usr/local", b.runMainJob(c, "/usr/local"), install, install, "/usr/local/lib/prorata/uninstall")
}

func (p packages) testSystemd(t *testing.T) {
	need.Program(t, "dpkg")
	b, deb := startSystemd(rig.NewHost(t, "")), p.file(t, ".deb")
	t.Cleanup(func() {
		if log, _ := os.ReadFile(b.Path("/run/services.log")); t.Failed() {
			t.Logf("the services' output:\n%s", log)
		}
	})
	// It starts on a host whose driver is yet to come.
	must.Contain(t, b.do("dpkg -i %s; systemctl is-enabled prorata; prorata status", deb), "driver not available")
	must.Equal(t, "what systemd-analyze finds",
		must.Run(t, b.sh("systemd-analyze verify --man=no /usr/lib/systemd/system/prorata.service")), must.Result{})

	// What stands in for Nomad here fails unless the hypervisor answers at its first try.
	must.WriteFile(t, b.Path("/etc/systemd/system/nomad.service"),
		"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/bin/prorata status\n")
	must.WriteFile(t, b.Path("/etc/systemd/system/both.target"),
		"[Unit]\nWants=nomad.service prorata.service\nAfter=nomad.service\n")
	b.do(`echo 'PRORATA_FLAGS="--sim h100:1"' >>/etc/prorata/hypervisor.env
		systemctl daemon-reload; systemctl stop prorata; systemctl start both.target; systemctl is-active nomad`)
	tenant := b.tenant("/usr")
	rig.AwaitDiagnosis(t, func() *exec.Cmd { return b.sh("prorata doctor --json") }, "ok hypervisor: starts at boot")

	pid := func() string { return b.do("systemctl show -p MainPID --value prorata") }
	first := pid()
	b.do("echo 'deviceSharing: [{metagpusPerGpu: 50}]' >>/etc/prorata/config.yaml; systemctl reload prorata")
	must.Contain(t, b.do("prorata status"), " of 50 ")
	must.Fail(t,
		b.sh("cp /etc/prorata/config.yaml /run; echo 'bad: 1' >>/etc/prorata/config.yaml; systemctl reload prorata"))
	b.do("mv /run/config.yaml /etc/prorata")
	must.Equal(t, "the pid after reloads", pid(), first)

	b.upgrade("/usr", "dpkg -i "+deb)
	if pid() == first {
		t.Fatal("the upgrade has not restarted the hypervisor")
	}
	isLimited(tenant)
	b.do("systemctl kill -s KILL prorata")
	b.Await("prorata", "status")
	must.Fail(t, b.sh("dpkg -r prorata"), "1 grant(s) are active")
	b.do("prorata status; systemctl disable --now prorata")
	isLimited(tenant)
	rig.AwaitDiagnosis(t, func() *exec.Cmd { return b.sh("prorata doctor --json") },
		"fault hypervisor: systemctl start", "warning hypervisor: systemctl enable", "fault driver: no GPU or NPU")

	tenant.Finish()
	b.do("systemctl start prorata; dpkg -P prorata")
	must.Equal(t, "the hypervisor's pid", pid(), "0\n")

	b.do("tar -C /opt -xzf %s; /opt/prorata-*/install.sh /opt/gpu; systemctl enable --now "+
		"/opt/gpu/lib/systemd/system/prorata.service", p.file(t, ".tar.gz"))
	b.do("/opt/gpu/bin/prorata status; /opt/gpu/lib/prorata/uninstall")
	must.Equal(t, "the hypervisor's pid", pid(), "0\n")
	must.Equal(t, "the units left", b.do("find /etc/systemd -name 'prorata*'"), "")
}

// The machine here is nothing but that glibc and the tarball.
func (p packages) testOldGlibc(t *testing.T, sysroot string) {
	b := startBlank(rig.NewHost(t, ""))
	b.do(`mkdir /opt/root; cd /opt/root; mkdir lib64 proc dev tmp; tar --strip-components 1 -xzf %s
		mount --bind %q lib64; mount -t proc proc proc; mount --rbind /dev dev`, p.file(t, ".tar.gz"), sysroot+"/lib64")
	const old = "chroot /opt/root /bin/prorata "
	b.Background(b.sh(old + "hypervisor --sim h100:1"))
	b.Await("sh", "-c", old+"status")
	rig.AwaitDiagnosis(t, func() *exec.Cmd { return b.sh(old + "doctor --json") }, "ok programs",
		"ok driver", "ok stub")
	must.Contain(t, b.do(old+"run --shares 25 -- nvidia-smi"), fmt.Sprint(enginerig.Quarter/rig.MiB))
}

func TestACloneInstallsAndRunsTheMainJob(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "")
	git, origin, clone := need.Program(t, "git"), filepath.Join(c.Dir, "origin.git"), filepath.Join(c.Dir, "clone")
	// The repository is made of the working tree, so that what is not yet committed is tested too.
	for _, args := range []string{"init", "add --all", "commit -m test", "tag v0.9.0"} {
		cmd := exec.Command(git,
			append([]string{"--git-dir", origin, "--work-tree", "../..", "-c", "user.name=test", "-c", "user.email="},
				strings.Fields(args)...)...)
		cmd.Env = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}
		must.Succeed(t, cmd)
	}
	must.Succeed(t, exec.Command(git, "clone", "file://"+origin, clone))
	build := exec.Command(need.Program(t, "make"), "-C", clone, "CFLAGS=-O0")
	build.Env = append(os.Environ(), "MAKEFLAGS=")
	must.Succeed(t, build)

	b := startBlank(c.Host)
	must.Contain(t, b.do("make -C %s GO=not-on-path install", clone), "Installed prorata version v0.9.0 in /usr/local")
	must.NoError(t, os.Rename(clone, clone+".away"))
	b.runMainJob(c, "/usr/local")
	b.do("make -C %s.away uninstall; test ! -e /usr/local/bin/prorata", clone)
}
