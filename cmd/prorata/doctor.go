package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/cli/doctor"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/cli/setup"
	"github.com/prorata-gpu/prorata/internal/config"
	"github.com/prorata-gpu/prorata/internal/install"
)

const doctorHelp = `Check this host's installation, and print a fix for each problem. Run it as root.

It checks the binaries, the config file, the GPU driver, the hypervisor, the memory
limit, access to Nomad's API, the Nomad plugin and node, Docker, containerd, OCI hooks
and SELinux, and on a host that swaps GPU memory the RAM for that. It checks the
configuration that each running service has loaded, and reads a service's config file to
compare, or if the service is not running. To test the memory limit, it reserves 1 GiB of
a GPU for a moment.

It exits with 1 if it finds a fault, and with 0 if it finds only warnings.
See docs/reference/doctor.md for each check.`

// doctorFlags are the flags of `doctor`, which `setup nomad` also runs.
type doctorFlags struct {
	host    hostFlags
	engines doctor.Engines
	asJSON  bool
	timeout time.Duration
}

func doctorCommand() *cobra.Command { return new(doctorFlags).command() }

func (f *doctorFlags) command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host's installation and print a fix for each problem",
		Long:  doctorHelp,
		Example: `  prorata doctor

  # After a restart, allow the services up to a minute to come up
  prorata doctor --wait 1m`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := f.run(cmd)
			if tree, treeErr := install.Own(); treeErr == nil && !f.asJSON && found.CitesManual() {
				printManualLocation(tree)
			}
			return err
		},
	}
	f.host.register(cmd)
	cmd.Flags().StringVar(&f.engines.DockerConfig, "docker-config", "/etc/docker/daemon.json",
		"read Docker's configuration from `FILE`")
	cmd.Flags().StringVar(&f.engines.ContainerdConfig, "containerd-config", "/etc/containerd/config.toml",
		"read containerd's configuration from `FILE`")
	cmd.Flags().StringArrayVar(&f.engines.HooksDirs, "hooks-dir",
		[]string{"/etc/containers/oci/hooks.d", "/usr/share/containers/oci/hooks.d"},
		"look for OCI hooks in `DIR`; can be repeated")
	cmd.Flags().StringVar(&f.engines.DockerHost, "docker-host", "",
		"connect to Docker at `ADDRESS` (default $DOCKER_HOST, Nomad's endpoint, or unix:///var/run/docker.sock)")
	cmd.Flags().StringVar(&f.engines.ContainerdAddress, "containerd-address", "",
		"connect to containerd at `SOCKET` (default $CONTAINERD_ADDRESS, or the one in its config file)")
	cmd.Flags().DurationVar(&f.timeout, "wait", 0, "repeat the checks until there is no fault, for up to `DURATION`")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	return cmd
}

// run repeats the checks until they pass or the time is up, and prints the last report.
func (f *doctorFlags) run(cmd *cobra.Command) (doctor.Report, error) {
	// Not the flags' defaults, so that the help does not depend on the environment.
	if !cmd.Flags().Changed("docker-host") {
		f.engines.DockerHost = os.Getenv("DOCKER_HOST")
	}
	if !cmd.Flags().Changed("containerd-address") {
		f.engines.ContainerdAddress = os.Getenv("CONTAINERD_ADDRESS")
	}
	deadline, announced := time.Now().Add(f.timeout), ""
	found, err := f.check(cmd.Context(), doctor.Report{})
	for err == nil && found.Faults > 0 && time.Now().Before(deadline) {
		if fault := found.FirstFault(); fault != announced {
			fmt.Fprintf(os.Stderr, "Waiting up to %v for this to clear: %s\n",
				time.Until(deadline).Round(time.Second), fault)
			announced = fault
		}
		if !wait.Sleep(cmd.Context(), min(2*time.Second, time.Until(deadline))) {
			break
		}
		found, err = f.check(cmd.Context(), found)
	}
	if err == nil && f.asJSON {
		err = report.JSON(os.Stdout, found)
	} else if err == nil {
		err = found.Write(os.Stdout)
	}
	if err == nil && found.Faults > 0 {
		err = fmt.Errorf(`found %d fault(s); apply the fix under each, then run "prorata doctor" again`, found.Faults)
	}
	return found, err
}

func (f *doctorFlags) check(ctx context.Context, previous doctor.Report) (doctor.Report, error) {
	tree, err := install.Own()
	if err != nil {
		return doctor.Report{}, err
	}
	host, configError := f.host.load()
	rescheduleAfter, _ := host.RescheduleAfter.Duration() // loading has checked it
	return doctor.Host{
		Tree: tree, Version: install.Version, Socket: api.Socket(), Engines: f.engines, Previous: previous,
		ConfigPath: cmp.Or(f.host.config, config.DefaultPath), ConfigError: configError,
		Policy: host.policy, Nomad: host.Nomad, Reschedules: rescheduleAfter != nil,
		Discover:        func(ctx context.Context) (report.Discovery, error) { return discover(ctx, f.host) },
		PluginBlockFile: setup.PluginBlockFile,
	}.Run(ctx), nil
}

// printManualLocation says where the relative paths in messages lead. A build has them in its checkout.
func printManualLocation(tree install.Tree) {
	if _, err := os.Stat(tree.Manual()); err == nil {
		fmt.Printf("\nThe manual (docs/) and the examples (examples/) are installed in %s.\n", tree.Manual())
	}
}
