package main

// The remote group: our CUDA runtime against NVIDIA's, and PyTorch through a worker against PyTorch on the GPU itself.

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

func remoteChecks() []check {
	all := []check{
		{name: "the runtime's rules", run: checkRuntime, timeout: pythonTimeout},
		{name: "models train as they do locally", run: checkModels, timeout: pythonTimeout},
	}
	for _, setting := range []string{"backend:native", "expandable_segments:True", "backend:cudaMallocAsync"} {
		run := func(b *bench) (string, error) { return checkOperations(b, setting) }
		all = append(all, check{name: "operations with " + setting, run: run, timeout: pythonTimeout})
	}
	return all
}

// startWorker serves a grant on the loopback until the check ends.
func (b *bench) startWorker(flags ...string) (*testbed.Worker, error) {
	command := append([]string{b.host.Tree.Program("prorata"), "worker", "-p", "0"}, flags...)
	w, err := testbed.StartWorker(b.ctx, b.withGrant(command...), b.host.Dir, rand.Text())
	if err != nil {
		return nil, err
	}
	b.onCleanup(func() error {
		defer func() { b.recordLog("worker", w.Log()) }()
		return w.Stop(syscall.SIGTERM)
	})
	return w, nil
}

func (b *bench) throughWorker(w *testbed.Worker, command ...string) *exec.Cmd {
	return w.Client(b.host.Tree.Program("prorata"), command...)
}

// failedSteps names the steps whose result is not zero.
func failedSteps(steps []testbed.Step) (names []string) {
	for _, step := range steps {
		if step.Result() != ok {
			names = append(names, step["name"])
		}
	}
	return names
}

func checkRuntime(b *bench) (string, error) {
	if _, err := exec.LookPath("nvcc"); err != nil || b.simulated {
		return "", skipped("it needs nvcc on PATH, and a driver on which NVIDIA's runtime runs")
	}
	w, err := b.startWorker()
	if err := errors.Join(err, b.writeScripts()); err != nil {
		return "", err
	}
	var faults []error
	cases := 0
	for _, streams := range []string{"legacy", "per-thread"} {
		program := filepath.Join(b.host.Dir, "runtime-"+streams)
		_, err := b.output(b.withoutGrant("sh", "-c", `nvcc -cudart shared -arch native -std=c++20 "$@" `+
			`-Xlinker -rpath,"$(dirname "$(readlink -f "$(command -v nvcc)")")/../lib64"`, "nvcc",
			"-default-stream", streams, "-o", program, filepath.Join(b.host.Dir, "cuda/runtime.cu")))
		if err != nil {
			return "", err
		}
		for whose, cmd := range map[string]*exec.Cmd{
			"NVIDIA's runtime": b.withGrant(program), "ours, through a worker": b.throughWorker(w, program),
		} {
			text, err := b.output(cmd)
			steps := testbed.ParseSteps(text)
			if err != nil {
				faults = append(faults, fmt.Errorf("%s, %s streams: %v: %w", whose, streams, failedSteps(steps), err))
			}
			cases = len(steps)
		}
	}
	return fmt.Sprintf("%d cases hold with NVIDIA's runtime and with ours", cases), errors.Join(faults...)
}

// startPyTorchWorker starts a worker that has the libraries which PyTorch uses locally.
func (b *bench) startPyTorchWorker() (*testbed.Worker, error) {
	script, err := b.script("libraries.py")
	if err != nil {
		return nil, err
	}
	trial, err := b.tryScript(script)
	if err != nil {
		return nil, err
	}
	if trial.failure != "" {
		return nil, skipBrokenWithoutProrata(trial.failure)
	}
	return b.startWorker("--library-path", strings.TrimSpace(trial.output))
}

func checkOperations(b *bench, allocator string) (string, error) {
	w, err := b.startPyTorchWorker()
	if err != nil {
		return "", err
	}
	script, err := b.script("operations.py")
	if err != nil {
		return "", err
	}
	run := func(cmd *exec.Cmd) ([]testbed.Step, error) {
		cmd.Env = append(cmd.Env, "PYTORCH_CUDA_ALLOC_CONF="+allocator, "TORCHINDUCTOR_COMPILE_THREADS=1",
			"TORCHINDUCTOR_CACHE_DIR="+b.host.Dir, "TRITON_CACHE_DIR="+b.host.Dir)
		text, err := b.output(cmd)
		return testbed.ParseSteps(text), err
	}
	steps, err := run(b.throughWorker(w, script...))
	if err != nil {
		return "", err
	}
	if failed := failedSteps(steps); len(failed) > 0 {
		local, err := run(b.withGrant(append(script, failed...)...))
		return "", errors.Join(fmt.Errorf("%v failed, and of those %v without a worker too", failed,
			failedSteps(local)), err)
	}
	return fmt.Sprintf("%d kinds of operation agree with the CPU", len(steps)), nil
}

func checkModels(b *bench) (string, error) {
	w, err := b.startPyTorchWorker()
	if err != nil {
		return "", err
	}
	script, err := b.script("models.py")
	if err != nil {
		return "", err
	}
	var runs [2][]testbed.Step
	for i, cmd := range []*exec.Cmd{b.withGrant(script...), b.throughWorker(w, script...)} {
		runs[i], err = b.steps(cmd, ok, ok, ok, ok, ok, ok)
		if err != nil {
			return "", err
		}
	}
	return compareTraining(runs[0], runs[1])
}

// compareTraining fails unless each model's figures are the same in both runs. The first loss comes from the same
// kernels on the same data, so it must be equal. Gradients are summed in any order, and so the rest may drift.
func compareTraining(local, remote []testbed.Step) (string, error) {
	tolerances := []struct {
		key      string
		relative float64
	}{{"first_loss", 0}, {"first_gradient", 0.001}, {"last_loss", 0.02}, {"evaluation", 0.02}}
	var speeds []string
	var faults []error
	for i, want := range local {
		for _, t := range tolerances {
			a, errA := strconv.ParseFloat(want[t.key], 64)
			b, errB := strconv.ParseFloat(remote[i][t.key], 64)
			if isClose := math.Abs(a-b) <= t.relative*math.Abs(a); !isClose || errA != nil || errB != nil {
				faults = append(faults, fmt.Errorf("%s: %s is %s locally and %s through a worker",
					want["name"], t.key, want[t.key], remote[i][t.key]))
			}
		}
		speeds = append(speeds, fmt.Sprintf("%s %.1f and %.1f ms", want["name"],
			float64(want.Number("ns"))/1e6, float64(remote[i].Number("ns"))/1e6))
	}
	return "the same results; a step locally and through a worker: " + strings.Join(speeds, ", "),
		errors.Join(faults...)
}
