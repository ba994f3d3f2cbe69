package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// BenchmarkPyTorch runs PyTorch through a worker: on the loopback, and with 1 ms added to each round trip.
func BenchmarkPyTorch(b *testing.B) {
	h := rig.StartHost(b, "h100:1")
	w := remoterig.StartMathWorker(h)
	delayed := w.At(remoterig.Delayed(b, w.Address, time.Millisecond), w.Token)

	b.Run("first-use", func(b *testing.B) {
		// The first of these finds the worker's cache empty.
		for _, run := range []struct {
			name   string
			worker remoterig.Worker
		}{{"cold-1ms", delayed}, {"cached-1ms", delayed}, {"cached", w}} {
			output := must.Succeed(b, run.worker.Command(remoterig.PyTorchCase(b, "first_use")...))
			reportAtMost(b, float64(testbed.ParseSteps(output)[0].Number("ns"))/1e6, 1000, run.name+"-ms")
		}
	})

	meter := remoterig.NewMeter(b, w.Address)
	start := func(through remoterig.Worker) *rig.Probe {
		return rig.StartProbe(b, through.Command(remoterig.PyTorchCase(b, "steps")...))
	}
	near, far, metered := start(w), start(delayed), start(w.At(meter.Address, w.Token))
	for _, model := range []string{"transformer", "cnn"} {
		b.Run(model, func(b *testing.B) {
			const steps = 10
			for _, p := range []*rig.Probe{near, far, metered} {
				p.Do("%s bf16 3 0", model)
			}
			meter.Take()
			metered.Do("%s bf16 %d 0", model, steps)
			traffic := meter.Take()
			b.ReportMetric(float64(traffic.OneWayCalls)/steps, "one-way-calls/step")
			reportAtMost(b, float64(traffic.RoundTrips)/steps-1, 2, "extra-round-trips/step")

			var times, ratios []float64
			for range 7 {
				nearNS := float64(near.Do("%s bf16 5 100", model).Number("ns"))
				farNS := float64(far.Do("%s bf16 5 100", model).Number("ns"))
				times, ratios = append(times, nearNS/1e6), append(ratios, farNS/nearNS)
			}
			b.ReportMetric(middle(times), "step-ms")
			reportAtMost(b, 100*(middle(ratios)-1), 5, "%-longer-with-1ms")
		})
	}
}

func middle(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// reportAtMost reports a figure, and fails the benchmark if it is over its bound.
func reportAtMost(b *testing.B, value, bound float64, unit string) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
	if value > bound {
		b.Errorf("%s is %.2f, and must be at most %v", unit, value, bound)
	}
}
