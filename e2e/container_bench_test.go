package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"
)

// startBenchMachine has in memory what a host has in /run: the grants' folders and the bundles. The
// ledger stays on disk.
func startBenchMachine(b testing.TB) (m *machine, run string) {
	needRoot(b)
	h := newHost(b, needingNodes("h100:2")).public()
	run, err := os.MkdirTemp("/dev/shm", "prorata-")
	check(b, err)
	b.Cleanup(func() { check(b, os.RemoveAll(run)) })
	check(b, os.Chmod(run, 0o755))
	check(b, os.Symlink(run, filepath.Dir(h.Socket())))
	return machineOn(h.start()), run
}

// withSystemCache gives an image this host's linker cache, since the driver has to be added to one of a real size.
func (i image) withSystemCache() image {
	i.copy("/etc/ld.so.cache", "/etc/ld.so.cache")
	check(i.m.t, os.MkdirAll(i.path("/etc/ld.so.conf.d"), 0o755))
	return i
}

// fresh returns an image under a new, empty layer on disk, as an engine gives each container.
func (i image) fresh() (image, func()) {
	dir, err := os.MkdirTemp(i.m.Dir, "layer-")
	check(i.m.t, err)
	const script = `cd "$0" && chmod 755 . && mkdir upper work root && mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root`
	succeed(i.m.t, i.m.command("sh", "-c", script, dir, i.dir))
	return image{i.m, dir + "/root"}, func() { succeed(i.m.t, i.m.command("umount", dir+"/root")) }
}

// timeStart runs a container that prints a line. It returns the milliseconds until that line, and until the
// command has exited.
func timeStart(b testing.TB, cmd *exec.Cmd) [2]float64 {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	output, err := cmd.StdoutPipe()
	check(b, err)
	began := time.Now()
	check(b, cmd.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	started := time.Since(began)
	if err := cmd.Wait(); err != nil || line != "started\n" {
		b.Fatalf("%v printed %q and ended with %v:\n%s", cmd.Args, line, err, &complaints)
	}
	return [2]float64{started.Seconds() * 1000, time.Since(began).Seconds() * 1000}
}

// maxStartRatio is the most that a share may add to a container's start, as a part of what NVIDIA's runtime adds
// in its default mode.
const maxStartRatio = 0.5

// compareStarts has one run of every kind in each round. What is added is the median of the differences by round.
func compareStarts(b *testing.B, kinds, figures []string, measure func(kind string) [2]float64) {
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("PRORATA_BENCH_ROUNDS"), "61"))
	check(b, err)
	times := make([][][2]float64, len(kinds))
	for round := range rounds {
		for i := range kinds {
			at := (round + i) % len(kinds)
			times[at] = append(times[at], measure(kinds[at]))
		}
	}
	b.ReportMetric(0, "ns/op")
	added := map[string]float64{}
	for f, figure := range figures {
		line := figure + ":"
		for k, kind := range kinds {
			values := make([]float64, rounds)
			for round := range values {
				if values[round] = times[k][round][f]; k > 0 {
					values[round] -= times[0][round][f]
				}
			}
			slices.Sort(values)
			line += fmt.Sprintf("  %s %.1f (%.1f to %.1f)", kind, values[rounds/2], values[rounds/4], values[rounds*3/4])
			if f == 0 {
				b.ReportMetric(values[rounds/2], kind+"-ms")
				added[kind] = values[rounds/2]
			}
		}
		b.Log(line)
	}
	for _, kind := range []string{"+hook", "+wrapper", "+shim"} {
		if own, measured := added[kind]; measured {
			ratio := own / added["+nvidia"]
			b.ReportMetric(ratio, kind+"/nvidia")
			b.ReportMetric(own/added["+nvidia-cdi"], kind+"/nvidia-cdi")
			if ratio > maxStartRatio {
				b.Errorf("%s adds %.2f of what NVIDIA's runtime does, and the aim is at most %.1f", kind, ratio, maxStartRatio)
			}
		}
	}
}

// BenchmarkContainerStart times a container from its engine's command to its program's first line, and reports
// what each integration adds to that, and what NVIDIA's runtime does. It logs the quartiles.
// The program is a static echo, so loading the stub is not counted: BenchmarkStub has that.
func BenchmarkContainerStart(b *testing.B) {
	b.Run("runc", func(b *testing.B) {
		m, run := startBenchMachine(b)
		i := m.newImage().withSystemCache()
		nvidia := map[string]string{"+nvidia": m.withToolkit(toolkitDefault), "+nvidia-cdi": m.withToolkit(toolkitCDI)}
		kinds := []string{"plain", "+hook", "+wrapper", "+no-share", "+nvidia", "+nvidia-cdi"}
		compareStarts(b, kinds, []string{"start"}, func(kind string) [2]float64 {
			root, unmount := i.fresh()
			defer unmount()
			bundle := root.bundle("echo", "started")
			bundle.dir = filepath.Join(run, bundle.id)
			switch kind {
			case "+hook":
				bundle.hooked().Hooks.Poststop = nil
			case "+wrapper":
				bundle.wrapped()
			case "+no-share":
				bundle.wrapped().Annotations = nil
			case "+nvidia", "+nvidia-cdi":
				bundle.runtime = []string{nvidia[kind]}
			}
			bundle.save()
			defer m.awaitGrants(0) // so that no run pays for the end of the one before
			defer m.await("runc", "delete", "--force", bundle.id)
			// Engines create a container and then start it, and NVIDIA's runtime does nothing for `run`.
			return timeStart(b, m.command("sh", "-c", `"$0" create --bundle "$1" "$2" && exec "$0" start "$2"`,
				bundle.runtime[0], bundle.dir, bundle.id))
		})
	})
	for _, version := range []string{"1.6", "2"} {
		b.Run("containerd-"+version, func(b *testing.B) {
			m, _ := startBenchMachine(b)
			c := m.newContainerd(version)
			c.launch()
			succeed(b, c.command(c.ctr("images", "import", m.newImage().withSystemCache().archive())...))
			flags := map[string]string{
				"+shim":       "--runtime " + shimName + " --annotation prorata/shares=25",
				"+no-share":   "--runtime " + shimName,
				"+nvidia":     "--runc-binary " + m.withToolkit(toolkitDefault),
				"+nvidia-cdi": "--runc-binary " + m.withToolkit(toolkitCDI),
			}
			kinds := []string{"plain", "+shim", "+no-share", "+nvidia", "+nvidia-cdi"}
			compareStarts(b, kinds, []string{"start", "whole run"}, func(kind string) [2]float64 {
				defer m.awaitGrants(0)
				return timeStart(b, c.command(c.runArgs(c.id("a"), "--rm "+flags[kind], "echo", "started")...))
			})
		})
	}
}
