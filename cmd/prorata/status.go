package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

func statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the devices and who holds what",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := api.NewClient(api.Socket()).Status(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, status)
			}
			return report.Status(os.Stdout, status)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func releaseCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "release GRANT",
		Short: "End a grant",
		Long: "End a grant, such as that of a finished task on a host with no access to Nomad's API.\n\n" +
			"A process that is still on the grant gets no more memory. The enforcer reports what it\n" +
			"keeps, or kills it if it is so configured.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return api.NewClient(api.Socket()).Release(cmd.Context(), args[0])
		},
	}
}
