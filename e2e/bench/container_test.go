package bench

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

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// startBenchMachine has in memory what a host has in /run: the grants' directories and the bundles. The
// ledger stays on disk.
func startBenchMachine(b testing.TB) (m *enginerig.Machine, run string) {
	need.Root(b)
	h := rig.NewHost(b, enginerig.NeedingNodes("h100:2")).Public()
	run, err := os.MkdirTemp("/dev/shm", "prorata-")
	must.NoError(b, err)
	b.Cleanup(func() { must.NoError(b, os.RemoveAll(run)) })
	must.NoError(b, os.Chmod(run, 0o755))
	must.NoError(b, os.Symlink(run, filepath.Dir(h.Socket())))
	return enginerig.MachineOn(h.MustStart()), run
}

// withSystemCache gives an image this host's linker cache, since the driver has to be added to one of a real size.
func withSystemCache(i enginerig.Image) enginerig.Image {
	i.Copy("/etc/ld.so.cache", "/etc/ld.so.cache")
	must.NoError(i.Machine.T, os.MkdirAll(i.Path("/etc/ld.so.conf.d"), 0o755))
	return i
}

// freshBundle returns an image under a new, empty layer on disk, as an engine gives each container.
func freshBundle(i enginerig.Image) (enginerig.Image, func()) {
	dir, err := os.MkdirTemp(i.Machine.Dir, "layer-")
	must.NoError(i.Machine.T, err)
	const script = `cd "$0" && chmod 755 . && mkdir upper work root && mount -t overlay -o ` +
		`"lowerdir=$1,upperdir=upper,workdir=work" overlay root`
	must.Succeed(i.Machine.T, i.Machine.Command("sh", "-c", script, dir, i.Dir))
	return enginerig.Image{Machine: i.Machine, Dir: dir + "/root"}, func() {
		must.Succeed(i.Machine.T, i.Machine.Command("umount", dir+"/root"))
	}
}

// timeStart runs a container that prints a line. It returns the milliseconds until that line, and until the
// command has exited.
func timeStart(b testing.TB, cmd *exec.Cmd) [2]float64 {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.StdoutPipe()
	must.NoError(b, err)
	began := time.Now()
	must.NoError(b, cmd.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	started := time.Since(began)
	if err := cmd.Wait(); err != nil || line != "started\n" {
		b.Fatalf("%v printed %q and ended with %v:\n%s", cmd.Args, line, err, &stderr)
	}
	return [2]float64{started.Seconds() * 1000, time.Since(began).Seconds() * 1000}
}

// maxStartRatio is the most that a share may add to a container's start, as a part of what NVIDIA's runtime adds
// in its default mode.
const maxStartRatio = 0.5

// compareStarts has one run of every kind in each round. What is added is the median of the differences by round.
func compareStarts(b *testing.B, kinds, figures []string, measure func(kind string) [2]float64) {
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("PRORATA_BENCH_ROUNDS"), "61"))
	must.NoError(b, err)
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
				values[round] = times[k][round][f]
				if k > 0 {
					values[round] -= times[0][round][f]
				}
			}
			slices.Sort(values)
			line += fmt.Sprintf("  %s %.1f (%.1f to %.1f)",
				kind, values[rounds/2], values[rounds/4], values[rounds*3/4])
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
				b.Errorf("%s adds %.2f of what NVIDIA's runtime does, and the aim is at most %.1f",
					kind, ratio, maxStartRatio)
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
		i := withSystemCache(m.NewImage())
		nvidia := map[string]string{
			"+nvidia": m.WithToolkit(enginerig.ToolkitDefault), "+nvidia-cdi": m.WithToolkit(enginerig.ToolkitCDI),
		}
		kinds := []string{"plain", "+hook", "+wrapper", "+no-share", "+nvidia", "+nvidia-cdi"}
		compareStarts(b, kinds, []string{"start"}, func(kind string) [2]float64 {
			root, unmount := freshBundle(i)
			defer unmount()
			bundle := root.Bundle("echo", "started")
			bundle.Dir = filepath.Join(run, bundle.ID)
			switch kind {
			case "+hook":
				bundle.Hooked().Hooks.Poststop = nil
			case "+wrapper":
				bundle.Wrapped()
			case "+no-share":
				bundle.Wrapped().Annotations = nil
			case "+nvidia", "+nvidia-cdi":
				bundle.Runtime = []string{nvidia[kind]}
			}
			bundle.Save()
			defer m.AwaitGrants(0) // so that no run pays for the end of the one before
			defer m.Await("runc", "delete", "--force", bundle.ID)
			// Engines create a container and then start it, and NVIDIA's runtime does nothing for `run`.
			return timeStart(b, m.Command("sh", "-c", `"$0" create --bundle "$1" "$2" && exec "$0" start "$2"`,
				bundle.Runtime[0], bundle.Dir, bundle.ID))
		})
	})
	for _, version := range []string{"1.6", "2"} {
		b.Run("containerd-"+version, func(b *testing.B) {
			m, _ := startBenchMachine(b)
			c := m.NewContainerd(version)
			c.Launch()
			must.Succeed(b, c.Command(c.Ctr("images", "import", withSystemCache(m.NewImage()).Archive())...))
			flags := map[string]string{
				"+shim":       "--runtime " + enginerig.ShimName + " --annotation prorata/shares=25",
				"+no-share":   "--runtime " + enginerig.ShimName,
				"+nvidia":     "--runc-binary " + m.WithToolkit(enginerig.ToolkitDefault),
				"+nvidia-cdi": "--runc-binary " + m.WithToolkit(enginerig.ToolkitCDI),
			}
			kinds := []string{"plain", "+shim", "+no-share", "+nvidia", "+nvidia-cdi"}
			compareStarts(b, kinds, []string{"start", "whole run"}, func(kind string) [2]float64 {
				defer m.AwaitGrants(0)
				return timeStart(b, c.Command(c.RunArgs(c.ID("a"), "--rm "+flags[kind], "echo", "started")...))
			})
		})
	}
}
