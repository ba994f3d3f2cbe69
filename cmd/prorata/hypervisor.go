package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/nomadview"
	"github.com/prorata-gpu/prorata/scheduler"
)

// daemonFlags are those of the hypervisor alone.
type daemonFlags struct {
	stateDir, socketsDir string
	monitoring           monitoring
	strategy             scheduler.Strategy
	scheduler            hypervisor.Scheduler
}

func hypervisorCommand() *cobra.Command {
	var flags hostFlags
	var daemon daemonFlags
	cmd := &cobra.Command{
		Use:   "hypervisor",
		Short: "Run the daemon that owns this host's grants",
		Long: "Run the daemon that owns this host's grants.\n\n" +
			"It listens on " + api.DefaultSocket + ", or on $PRORATA_SOCKET. With NOMAD_ADDR set it also\n" +
			"follows the node's allocations. Tenants keep running, within their limits, while it is down.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return runHypervisor(ctx, flags, daemon)
		},
	}
	flags.register(cmd)
	strategyFlag(cmd, &daemon.strategy)
	daemon.monitoring.register(cmd)
	cmd.Flags().StringVar(&daemon.stateDir, "state-dir", "/var/lib/prorata", "keep the ledger in `DIR`")
	cmd.Flags().StringVar(&daemon.socketsDir, "sock_path", "", "keep the tenants' sockets under `DIR` (default beside the control socket)")
	cmd.Flags().Func("scheduler", "give turns on a busy card by `POLICY`: fair, fifo or mlfq (default fair)", func(name string) (err error) {
		daemon.scheduler, err = hypervisor.ParseScheduler(name)
		return err
	})
	return cmd
}

func runHypervisor(ctx context.Context, flags hostFlags, daemon daemonFlags) (err error) {
	host, err := flags.load()
	if err != nil {
		return err
	}
	tree, err := install.Find()
	if err != nil {
		return err
	}
	options := hypervisor.Options{
		Preload:   tree.Preload(),
		Policy:    host.policy,
		Strategy:  daemon.strategy,
		Scheduler: daemon.scheduler,
		Retention: host.Usage.Retention(),
		MetaKeys:  host.Usage.MetaKeys,
		Hostname:  host.name,
		Version:   install.Version,
		Log:       slog.New(slog.NewTextHandler(os.Stderr, nil)),
	}
	if options.SocketGroup, err = host.SocketGroup.ID(); err != nil {
		return err
	}
	if options.Enforcement, err = host.Enforcer.Rule(); err != nil {
		return err
	}
	if options.MaxQoS, err = host.MaxQoS.Ceilings(); err != nil {
		return err
	}
	if host.Nomad.Given() {
		if options.Nomad, err = nomadview.NewNode(host.Nomad); err != nil {
			return err
		}
	}

	if options.Home, err = hypervisor.ClaimApart(daemon.stateDir, api.Socket(), daemon.socketsDir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, options.Home.Close()) }()
	if flags.sim != "" {
		if err := host.simulate(filepath.Join(options.Home.StateDir, "sim"), flags.sim); err != nil {
			return err
		}
		options.Log.Info("the devices are simulated", "root", host.DriverRoot)
	}
	if options.Vendors, err = host.vendors(); err != nil {
		return err
	}
	h, err := hypervisor.Open(ctx, options)
	if err != nil {
		return err
	}
	defer h.Close()
	return daemon.monitoring.run(ctx, h, options.Log)
}
