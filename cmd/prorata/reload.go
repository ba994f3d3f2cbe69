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

func reloadCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have the hypervisor read its settings again",
		Long: "Have the hypervisor read its config file again, with the files that it names.\n\n" +
			"It takes up all of them or none. A change that would strand a live grant is refused.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			devices, err := api.NewClient(api.Socket()).Reload(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, map[string]any{"devices": devices})
			}
			return report.Reloaded(os.Stdout, devices)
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
