package main

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	// warmUp is for the stub's estimates to settle, and for time-slicing to begin.
	warmUp = 600 * time.Millisecond
	// sampleInterval is that of the clock log.
	sampleInterval = 50 * time.Millisecond
)

// load is a running cuda-load, or a process that uses the same line protocol. It ends when its check does.
type load struct {
	*testbed.Load
	// grant is empty for a process that has none.
	grant string
}

func (b *bench) loadCommand(settings string) []string {
	return append([]string{b.host.LoadProgram()}, strings.Fields(settings)...)
}

// launch starts a command under a new grant, or with none if the request is nil. It does not wait for it.
func (b *bench) launch(request *api.Request, command []string) (l load, err error) {
	cmd := b.withoutGrant(command...)
	if request != nil {
		sized := *request
		sized.MemoryBytes = cmp.Or(sized.MemoryBytes, limit/2)
		reservation, err := b.reserve(sized)
		if err != nil {
			return l, err
		}
		l.grant = reservation.Grant.ID
		cmd.Env = reservation.Edits.Environ(testbed.Environ())
	}
	l.Load, err = b.startProcess(cmd)
	return l, err
}

func (b *bench) startProcess(cmd *exec.Cmd) (*testbed.Load, error) {
	cmd = b.supervised(cmd)
	process, err := testbed.StartLoad(cmd)
	if err != nil {
		return nil, err
	}
	b.onCleanup(func() error {
		if cmd.ProcessState == nil {
			_ = cmd.Cancel() // it may have just exited
		}
		process.Kill()
		b.recordLog(describe(cmd), process.Complaints())
		return nil
	})
	return process, nil
}

// start is launch, but returns only once the load is running kernels.
func (b *bench) start(request *api.Request, command []string) (load, error) {
	l, err := b.launch(request, command)
	if err == nil {
		_, err = l.Ask()
	}
	return l, err
}

// stop ends loads and their grants before the check does.
func (b *bench) stop(loads ...load) (err error) {
	for _, l := range loads {
		l.Kill()
		if l.grant != "" {
			err = errors.Join(err, b.host.Client().Release(b.ctx, l.grant))
		}
	}
	return err
}

func (b *bench) setComputeLimit(l load, percent float64) error {
	_, err := b.host.Client().Resize(b.ctx, l.grant, api.Resize{ComputeLimitPercent: percent})
	return err
}

// window has a load's reports at the start and the end of a measurement.
type window struct{ first, last testbed.Step }

// busy is the device time that cuda-load has asked for, in percent. Its kernel counts only the time in which it runs.
func (w window) busy() float64 { return testbed.Rate(w.first, w.last, "asked") }

// launchRate is the load's launches, or a model's steps, each second.
func (w window) launchRate() float64 {
	launches := w.last.Number("launches") - w.first.Number("launches")
	if launches == 0 {
		return 0
	}
	return float64(launches) * 1e9 / float64(w.last.Number("clock")-w.first.Number("clock"))
}

// milliseconds returns "p50" or "p99" of the time that the load's bursts or steps took.
func (w window) milliseconds(percentile string) float64 {
	return float64(w.last.Number(percentile)) / 1e6
}

// measureFor measures loads over a span, after a warm-up.
func (b *bench) measureFor(label string, span time.Duration, loads ...load) ([]window, error) {
	if err := b.sleep(warmUp); err != nil {
		return nil, err
	}
	return b.measureDuring(label, func() error { return b.sleep(span) }, loads...)
}

// measureDuring measures loads for as long as a function runs.
func (b *bench) measureDuring(label string, wait func() error, loads ...load) (windows []window, err error) {
	windows = make([]window, len(loads))
	for i, l := range loads {
		windows[i].first, err = l.Ask()
		if err != nil {
			return nil, err
		}
	}
	if err := wait(); err != nil {
		return nil, err
	}
	for i, l := range loads {
		windows[i].last, err = l.Ask()
		if err != nil {
			return nil, err
		}
	}
	for i, w := range windows {
		b.recordSteps(fmt.Sprintf("%s: load %d", label, i+1), w.first, w.last)
	}
	return windows, nil
}

// checkTolerance fails, with the detail, if worst exceeds the tolerance. It adds an allowance for the longest kernel,
// of 50 ms, which may fall on either side of the span's end.
func (b *bench) checkTolerance(detail string, worst, tolerance float64) (string, error) {
	if worst > tolerance+100*0.05/b.span.Seconds() {
		return "", errors.New(detail)
	}
	return detail, nil
}

// startSampler starts the process that reads the GPU's utilization and clocks from NVML.
func (b *bench) startSampler() (load, error) {
	return b.start(nil, b.cudaProgram("cuda-experiment", "clocks", b.gpu.CardUUID()))
}

// clockLog is NVML's samples over a span.
type clockLog []testbed.Step

// mean is negative if NVML does not report the value.
func (c clockLog) mean(key string) (mean float64) {
	for _, sample := range c {
		mean += float64(sample.Number(key)) / float64(len(c))
	}
	return mean
}

// measureWithClocks is measureFor, with a log of NVML's samples over the same span.
func (b *bench) measureWithClocks(
	label string, sampler load, loads ...load,
) (log clockLog, windows []window, err error) {
	// Work that was queued before a limit was set must drain, and then one of NVML's sample periods must pass.
	if err := b.sleep(max(time.Second, b.span/2)); err != nil {
		return nil, nil, err
	}
	windows, err = b.measureDuring(label, func() error {
		for end := time.Now().Add(b.span); len(log) == 0 || time.Now().Before(end); {
			sample, err := sampler.Ask()
			if err != nil {
				return err
			}
			log = append(log, sample)
			if err := b.sleep(sampleInterval); err != nil {
				return err
			}
		}
		return nil
	}, loads...)
	b.recordSteps(label+": clocks", log...)
	if err == nil && log.mean("utilization") < 0 {
		err = skipped("NVML does not give this device's utilization")
	}
	return log, windows, err
}

// stillRunning fails if a load has exited. It is for commands that do not answer cuda-load's protocol.
func stillRunning(l load) error {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, l.Process.Pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	if err != nil || info.Signo == 0 {
		return err
	}
	l.Kill() // collects its status and its output
	return fmt.Errorf("the command ended too soon, with %v: %s", l.ProcessState, lastLine(l.Complaints()))
}
