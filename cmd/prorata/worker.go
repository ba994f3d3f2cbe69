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
	libraryDirs            []string
	port                   uint16
	options                worker.Options
	files                  []filewatch.Source
}

const workerHelp = `Run a worker: a server that lets machines with no GPU use this host's GPU over TCP,
through "prorata run --remote". PyTorch and llama.cpp also need cuBLAS on this host,
and PyTorch needs cuDNN. The worker says at its start which versions it has found.

Start the worker under "prorata run" or as a Nomad task. Its clients then share the
limits of that grant. The worker and its clients need the same secret token in
$PRORATA_TOKEN.

A changed --token-file or certificate is loaded within seconds, or at once on SIGHUP.
Set TF_ENABLE_LOG=1 to log every client that connects, disconnects or is rejected.
See docs/tasks/remote-gpus.md.`

func workerCommand() *cobra.Command {
	f := workerFlags{options: worker.Options{MaxClients: 16, HostBytes: 4 << 30, ImageCacheBytes: 512 << 20}}
	cmd := &cobra.Command{
		Use:   "worker -n native -p PORT [-s DIR] [flags]",
		Short: "Serve part of a GPU over the network to machines that have none",
		Long:  workerHelp,
		Example: `  export PRORATA_TOKEN=$(openssl rand -hex 32)
  prorata run --shares 25 -- prorata worker -n native -p 7100 -s /run/prorata/worker

  # In another shell, with the same token
  prorata run --remote 127.0.0.1:7100 -- python train.py`,
		Args:                  noArgs,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("port") {
				return errors.New("--port is required, as in: prorata worker -n native -p 7100")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return f.run(ctx)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.network, "net", "n", "native", "wire `PROTOCOL`; the only one is native, over TCP")
	flags.Uint16VarP(&f.port, "port", "p", 0, "listen on `PORT`; 0 picks a free port (required)")
	flags.StringVarP(&f.control, "socket-dir", "s", "",
		"create a control socket in `DIR`, for the clients, drain and resume commands")
	flags.StringVar(&f.bind, "bind", "127.0.0.1", "listen on `ADDRESS`")
	flags.StringVar(&f.tokenFile, "token-file", "", "read the token from `FILE` (default $PRORATA_TOKEN)")
	flags.StringVar(&f.certificate, "tls-cert", "", "require TLS, with the certificate in `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "read the private key of --tls-cert from `FILE`")
	flags.DurationVar(&f.options.Timeout, "timeout", 20*time.Second,
		"drop a connection if the other end is silent for `DURATION`")
	flags.Func("max-clients", "serve at most `N` clients at a time (default 16)", countInto(&f.options.MaxClients))
	flags.Func("host-memory", "let each client use up to `SIZE` of this host's RAM (default 4GiB)",
		func(text string) (err error) {
			f.options.HostBytes, err = bytesize.Parse(text)
			return err
		})
	flags.Func("image-cache", "cache up to `SIZE` of clients' GPU code in RAM; 0 for none (default 512MiB)",
		func(text string) (err error) {
			f.options.ImageCacheBytes = 0
			if text != "0" {
				f.options.ImageCacheBytes, err = bytesize.Parse(text)
			}
			return err
		})
	flags.StringArrayVar(&f.libraryDirs, "library-path", nil,
		"look for cuBLAS and cuDNN in `DIR` first; repeat it, or separate directories with colons")
	cmd.AddCommand(workerControlCommands()...)
	return cmd
}

func (f *workerFlags) complete() (options worker.Options, err error) {
	options = f.options
	if f.network != "native" {
		return options, fmt.Errorf("invalid value %q for --net: the only protocol is native", f.network)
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
	options.Env, err = withLibraryDirs(options.Env, f.libraryDirs, tree)
	if err != nil {
		return options, err
	}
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
		return errors.New("--tls-cert and --tls-key must be used together; give both")
	}
	if f.certificate != "" {
		pair, err := filewatch.KeyPair(f.certificate, f.key)
		if err != nil {
			return fmt.Errorf("cannot load --tls-cert and --tls-key: %w", err)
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
	host, err := worker.Probe(ctx, options)
	if err != nil {
		return err
	}
	options.SessionTLS = host.HasLibcrypto
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	defer filewatch.Follow(ctx, slog.New(slog.NewTextHandler(os.Stderr, nil)), hangups, f.files...)()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(f.bind, strconv.Itoa(int(f.port))))
	if err != nil {
		return fmt.Errorf("cannot start the worker: %w; choose another --port or --bind address", err)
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
			"start it with prorata run, or as a Nomad task")
	}
	if options.TLS == nil && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		options.Log.Warn("the token and all data cross the network unencrypted; set --tls-cert and --tls-key")
	}
	if options.TLS != nil && !options.SessionTLS {
		options.Log.Warn("TLS is several times slower than it could be; install OpenSSL's libcrypto on this host")
	}
	fmt.Fprintln(os.Stderr, "prorata:", describeLibraries(host))
	fmt.Fprintln(os.Stderr, "prorata: the worker listens on", listener.Addr())
	return w.Serve(ctx, listener)
}
