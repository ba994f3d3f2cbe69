// Command prorata is the hypervisor and the command line.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/report"
)

func main() {
	root := &cobra.Command{
		Use:           "prorata",
		Short:         "Enforced GPU shares for Nomad jobs and local commands",
		Version:       install.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(hypervisorCommand(), discoverCommand(), statusCommand(), runCommand(), releaseCommand(), simCommand())
	root.AddCommand(workerCommand(), reloadCommand(), maintenanceCommand())
	root.AddCommand(topCommand(), explainCommand(), usageCommand())
	root.AddCommand(resizeCommands()...)
	root.AddCommand(placementCommands()...)
	root.AddCommand(operatorCommands()...)
	root.AddCommand(doctorCommand(), canRemoveCommand())
	addCompletions(root)

	cmd, err := root.ExecuteC()
	if err == nil {
		return
	}
	report.Error(os.Stderr, err)
	code := 1
	if start, ok := errors.AsType[*startError](err); ok {
		code = start.exitCode()
	} else if cmd.Name() == "run" {
		code = exitNotStarted
	}
	os.Exit(code)
}
