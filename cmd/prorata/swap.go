package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/manualswap"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

const swapHelp = `Move a swappable tenant's GPU memory to host RAM, or back. The hypervisor does both by
itself as tenants need memory. Use this to do it ahead of time.

Swapping is experimental. See docs/tasks/swap.md.`

const swapOutHelp = `Swap a tenant out: move its GPU memory to host RAM. Its unswappable memory, such as its
CUDA contexts, stays on the GPU.

The tenant's next CUDA call that needs the memory swaps it in, so a busy tenant comes
straight back. A tenant that "prorata freeze" has paused stays out while it launches
kernels, but a copy or an allocation still swaps it in.` + swapWaitHelp

const swapInHelp = `Swap a tenant in: move its memory back to the GPU, so that its next CUDA call does not
have to wait. Other tenants are swapped out if it does not fit, and it can be swapped
out again as soon as they need the memory.` + swapWaitHelp

const swapWaitHelp = `

The command waits, and prints how much moved and how long that took. It exits with 1 if
the swap did not happen: the hypervisor gives up after 60 s without progress. Swapping is
experimental.` + grantArgumentHelp

func swapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "swap",
		Short:   "Move a tenant's GPU memory to host RAM, or back (experimental)",
		Long:    swapHelp,
		Example: "  prorata swap out 3f9c01ab77de\n  prorata swap in 3f9c01ab77de",
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		swapDirectionCommand(manualswap.Out, "Move a swappable tenant's GPU memory to host RAM", swapOutHelp),
		swapDirectionCommand(manualswap.In, "Move a swapped-out tenant's memory back to the GPU", swapInHelp))
	return cmd
}

func swapDirectionCommand(direction manualswap.Direction, short, long string) *cobra.Command {
	var noWait, asJSON bool
	cmd := &cobra.Command{
		Use:               string(direction) + " GRANT",
		Short:             short,
		Long:              long,
		Example:           fmt.Sprintf("  prorata swap %s 3f9c01ab77de", direction),
		Args:              oneGrant(),
		ValidArgsFunction: firstArgOnly(fromStatus(swappableGrantIDs)),
		RunE: func(cmd *cobra.Command, args []string) error {
			client := api.NewClient(api.Socket())
			if noWait {
				return manualswap.Start(cmd.Context(), client, direction, args[0])
			}
			result, err := manualswap.Run(cmd.Context(), client, direction, args[0], func(warning string) {
				report.Warning(os.Stderr, warning)
			})
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, result.Grant)
			}
			var page report.Page
			for _, line := range result.Lines {
				page.Row(line)
			}
			return page.Write(os.Stdout)
		},
	}
	cmd.Flags().BoolVar(&noWait, "no-wait", false, `start the swap and exit; "prorata status" shows its progress`)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the grant as JSON afterwards")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "json")
	return cmd
}
