package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/hypervisor"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

const discoverHelp = `List this host's GPUs and NPUs, and the shares into which the config file divides them.
Use it to find a device's UUID, or to try a config file before the hypervisor loads it.

It reads the driver directly, so it needs no hypervisor. A host with no driver has no
devices, which is a warning and not an error.

RESOURCE is the name to use in a Nomad job's device block. SHARES is the number of
shares and the memory in each.`

func discoverCommand() *cobra.Command {
	var flags hostFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "discover",
		Short: "List this host's devices and how they are divided into shares",
		Long:  discoverHelp,
		Example: `  prorata discover

  # Try a config file on two simulated H100s
  prorata discover --config new-config.yaml --sim h100:2`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := discover(cmd.Context(), flags)
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, found)
			}
			return found.Write(os.Stdout)
		},
	}
	flags.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func discover(ctx context.Context, flags hostFlags) (found report.Discovery, err error) {
	host, err := flags.load()
	if err != nil {
		return found, err
	}
	if flags.sim != "" {
		var dir string
		dir, err = os.MkdirTemp("", "prorata-sim-")
		if err != nil {
			return found, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		if err := host.simulate(dir, flags.sim); err != nil {
			return found, err
		}
	}
	vendors, err := host.vendors()
	if err != nil {
		return found, err
	}
	found.Hostname = host.name
	found.Devices, found.Warnings, err = hypervisor.Discover(ctx, vendors, host.policy)
	return found, err
}
