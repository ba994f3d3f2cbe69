package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/doctor"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/report"
)

func doctorCommand() *cobra.Command {
	var flags hostFlags
	var engines doctor.Engines
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host's installation, and say how to mend it",
		Long: "Check this host's installation, and say how to mend it. It fails if it finds a fault.\n\n" +
			"It holds 1 GiB of a GPU for a moment, to see that a limit holds. It contacts the hypervisor, and\n" +
			"Nomad if the config or NOMAD_ADDR has an address.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := examine(cmd.Context(), flags, engines)
			if err == nil && asJSON {
				err = report.JSON(os.Stdout, found)
			} else if err == nil {
				err = found.Write(os.Stdout)
			}
			if err == nil && found.Faults > 0 {
				err = fmt.Errorf("found %d fault(s)", found.Faults)
			}
			return err
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&engines.DockerConfig, "docker-config", "/etc/docker/daemon.json", "read Docker's settings from `FILE`")
	cmd.Flags().StringVar(&engines.ContainerdConfig, "containerd-config", "/etc/containerd/config.toml", "read containerd's settings from `FILE`")
	cmd.Flags().StringArrayVar(&engines.HooksDirs, "hooks-dir", []string{"/etc/containers/oci/hooks.d", "/usr/share/containers/oci/hooks.d"},
		"look for OCI hooks in `DIR`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func examine(ctx context.Context, flags hostFlags, engines doctor.Engines) (doctor.Report, error) {
	tree, err := install.Own()
	if err != nil {
		return doctor.Report{}, err
	}
	host, configError := flags.load()
	return doctor.Host{
		Tree: tree, Version: install.Version, Socket: api.Socket(), Engines: engines,
		ConfigError: configError, Nomad: host.Nomad,
		Discover: func(ctx context.Context) (report.Discovery, error) { return discover(ctx, flags) },
	}.Examine(ctx), nil
}
