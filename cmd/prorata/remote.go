package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/remote"
	"github.com/prorata-gpu/prorata/worker"
)

// remoteFlags are those of `prorata run` that choose a worker's GPU. They need no hypervisor.
type remoteFlags struct{ address, authority string }

func (f *remoteFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.address, "remote", "",
		"use the GPU of the worker at `HOST:PORT` or tls://HOST:PORT; set $PRORATA_TOKEN to its token")
	cmd.Flags().StringVar(&f.authority, "tls-ca", "",
		"connect to the worker over TLS, and trust the CA certificates in `FILE`")
}

func (f *remoteFlags) given(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("remote") || cmd.Flags().Changed("tls-ca")
}

func (f *remoteFlags) check(cmd *cobra.Command, command []string) (err error) {
	if !cmd.Flags().Changed("remote") {
		return errors.New("--tls-ca applies only to a remote GPU; add --remote HOST:PORT, or remove --tls-ca")
	}
	if cmd.Flags().Changed("swappable") {
		return errors.New("--swappable cannot be used with --remote: only a GPU of this host can be swapped to " +
			"its RAM; remove --swappable")
	}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != "remote" && flag.Name != "tls-ca" {
			err = fmt.Errorf("--%s cannot be used with --remote: the worker's own grant sets the limits; "+
				"remove --%[1]s", flag.Name)
		}
	})
	if err != nil {
		return err
	}
	if len(command) == 0 {
		return errors.New("missing the command to run; put it after --, as in: prorata run --remote HOST:PORT -- CMD")
	}
	if _, err := worker.ParseToken(os.Getenv(remote.TokenVariable)); err != nil {
		return err
	}
	return remote.CheckAddress(f.address)
}

func (f *remoteFlags) run(cmd *cobra.Command, command []string) error {
	if err := f.check(cmd, command); err != nil {
		return err
	}
	tree, err := install.Find()
	if err != nil {
		return err
	}
	env := map[string]string{remote.AddressVariable: f.address}
	if f.authority != "" {
		if _, err := os.Stat(f.authority); err != nil {
			return fmt.Errorf("--tls-ca: %w", err)
		}
		env[remote.AuthorityVariable], err = filepath.Abs(f.authority)
		if err != nil {
			return err
		}
	}
	if f.authority != "" || os.Getenv(remote.AuthorityVariable) != "" {
		env[remote.AddressVariable] = remote.TLSPrefix + strings.TrimPrefix(f.address, remote.TLSPrefix)
	}
	// Remove a local grant's stub, which would deny access to the worker's devices.
	if preload, ok := os.LookupEnv("LD_PRELOAD"); ok {
		env["LD_PRELOAD"] = strings.Join(slices.DeleteFunc(strings.Split(preload, ":"), func(library string) bool {
			return slices.Contains(tree.Preload(), library) || library == tree.SwapStub()
		}), ":")
	}
	edits := device.Edits{Env: env, Preload: tree.RemotePreload(), LibraryDirs: []string{tree.Remote()}}
	return execCommand(command, edits.Environ(os.Environ()))
}
