package rig

import (
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Load is a running cuda-load in a test.
type Load struct {
	*testbed.Load
	Host Host
}

// Load starts a process of a tenant that holds all these grants, with cuda-load's settings.
func (h Host) Load(settings string, grants ...api.Reservation) Load {
	h.T.Helper()
	return h.StartLoad(Under(grants, h.LoadCommand(settings)...))
}

// LoadCommand returns the arguments that start cuda-load with these settings.
func (h Host) LoadCommand(settings string) []string {
	return append([]string{h.LoadProgram()}, strings.Fields(settings)...)
}

// StartLoad starts a command that becomes cuda-load, and kills it when the test ends.
func (h Host) StartLoad(cmd *exec.Cmd) Load {
	h.T.Helper()
	started, err := testbed.StartLoad(cmd)
	must.NoError(h.T, err)
	h.T.Cleanup(started.Kill)
	return Load{started, h}
}

// Progress returns the load's counters.
func (l Load) Progress() testbed.Step {
	l.Host.T.Helper()
	step, err := l.Ask()
	must.NoError(l.Host.T, err)
	return step
}

// Launches returns how many kernels the load has launched so far.
func (l Load) Launches() int64 {
	l.Host.T.Helper()
	return l.Progress().Number("launches")
}

// AwaitLaunches waits for so many more.
func (l Load) AwaitLaunches(count int64) {
	l.Host.T.Helper()
	want := l.Launches() + count
	must.Eventually(l.Host.T, func() error {
		if got := l.Launches(); got < want {
			return fmt.Errorf("%v has made %d launches of %d", l.Args, got, want)
		}
		return nil
	})
}

// Usage is what a load did in a span of time.
type Usage struct {
	// Busy and CPU are in percent: of one device by the simulator's own count, and of a core.
	Busy, CPU float64
	Last      testbed.Step
}

// Measure measures loads over a span of time. A load's busy time is the mean of the devices that it uses.
func (h Host) Measure(span time.Duration, loads ...Load) []Usage {
	h.T.Helper()
	sample := func() (steps []testbed.Step, truth []simroot.DeviceStatus) {
		for _, l := range loads {
			steps = append(steps, l.Progress())
		}
		truth, err := h.Simulator().Devices()
		must.NoError(h.T, err)
		return steps, truth
	}
	first, before := sample()
	time.Sleep(span)
	last, after := sample()
	used := make([]Usage, len(loads))
	for i, l := range loads {
		var busy, devices time.Duration
		for d := range after {
			if total := after[d].Busy[l.Process.Pid]; total > 0 {
				busy, devices = busy+total-before[d].Busy[l.Process.Pid], devices+1
			}
		}
		passed := after[0].BusyAsOf.Sub(before[0].BusyAsOf)
		used[i] = Usage{
			100 * float64(busy) / float64(max(devices*passed, 1)), testbed.Rate(first[i], last[i], "cpu"), last[i],
		}
	}
	return used
}

// AwaitTimeSlicing waits until the first device is arbitrated, or is not.
func (h Host) AwaitTimeSlicing(want bool) {
	h.T.Helper()
	must.Eventually(h.T, func() error {
		if got := h.Status().Devices[0].Arbitrated; got != want {
			return fmt.Errorf("arbitrated is %v", got)
		}
		return nil
	})
}

// Compute asks for a part of a device's time, with a limit unless that is zero.
func Compute(request, limit float64) api.Request {
	return api.Request{MemoryBytes: 2 * GiB, ComputePercent: request, ComputeLimitPercent: limit}
}

// ExpectBusy waits until loads are together busy for between two percentages, in each of several seconds in a row.
func (h Host) ExpectBusy(least, most float64, loads ...Load) {
	h.T.Helper()
	must.Steadily(h.T, func() error {
		var busy float64
		for _, used := range h.Measure(time.Second, loads...) {
			busy += used.Busy
		}
		if busy < least || busy > most {
			return fmt.Errorf("%v is busy for %.1f%% of the time, want %g to %g", loads[0].Args, busy, least, most)
		}
		return nil
	})
}
