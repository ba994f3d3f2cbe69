package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// limit is the memory of the grants that the checks use. It is small enough for a busy card.
const limit = 4 << 30

// bench is what the checks work with.
type bench struct {
	ctx    context.Context
	host   *testbed.Host
	card   device.Offer
	python string
	// span is how long each figure of compute is measured for.
	span time.Duration
	// cleanups are run when a check ends, the last first.
	cleanups []func() error
}

// run runs a check, and ends what it has started.
func (b *bench) run(c check) (string, error) {
	detail, err := c.run(b)
	for _, cleanup := range slices.Backward(b.cleanups) {
		err = errors.Join(err, cleanup())
	}
	b.cleanups = nil
	return detail, err
}

// limited returns a command that runs under a grant.
func (b *bench) limited(command ...string) *exec.Cmd {
	return b.host.Prorata(append([]string{"run", "--memory", fmt.Sprint(limit, "B"), "--"}, command...)...)
}

// bare returns a command that runs on the card with no stub.
func (b *bench) bare(command ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = testbed.Environ("CUDA_VISIBLE_DEVICES=" + b.card.UUID)
	return cmd
}

// output runs a command for a few minutes at most. An error has the end of what it complained of.
func (b *bench) output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Start(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(b.ctx, 3*time.Minute)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	if err := cmd.Wait(); err != nil {
		complaint := strings.TrimSpace(stderr.String())
		return "", fmt.Errorf("%w: %s", err, complaint[max(len(complaint)-200, 0):])
	}
	return stdout.String(), nil
}

// steps runs a command that prints cuda-probe's lines, and holds their results against want.
func (b *bench) steps(cmd *exec.Cmd, want ...int64) ([]testbed.Step, error) {
	text, err := b.output(cmd)
	if err != nil {
		return nil, err
	}
	steps := testbed.ParseSteps(text)
	if len(steps) != len(want) {
		return nil, fmt.Errorf("expected %d steps in %q", len(want), text)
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
