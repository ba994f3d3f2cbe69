// Command prorata is the hypervisor and the command line.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/prorata-gpu/prorata/internal/cli/report"
)

func main() {
	cobra.EnableCommandSorting = false // each group lists its most used commands first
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

// explainFlagError has a hint for a long flag with one dash, as Nomad's own commands take them.
func explainFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if name, _, _ := strings.Cut(unknown.GetSpecifiedShortnames(), "="); cmd.Flags().Lookup(name) != nil {
			return fmt.Errorf("unknown flag: -%[1]s; write --%[1]s, with two dashes", name)
		}
	}
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}
