package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// eachIntegration runs a test of an image under the hook alone, and under the wrapper.
func eachIntegration(
	t *testing.T, test func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle),
) {
	t.Parallel()
	for name, enter := range enginerig.Integrations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, enginerig.StartMachine(t, "h100:1"), enter)
		})
	}
}

func asRoot(b *enginerig.Bundle) *enginerig.Bundle {
	b.Process.User = specs.User{}
	return b
}

// driverFile returns a library of the simulated driver, and its path in a container.
func driverFile(m *enginerig.Machine, pattern string) (hostPath, path string) {
	m.T.Helper()
	for _, dir := range []string{"/usr/lib/*-linux-gnu/", "/usr/lib64/"} {
		if found, _ := filepath.Glob(string(m.Simulator()) + dir + pattern); len(found) == 1 {
			return found[0], strings.TrimPrefix(found[0], string(m.Simulator()))
		}
	}
	m.T.Fatal("the simulated driver has no " + pattern)
	return "", ""
}

// isLimited runs a container whose command includes `cuda-probe info`, and returns its output.
func isLimited(t *testing.T, b *enginerig.Bundle) string {
	t.Helper()
	output := must.Succeed(t, b.Run())
	steps := testbed.ParseSteps(output)
	if len(steps) == 0 || steps[0].Number("total") != enginerig.Quarter {
		t.Fatalf("the container does not see its share:\n%s", output)
	}
	return output
}

// withCache gives an image ldconfig, and a cache that it has made of these directories.
func withCache(i enginerig.Image, dirs ...string) enginerig.Image {
	i.Machine.T.Helper()
	i.Copy("/sbin/ldconfig", "/bin/ldconfig")
	i.Write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
	i.Write("/etc/ld.so.conf.d/image.conf", strings.Join(dirs, "\n")+"\n")
	must.Succeed(i.Machine.T, exec.Command("/sbin/ldconfig", "-r", i.Dir))
	return i
}

func TestDriverIsFoundAsUnderTheToolkit(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		_, driver := driverFile(m, "libcuda.so.1")
		i := m.NewImage()
		i.Compile("gcc", "where.c", "/bin/where", "-ldl")
		i.Compile("gcc", "greet.c", "/opt/libgreet.so.1", "-shared", "-fPIC")
		withCache(i, "/opt")
		own := must.ReadFile(t, i.Path("/etc/ld.so.cache"))
		const probeScript = "ldconfig -p; env -i /bin/where libcuda.so libnvidia-ml.so.1 libgreet.so.1; env -i " +
			"/bin/cuda-probe route=dlsym info | grep total; nvidia-smi"
		want := []string{
			"=> " + driver + "\n", "=> /opt/libgreet.so.1\n", "\n/opt/libgreet.so.1\n",
			fmt.Sprint(enginerig.Quarter / rig.MiB),
		}

		b := enter(i.Shell(probeScript))
		b.Root.Readonly = true
		must.Contain(t, isLimited(t, b), want...)
		must.Equal(t, "a read-only image's cache", must.ReadFile(t, i.Path("/etc/ld.so.cache")), own)

		must.Contain(t, isLimited(t, enter(i.Shell(probeScript))), want...)
		// A package manager runs ldconfig, which cannot replace a cache that is mounted.
		must.Contain(t, isLimited(t, asRoot(enter(i.Shell("set -e; ldconfig; "+probeScript)))), want...)
	})
}

// The image is this host's own system, compiler and all, under an overlay.
func TestProgramLinksWithTheDriverInAContainer(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		must.Succeed(t, m.Command("sh", "-c", "mkdir /run/upper /run/work /run/system && mount -t overlay -o "+
			"lowerdir=/,upperdir=/run/upper,workdir=/run/work overlay /run/system"))
		const program = `int cuInit(int), cuDeviceTotalMem_v2(long *, int), printf(const char *, ...);
			int main(void) {
				long n = 0;
				cuInit(0);
				cuDeviceTotalMem_v2(&n, 0);
				printf("info total=%ld result=0\n", n);
			}`
		isLimited(t, enter(enginerig.Image{Machine: m, Dir: "/run/system"}.Bundle("sh", "-c",
			`printf %s "$0" | gcc -x c -o /tmp/a - -lcuda && env -i /tmp/a`, program)))
	})
}

func TestImageKeepsItsOwnLibraries(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		hostDriver, driver := driverFile(m, "libcuda.so.1")
		bringing := func(dir, version string) enginerig.Image {
			i := m.NewImage()
			i.Compile("gcc", "where.c", "/bin/where", "-ldl")
			i.Copy(hostDriver, dir+"/libcuda.so."+version)
			must.NoError(t, os.Symlink("libcuda.so."+version, i.Path(dir+"/libcuda.so.1")))
			return i
		}
		const compat, probeScript = "/usr/local/cuda/compat", "where libcuda.so.1; cuda-probe info"
		must.Contain(t, isLimited(t, enter(bringing(compat, "999.1.2").Shell(probeScript))), compat+"/libcuda.so.1\n")
		must.Contain(t, isLimited(t, enter(withCache(bringing(compat, "470.1.2"), compat).Shell(probeScript))),
			driver+"\n")
		must.Contain(t, isLimited(t, enter(withCache(bringing("/opt", "999.1.2"), "/opt").Shell(probeScript))),
			"/opt/libcuda.so.1\n")
		b := enter(bringing("/opt", "470.1.2").Shell(probeScript))
		b.Process.Env = append(b.Process.Env, "LD_LIBRARY_PATH=/opt")
		must.Contain(t, isLimited(t, b), "/opt/libcuda.so.1\n")

		i := m.NewImage()
		i.Compile("gcc", "greet.c", "/opt/libgreet.so", "-shared", "-fPIC")
		i.Write("/etc/ld.so.preload", "/opt/libgreet.so")
		must.Contain(t, isLimited(t, enter(i.Shell("env -i /bin/cuda-probe info"))), "the image's library is loaded")
		must.Equal(t, "the image's list", must.ReadFile(t, i.Path("/etc/ld.so.preload")), "/opt/libgreet.so")
	})
}

func TestImageThatWasCommittedWithADriverStillWorks(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		_, library := driverFile(m, "libcuda.so.*.*")
		dir, i := filepath.Dir(library), m.NewImage()
		for _, empty := range []string{
			library, dir + "/libcuda.so.535.1.2", dir + "/libnvidia-ml.so.1", "/usr/bin/nvidia-smi",
			"/etc/ld.so.preload", "/etc/ld.so.cache",
		} {
			i.Write(empty, "")
		}
		must.NoError(t, os.Symlink("libcuda.so.535.1.2", i.Path(dir+"/libcuda.so.1")))
		must.Contain(t, isLimited(t, enter(i.Shell("cuda-probe info; nvidia-smi"))),
			fmt.Sprint(enginerig.Quarter/rig.MiB))
	})
}

func TestSetuidProgramInAContainerIsLimited(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		i := m.NewImage()
		must.NoError(t, os.Chmod(i.Path("/bin/cuda-probe"), 0o755|os.ModeSetuid))
		b := enter(i.Bundle("cuda-probe", "info"))
		b.Process.NoNewPrivileges = false
		isLimited(t, b)
	})
}

func TestOddImagesAreRefusedAndTouchNothing(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		outside := m.Dir + "/outside"
		must.WriteFile(t, outside+"/ld.so.preload", "the host's\n")
		listing := func() string { return must.Succeed(t, exec.Command("ls", "-lR", "--full-time", outside)) }
		before, mounts := listing(), m.Mounts()
		link := func(target string) func(string) error {
			return func(path string) error { return os.Symlink(target, path) }
		}
		fifo := func(path string) error { return syscall.Mkfifo(path, 0o644) }
		huge := func(path string) error {
			must.WriteFile(t, path, "")
			return os.Truncate(path, 1<<40)
		}
		for _, c := range []struct {
			path string
			make func(string) error
			want string
		}{
			{"/etc", link(outside), "/etc in the image is a symbolic link"},
			{"/etc", link("../outside"), "/etc in the image is a symbolic link"},
			{"/etc", fifo, "not a directory"},
			{"/etc", huge, "not a directory"},
			{"/etc/ld.so.preload", link(outside + "/ld.so.preload"), "ld.so.preload in the image is a symbolic link"},
			{"/etc/ld.so.preload", link("../../outside/missing"), "ld.so.preload in the image is a symbolic link"},
			{"/etc/ld.so.preload", link("ld.so.preload"), "too many levels"},
			{"/etc/ld.so.preload", fifo, "not a regular file"},
			{"/etc/ld.so.preload", huge, "larger than the limit of 64 KiB"},
			{"/etc/ld.so.cache", fifo, "not a regular file"},
			{"/etc/ld.so.cache", huge, "larger than the limit"},
		} {
			i := m.NewImage()
			must.NoError(t, os.RemoveAll(i.Path(c.path)))
			must.NoError(t, c.make(i.Path(c.path)))
			must.Fail(t, enter(i.Bundle("true")).Run(), "prorata: cannot add the GPU share", c.want)
		}

		// Other links are followed as the container would follow them, or replaced.
		i := m.NewImage()
		must.NoError(t, os.MkdirAll(i.Path(outside), 0o755))
		must.NoError(t, os.Symlink(outside+"/ld.so.preload", i.Path("/etc/ld.so.cache")))
		must.NoError(t, os.Symlink(outside, i.Path("/etc/ld.so.conf.d")))
		must.NoError(t, os.Symlink(outside, i.Path("/usr/lib")))
		isLimited(t, enter(i.Bundle("cuda-probe", "info")))

		must.Equal(t, "the directory outside", listing(), before)
		must.Equal(t, "the host's mounts", m.Mounts(), mounts)
		m.AwaitGrants(0)
	})
}

func TestVolumesAreLeftAsTheyAre(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		volume := m.Dir + "/volume"
		must.WriteFile(t, volume+"/ld.so.cache", "the host's")
		with := func(target string, options ...string) *enginerig.Bundle {
			b := enter(m.NewImage().Bundle("cuda-probe", "info"))
			b.Mounts = append(b.Mounts,
				specs.Mount{Destination: target, Source: volume, Options: append(options, "rbind")})
			return b
		}
		isLimited(t, with("/etc", "ro"))
		must.Equal(t, "the read-only volume's files", must.Succeed(t, exec.Command("ls", "-A", volume)),
			"ld.so.cache\n")
		must.Fail(t, with("/etc", "rshared").Run(), "shared propagation")
		must.Fail(t, with("/dev").Run(), "needs its own /dev")
		isLimited(t, with("/etc"))
		must.Equal(t, "the volume's cache", must.ReadFile(t, volume+"/ld.so.cache"), "the host's")
	})
}

func TestMuslImageRunsAndIsReported(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		i := m.NewImage()
		must.NoError(t, os.RemoveAll(i.Path("/lib64")))
		must.NoError(t, os.RemoveAll(i.Path("/lib")))
		i.Compile("musl-gcc", "hello.c", "/bin/hello")
		loaders, _ := filepath.Glob("/lib/ld-musl-*.so.1")
		i.Copy(loaders[0], loaders[0])
		b := enter(i.Shell("hello; sleep 3600"))
		c := b.Start()
		must.Contain(t, m.AwaitOutput(c, "hello, with"), "prorata: warning: the container's image is built on musl")
		must.Contain(t, must.Succeed(t, m.Prorata("status")), "built on musl")
		if b.Hooks == nil {
			must.Contain(t, c.Output(), "hello, with prorata-stub-not-loaded")
		}
		must.Equal(t, "the messages about an image with glibc",
			must.Run(t, enter(m.NewImage().Bundle("true")).Run()).Stderr, "")
	})
}

func TestUnreadableStubStopsAContainer(t *testing.T) {
	eachIntegration(t, func(t *testing.T, m *enginerig.Machine, enter func(*enginerig.Bundle) *enginerig.Bundle) {
		must.NoError(t, os.Chmod(m.Tree.Stub(), 0o700))
		must.Fail(t, enter(m.NewImage().Bundle("true")).Run(), "libcuda.so", "not a world-readable")
		must.NoError(t, os.Chmod(m.Tree.Stub(), 0o755))
		must.NoError(t, os.Truncate(m.Tree.Stub(), 0))
		must.Fail(t, enter(m.NewImage().Bundle("true")).Run(), "libcuda.so", "shared library")
		m.AwaitGrants(0)
	})
}
