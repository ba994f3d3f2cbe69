package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/base/filewatch"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/remote"
	"github.com/prorata-gpu/prorata/worker"
)

type workerFlags struct {
	network, bind, control string
	certificate, key       string
	tokenFile              string
	port                   uint16
	options                worker.Options
	files                  []filewatch.Source
}

func workerCommand() *cobra.Command {
	f := workerFlags{options: worker.Options{MaxClients: 16, HostBytes: 4 << 30}}
	cmd := &cobra.Command{
		Use:   "worker -n native -p PORT [-s DIR] [flags]",
		Short: "Serve a share of a GPU to machines that have none",
		Long: "Serve a share of a GPU to machines that have none.\n\n" +
			"Run it inside a grant, whose limits its clients then share. Both ends need the same secret in\n" +
			"PRORATA_TOKEN. TF_ENABLE_LOG=1 logs each client and each refusal. A new --token-file or\n" +
			"certificate counts within seconds, or at SIGHUP.",
		Example: "  prorata run --shares 25 -- prorata worker -n native -p 7100 -s /run/prorata/worker\n" +
			"  prorata run --remote 127.0.0.1:7100 -- python script.py",
		Args:                  cobra.NoArgs,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("port") {
				return errors.New("give the port to listen on, as in: prorata worker -n native -p 7100")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return f.run(ctx)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.network, "net", "n", "native", "the `PROTOCOL`, of which there is one, over TCP")
	flags.Uint16VarP(&f.port, "port", "p", 0, "listen on `PORT`; 0 takes any that is free")
	flags.StringVarP(&f.control, "socket-dir", "s", "", "make the control socket in `DIR`")
	flags.StringVar(&f.bind, "bind", "127.0.0.1", "listen on `ADDRESS`")
	flags.StringVar(&f.tokenFile, "token-file", "", "read the token from `FILE` (default $PRORATA_TOKEN)")
	flags.StringVar(&f.certificate, "tls-cert", "", "require TLS, with the certificate in `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "the `FILE` of its private key")
	flags.DurationVar(&f.options.Timeout, "timeout", 20*time.Second,
		"have each end give the other up after this `SILENCE`")
	flags.Func("max-clients", "serve at most `N` clients at a time (default 16)", countInto(&f.options.MaxClients))
	flags.Func("host-memory", "let each client hold `SIZE` of this host's memory (default 4GiB)",
		func(text string) (err error) {
			f.options.HostBytes, err = bytesize.Parse(text)
			return err
		})
	cmd.AddCommand(workerControlCommands()...)
	return cmd
}

func (f *workerFlags) complete() (options worker.Options, err error) {
	options = f.options
	if f.network != "native" {
		return options, fmt.Errorf("the only protocol is native, and not %q", f.network)
	}
	if options.Timeout < time.Second || options.Timeout > 24*time.Hour {
		return options, errors.New("--timeout must be from 1s to 24h")
	}
	if err := f.readSecrets(&options); err != nil {
		return options, err
	}
	tree, err := install.Find()
	if err != nil {
		return options, err
	}
	options.Session, options.Stderr = tree.WorkerSession(), os.Stderr
	options.Env = slices.DeleteFunc(os.Environ(), named(remote.TokenVariable+"="))
	level := slog.LevelInfo
	if slices.Contains([]string{"", "0", "false", "off"}, strings.ToLower(os.Getenv("TF_ENABLE_LOG"))) {
		level = slog.LevelWarn
	}
	options.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	_, err = os.Stat(options.Session)
	return options, err
}

func (f *workerFlags) readSecrets(options *worker.Options) error {
	if f.tokenFile != "" {
		token, err := worker.ReadToken(f.tokenFile)
		if err != nil {
			return err
		}
		options.Token = token.Get
		f.files = append(f.files, token)
	} else {
		token, err := worker.ParseToken(os.Getenv(remote.TokenVariable))
		if err != nil {
			return err
		}
		options.Token = filewatch.Fixed(token).Get
	}
	if (f.certificate == "") != (f.key == "") {
		return errors.New("give --tls-cert and --tls-key together")
	}
	if f.certificate != "" {
		pair, err := filewatch.KeyPair(f.certificate, f.key)
		if err != nil {
			return fmt.Errorf("load --tls-cert and --tls-key: %w", err)
		}
		options.TLS = filewatch.Server(pair, tls.VersionTLS13)
		f.files = append(f.files, pair)
		options.TLS.SessionTicketsDisabled = true
	}
	return nil
}

func named(prefix string) func(entry string) bool {
	return func(entry string) bool { return strings.HasPrefix(entry, prefix) }
}

func (f *workerFlags) run(ctx context.Context) (err error) {
	options, err := f.complete()
	if err != nil {
		return err
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	defer filewatch.Follow(ctx, slog.New(slog.NewTextHandler(os.Stderr, nil)), hangups, f.files...)()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(f.bind, strconv.Itoa(int(f.port))))
	if err != nil {
		return err
	}
	w := worker.New(options)
	if f.control != "" {
		control := worker.Control(f.control)
		socket, failure := control.Listen(ctx)
		if failure != nil {
			return errors.Join(failure, listener.Close())
		}
		controlling, stop := context.WithCancel(ctx)
		served := make(chan error)
		go func() { served <- control.Serve(controlling, socket, w) }()
		defer func() {
			stop()
			err = errors.Join(err, <-served)
		}()
	}
	if !slices.ContainsFunc(os.Environ(), named(device.GrantVariablePrefix)) {
		options.Log.Warn("this worker has no grant, so nothing limits its clients; " +
			"start it with `prorata run` or as a job")
	}
	if options.TLS == nil && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		options.Log.Warn("without --tls-cert the token and all data cross the network in the clear")
	}
	fmt.Fprintln(os.Stderr, "prorata: the worker listens on", listener.Addr())
	return w.Serve(ctx, listener)
}
