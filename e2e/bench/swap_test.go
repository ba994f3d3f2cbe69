package bench

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// startSwapHost has a region of 6 GiB, and as much again for guaranteed tenants. The simulator moves real bytes, so its
// link is one that this machine's processor can keep up with.
func startSwapHost(b *testing.B) rig.Host {
	h := rig.NewHost(b, "h100:1,strict-memory,memory=12GiB,link=1GiB")
	h.Config = "swapMemory: 12GiB\n" +
		"deviceSharing: [{shareSize: 1GiB, swap: {shares: 6, factor: 2, unswappable: 512MiB}}]"
	return h.MustStart()
}

// BenchmarkSwap measures swapping against the pinned copy rate B of the same run.
func BenchmarkSwap(b *testing.B) {
	b.Run("in", benchmarkSwapIn)
	b.Run("resident", benchmarkResident)
	b.Run("time-slices", benchmarkSwapTimeSlices)
	b.Run("guaranteed", benchmarkGuaranteedLaunch)
}

// pinnedRate returns B, in bytes a second: that of copies in a row, as large as those of a swap-in.
func pinnedRate(h rig.Host) float64 {
	program := filepath.Join(filepath.Dir(h.Tree.Probe()), "cuda-experiment")
	step := testbed.ParseSteps(must.Succeed(h.T, h.WithoutStub(program, "link", fmt.Sprint(rig.GiB))))[0]
	return float64(step.Number("bytes")) / time.Duration(step.Number("ns")).Seconds()
}

func benchmarkSwapIn(b *testing.B) {
	const bytes = 4 * rig.GiB
	for name, settings := range map[string]string{"allocated": "blocks=1", "mapped": "blocks=1 mapped=1"} {
		b.Run(name, func(b *testing.B) {
			h := startSwapHost(b)
			rate := pinnedRate(h)
			n := h.Notebook(rig.Swappable(5<<10), "mib=4096 ns=0 "+settings)
			var in, out []float64
			for range 3 {
				began := time.Now()
				h.SwapOut(n.ID)
				out = append(out, time.Since(began).Seconds())
				in = append(in, time.Duration(n.Run("cell").Number("ns")).Seconds())
			}
			b.ReportMetric(rate/1e9, "B-GB/s")
			b.ReportMetric(bytes/middle(out)/rate, "out/B")
			figure(b, bytes/middle(in)/rate, "in/B", middle(in) <= bytes/(0.8*rate)+0.05)
		})
	}
}

// The region is oversubscribed, so the swappable tenant has a host image and is watched for idleness. Each of the
// two has a host of its own, or they would be contending tenants.
func benchmarkResident(b *testing.B) {
	hosts := [2]rig.Host{startSwapHost(b), startSwapHost(b)}
	hosts[1].Reserve(rig.Swappable(5 << 10))
	requests := [2]api.Request{{MemoryBytes: 5 * rig.GiB}, rig.Swappable(5 << 10)}
	for name, settings := range map[string]string{
		"20us": "ns=20000 kernels=200", "1ms-then-wait": "ns=1000000", "graph": "ns=20000 kernels=200 graph=1",
	} {
		b.Run(name, func(b *testing.B) {
			var notebooks [2]rig.Notebook
			var rates [2][]float64
			for i, request := range requests {
				h := hosts[i].In(b)
				notebooks[i] = h.Notebook(request, "mib=4 blocks=1 "+settings)
				defer h.Release(api.Reservation{Grant: api.Grant{ID: notebooks[i].ID}})
				defer notebooks[i].Finish()
			}
			for round := range 22 {
				i := (round + round/2) % 2
				first, began := notebooks[i].Run("busy"), time.Now()
				time.Sleep(time.Second)
				cells := notebooks[i].Run("idle").Number("cells") - first.Number("cells")
				rates[i] = append(rates[i], float64(cells)/time.Since(began).Seconds())
			}
			loss := 100 * (1 - middle(rates[1])/middle(rates[0]))
			figure(b, loss, "%lost", loss < 1)
		})
	}
	b.Run("launch", func(b *testing.B) {
		times := launchTimes(hosts[0].In(b), hosts[0].Reserve(requests[0]), hosts[1].Reserve(requests[1]))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(times[1]-times[0], "added-ns")
	})
}

// launchTimes returns the median nanoseconds of a launch under each of some grants, which take turns.
func launchTimes(h rig.Host, grants ...api.Reservation) (medians []float64) {
	program := filepath.Join(filepath.Dir(h.Tree.Probe()), "cuda-bench")
	times := make([][]float64, len(grants))
	for round := range 21 * len(grants) {
		i := round % len(grants)
		words := strings.Fields(must.Succeed(h.T, rig.Under(grants[i:i+1], program, "launch", "1", "0")))
		nanoseconds, err := strconv.ParseFloat(words[len(words)-1], 64)
		must.NoError(h.T, err)
		times[i] = append(times[i], nanoseconds)
	}
	for _, each := range times {
		medians = append(medians, middle(each))
	}
	return medians
}

// A guaranteed tenant has the ordinary stub wherever it is, which BenchmarkAgainstRelease holds against the release's.
func benchmarkGuaranteedLaunch(b *testing.B) {
	swapping, plain := startSwapHost(b), rig.StartHost(b, "h100:1,strict-memory,memory=12GiB,link=1GiB")
	for range 2 {
		swapping.Notebook(rig.Swappable(5<<10), "mib=64")
	}
	request := api.Request{MemoryBytes: 4 * rig.GiB}
	times := launchTimes(plain, plain.Reserve(request), swapping.Reserve(request))
	figure(b, times[1]/times[0], "ratio", times[1] <= maxRegression*times[0])
}

// Two tenants of 3 GiB are always busy, and the region has room for 5.
func benchmarkSwapTimeSlices(b *testing.B) {
	h := startSwapHost(b)
	var notebooks [2]rig.Notebook
	for i := range notebooks {
		notebooks[i] = h.Notebook(rig.Swappable(5<<10), "mib=3072 blocks=1 ns=10000000 kernels=10")
	}
	for _, n := range notebooks {
		n.Run("busy")
	}
	// It is measured over whole time slices, from one swap-in to the fourth after it.
	awaitSwapIns := func(count uint64) (time.Duration, time.Time) {
		for notebooks[0].Grant().Swap.SwapIns+notebooks[1].Grant().Swap.SwapIns < count {
			time.Sleep(50 * time.Millisecond)
		}
		devices, err := h.Simulator().Devices()
		must.NoError(b, err)
		return devices[0].TotalBusy, time.Now()
	}
	firstBusy, began := awaitSwapIns(3)
	lastBusy, ended := awaitSwapIns(7)
	b.ReportMetric(ended.Sub(began).Seconds()/4, "s/slice")
	busy := 100 * float64(lastBusy-firstBusy) / float64(ended.Sub(began))
	figure(b, busy, "%busy", busy >= 85)
	for _, n := range notebooks {
		n.Kill()
	}
}
