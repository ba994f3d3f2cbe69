package main

import (
	"errors"
	"strings"
	"testing"
)

func TestBadFlagsNameTheCause(t *testing.T) {
	for args, want := range map[string]string{
		"-group frameworks -python /nope/python": "/nope/python",
		"-nomad /nope/nomad":                     "/nope/nomad",
		"-span 3":                                "with a unit",
		"-budget 7":                              "with a unit",
	} {
		_, _, err := parseFlags(strings.Fields(args))
		_, isUsage := errors.AsType[usageError](err)
		if !isUsage || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a usage error with %q", args, err, want)
		}
	}
}

func TestAWrongPythonIsNoErrorWithoutGroup(t *testing.T) {
	if _, _, err := parseFlags([]string{"-python", "/nope/python"}); err != nil {
		t.Error(err)
	}
}

func TestANamedGroupMustKeepACheck(t *testing.T) {
	_, _, err := parseFlags([]string{"-group", "frameworks,swap", "-only", "JAX"})
	if err == nil || !strings.Contains(err.Error(), "nothing to check in group swap") {
		t.Errorf("got %v", err)
	}
}
