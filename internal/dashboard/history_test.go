package dashboard

import (
	"fmt"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

func TestHistoryIsBoundedAndFollowsEachTenant(t *testing.T) {
	withTenants := func(first, end int) Snapshot {
		dev := Device{ID: "gpu", Busy: new(70), ComputePercent: 50}
		for id := first; id < end; id++ {
			dev.Tenants = append(dev.Tenants, Tenant{
				ID:                 fmt.Sprint(id),
				MemoryBytes:        400,
				MemoryUsedBytes:    new(uint64(id)),
				ComputePercent:     10,
				ComputeUsedPercent: new(2.54),
			})
		}
		return Snapshot{Devices: []Device{dev}}
	}
	var h History
	now := time.Unix(0, 0)
	for step := range 1000 { // each tenant stays for 400 steps
		now = now.Add(Period)
		h.Record(now, withTenants(max(step-399, 0), step+1))
		h.Expire(now)
	}
	if got, want := len(h.series), 1+400+int(Retention/Period); got != want {
		t.Fatalf("%d series are kept, want %d: the device, its tenants, and those that left recently", got, want)
	}

	dev := h.Attach(withTenants(600, 601)).Devices[0]
	own := dev.Tenants[0].History
	first := own[0]
	last := own[len(own)-1]
	got := fmt.Sprint(len(dev.History), *dev.History[0].Used, dev.History[0].Requested, len(own), last.Time-first.Time,
		last.Time, *last.Memory, *last.Used, last.Requested)
	if want := "361 70 50 60 1800 5000 150 2.5 10"; got != want {
		t.Fatalf("the history has %s, want %s", got, want)
	}
	points := 0
	for _, tenant := range h.Attach(withTenants(600, 1000)).Devices[0].Tenants {
		points += len(tenant.History)
	}
	if points > maxTotalPoints || points < maxTotalPoints*3/4 {
		t.Fatalf("a full GPU has %d points, want nearly %d", points, maxTotalPoints)
	}

	h.Expire(now.Add(Retention + time.Second))
	if len(h.series) != 0 {
		t.Fatal("a GPU that has gone is remembered")
	}
}

func TestAHostStoresATenantOfOneGPUOnce(t *testing.T) {
	holding := func(uuid string, usedMiB uint64) api.Holding {
		return api.Holding{UUID: uuid, MemoryBytes: 100 << 20, MemoryUsedBytes: usedMiB << 20}
	}
	status := api.Status{Devices: make([]api.Device, 2), Grants: []api.Grant{
		{ID: "one", Devices: []api.Holding{holding("a", 10)}},
		{ID: "two", Devices: []api.Holding{holding("a", 20), holding("b", 30)}},
	}}
	status.Devices[0].UUID, status.Devices[1].UUID = "a", "b"
	var h History
	for step := range 1000 {
		h.RecordHost(time.Unix(0, 0).Add(time.Duration(step)*Period), status, nil)
	}

	var got []string
	for _, dev := range h.Attach(FromStatus(status)).Devices {
		for _, tenant := range dev.Tenants {
			got = append(got, fmt.Sprint(dev.ID, "/", tenant.ID, "=", *tenant.History[maxTenantPoints-1].MemoryUsedMiB))
		}
	}
	if want := "[a/one=10 a/two=20 b/two=30]"; fmt.Sprint(got) != want {
		t.Errorf("the plots end at %v, want %s", got, want)
	}
	if got, want := len(h.series), 2+1+3; got != want {
		t.Errorf("%d series are kept, want %d: two GPUs, one tenant, and one tenant with its two parts", got, want)
	}
	for key, s := range h.series {
		if cap(s.samples)-len(s.samples) >= growthStep {
			t.Errorf("%v has room for %d samples, and holds %d", key, cap(s.samples), len(s.samples))
		}
	}
}

func TestDownsamplingKeepsAPeakWhereverItIs(t *testing.T) {
	for peakAt := range 361 {
		samples := make([]sample, 361)
		for i := range samples {
			samples[i] = sample{time: uint32(i), computeUsed: unknown, memoryUsedMiB: 1, memoryLimitMiB: 8}
		}
		samples[peakAt].computeUsed, samples[peakAt].memoryUsedMiB = 99, 7
		for _, limit := range []int{minPointsPerPlot, maxTenantPoints, 360} {
			kept, peaks := downsample(samples, limit), 0
			for _, s := range kept {
				if s.computeUsed == 99 && s.memoryUsedMiB == 7 {
					peaks++
				}
			}
			if len(kept) != limit || peaks != 1 || kept[0].time != 0 || kept[limit-1].time != 360 {
				t.Fatalf("a peak at %d, in %d points, gives %v", peakAt, limit, kept)
			}
		}
	}
}

// rowHistory records one tenant, a period at a time.
type rowHistory struct {
	History
	now time.Time
}

func (h *rowHistory) step(summary grantsummary.Summary) {
	h.now = h.now.Add(Period)
	summary.MemoryLimitBytes = 100 << 20
	h.Record(h.now, Snapshot{Rows: []Row{{ID: "tenant", Summary: summary}}})
	h.Expire(h.now)
}

func TestAnEndedTenantKeepsItsHistoryWhileItIsListed(t *testing.T) {
	h := rowHistory{now: time.Unix(0, 0)}
	for _, peakMiB := range []uint64{50, 50, 90, 90} {
		h.step(grantsummary.Summary{MemoryUsedBytes: new(uint64(10 << 20)), PeakMemoryBytes: new(peakMiB << 20)})
	}
	for ended := h.now; h.now.Sub(ended) < 3*Retention; {
		h.step(grantsummary.Summary{Ended: ended})
	}
	var used []float64
	for _, p := range h.points(100, seriesKey{tenant: "tenant"}) {
		used = append(used, *p.MemoryUsedMiB)
	}
	if got, want := fmt.Sprint(used), "[10 10 90 10]"; got != want {
		t.Errorf("its memory is %s, want %s, with the peak that came between two samples", got, want)
	}
}

func TestATenantIsThrottledOnlyWhileItsThrottledTimeGrows(t *testing.T) {
	h := rowHistory{now: time.Unix(0, 0)}
	step := func(seconds float64) bool {
		h.step(grantsummary.Summary{MemoryUsedBytes: new(uint64(1)), ThrottledSeconds: seconds})
		return h.throttled("tenant")
	}
	h.step(grantsummary.Summary{}) // its node has not reported yet
	if step(100) {
		t.Error("throttling from before the first report counts")
	}
	for range throttledSamples {
		step(100)
	}
	if !step(104) {
		t.Error("new throttling does not count")
	}
	for range throttledSamples {
		step(104)
	}
	if step(104) {
		t.Error("old throttling counts")
	}
}
