package doctor

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	pluginName  = "nomad-device-prorata"
	shimName    = "containerd-shim-prorata-v1"
	wrapperName = "prorata-runtime"
	hookName    = "prorata-hook"

	runAsRoot         = `run "prorata doctor" as root`
	restartHypervisor = `systemctl restart prorata, or without systemd restart "prorata hypervisor" ` +
		"(tenants keep running)"
	seeLog    = `see the hypervisor's log (under systemd, "journalctl -u prorata")`
	reinstall = "reinstall prorata from a single package, tarball or build"

	needsConfig     = "needs a valid config file"
	needsHypervisor = "needs access to a running hypervisor"
	needsNomadAPI   = "needs access to Nomad's API"
	// commandTimeout allows for a driver that takes seconds to initialize each GPU.
	commandTimeout = time.Minute
)

func (h Host) checkBinaries(ctx context.Context) (findings []Finding) {
	for _, name := range []string{pluginName, shimName, wrapperName, hookName} {
		path := h.Tree.Program(name)
		// On a host without runc, the wrapper prints its version and then fails.
		output, _, err := execute(ctx, nil, path, "--version")
		line, _, _ := strings.Cut(output, "\n")
		if version, ok := strings.CutPrefix(line, name+" version "); !ok && err != nil {
			findings = append(findings, failure("cannot run %s: %v", path, err).fix(reinstall))
		} else if version != h.Version {
			findings = append(findings, failure("%s is version %.60q, but prorata is %s", path, version, h.Version).
				fix(reinstall))
		}
	}
	for _, path := range append(h.Tree.Preload(), h.Tree.SwapStub(), h.Tree.Probe(), h.Tree.WorkerSession()) {
		if _, err := os.Stat(path); err != nil {
			findings = append(findings, failure("%s is missing", path).fix(reinstall))
		}
	}
	return orDefault(findings, pass("all five binaries in %s are version %s", h.Tree.Program(""), h.Version))
}

// execute runs a command with a timeout.
func execute(ctx context.Context, env []string, path string, args ...string) (stdout, stderr string, err error) {
	return executeIn(ctx, "", env, path, args...)
}

func executeIn(
	ctx context.Context, dir string, env []string, path string, args ...string,
) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var out, stderrText bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = dir
	cmd.Env = env
	cmd.Stdout = &out
	cmd.Stderr = &stderrText
	cmd.WaitDelay = time.Second
	err = cmd.Run()
	if ctx.Err() != nil {
		err = fmt.Errorf("timed out after %v", commandTimeout)
	}
	return out.String(), strings.TrimSpace(stderrText.String()), err
}

var errOtherBuild = errors.New("is from a different build than this prorata binary")

// compare returns an error unless a file is an executable copy of one of the installation's binaries. It compares
// content, so that it never executes a path that came from a config file or an API.
func (h Host) compare(path, binaryName string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return errors.New("does not exist")
	case err != nil:
		return fmt.Errorf("cannot be read (%w)", errors.Unwrap(err))
	case !info.Mode().IsRegular() || info.Mode()&0o111 == 0:
		return errors.New("is not executable")
	}
	own, err := os.Stat(h.Tree.Program(binaryName))
	if err != nil || os.SameFile(info, own) {
		return nil //nolint:nilerr // checkBinaries reports a missing one
	}
	if info.Size() != own.Size() {
		return errOtherBuild
	}
	theirs, err := digest(path)
	if err != nil {
		return fmt.Errorf("cannot be read (%w)", err)
	}
	if ours, err := digest(h.Tree.Program(binaryName)); err == nil && ours != theirs {
		return errOtherBuild
	}
	return nil
}

// checkCopy turns the result of compare into a finding. A different build is only a warning, because releases are
// compatible with each other.
func (h Host) checkCopy(path, binaryName, fix string) []Finding {
	err := h.compare(path, binaryName)
	switch {
	case errors.Is(err, os.ErrPermission):
		return single(warning("%s %v", path, err).fix(runAsRoot))
	case errors.Is(err, errOtherBuild):
		return single(warning("%s %v", path, err).fix("%s", fix))
	case err != nil:
		return single(failure("%s %v", path, err).fix("%s", fix))
	}
	return nil
}

func digest(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return string(sum.Sum(nil)), errors.Join(err, file.Close())
}
