package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

const canRemoveHelp = `Check whether prorata can be uninstalled safely. It lists the active grants, and exits
with 1 if there are any. The packages and the uninstall script run this check before
they remove anything.

Uninstalling removes the stub, the library that enforces a tenant's limits. A running
tenant's new processes would then have no GPU, or no limit.

If the hypervisor is not running, it searches the host's processes for tenants instead.`

func canRemoveCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "can-remove",
		Short:   "Check that no grants are active, before uninstalling prorata",
		Long:    canRemoveHelp,
		Example: "  prorata can-remove",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			removal, err := checkRemoval(cmd.Context())
			if err == nil && asJSON {
				err = report.JSON(os.Stdout, removal)
			} else if err == nil {
				err = removal.Write(os.Stdout)
			}
			if err == nil && !removal.Removable {
				err = fmt.Errorf("cannot remove prorata: %d grant(s) are active; "+
					`drain the node or stop their tenants, `+
					`and run "prorata release GRANT" for any whose task has ended`, len(removal.Grants))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func checkRemoval(ctx context.Context) (report.Removal, error) {
	status, err := api.NewClient(api.Socket()).Status(ctx)
	if !errors.Is(err, api.ErrUnreachable) {
		return report.RemovalByStatus(status), err
	}
	tenants, err := hypervisor.RunningTenants()
	return report.RemovalByProcesses(tenants), err
}
