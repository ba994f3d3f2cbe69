package main

import (
	"errors"
	"fmt"
	"math"
	"os/exec"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// warmUp is for estimates to settle, and for turns to begin.
const warmUp = 600 * time.Millisecond

func computeChecks() (all []check) {
	for _, workload := range testbed.CapWorkloads {
		all = append(all, check{"compute caps, " + workload.Name, func(b *bench) (string, error) { return b.sweep(b.loadCommand(workload.Settings), true) }})
	}
	for _, size := range []string{"2048", "8192"} {
		all = append(all, check{"compute caps, PyTorch matmuls of " + size, func(b *bench) (string, error) {
			script, err := b.script("matmuls.py", matmulsScript)
			if err != nil {
				return "", err
			}
			if _, err := b.output(b.bare(b.python, script, size)); err != nil {
				return "", cannotRunBare(err)
			}
			return b.sweep([]string{b.python, script, size}, false)
		}})
	}
	return append(all,
		check{"compute cap, every way to launch", checkLaunchWays},
		check{"compute shares", checkShares},
		check{"compute latency of a high QoS", checkLatency},
		check{"compute of a lone tenant", checkLone},
	)
}

func (b *bench) loadCommand(settings string) []string {
	return append([]string{b.host.LoadProgram()}, strings.Fields(settings)...)
}

// tenant is a load under a grant of its own.
type tenant struct {
	*testbed.Load
	grant string
}

// start returns once a command is at work. It ends, with its grant, when the check does.
func (b *bench) start(request api.Request, command []string) (t tenant, err error) {
	request.MemoryBytes = limit / 2
	reservation, err := b.host.Client().Reserve(b.ctx, request)
	if err != nil {
		return t, err
	}
	t.grant = reservation.Grant.ID
	b.cleanups = append(b.cleanups, func() error { return b.host.Client().Release(b.ctx, t.grant) })
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = reservation.Edits.Environ(testbed.Environ())
	t.Load, err = b.startLoad(cmd)
	return t, err
}

func (b *bench) startLoad(cmd *exec.Cmd) (*testbed.Load, error) {
	load, err := testbed.StartLoad(cmd)
	if err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, func() error {
		load.Kill()
		return nil
	})
	_, err = load.Ask()
	return load, err
}

// watch returns the device time that each load has asked for in a span, in percent, and its last answer.
// The kernel counts only the time in which it runs, so that is its busy time.
func (b *bench) watch(span time.Duration, loads ...*testbed.Load) (busy []float64, last []testbed.Step, err error) {
	ask := func(after time.Duration) (steps []testbed.Step) {
		time.Sleep(after)
		for _, load := range loads {
			step, failure := load.Ask()
			steps, err = append(steps, step), errors.Join(err, failure)
		}
		return steps
	}
	first, last := ask(warmUp), ask(span)
	for i := range loads {
		busy = append(busy, testbed.Rate(first[i], last[i], "asked"))
	}
	return busy, last, err
}

// within fails, with the detail, unless an error is within the tolerance. A longest kernel of 50 ms
// may fall on either side of the span's end.
func (b *bench) within(detail string, worst, tolerance float64) (string, error) {
	if worst > tolerance+100*0.05/b.span.Seconds() {
		return "", errors.New(detail)
	}
	return detail, nil
}

// sweep resizes one running tenant through the caps. Where the load's own count is not its busy time, as
// for matmuls and for short kernels with huge grids, it goes by NVML. Its pace would not do: a card that is
// always busy may lower its clock.
func (b *bench) sweep(command []string, counted bool) (string, error) {
	t, err := b.start(api.Request{}, command)
	if err != nil {
		return "", err
	}
	measure := func() (float64, error) {
		if !counted {
			time.Sleep(warmUp)
			return b.utilization(b.span)
		}
		busy, _, err := b.watch(b.span, t.Load)
		return busy[0], err
	}
	free, err := measure()
	if counted && err == nil && free < 80 {
		counted = false
		free, err = measure()
	}
	if err != nil {
		return "", err
	}
	detail, worst := fmt.Sprintf("none: %.1f", free), max(80-free, 0)
	for _, target := range testbed.CapTargets {
		if _, err := b.host.Client().Resize(b.ctx, t.grant, api.Resize{ComputeLimitPercent: target}); err != nil {
			return "", err
		}
		busy, err := measure()
		if err != nil {
			return "", err
		}
		detail += fmt.Sprintf(", %g: %.1f", target, busy)
		worst = max(worst, math.Abs(busy-min(target, free)))
	}
	if !counted {
		detail += ", by NVML"
	}
	if err := t.Finish(); err != nil {
		return "", err
	}
	return b.within(detail, worst, 2)
}

func checkLaunchWays(b *bench) (string, error) {
	ways := []string{"kernel ptsz=1", "extended", "extended ptsz=1", "cooperative", "graph ptsz=1", "old_async", "recapture ns=100000", "kernel burst=1"}
	var loads []*testbed.Load
	for _, way := range ways {
		t, err := b.start(api.Request{ComputeLimitPercent: 8}, b.loadCommand("way="+way))
		if err != nil {
			return "", err
		}
		loads = append(loads, t.Load)
	}
	busy, _, err := b.watch(b.span, loads...)
	if err != nil {
		return "", err
	}
	var worst float64
	for _, each := range busy {
		worst = max(worst, math.Abs(each-8))
	}
	return b.within(fmt.Sprintf("%d at once, each with a cap of 8: %.1f", len(ways), busy), worst, 2)
}

func checkShares(b *bench) (string, error) {
	requests := []float64{40, 10, 20, 30}
	var loads []*testbed.Load
	for i, settings := range []string{"ns=1000000", "ns=50000000 grid=65536", "ns=20000", "way=graph ns=200000"} {
		t, err := b.start(api.Request{ComputePercent: requests[i]}, b.loadCommand(settings))
		if err != nil {
			return "", err
		}
		loads = append(loads, t.Load)
	}
	busy, _, err := b.watch(2*b.span, loads...)
	if err != nil {
		return "", err
	}
	var worst, sum float64
	for i, each := range busy {
		worst, sum = max(worst, math.Abs(each-requests[i])), sum+each
	}
	return b.within(fmt.Sprintf("requests of %g had %.1f, %.1f in all", requests, busy, sum), worst, 3)
}

func checkLatency(b *bench) (string, error) {
	bursts, err := b.start(api.Request{ComputePercent: 30, QoS: device.QoSHigh}, b.loadCommand("ns=5000000 burst=1 think=17000000"))
	p99 := func() float64 {
		_, last, failure := b.watch(b.span, bursts.Load)
		err = errors.Join(err, failure)
		return float64(last[0].Number("p99")) / 1e6
	}
	if err != nil {
		return "", err
	}
	alone := p99()
	batch, failure := b.start(api.Request{ComputePercent: 70}, b.loadCommand(""))
	if failure != nil {
		return "", failure
	}
	beside := p99()
	batch.Kill()
	if _, err := b.startLoad(b.bare(b.loadCommand("")...)); err != nil {
		return "", err
	}
	detail := fmt.Sprintf("p99 of 5 ms bursts: %.2f ms alone, %.2f beside a busy tenant, %.2f beside one that takes no turns", alone, beside, p99())
	if err == nil && beside > 1.5*alone {
		err = errors.New(detail)
	}
	return detail, err
}

// checkLone also gives the cost of being measured, which a cap of nearly 100% brings and nothing else.
func checkLone(b *bench) (string, error) {
	var details []string
	var worst float64
	for _, settings := range []string{"ns=20000", "ns=1"} {
		var paces []float64
		for _, start := range []func() (*testbed.Load, error){
			func() (*testbed.Load, error) { return b.startLoad(b.bare(b.loadCommand(settings)...)) },
			func() (*testbed.Load, error) {
				t, err := b.start(api.Request{}, b.loadCommand(settings))
				return t.Load, err
			},
			func() (*testbed.Load, error) {
				t, err := b.start(api.Request{ComputeLimitPercent: 99.99}, b.loadCommand(settings))
				return t.Load, err
			},
		} {
			load, err := start()
			if err != nil {
				return "", err
			}
			busy, _, err := b.watch(b.span, load)
			if err := errors.Join(err, load.Finish()); err != nil {
				return "", err
			}
			paces = append(paces, busy[0])
		}
		free, measured := 100*(1-paces[1]/paces[0]), 100*(1-paces[2]/paces[0])
		details, worst = append(details, fmt.Sprintf("%s loses %.1f%%, or %.1f%% when measured", settings, free, measured)), max(worst, free)
	}
	return b.within(strings.Join(details, "; "), worst, 1)
}
