package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// checkRemote has a worker on the loopback serve a grant, and a client check all that comes back.
func checkRemote(b *bench) (_ string, err error) {
	program := filepath.Join(filepath.Dir(b.host.Tree.Probe()), "cuda-exercise")
	prorata := b.host.Tree.Program("prorata")
	w, err := testbed.StartWorker(b.ctx, b.limited(prorata, "worker", "-p", "0"), b.host.Dir, rand.Text())
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, w.Stop(syscall.SIGTERM)) }()

	steps, err := b.steps(w.Client(prorata, b.host.Tree.Probe(), "info", "take=5GiB", "nvml=0"), ok, oom, ok)
	if err != nil {
		return "", err
	}
	if err := errors.Join(expectLimit(steps[0], "total"), expectLimit(steps[2], "total_v2")); err != nil {
		return "", err
	}
	var passed, failed []string
	for _, name := range []string{"copies", "volumes", "fills", "pinned", "launches", "loading", "graphs", "threads"} {
		if _, err := b.output(w.Client(prorata, program, name)); err == nil {
			passed = append(passed, name)
		} else if _, local := b.output(b.limited(program, name)); local != nil {
			failed = append(failed, fmt.Sprintf("%s, without a worker too: %v", name, local))
		} else {
			failed = append(failed, fmt.Sprintf("%s: %v", name, err))
		}
	}
	if len(failed) > 0 {
		return "", errors.New(strings.Join(failed, "; "))
	}
	return "sees 4 GiB; right results from " + strings.Join(passed, ", "), nil
}
