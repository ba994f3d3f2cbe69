package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// processorTime sums the threads of a process, to the nanosecond.
func processorTime(b testing.TB, pid int) (sum time.Duration) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	must.NoError(b, err)
	for _, thread := range threads {
		var spent time.Duration
		_, err := fmt.Sscan(must.ReadFile(b, thread), &spent)
		must.NoError(b, err)
		sum += spent
	}
	return sum
}

func residentMB(b testing.TB, pid int) float64 {
	kib, err := strconv.ParseFloat(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindStringSubmatch(
		must.ReadFile(b, fmt.Sprintf("/proc/%d/status", pid)))[1], 64)
	must.NoError(b, err)
	return kib * 1024 / 1e6
}

// fillHost starts tenants of 1 GiB that do nothing, with or without a CUDA context.
func fillHost(h rig.Host, count int, contexts bool) {
	for range count {
		if contexts {
			h.RunProbe("--memory", "1GiB").Do("take=100MiB")
			continue
		}
		cmd := h.Prorata("run", "--memory", "1GiB", "--", "sh", "-c", "echo; exec sleep 1h")
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		startSleeper(h.T, cmd)
	}
}

func startSleeper(b testing.TB, cmd *exec.Cmd) {
	output, err := cmd.StdoutPipe()
	must.NoError(b, err)
	must.NoError(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	_, err = output.Read(make([]byte, 1))
	must.NoError(b, err)
	must.NoError(b, output.Close())
}

// hostFigures are what a hypervisor costs while nothing happens, and how long it takes to come back from a kill.
type hostFigures struct{ megabytes, percent, restartMS float64 }

func measureIdle(h rig.Host) (f hostFigures) {
	const span = 30 * time.Second
	time.Sleep(10 * time.Second) // for the last tenants to have been seen
	before := processorTime(h.T, h.PID())
	for range span / time.Second {
		time.Sleep(time.Second)
		f.megabytes = max(f.megabytes, residentMB(h.T, h.PID()))
	}
	f.percent = 100 * (processorTime(h.T, h.PID()) - before).Seconds() / span.Seconds()

	grants := len(h.Status().Grants)
	var restarts []float64
	for range 5 {
		h.Crash()
		began := time.Now()
		h.MustStart()
		restarts = append(restarts, time.Since(began).Seconds()*1000)
		must.Equal(h.T, "the grants after a restart", len(h.Status().Grants), grants)
	}
	slices.Sort(restarts)
	f.restartMS = restarts[len(restarts)/2]
	return f
}

// BenchmarkFullHost measures the hypervisor of a host that is full of idle tenants. The simulator has room for
// 64 GPUs and 2,048 processes with contexts, which bounds the larger hosts.
func BenchmarkFullHost(b *testing.B) {
	smallest := map[bool]hostFigures{}
	for _, c := range []struct {
		gpus, grants    int
		contexts, nomad bool
	}{
		{8, 400, false, false}, {64, 4000, false, false}, {8, 400, true, false}, {40, 2000, true, false},
		{8, 400, true, true},
	} {
		b.Run(fmt.Sprintf("grants=%d/contexts=%t/nomad=%t", c.grants, c.contexts, c.nomad), func(b *testing.B) {
			spec := fmt.Sprint("h100:", c.gpus)
			var h rig.Host
			if c.nomad {
				h = nomadrig.NewCluster(b, spec).Following().Up().Host
			} else {
				h = rig.StartHost(b, spec)
			}
			fillHost(h, c.grants, c.contexts)
			f := measureIdle(h)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(f.megabytes, "MB")
			b.ReportMetric(f.percent, "%core")
			b.ReportMetric(f.restartMS, "restart-ms")
			if base, ok := smallest[c.contexts]; !ok {
				smallest[c.contexts] = f
			} else if !c.nomad {
				b.ReportMetric(f.megabytes/base.megabytes, "MB-ratio")
				b.ReportMetric(f.percent/base.percent, "core-ratio")
				b.ReportMetric(f.restartMS/base.restartMS, "restart-ratio")
			}
		})
	}
}
