// Command prorata is the hypervisor and the command line.
package main

import (
	"errors"
	"io"
	"os"

	"github.com/prorata-gpu/prorata/internal/cli/report"
)

func main() {
	os.Exit(execute(os.Args[1:], os.Stderr))
}

// errLogged stands for an error that a daemon has already written to its log.
var errLogged = errors.New("see the log")

// execute runs a command line, reports any error to stderr, and returns the exit code.
func execute(args []string, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if errors.Is(err, errLogged) {
		return 1
	}
	report.Error(stderr, err)
	if start, ok := errors.AsType[*startError](err); ok {
		return start.exitCode()
	}
	// Only `prorata run` reserves the low exit codes for its command. `job run` and `sim run` have the same name.
	if cmd.Name() == "run" && cmd.Parent() == root {
		return exitNotStarted
	}
	return 1
}
