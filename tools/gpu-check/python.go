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

//go:embed python/*.py cuda/*.cu
var scripts embed.FS

// script returns the command line of one of the Python scripts. They are written out as files, because they
// import each other and Triton reads a kernel's source.
func (b *bench) script(name string, args ...any) ([]string, error) {
	if err := b.writeScripts(); err != nil {
		return nil, err
	}
	command := []string{b.python, filepath.Join(b.host.Dir, "python", name)}
	for _, arg := range args {
		command = append(command, fmt.Sprint(arg))
	}
	return command, nil
}

func (b *bench) writeScripts() error {
	if err := os.CopyFS(b.host.Dir, scripts); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// trialRun is the result of running a script without prorata.
type trialRun struct {
	output string
	// failure is empty if the script ran.
	failure string
}

// tryScript runs a script without prorata and with no input, and caches the result for the session. The run also warms
// the disk cache.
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

// useFallback records in the check's row that one of prorata's own CUDA programs runs in place of PyTorch.
func (b *bench) useFallback(program string, t trialRun) {
	b.recordFallback(fmt.Sprintf("%s stands in for PyTorch, which does not run even without prorata: %s",
		program, t.failure))
}

func skipBrokenWithoutProrata(reason string) error {
	return skipped("it does not run even without prorata: " + reason)
}
