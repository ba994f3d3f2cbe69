package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor"
	"github.com/prorata-gpu/prorata/internal/base/logging"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/scheduler"
)

// daemonFlags are those of the hypervisor alone.
type daemonFlags struct {
	stateDir, socketsDir string
	logLevel, logFormat  string
	monitoring           monitoring
	strategy             scheduler.Strategy
	scheduler            hypervisor.Scheduler
}

const hypervisorHelp = `Run the hypervisor: the node agent that issues this host's grants and enforces their
limits. Run one on each GPU host, normally as the prorata systemd service. It must be in
the host's PID namespace.

It listens on $PRORATA_SOCKET, or /run/prorata/control.sock by default. If nomad.address
is set in the config file, or $NOMAD_ADDR is set, it also watches Nomad's API for this
node's allocations.

It saves its grants in --state-dir, and keeps a directory for each grant next to the
socket, in /run/prorata/control.grants. Two hypervisors cannot share either location.
Running tenants depend on /run/prorata, so that directory must remain when the
hypervisor stops, as the systemd unit ensures. Change --sock_path only while there are
no grants.

It logs to standard error. At --log-level=debug it also logs each placement, and each
failed time-slicing command or memory charge. With --log-format=json, each line is an
object with the keys time, level and msg.

SIGHUP reloads the config file. SIGTERM or SIGINT stops the hypervisor, and tenants keep
running within their limits. If it does not start, see docs/troubleshooting.md.`

func hypervisorCommand() *cobra.Command {
	var flags hostFlags
	var daemon daemonFlags
	cmd := &cobra.Command{
		Use:   "hypervisor",
		Short: "Run the node agent that issues and enforces this host's grants",
		Long:  hypervisorHelp,
		Example: `  # Also serve the dashboard and Prometheus metrics at http://127.0.0.1:9400
  prorata hypervisor --metrics-bind-address 9400

  # Try prorata with no GPU and without root
  export PRORATA_SOCKET=/tmp/prorata/control.sock
  prorata hypervisor --sim h100:2 --state-dir /tmp/prorata/state`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			inherited, err := inheritableDescriptors()
			if err != nil {
				return err
			}
			if err := runHypervisor(ctx, flags, daemon); !errors.Is(err, hypervisor.ErrStartAgain) {
				return err
			} else if ctx.Err() != nil {
				return nil
			}
			return reexec(inherited)
		},
	}
	flags.register(cmd)
	strategyFlag(cmd, &daemon.strategy)
	daemon.monitoring.register(cmd)
	cmd.Flags().StringVar(&daemon.stateDir, "state-dir", "/var/lib/prorata",
		"save grants, cordons and usage records in `DIR`")
	cmd.Flags().StringVar(&daemon.socketsDir, "sock_path", "",
		"keep the grants' directories and sockets under `DIR` (default next to the control socket)")
	cmd.Flags().StringVar(&daemon.logLevel, "log-level", "info", "minimum log `LEVEL`: debug, info, warn or error")
	cmd.Flags().StringVar(&daemon.logFormat, "log-format", "console", "log `FORMAT`: console or json")
	cmd.Flags().Func("scheduler", "time-slicing `POLICY` for a busy GPU: fair, fifo or mlfq (default fair)",
		func(name string) (err error) {
			daemon.scheduler, err = hypervisor.ParseScheduler(name)
			return err
		})
	return cmd
}

// options builds all the options that a reload can change, except for the vendors.
func (h *host) options() (options hypervisor.Options, err error) {
	options = hypervisor.Options{
		Policy: h.policy, SwapMemoryBytes: h.policy.SwapMemoryBytes,
		Retention: h.Usage.Retention(), MetaKeys: h.Usage.MetaKeys,
	}
	options.SocketGroup, err = h.SocketGroup.ID()
	if err != nil {
		return options, err
	}
	options.Enforcement, err = h.Enforcer.Rule()
	if err != nil {
		return options, err
	}
	options.MaxQoS, err = h.MaxQoS.Ceilings()
	if err != nil {
		return options, err
	}
	options.RescheduleAfter, err = h.RescheduleAfter.Duration()
	if err != nil {
		return options, err
	}
	if h.Nomad.Given() {
		options.Nomad, err = hypervisor.NewNomadNode(h.Nomad)
	} else if options.RescheduleAfter != nil {
		err = errors.New("rescheduleAfter needs access to Nomad's API; " +
			"set nomad.address in the config file, or NOMAD_ADDR")
	}
	return options, err
}

func runHypervisor(ctx context.Context, flags hostFlags, daemon daemonFlags) (err error) {
	sighup := make(chan os.Signal, 1)
	signal.Notify(sighup, syscall.SIGHUP) // first of all, because SIGHUP would otherwise end the process
	output, err := logging.NewHandler(os.Stderr, daemon.logLevel, daemon.logFormat)
	if err != nil {
		return err
	}
	defer func() {
		if strings.EqualFold(daemon.logFormat, "json") && err != nil && !errors.Is(err, hypervisor.ErrStartAgain) {
			slog.New(output).Error("the hypervisor cannot run", "error", err)
			err = errLogged
		}
	}()
	initial, err := flags.load()
	if err != nil {
		return err
	}
	options, err := initial.options()
	if err != nil {
		return err
	}
	tree, err := install.Find()
	if err != nil {
		return err
	}
	handler := logging.NewRateLimitHandler(output)
	defer handler.Close()
	options.Preload, options.SwapPreload = tree.Preload(), tree.SwapPreload()
	options.Strategy = daemon.strategy
	options.Scheduler = daemon.scheduler
	options.Hostname = initial.name
	options.Version = install.Version
	options.Log = slog.New(handler)
	options.Ready = func() {
		_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // systemd reports a missing notification itself
	}

	options.Home, err = hypervisor.ClaimApart(daemon.stateDir, api.Socket(), daemon.socketsDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, options.Home.Close()) }()
	if flags.sim != "" {
		if err := initial.simulate(filepath.Join(options.Home.StateDir, "sim"), flags.sim); err != nil {
			return err
		}
		options.Log.Info("using simulated devices", "root", initial.DriverRoot)
	}
	// Like the grants' directories, the file has to outlast the hypervisor but not a reboot.
	initial.xidFile = strings.TrimSuffix(options.Home.Socket, ".sock") + ".xids"
	options.Vendors, err = initial.vendors()
	if err != nil {
		return err
	}
	options.Reread = func() (hypervisor.Options, error) { return reloadOptions(flags, initial) }

	h, err := hypervisor.Open(ctx, options)
	if err != nil {
		return err
	}
	defer h.Close()
	defer reloadOn(ctx, sighup, h)()
	return daemon.monitoring.run(ctx, h, options.Log)
}
