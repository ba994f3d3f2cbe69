package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/cli/doctor"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/install"
)

func doctorCommand() *cobra.Command {
	var flags hostFlags
	var engines doctor.Engines
	var asJSON bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host's installation, and say how to fix it",
		Long: "Check this host's installation, and say how to fix it. It fails if it finds a fault.\n\n" +
			"It holds 1 GiB of a GPU for a moment, to see that a limit holds. It asks the hypervisor, Docker and\n" +
			"containerd what they have loaded, and has the hypervisor try its own access to Nomad.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			deadline := time.Now().Add(timeout)
			found, err := runDoctor(cmd.Context(), flags, engines)
			for err == nil && found.Faults > 0 && time.Now().Before(deadline) {
				if !wait.Sleep(cmd.Context(), min(2*time.Second, time.Until(deadline))) {
					break
				}
				found, err = runDoctor(cmd.Context(), flags, engines)
			}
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
	cmd.Flags().StringVar(&engines.DockerConfig, "docker-config", "/etc/docker/daemon.json",
		"read Docker's settings from `FILE`")
	cmd.Flags().StringVar(&engines.ContainerdConfig, "containerd-config", "/etc/containerd/config.toml",
		"read containerd's settings from `FILE`")
	cmd.Flags().StringArrayVar(&engines.HooksDirs, "hooks-dir",
		[]string{"/etc/containers/oci/hooks.d", "/usr/share/containers/oci/hooks.d"},
		"look for OCI hooks in `DIR`")
	cmd.Flags().StringVar(&engines.DockerHost, "docker-host", os.Getenv("DOCKER_HOST"),
		"ask Docker at `ADDRESS` (default $DOCKER_HOST, Nomad's endpoint, or unix:///var/run/docker.sock)")
	cmd.Flags().StringVar(&engines.ContainerdAddress, "containerd-address", os.Getenv("CONTAINERD_ADDRESS"),
		"ask containerd at `SOCKET` (default $CONTAINERD_ADDRESS, or the one in its settings)")
	cmd.Flags().DurationVar(&timeout, "wait", 0, "check again until there is no fault, for up to `TIME`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func runDoctor(ctx context.Context, flags hostFlags, engines doctor.Engines) (doctor.Report, error) {
	tree, err := install.Own()
	if err != nil {
		return doctor.Report{}, err
	}
	host, configError := flags.load()
	rescheduleAfter, _ := host.RescheduleAfter.Duration() // loading has checked it
	return doctor.Host{
		Tree: tree, Version: install.Version, Socket: api.Socket(), Engines: engines,
		ConfigError: configError, Nomad: host.Nomad, Reschedules: rescheduleAfter != nil,
		Discover: func(ctx context.Context) (report.Discovery, error) { return discover(ctx, flags) },
	}.Run(ctx), nil
}
