package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/internal/base/logging"
	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/scheduler"
)

// clusterFlags are the flags of every command that plans for a cluster.
type clusterFlags struct {
	access   operator.NomadAccess
	network  operator.NetworkSource
	selector string
	strategy scheduler.Strategy
	aging    time.Duration
}

func (f *clusterFlags) register(cmd *cobra.Command) {
	strategyFlag(cmd, &f.strategy)
	flags := cmd.Flags()
	flags.StringVar(&f.access.Address, "nomad-address", "",
		"the `URL` of Nomad's API (default $NOMAD_ADDR, or the local agent)")
	flags.StringVar(&f.access.TokenFile, "token-file", "", "read the ACL token from `FILE` (default $NOMAD_TOKEN)")
	flags.StringVar(&f.selector, "node-selector", "",
		"use only the nodes that meet a `LIST` such as gpu=true,node.class!=spot")
	flags.StringVar(&f.network.File, "tor-config", "",
		"read the ToR topology from `FILE`: Huawei's tor_info, or its ConfigMap")
	flags.StringVar(&f.network.MetaKey, "tor-meta-key", "prorata_tor",
		"without a file, the node meta `KEY` that names a node's ToR")
	flags.StringVar(&f.network.Level, "tor-level", "",
		"the network's `LEVEL`: single_layer or double_layer (default the file's, or double_layer)")
	flags.StringVar(&f.network.Version, "nslb-version", "1.0", "the `VERSION` of the rules for two layers: 1.0 or 2.0")
	flags.IntVar(&f.network.SharedToRs, "shared-tor-num", 2, "under 2.0, let one gang use `N` shared ToRs: 1 or 2")
	flags.DurationVar(&f.aging, "gang-aging", time.Minute,
		"raise a waiting gang's priority by 1 each `PERIOD`; 0 is never")
}

func (f *clusterFlags) options() (options operator.Options, err error) {
	options = operator.Options{
		Scorer:  scheduler.NewFragmentationAware(),
		Network: f.network,
		Aging:   f.aging,
		Log:     hclog.NewNullLogger(),
	}
	if f.strategy != nil {
		options.Scorer = scheduler.ScorerOf(f.strategy)
	}
	options.Selects, err = planner.ParseSelector(f.selector)
	if err != nil {
		return options, fmt.Errorf("--node-selector: %w", err)
	}
	if f.aging < 0 {
		return options, errors.New("--gang-aging cannot be negative")
	}
	options.Nomad, err = f.access.Connect()
	return options, err
}

type operatorFlags struct {
	clusterFlags
	operator.Endpoints
	log              logging.Settings
	namespace        string
	elect, admission bool
	gangTimeout      time.Duration
	maxConnections   int
}

func operatorCommand() *cobra.Command {
	var f operatorFlags
	cmd := &cobra.Command{
		Use:   "operator",
		Short: "Run the cluster service that steers jobs and queues gangs",
		Long: "Run the cluster service that steers jobs and queues gangs.\n\n" +
			"It stands in front of the Nomad agent at $NOMAD_ADDR. Users point their own NOMAD_ADDR at it, and\n" +
			"go on using Nomad's command line with their own tokens. Nothing that is running depends on it.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return runOperator(ctx, f)
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.API, "bind-address", "127.0.0.1:4649", "serve Nomad's API on `HOST:PORT`")
	flags.StringVar(&f.Probes, "health-probe-bind-address", "127.0.0.1:8081",
		"serve /healthz and /readyz on `HOST:PORT`; 0 is off")
	flags.StringVar(&f.Metrics, "metrics-bind-address", "0", "serve /metrics on `HOST:PORT`; 0 is off")
	flags.BoolVar(&f.SecureMetrics, "metrics-secure", false,
		"serve the metrics over HTTPS, with --tls-cert or a self-signed certificate")
	flags.BoolVar(&f.HTTP2, "enable-http2", false, "offer HTTP/2 wherever TLS is served")
	flags.StringVar(&f.CertFile, "tls-cert", "", "serve the API over HTTPS with the certificate in `FILE`")
	flags.StringVar(&f.KeyFile, "tls-key", "", "the key of --tls-cert, in `FILE`")
	flags.StringVar(&f.ClientCAFile, "tls-client-ca", "",
		"require of callers a certificate from an authority in `FILE`")
	flags.IntVar(&f.maxConnections, "max-nomad-connections", operator.DefaultMaxConnections,
		"keep at most `N` connections to Nomad, below its limits.http_max_conns_per_client; 0 is no limit")
	flags.BoolVar(&f.elect, "leader-elect", false,
		"release gangs only while holding a lock in Nomad, so that several operators can run")
	flags.StringVar(&f.namespace, "namespace", nomad.DefaultNamespace,
		"keep the lock and the ToRs' states in `NAMESPACE`")
	flags.BoolVar(&f.admission, "admission", true, "check and steer jobs; with --admission=false all pass untouched")
	flags.DurationVar(&f.gangTimeout, "gang-patience", 10*time.Minute,
		"queue a whole gang again once a lost member has had no replacement for `PERIOD`; 0 is never")
	flags.StringVar(&f.log.Level, "log-level", "info",
		"log from `LEVEL` up: trace, debug, info, warn, error, or a verbosity from 1")
	flags.StringVar(&f.log.Format, "log-format", "console", "the log's `FORMAT`: console or json")
	flags.StringVar(&f.log.Time, "log-time-encoding", "iso8601",
		"the `ENCODING` of times: epoch, millis, nano, iso8601, rfc3339 or rfc3339nano")
	return cmd
}

func runOperator(ctx context.Context, f operatorFlags) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	if f.gangTimeout < 0 {
		return errors.New("--gang-patience cannot be negative")
	}
	options.Log, err = logging.New(os.Stderr, f.log)
	if err != nil {
		return err
	}
	options.Namespace = f.namespace
	options.Elect = f.elect
	options.PassOnly = !f.admission
	options.Patience = f.gangTimeout
	options.MaxConnections = f.maxConnections
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	options.Reload = hangups
	o, err := operator.New(options)
	if err != nil {
		return err
	}
	return o.Serve(ctx, f.Endpoints)
}
