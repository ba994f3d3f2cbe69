package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestEachFailureCostsOnlyItsOwnRow(t *testing.T) {
	stuck := make(chan struct{})
	defer close(stuck)
	const short = 10 * time.Millisecond
	cases := []struct {
		check  check
		want   result
		detail string
	}{
		{check{run: func(*bench) (string, error) { panic("a bug") }}, resultFail, "panicked: a bug"},
		{check{run: func(*bench) (string, error) { return "", errors.New("wrong") }}, resultFail, "wrong"},
		{check{run: func(*bench) (string, error) { return "", skipped("no root") }}, resultSkip, "no root"},
		{check{timeout: short, run: func(b *bench) (string, error) {
			<-b.ctx.Done()
			return "", skipped("a killed process looks like a missing one")
		}}, resultFail, "timed out after 10ms"},
		{check{timeout: short, run: func(*bench) (string, error) {
			<-stuck
			return "", nil
		}}, resultFail, "did not stop"},
		{check{measures: true, run: func(*bench) (string, error) { return "5 GB/s", nil }}, resultInfo, "5 GB/s"},
		{check{run: func(*bench) (string, error) { return "fine", nil }}, resultPass, "fine"},
	}
	g := group{name: "test"}
	for _, c := range cases {
		g.checks = append(g.checks, c.check)
	}
	s := &session{options: options{outDir: t.TempDir()}}
	file, err := newResultsFile(s, g)
	if err != nil {
		t.Fatal(err)
	}
	execute := func(ctx context.Context, c check, _ recorder) (string, error) {
		return c.run(&bench{ctx: ctx})
	}
	r := runner{budget: time.Hour, stopTimeout: short, scaleTimeout: s.scaleTimeout, execute: execute}
	for i, got := range r.runGroup(t.Context(), g, file) {
		if want := cases[i]; got.Result != want.want || !strings.Contains(got.Detail, want.detail) {
			t.Errorf("row %d is %+v, want %s with %q", i, got, want.want, want.detail)
		}
	}
}

func TestAGroupEndsWithinEightMinutes(t *testing.T) {
	if longest := (options{span: defaultSpan}).scaleTimeout(defaultBudget) + stopTimeout; longest >= 8*time.Minute {
		t.Errorf("a group may take %v", longest)
	}
}

func TestSwapRunsOnlyWhenNamed(t *testing.T) {
	isSwap := func(g group) bool { return g.name == "swap" || g.name == "swapping" }
	byDefault := (&selection{}).apply(allGroups())
	if len(byDefault) != len(allGroups())-2 || slices.ContainsFunc(byDefault, isSwap) {
		t.Errorf("%d groups run by default", len(byDefault))
	}
	if named := (&selection{groups: []string{"swap"}}).apply(allGroups()); len(named) != 1 || !isSwap(named[0]) {
		t.Errorf("-group swap chooses %d groups", len(named))
	}
}
