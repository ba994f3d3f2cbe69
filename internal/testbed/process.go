// Package testbed starts private hypervisors and Nomad agents, for the tests, the demo and
// gpu-check. Each has its own directory and sockets, and contacts nothing beyond the loopback.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Environ returns this process's environment without the settings that point at real services.
func Environ(extra ...string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		prefix, _, _ := strings.Cut(entry, "_")
		return slices.Contains([]string{"NOMAD", "CONSUL", "VAULT", "PRORATA"}, prefix)
	}), extra...)
}

// TempDir makes a directory that tenants of any user can pass through, with a path short enough for
// sockets.
func TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "prorata-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// Await calls check until it returns nil. If time runs out, it returns check's last error.
func Await(ctx context.Context, limit time.Duration, check func() error) error {
	return poll(ctx, limit, 200*time.Millisecond, check)
}

// poll is [Await] with the longest pause between two checks.
func poll(ctx context.Context, limit, maxPause time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, maxPause) {
		err := check()
		if err == nil || errors.Is(err, errExited) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

var errExited = errors.New("it has exited")

// Daemon is a background process that writes to a log file.
type Daemon struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
	err     error // set before exited is closed
}

// StartDaemon starts a command. It is kept from the terminal's Ctrl-C, so that its owner can stop
// things in order, and it is told to stop if its owner dies.
func StartDaemon(cmd *exec.Cmd, logPath string) (*Daemon, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return nil, err
	}
	d := &Daemon{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	go func() {
		d.err = cmd.Wait()
		close(d.exited)
	}()
	return d, nil
}

// PID returns the process's id.
func (d *Daemon) PID() int { return d.cmd.Process.Pid }

// Exited reports whether the process has ended.
func (d *Daemon) Exited() bool {
	select {
	case <-d.exited:
		return true
	default:
		return false
	}
}

// Log returns all that has been written to the log.
func (d *Daemon) Log() string {
	text, err := os.ReadFile(d.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Stop sends a signal and waits for the process to end. It returns how the process ended.
func (d *Daemon) Stop(signal syscall.Signal) error {
	_ = d.cmd.Process.Signal(signal) // it fails only if the process has ended
	select {
	case <-d.exited:
	case <-time.After(30 * time.Second):
		_ = d.cmd.Process.Kill()
		<-d.exited
	}
	return d.err
}

// awaitReady waits for check to pass, and otherwise stops the process and reports its log.
func (d *Daemon) awaitReady(ctx context.Context, maxPause time.Duration, check func() error) error {
	err := poll(ctx, 90*time.Second, maxPause, func() error {
		if d.Exited() {
			return errExited
		}
		return check()
	})
	if err != nil {
		_ = d.Stop(syscall.SIGTERM)
		return fmt.Errorf("start %s: %w\n%s", d.cmd.Path, err, d.Log())
	}
	return nil
}
