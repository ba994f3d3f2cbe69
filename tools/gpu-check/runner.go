package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/internal/cli/report"
)

const (
	defaultTimeout = 90 * time.Second
	// pythonTimeout allows for a first import of PyTorch from a cold disk.
	pythonTimeout = 3 * time.Minute
	// stopTimeout is how long a check has to stop its processes once its time is up.
	stopTimeout = 45 * time.Second
)

// group is a set of checks with one time budget and one results file.
type group struct {
	name   string
	checks []check
	// onRequest keeps the group from running unless -group names it.
	onRequest bool
}

// check is one row of the table.
type check struct {
	name string
	// run returns a summary of what it saw.
	run func(*bench) (string, error)
	// timeout is defaultTimeout if it is zero.
	timeout time.Duration
	// measures marks a check that has no expected outcome. It shows as "info" and not as "pass".
	measures bool
}

// skipped is the error of a check that this host cannot run.
type skipped string

func (s skipped) Error() string { return string(s) }

func skipf(format string, args ...any) error { return skipped(fmt.Sprintf(format, args...)) }

func listChecks(groups []group) error {
	var page report.Page
	page.Row("GROUP", "CHECK")
	for _, g := range groups {
		for _, c := range g.checks {
			page.Row(g.name, c.name)
		}
	}
	return page.Write(os.Stdout)
}

func run(ctx context.Context, opts options, groups []group) error {
	s, err := newSession(opts)
	if err != nil {
		return err
	}
	gpu := s.gpu.String()
	if s.simulated {
		gpu = "simulated " + gpu
	}
	fmt.Printf("Checking %s with driver %s. Results go to %s.\n", gpu, s.gpu.DriverVersion, s.outDir)

	counts := map[result]int{}
	var unsaved, unchecked error
	for _, g := range groups {
		if ctx.Err() != nil {
			break
		}
		file, err := newResultsFile(s, g)
		if err != nil {
			return err
		}
		r := runner{budget: s.budget, stopTimeout: stopTimeout, scaleTimeout: s.scaleTimeout, execute: s.execute}
		outcomes := r.runGroup(ctx, g, file)
		unsaved = errors.Join(unsaved, file.finish(), printTable(g, outcomes))
		for _, o := range outcomes {
			counts[o.Result]++
		}
		if opts.groupsNamed && !slices.ContainsFunc(outcomes, func(o outcome) bool { return o.Result != resultSkip }) {
			unchecked = errors.Join(unchecked,
				fmt.Errorf("group %s checked nothing: %s", g.name, truncate(outcomes[0].Detail)))
		}
	}
	fmt.Printf("\n%d passed, %d failed, %d skipped, %d for information\n",
		counts[resultPass], counts[resultFail], counts[resultSkip], counts[resultInfo])
	switch {
	case ctx.Err() != nil:
		return errors.Join(errors.New("interrupted"), unsaved)
	case counts[resultFail] > 0:
		return errors.Join(errors.New("some checks failed"), unchecked, unsaved)
	}
	return errors.Join(unchecked, unsaved)
}

func printTable(g group, outcomes []outcome) error {
	var page report.Page
	page.Row()
	page.Row("RESULT", "CHECK ("+g.name+")", "DETAIL")
	for i, o := range outcomes {
		page.Row(string(o.Result), g.checks[i].name, truncate(o.Detail))
	}
	return page.Write(os.Stdout)
}

// truncate fits a detail on one line. The JSON has all of it.
func truncate(detail string) string {
	const half = 350
	runes := []rune(strings.Join(strings.Fields(detail), " "))
	if len(runes) <= 2*half {
		return string(runes)
	}
	return string(runes[:half]) + " ... " + string(runes[len(runes)-half:])
}

// runner runs checks in isolation, so that an error, a panic or a hang fails only that check.
type runner struct {
	budget, stopTimeout time.Duration
	scaleTimeout        func(time.Duration) time.Duration
	execute             func(context.Context, check, recorder) (string, error)
}

func (r runner) runGroup(ctx context.Context, g group, file *resultsFile) (outcomes []outcome) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.budget, fmt.Errorf("the group's budget of %v ran out", r.budget))
	defer cancel()
	for i, c := range g.checks {
		row := file.begin(i)
		start := time.Now()
		detail, err := r.runCheck(ctx, c, row)
		o := classify(c, detail, err)
		o.Seconds = time.Since(start).Round(time.Millisecond).Seconds()
		o = row.end(o)
		fmt.Fprintf(os.Stderr, "%s, %d of %d: %s: %s\n", g.name, i+1, len(g.checks), c.name, o.Result)
		outcomes = append(outcomes, o)
	}
	return outcomes
}

func (r runner) runCheck(ctx context.Context, c check, row recorder) (string, error) {
	if ctx.Err() != nil {
		return "", fmt.Errorf("not run: %w", context.Cause(ctx))
	}
	timeout := r.scaleTimeout(cmp.Or(c.timeout, defaultTimeout))
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %v", timeout))
	defer cancel()

	type checkReply struct {
		detail string
		err    error
	}
	done := make(chan checkReply, 1)
	go func() {
		defer func() {
			if value := recover(); value != nil {
				done <- checkReply{err: fmt.Errorf("gpu-check panicked: %v\n%s", value, debug.Stack())}
			}
		}()
		detail, err := r.execute(ctx, c, row)
		done <- checkReply{detail, err}
	}()
	var a checkReply
	select {
	case a = <-done:
	case <-ctx.Done():
		select {
		case a = <-done:
		case <-time.After(r.stopTimeout):
			// A process that is stuck in the driver cannot be killed, so the goroutine that waits for it is abandoned.
			a.err = errors.New("its processes did not stop")
		}
	}
	if a.err != nil && ctx.Err() != nil {
		// The check's error is not wrapped: a killed process must not count as a missing facility.
		return "", fmt.Errorf("%w: %s", context.Cause(ctx), a.err.Error())
	}
	return a.detail, a.err
}

func classify(c check, detail string, err error) outcome {
	_, isSkip := errors.AsType[skipped](err)
	switch {
	case isSkip:
		return outcome{Result: resultSkip, Detail: err.Error()}
	case err != nil:
		return outcome{Result: resultFail, Detail: err.Error()}
	case c.measures:
		return outcome{Result: resultInfo, Detail: detail}
	}
	return outcome{Result: resultPass, Detail: detail}
}
