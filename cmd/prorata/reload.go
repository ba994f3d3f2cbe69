package main

import (
	"context"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

const reloadHelp = `Make the running hypervisor read its config file again, with the files that it refers
to. This is the same as "systemctl reload prorata". Active grants keep their limits.

The hypervisor applies the whole configuration or none of it. It rejects a change that
conflicts with an active grant, such as no longer sharing that grant's GPU. To make such
a change, cordon the GPU and reload once its tenants have ended. Changes to flags,
environment variables, driverRoot and ascendDriverRoot need a restart.

Only root and the hypervisor's own user can reload.`

func reloadCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "reload",
		Short:   "Reload the hypervisor's config file",
		Long:    reloadHelp,
		Example: "  prorata reload",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client := api.NewClient(api.Socket())
			devices, err := client.Reload(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, map[string]any{"devices": devices})
			}
			status, _ := client.Status(cmd.Context()) // only for its warnings: the reload has succeeded
			return report.Reloaded(os.Stdout, devices, status.Warnings)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func reloadOptions(flags hostFlags, initial host) (hypervisor.Options, error) {
	if err := flags.checkRereadable(); err != nil {
		return hypervisor.Options{}, err
	}
	next, err := flags.load()
	if err != nil {
		return hypervisor.Options{}, err
	}
	if flags.sim != "" {
		next.DriverRoot, next.AscendDriverRoot = initial.DriverRoot, initial.AscendDriverRoot
	}
	options, err := next.options()
	if err == nil {
		options.Vendors, err = next.vendors()
	}
	return options, err
}

// reloadOn reloads at each signal, until stop is called.
func reloadOn(ctx context.Context, signals <-chan os.Signal, h *hypervisor.Hypervisor) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var task sync.WaitGroup
	task.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-signals:
				_ = h.Reload(ctx) // Reload logs its own errors
			}
		}
	})
	return func() {
		cancel()
		task.Wait()
	}
}
