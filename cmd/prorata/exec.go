package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// These are the exit codes of env and the shells, so that a script can tell them from its command's.
const (
	exitNotStarted    = 125
	exitNotExecutable = 126
	exitNotFound      = 127
)

// The parent-death signal belongs to the main thread, and survives an exec only if that thread makes it.
func init() { runtime.LockOSThread() }

// startError is a failure to start the user's command.
type startError struct {
	command string
	cause   error
}

func (e *startError) Error() string {
	return fmt.Sprintf("cannot run %q: %v", e.command, e.cause)
}

func (e *startError) exitCode() int {
	if errors.Is(e.cause, exec.ErrNotFound) || errors.Is(e.cause, fs.ErrNotExist) {
		return exitNotFound
	}
	return exitNotExecutable
}

// hasChildren reports whether this process inherited child processes, as from a shell's `job & exec prorata`.
func hasChildren() bool {
	err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil)
	return !errors.Is(err, unix.ECHILD)
}

// execCommand replaces this process with a command, which it looks up on the PATH of env. No parent process remains
// that could lose a signal, or be killed separately from the command.
func execCommand(args, env []string) error {
	for _, entry := range env {
		if dirs, ok := strings.CutPrefix(entry, "PATH="); ok {
			if err := os.Setenv("PATH", dirs); err != nil {
				return err
			}
		}
	}
	path, err := exec.LookPath(args[0])
	if lookup, ok := errors.AsType[*exec.Error](err); ok && !errors.Is(err, exec.ErrDot) {
		return &startError{args[0], lookup.Err}
	}
	err = syscall.Exec(path, args, env)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		err = syscall.Exec("/bin/sh", append([]string{"sh", path}, args[1:]...), env)
	}
	return &startError{args[0], err}
}
