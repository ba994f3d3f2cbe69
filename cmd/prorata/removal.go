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

func canRemoveCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "can-remove",
		Short: "Fail while grants live, as removing prorata does",
		Long: "Fail while grants live, as removing prorata does. Without the stub, a tenant's new processes\n" +
			"would have no GPU, or no limit.\n\n" +
			"It asks the hypervisor. If none answers, it looks for tenants among the host's processes.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			removal, err := checkRemoval(cmd.Context())
			if err == nil && asJSON {
				err = report.JSON(os.Stdout, removal)
			} else if err == nil {
				err = removal.Write(os.Stdout)
			}
			if err == nil && !removal.Removable {
				err = fmt.Errorf("%d grant(s) live; drain the node or stop their tenants, "+
					"and `prorata release` any whose task has ended", len(removal.Grants))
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
