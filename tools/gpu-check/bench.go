package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	mib = 1 << 20
	gib = 1 << 30
	// limit is the memory of the grants that most checks use. It is small enough for a busy GPU.
	limit = 4 * gib

	ok  = testbed.Success
	oom = testbed.OutOfMemory

	// exitUnsupported is cuda-experiment's exit status where the driver or the host lacks something.
	exitUnsupported = 77
)

// bench is the test fixture of one check.
type bench struct {
	*session
	recorder
	// ctx ends when the check's time is up.
	ctx  context.Context
	host *testbed.Host
	// cleanups run in reverse order when the check ends.
	cleanups []func() error
}

func (b *bench) onCleanup(cleanup func() error) { b.cleanups = append(b.cleanups, cleanup) }

// cudaProgram returns the command line of one of the CUDA programs in tools.
func (b *bench) cudaProgram(name string, args ...any) []string {
	command := []string{filepath.Join(filepath.Dir(b.host.Tree.Probe()), name)}
	for _, arg := range args {
		command = append(command, fmt.Sprint(arg))
	}
	return command
}

// withGrant returns a command that runs under a grant.
func (b *bench) withGrant(command ...string) *exec.Cmd {
	return b.host.Prorata(append([]string{"run", "--memory", fmt.Sprint(limit, "B"), "--"}, command...)...)
}

// withoutGrant returns a command that runs on the GPU with no stub.
func (b *bench) withoutGrant(command ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = testbed.Environ("CUDA_VISIBLE_DEVICES=" + b.gpu.UUID)
	return cmd
}

// supervised returns a copy of a command that is killed, with its children, when the check's time is up.
func (b *bench) supervised(original *exec.Cmd) *exec.Cmd {
	cmd := exec.CommandContext(b.ctx, original.Path, original.Args[1:]...)
	cmd.Env, cmd.WaitDelay = original.Env, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// describe names a command in the results.
func describe(cmd *exec.Cmd) string {
	words := slices.Clone(cmd.Args)
	for i, word := range words {
		if filepath.IsAbs(word) {
			words[i] = filepath.Base(word)
		}
	}
	return strings.Join(words, " ")
}

// stepWriter collects a command's output, and records each line of cuda-probe's form as it arrives.
type stepWriter struct {
	row      recorder
	label    string
	text     strings.Builder
	recorded int
}

func (w *stepWriter) Write(data []byte) (int, error) {
	w.text.Write(data)
	fresh := w.text.String()[w.recorded:]
	fresh = fresh[:strings.LastIndexByte(fresh, '\n')+1]
	w.recorded += len(fresh)
	w.row.recordSteps(w.label, testbed.ParseSteps(fresh)...)
	return len(data), nil
}

// commandError is a command that ran and failed.
type commandError struct {
	err    error
	stderr string
}

func (e commandError) Error() string { return fmt.Sprintf("%v: %s", e.err, lastLine(e.stderr)) }
func (e commandError) Unwrap() error { return e.err }

// output runs a command to its end. It returns what was printed even if the command fails.
func (b *bench) output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	stdout := &stepWriter{row: b.recorder, label: describe(cmd)}
	cmd = b.supervised(cmd)
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	if err := cmd.Start(); err != nil {
		return "", err
	}
	err := cmd.Wait()
	b.recordLog(stdout.label, stderr.String())
	if err != nil {
		err = commandError{err, stderr.String()}
	}
	return stdout.text.String(), err
}

// steps runs a command that prints cuda-probe's lines, and compares their results with want.
func (b *bench) steps(cmd *exec.Cmd, want ...int64) ([]testbed.Step, error) {
	text, err := b.output(cmd)
	if err != nil {
		return nil, err
	}
	return expectResults(text, want...)
}

func expectResults(output string, want ...int64) ([]testbed.Step, error) {
	steps := testbed.ParseSteps(output)
	if len(steps) != len(want) {
		return nil, fmt.Errorf("expected %d steps in %q", len(want), output)
	}
	for i, step := range steps {
		if step.Result() != want[i] {
			return nil, fmt.Errorf("step %d (%s) gave %d, not %d", i+1, step["step"], step.Result(), want[i])
		}
	}
	return steps, nil
}

// expectLimit fails unless each of a step's figures is the grant's memory.
func expectLimit(step testbed.Step, keys ...string) error {
	for _, key := range keys {
		if step.Number(key) != limit {
			return fmt.Errorf("%s is %s, not %d", key, step[key], limit)
		}
	}
	return nil
}

// reserve retries for a short time, because the hypervisor may still count the memory of a process that has exited.
func (b *bench) reserve(request api.Request) (reservation api.Reservation, err error) {
	err = testbed.Await(b.ctx, 15*time.Second, func() error {
		reservation, err = b.host.Client().Reserve(b.ctx, request)
		return err
	})
	return reservation, err
}

// await polls until ready returns true or an error, or the check's time is up.
func (b *bench) await(what string, ready func() (bool, error)) error {
	for {
		done, err := ready()
		if done || err != nil {
			return err
		}
		if b.sleep(100*time.Millisecond) != nil {
			return errors.New("still waiting for " + what)
		}
	}
}

func (b *bench) sleep(duration time.Duration) error {
	wait.Sleep(b.ctx, duration)
	return b.ctx.Err()
}

// freeMemory returns what a new process without a grant finds free.
func (b *bench) freeMemory() (uint64, error) {
	steps, err := b.steps(b.withoutGrant(b.host.Tree.Probe(), "info"), ok)
	if err != nil {
		return 0, err
	}
	return uint64(steps[0].Number("free")), nil
}

// requireFree skips a check unless the GPU has the given memory free. Every check that uses managed memory calls it
// with the total that it would get if the stub refused nothing, because requesting more than is free can hang a GPU.
func (b *bench) requireFree(bytes uint64) error {
	free, err := b.freeMemory()
	if err == nil && free < bytes {
		return skipf("it needs %s of the GPU, and %s is free", bytesize.Format(bytes), bytesize.Format(free))
	}
	return err
}
