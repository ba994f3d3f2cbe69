package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

func freezeCommand() *cobra.Command {
	cmd := updateGrantCommand((*api.Client).Freeze)
	cmd.Use = "freeze GRANT"
	cmd.Short = "Pause a tenant's GPU work"
	return cmd
}

func thawCommand() *cobra.Command {
	cmd := updateGrantCommand((*api.Client).Thaw)
	cmd.Use = "thaw GRANT"
	cmd.Short = "Resume a paused tenant's GPU work"
	return cmd
}

// updateGrantCommand returns a command that changes a grant, and prints the result.
func updateGrantCommand(update func(*api.Client, context.Context, string) (api.Grant, error)) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			grant, err := update(api.NewClient(api.Socket()), cmd.Context(), args[0])
			if err != nil {
				return err
			}
			for _, warning := range grant.Warnings {
				report.Warning(os.Stderr, warning)
			}
			if asJSON {
				return report.JSON(os.Stdout, grant)
			}
			return report.Grant(os.Stdout, grant)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func resizeCommand() *cobra.Command {
	var resize api.Resize
	cmd := updateGrantCommand(func(client *api.Client, ctx context.Context, id string) (api.Grant, error) {
		if resize == (api.Resize{}) {
			return api.Grant{}, errors.New("give --memory, --compute or --compute-limit")
		}
		return client.Resize(ctx, id, resize)
	})
	cmd.Use, cmd.Short = "resize GRANT", "Change a running grant's memory or compute"
	cmd.Long = "Change a running grant's memory or compute, on each of its devices.\n\n" +
		"A tenant that holds more memory than its new limit keeps it, and is refused more.\n" +
		"A Nomad task's grant cannot grow beyond what Nomad allotted."
	cmd.Example = "  prorata resize 3f9c01ab77de --memory 8GiB --compute-limit 50"
	flags := cmd.Flags()
	flags.Func("memory", "limit its memory to `SIZE`, such as 4GiB", func(text string) (err error) {
		resize.MemoryBytes, err = bytesize.Parse(text)
		return err
	})
	flags.Func("compute", "guarantee `PERCENT` of a device's time, or an amount such as 100TFLOPS",
		computeInto(&resize.ComputePercent, &resize.ComputeTFLOPS))
	flags.Func("compute-limit", "let it use at most `PERCENT` of the time, or none for no limit",
		func(text string) error {
			if strings.EqualFold(text, "none") {
				text = "100"
			}
			return percentInto(&resize.ComputeLimitPercent)(text)
		})
	return cmd
}
