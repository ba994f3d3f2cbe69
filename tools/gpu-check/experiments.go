package main

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// experimentOutput is what a run of cuda-experiment has printed.
type experimentOutput []testbed.Step

// experiment runs cuda-experiment with no grant. It skips the check if the driver or the host lacks something.
func (b *bench) experiment(args ...any) (experimentOutput, error) {
	text, err := b.output(b.withoutGrant(b.cudaProgram("cuda-experiment", args...)...))
	exit, exited := errors.AsType[*exec.ExitError](err)
	if failure, ran := errors.AsType[commandError](err); ran && exited && exit.ExitCode() == exitUnsupported {
		err = skipped(lastLine(failure.stderr))
	}
	return testbed.ParseSteps(text), err
}

// experimentTwice runs it with no grant, and then with one.
func (b *bench) experimentTwice(args ...any) (withoutGrant, granted experimentOutput, err error) {
	withoutGrant, err = b.experiment(args...)
	if err != nil {
		return nil, nil, err
	}
	text, err := b.output(b.withGrant(b.cudaProgram("cuda-experiment", args...)...))
	if err != nil {
		return nil, nil, fmt.Errorf("under a grant: %w", err)
	}
	return withoutGrant, testbed.ParseSteps(text), nil
}

// onSimulator returns a command that runs on a simulated H100, whatever driver this host has.
func (b *bench) onSimulator(command ...string) *exec.Cmd {
	cmd := b.host.Prorata(append([]string{"sim", "run", "h100:1,strict-memory", "--"}, command...)...)
	cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES=0")
	return cmd
}

// where returns the lines in which a key has a value.
func (l experimentOutput) where(key, value string) experimentOutput {
	return slices.DeleteFunc(slices.Clone(l), func(step testbed.Step) bool { return step[key] != value })
}

// last returns a number from the last line, or -1 if there is none.
func (l experimentOutput) last(key string) int64 {
	if len(l) == 0 {
		return -1
	}
	return l[len(l)-1].Number(key)
}

// median is that of all the numbers that the lines have for a key, or -1 if there are none.
func (l experimentOutput) median(key string) float64 {
	var values []int64
	for _, step := range l {
		values = append(values, numbers(step[key])...)
	}
	if len(values) == 0 {
		return -1
	}
	slices.Sort(values)
	return float64(values[len(values)/2])
}

// throughput is in GB/s, which is bytes a nanosecond.
func (l experimentOutput) throughput() float64 { return l.median("bytes") / l.median("ns") }
