package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// load is a running cuda-load in a test.
type load struct {
	*testbed.Load
	h host
}

// load starts a process of a tenant that holds all these grants, with cuda-load's settings.
func (h host) load(settings string, grants ...api.Reservation) load {
	h.t.Helper()
	return h.startLoad(under(grants, h.loadCommand(settings)...))
}

func (h host) loadCommand(settings string) []string {
	return append([]string{h.LoadProgram()}, strings.Fields(settings)...)
}

func (h host) startLoad(cmd *exec.Cmd) load {
	h.t.Helper()
	started, err := testbed.StartLoad(cmd)
	check(h.t, err)
	h.t.Cleanup(started.Kill)
	return load{started, h}
}

func (l load) ask() testbed.Step {
	l.h.t.Helper()
	step, err := l.Ask()
	check(l.h.t, err)
	return step
}

func (l load) launches() int64 {
	l.h.t.Helper()
	return l.ask().Number("launches")
}

// awaitLaunches waits for so many more.
func (l load) awaitLaunches(count int64) {
	l.h.t.Helper()
	want := l.launches() + count
	eventually(l.h.t, func() error {
		if got := l.launches(); got < want {
			return fmt.Errorf("%v has made %d launches of %d", l.Args, got, want)
		}
		return nil
	})
}

// usage is what a load did in a span of time.
type usage struct {
	// busy and cpu are in percent: of one device by the simulator's own count, and of a core.
	busy, cpu float64
	last      testbed.Step
}

// watch measures loads over a span of time. A load's busy time is the mean of the devices that it uses.
func (h host) watch(span time.Duration, loads ...load) []usage {
	h.t.Helper()
	look := func() (steps []testbed.Step, truth []simroot.Truth) {
		for _, l := range loads {
			steps = append(steps, l.ask())
		}
		truth, err := h.simulator().Truth()
		check(h.t, err)
		return steps, truth
	}
	first, before := look()
	time.Sleep(span)
	last, after := look()
	used := make([]usage, len(loads))
	for i, l := range loads {
		var busy, devices time.Duration
		for d := range after {
			if total := after[d].Busy[l.Process.Pid]; total > 0 {
				busy, devices = busy+total-before[d].Busy[l.Process.Pid], devices+1
			}
		}
		passed := after[0].BusyAsOf.Sub(before[0].BusyAsOf)
		used[i] = usage{100 * float64(busy) / float64(max(devices*passed, 1)), testbed.Rate(first[i], last[i], "cpu"), last[i]}
	}
	return used
}

// awaitTurns waits until the first device is arbitrated, or is not.
func (h host) awaitTurns(want bool) {
	h.t.Helper()
	eventually(h.t, func() error {
		if got := h.status().Devices[0].Arbitrated; got != want {
			return fmt.Errorf("arbitrated is %v", got)
		}
		return nil
	})
}

// compute asks for a part of a device's time, with a limit unless that is zero.
func compute(request, limit float64) api.Request {
	return api.Request{MemoryBytes: 2 * GiB, ComputePercent: request, ComputeLimitPercent: limit}
}
