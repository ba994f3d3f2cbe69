package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

func cordonCommand() *cobra.Command {
	var reason string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "cordon DEVICE...",
		Short: "Close devices to new tenants",
		Long: "Close devices to new tenants. Those that are on them carry on.\n\n" +
			"A DEVICE is a UUID, or a label from `prorata status`. Nomad sees its shares turn unhealthy\n" +
			"within about ten seconds. A cordon lasts until `prorata uncordon`, through restarts.",
		Example: "  prorata cordon 3 --reason 'fan to be replaced'",
		RunE: func(cmd *cobra.Command, args []string) error {
			return changeCordon(cmd.Context(), api.Cordon{Devices: args, Cordoned: true, Reason: reason}, asJSON)
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "show `TEXT` in the status and in Nomad")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func uncordonCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "uncordon DEVICE...",
		Short: "Open cordoned devices again",
		RunE: func(cmd *cobra.Command, args []string) error {
			return changeCordon(cmd.Context(), api.Cordon{Devices: args}, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func changeCordon(ctx context.Context, change api.Cordon, asJSON bool) error {
	if len(change.Devices) == 0 {
		return errors.New("name a device by its UUID, or by its label in `prorata status`")
	}
	devices, err := api.NewClient(api.Socket()).Cordon(ctx, change)
	if err != nil {
		return err
	}
	if asJSON {
		return report.JSON(os.Stdout, map[string]any{"devices": devices})
	}
	return report.CordonStates(os.Stdout, devices)
}
