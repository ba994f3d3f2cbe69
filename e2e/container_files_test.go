package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// eachEntrance runs a test of an image under the hook alone, and under the wrapper.
func eachEntrance(t *testing.T, test func(t *testing.T, m *machine, enter func(*bundle) *bundle)) {
	t.Parallel()
	for name, enter := range entrances {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, startMachine(t, "h100:1"), enter)
		})
	}
}

func asRoot(b *bundle) *bundle {
	b.Process.User = specs.User{}
	return b
}

// driverFile returns a library of the simulated driver, and its path in a container.
func (m *machine) driverFile(pattern string) (hostPath, path string) {
	m.t.Helper()
	for _, dir := range []string{"/usr/lib/*-linux-gnu/", "/usr/lib64/"} {
		if found, _ := filepath.Glob(string(m.simulator()) + dir + pattern); len(found) == 1 {
			return found[0], strings.TrimPrefix(found[0], string(m.simulator()))
		}
	}
	m.t.Fatal("the simulated driver has no " + pattern)
	return "", ""
}

// isLimited runs a container whose command includes `cuda-probe info`, and returns its output.
func isLimited(t *testing.T, b *bundle) string {
	t.Helper()
	output := succeed(t, b.run())
	steps := testbed.ParseSteps(output)
	if len(steps) == 0 || steps[0].Number("total") != quarter {
		t.Fatalf("the container does not see its share:\n%s", output)
	}
	return output
}

// withCache gives an image ldconfig, and a cache that it has made of these folders.
func (i image) withCache(dirs ...string) image {
	i.m.t.Helper()
	i.copy("/sbin/ldconfig", "/bin/ldconfig")
	i.write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
	i.write("/etc/ld.so.conf.d/image.conf", strings.Join(dirs, "\n")+"\n")
	succeed(i.m.t, exec.Command("/sbin/ldconfig", "-r", i.dir))
	return i
}

func TestDriverIsFoundAsUnderTheToolkit(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		_, driver := m.driverFile("libcuda.so.1")
		i := m.newImage()
		i.compile("gcc", "where.c", "/bin/where", "-ldl")
		i.compile("gcc", "greet.c", "/opt/libgreet.so.1", "-shared", "-fPIC")
		i.withCache("/opt")
		own := readText(t, i.path("/etc/ld.so.cache"))
		const look = "ldconfig -p; env -i /bin/where libcuda.so libnvidia-ml.so.1 libgreet.so.1; env -i /bin/cuda-probe route=dlsym info | grep total; nvidia-smi"
		want := []string{"=> " + driver + "\n", "=> /opt/libgreet.so.1\n", "\n/opt/libgreet.so.1\n", fmt.Sprint(quarter / MiB)}

		b := enter(i.shell(look))
		b.Root.Readonly = true
		contains(t, isLimited(t, b), want...)
		equal(t, "a read-only image's cache", readText(t, i.path("/etc/ld.so.cache")), own)

		contains(t, isLimited(t, enter(i.shell(look))), want...)
		// A package manager runs ldconfig, which cannot replace a cache that is mounted.
		contains(t, isLimited(t, asRoot(enter(i.shell("set -e; ldconfig; "+look)))), want...)
	})
}

// The image is this host's own system, compiler and all, under an overlay.
func TestProgramLinksWithTheDriverInAContainer(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		succeed(t, m.command("sh", "-c", "mkdir /run/upper /run/work /run/system && mount -t overlay -o lowerdir=/,upperdir=/run/upper,workdir=/run/work overlay /run/system"))
		const program = `int cuInit(int), cuDeviceTotalMem_v2(long *, int), printf(const char *, ...);
			int main(void) { long n = 0; cuInit(0); cuDeviceTotalMem_v2(&n, 0); printf("info total=%ld result=0\n", n); }`
		isLimited(t, enter(image{m, "/run/system"}.bundle("sh", "-c", `printf %s "$0" | gcc -x c -o /tmp/a - -lcuda && env -i /tmp/a`, program)))
	})
}

func TestImageKeepsItsOwnLibraries(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		hostDriver, driver := m.driverFile("libcuda.so.1")
		bringing := func(dir, version string) image {
			i := m.newImage()
			i.compile("gcc", "where.c", "/bin/where", "-ldl")
			i.copy(hostDriver, dir+"/libcuda.so."+version)
			check(t, os.Symlink("libcuda.so."+version, i.path(dir+"/libcuda.so.1")))
			return i
		}
		const compat, look = "/usr/local/cuda/compat", "where libcuda.so.1; cuda-probe info"
		contains(t, isLimited(t, enter(bringing(compat, "999.1.2").shell(look))), compat+"/libcuda.so.1\n")
		contains(t, isLimited(t, enter(bringing(compat, "470.1.2").withCache(compat).shell(look))), driver+"\n")
		contains(t, isLimited(t, enter(bringing("/opt", "999.1.2").withCache("/opt").shell(look))), "/opt/libcuda.so.1\n")
		b := enter(bringing("/opt", "470.1.2").shell(look))
		b.Process.Env = append(b.Process.Env, "LD_LIBRARY_PATH=/opt")
		contains(t, isLimited(t, b), "/opt/libcuda.so.1\n")

		i := m.newImage()
		i.compile("gcc", "greet.c", "/opt/libgreet.so", "-shared", "-fPIC")
		i.write("/etc/ld.so.preload", "/opt/libgreet.so")
		contains(t, isLimited(t, enter(i.shell("env -i /bin/cuda-probe info"))), "the image's library is loaded")
		equal(t, "the image's list", readText(t, i.path("/etc/ld.so.preload")), "/opt/libgreet.so")
	})
}

func TestImageThatWasCommittedWithADriverStillWorks(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		_, library := m.driverFile("libcuda.so.*.*")
		dir, i := filepath.Dir(library), m.newImage()
		for _, empty := range []string{library, dir + "/libcuda.so.535.1.2", dir + "/libnvidia-ml.so.1", "/usr/bin/nvidia-smi", "/etc/ld.so.preload", "/etc/ld.so.cache"} {
			i.write(empty, "")
		}
		check(t, os.Symlink("libcuda.so.535.1.2", i.path(dir+"/libcuda.so.1")))
		contains(t, isLimited(t, enter(i.shell("cuda-probe info; nvidia-smi"))), fmt.Sprint(quarter/MiB))
	})
}

func TestSetuidProgramInAContainerIsLimited(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		i := m.newImage()
		check(t, os.Chmod(i.path("/bin/cuda-probe"), 0o755|os.ModeSetuid))
		b := enter(i.bundle("cuda-probe", "info"))
		b.Process.NoNewPrivileges = false
		isLimited(t, b)
	})
}

func TestOddImagesAreRefusedAndTouchNothing(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		outside := m.Dir + "/outside"
		writeText(t, outside+"/ld.so.preload", "the host's\n")
		listing := func() string { return succeed(t, exec.Command("ls", "-lR", "--full-time", outside)) }
		before, mounts := listing(), m.mounts()
		link := func(target string) func(string) error {
			return func(path string) error { return os.Symlink(target, path) }
		}
		fifo := func(path string) error { return syscall.Mkfifo(path, 0o644) }
		huge := func(path string) error {
			writeText(t, path, "")
			return os.Truncate(path, 1<<40)
		}
		for _, c := range []struct {
			path string
			make func(string) error
			want string
		}{
			{"/etc", link(outside), "/etc is a link"},
			{"/etc", link("../outside"), "/etc is a link"},
			{"/etc", fifo, "not a directory"},
			{"/etc", huge, "not a directory"},
			{"/etc/ld.so.preload", link(outside + "/ld.so.preload"), "/etc/ld.so.preload is a link"},
			{"/etc/ld.so.preload", link("../../outside/missing"), "/etc/ld.so.preload is a link"},
			{"/etc/ld.so.preload", link("ld.so.preload"), "too many levels"},
			{"/etc/ld.so.preload", fifo, "not a regular file"},
			{"/etc/ld.so.preload", huge, "larger than the limit of 64 KiB"},
			{"/etc/ld.so.cache", fifo, "not a regular file"},
			{"/etc/ld.so.cache", huge, "larger than the limit"},
		} {
			i := m.newImage()
			check(t, os.RemoveAll(i.path(c.path)))
			check(t, c.make(i.path(c.path)))
			fail(t, enter(i.bundle("true")).run(), "prorata: cannot give the container its share", c.want)
		}

		// Other links are followed as the container would follow them, or replaced.
		i := m.newImage()
		check(t, os.MkdirAll(i.path(outside), 0o755))
		check(t, os.Symlink(outside+"/ld.so.preload", i.path("/etc/ld.so.cache")))
		check(t, os.Symlink(outside, i.path("/etc/ld.so.conf.d")))
		check(t, os.Symlink(outside, i.path("/usr/lib")))
		isLimited(t, enter(i.bundle("cuda-probe", "info")))

		equal(t, "the folder outside", listing(), before)
		equal(t, "the host's mounts", m.mounts(), mounts)
		m.awaitGrants(0)
	})
}

func TestVolumesAreLeftAsTheyAre(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		volume := m.Dir + "/volume"
		writeText(t, volume+"/ld.so.cache", "the host's")
		with := func(target string, options ...string) *bundle {
			b := enter(m.newImage().bundle("cuda-probe", "info"))
			b.Mounts = append(b.Mounts, specs.Mount{Destination: target, Source: volume, Options: append(options, "rbind")})
			return b
		}
		isLimited(t, with("/etc", "ro"))
		equal(t, "the read-only volume's files", succeed(t, exec.Command("ls", "-A", volume)), "ld.so.cache\n")
		fail(t, with("/etc", "rshared").run(), "would show on the host")
		fail(t, with("/dev").run(), "needs a /dev of its own")
		isLimited(t, with("/etc"))
		equal(t, "the volume's cache", readText(t, volume+"/ld.so.cache"), "the host's")
	})
}

func TestMuslImageRunsAndIsReported(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		i := m.newImage()
		check(t, os.RemoveAll(i.path("/lib64")))
		check(t, os.RemoveAll(i.path("/lib")))
		i.compile("musl-gcc", "hello.c", "/bin/hello")
		loaders, _ := filepath.Glob("/lib/ld-musl-*.so.1")
		i.copy(loaders[0], loaders[0])
		b := enter(i.shell("hello; sleep 3600"))
		c := b.start()
		contains(t, m.awaitOutput(c, "hello, with"), "prorata: warning: the container's image is built on musl")
		contains(t, succeed(t, m.Prorata("status")), "built on musl")
		if b.Hooks == nil {
			contains(t, c.output(), "hello, with prorata-stub-not-loaded")
		}
		equal(t, "the complaints about an image with glibc", run(t, enter(m.newImage().bundle("true")).run()).stderr, "")
	})
}

func TestUnreadableStubStopsAContainer(t *testing.T) {
	eachEntrance(t, func(t *testing.T, m *machine, enter func(*bundle) *bundle) {
		check(t, os.Chmod(m.Tree.Stub(), 0o700))
		fail(t, enter(m.newImage().bundle("true")).run(), "libcuda.so is not a library that every user can read")
		check(t, os.Chmod(m.Tree.Stub(), 0o755))
		check(t, os.Truncate(m.Tree.Stub(), 0))
		fail(t, enter(m.newImage().bundle("true")).run(), "libcuda.so is not a library")
		m.awaitGrants(0)
	})
}
