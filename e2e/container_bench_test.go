package e2e

import (
	"os/exec"
	"slices"
	"testing"
	"time"
)

// BenchmarkContainerStart times whole runs of `true`, from the command to the container's deletion.
// Each round has one run of every kind, and what is added is the median of the differences by round.
func BenchmarkContainerStart(b *testing.B) {
	const rounds = 61
	compare := func(b *testing.B, names []string, command func(name string) *exec.Cmd) {
		times := make([][]float64, len(names))
		for round := range rounds {
			for i := range names {
				at := (round + i) % len(names)
				cmd := command(names[at])
				began := time.Now()
				succeed(b, cmd)
				times[at] = append(times[at], time.Since(began).Seconds()*1000)
			}
		}
		middle := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[rounds/2] }
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(middle(times[0]), "plain-ms")
		for i := 1; i < len(names); i++ {
			for round := range rounds {
				times[i][round] -= times[0][round]
			}
			b.ReportMetric(middle(times[i]), names[i]+"-added-ms")
		}
	}

	b.Run("runc", func(b *testing.B) {
		i := startMachine(b, "h100:2").newImage()
		compare(b, []string{"plain", "hook", "wrapper", "no-share"}, func(name string) *exec.Cmd {
			bundle := i.bundle("true")
			switch name {
			case "hook":
				bundle.hooked().Hooks.Poststop = nil
			case "wrapper":
				bundle.wrapped()
			case "no-share":
				bundle.wrapped().Annotations = nil
			}
			return bundle.run()
		})
	})
	for _, version := range []string{"1.6", "2"} {
		b.Run("containerd-"+version, func(b *testing.B) {
			c := startMachine(b, "h100:2").newContainerd(version).up()
			flags := map[string]string{"no-share": "--runtime " + shimName, "shim": "--runtime " + shimName + " --annotation prorata/shares=25"}
			compare(b, []string{"plain", "shim", "no-share"}, func(name string) *exec.Cmd {
				return c.command(c.runArgs(c.id(name), "--rm "+flags[name], "true")...)
			})
		})
	}
}
