package main

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

//go:embed python/*.py
var scripts embed.FS

// script returns the command line of one of the Python scripts. They are written out as files, because they
// import each other and Triton reads a kernel's source.
func (b *bench) script(name string, args ...any) ([]string, error) {
	err := os.CopyFS(b.host.Dir, scripts)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	command := []string{b.python, filepath.Join(b.host.Dir, "python", name)}
	for _, arg := range args {
		command = append(command, fmt.Sprint(arg))
	}
	return command, nil
}

// trialRun is how a script has fared without prorata.
type trialRun struct {
	output string
	// failure is empty if the script ran.
	failure string
}

// tryScript runs a script without prorata and with no input, once in a session. Its first run also warms the disk cache.
func (b *bench) tryScript(command []string) (trialRun, error) {
	cmd := b.withoutGrant(command...)
	if known, found := b.trials.Load(describe(cmd)); found {
		return known.(trialRun), nil
	}
	output, err := b.output(cmd)
	if b.ctx.Err() != nil {
		return trialRun{}, fmt.Errorf("%s did not finish, even without prorata", describe(cmd))
	}
	t := trialRun{output: output}
	if err != nil {
		t.failure = strings.TrimPrefix(err.Error(), "exit status 1: ")
	}
	b.trials.Store(describe(cmd), t)
	return t, nil
}

// useFallback has the check's row say that one of our own programs runs in PyTorch's place.
func (b *bench) useFallback(program string, t trialRun) {
	b.recordFallback(fmt.Sprintf("%s stands in for PyTorch, which does not run even without prorata: %s",
		program, t.failure))
}

func skipBrokenWithoutProrata(reason string) error {
	return skipped("it does not run even without prorata: " + reason)
}
