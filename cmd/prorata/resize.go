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

const resizeHelp = `Change a running tenant's memory limit, compute request or compute limit, on each of its
devices. The change applies at once, and survives a restart of the hypervisor.

A tenant that already uses more memory than its new limit keeps that memory, and gets
CUDA out-of-memory errors when it asks for more. A Nomad task's grant cannot grow beyond
the shares that Nomad allocated to it. The memory of a grant for a whole GPU cannot be
changed.` + grantArgumentHelp

const freezeHelp = `Pause a tenant's GPU work. Kernels that are already running finish, and new kernel
launches wait until "prorata thaw". The tenant keeps its GPU memory and its compute
request, and stays paused while the hypervisor is down.` + grantArgumentHelp

const thawHelp = `Resume the GPU work of a tenant that "prorata freeze" paused.` + grantArgumentHelp

const grantArgumentHelp = `

GRANT is an ID from "prorata status". A member of socketGroup can change only their own
grants.`

func oneGrant() cobra.PositionalArgs { return oneArg(`a grant ID from "prorata status"`) }

func freezeCommand() *cobra.Command {
	cmd := updateGrantCommand((*api.Client).Freeze)
	cmd.Use = "freeze GRANT"
	cmd.Short = "Pause a tenant's GPU work"
	cmd.Long = freezeHelp
	cmd.Example = "  prorata freeze 3f9c01ab77de"
	return cmd
}

func thawCommand() *cobra.Command {
	cmd := updateGrantCommand((*api.Client).Thaw)
	cmd.Use = "thaw GRANT"
	cmd.Short = "Resume a paused tenant's GPU work"
	cmd.Long = thawHelp
	cmd.Example = "  prorata thaw 3f9c01ab77de"
	return cmd
}

// updateGrantCommand returns a command that changes a grant, and prints the result.
func updateGrantCommand(update func(*api.Client, context.Context, string) (api.Grant, error)) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Args: oneGrant(),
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
			return api.Grant{}, errors.New("nothing to change: give --memory, --compute or --compute-limit")
		}
		return client.Resize(ctx, id, resize)
	})
	cmd.Use = "resize GRANT"
	cmd.Short = "Change a running tenant's memory limit or compute"
	cmd.Long = resizeHelp
	cmd.Example = `  prorata resize 3f9c01ab77de --memory 8GiB --compute-limit 50

  # Remove the compute limit
  prorata resize 3f9c01ab77de --compute-limit none`
	flags := cmd.Flags()
	flags.Func("memory", "set the memory limit to `SIZE`, such as 4GiB", func(text string) (err error) {
		resize.MemoryBytes, err = bytesize.Parse(text)
		return err
	})
	flags.Func("compute", "set the compute request to `PERCENT` of the device's time, or an amount such as 100TFLOPS",
		computeInto(&resize.ComputePercent, &resize.ComputeTFLOPS))
	flags.Func("compute-limit", "set the compute limit to `PERCENT` of the device's time; none removes the limit",
		func(text string) error {
			if strings.EqualFold(text, "none") {
				text = "100"
			}
			return percentInto(&resize.ComputeLimitPercent)(text)
		})
	return cmd
}
