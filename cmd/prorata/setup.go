package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/setup"
	"github.com/prorata-gpu/prorata/internal/install"
)

func setupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Connect this host's GPUs to Nomad",
		Long: `Connect this host's GPUs to Nomad, after prorata has been installed on it.
See docs/tasks/install.md.`,
		Example: "  sudo prorata setup nomad",
		Args:    noArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New(`setup needs a subcommand; run "prorata setup nomad"`)
		},
	}
	cmd.AddCommand(setupNomadCommand(), setupUndoCommand())
	return cmd
}

// setupFlags are the flags of `setup nomad`.
type setupFlags struct {
	options     setup.Options
	tokenFrom   string
	dryRun, yes bool
	doctor      doctorFlags
}

func setupNomadCommand() *cobra.Command {
	var f setupFlags
	doctor := f.doctor.command()
	cmd := &cobra.Command{
		Use:   "nomad",
		Short: "Set up this Nomad client to offer GPU shares",
		Long: `Set up this Nomad client to offer GPU shares. Run it as root on each client that has GPUs.

It reads the Nomad agent's configuration, shows what it will change, and asks before it does:

  1. Tell the hypervisor (the node agent) how to reach Nomad's API, in nomad-access.yaml beside its
     config file, and start or reload it. With mutual TLS it uses the agent's own certificate.
  2. Link the device plugin into Nomad's plugin_dir, and add the plugin's block in prorata.hcl.
  3. Restart Nomad, unless it already runs the plugin. Running tasks normally survive that.
  4. Run "prorata doctor", which waits until Nomad has the shares.

With ACLs enabled the hypervisor needs a token. If it has none, setup changes nothing and prints the
commands that create one. It ignores the NOMAD_ variables, and never stores a management token.

Setup is safe to repeat. It edits no file that it did not make, except the token file when you give
--token-from. It remembers --address and the TLS flags until you delete nomad-access.yaml.

The exit status is 0 if the client is ready. With --dry-run it is 0 if setup found no problem, and
with --no-restart it is 0 if all that remains is to start or restart a service.`,
		Example: `  # See what would change
  sudo prorata setup nomad --dry-run

  # Without ACLs; with ACLs, this prints how to create the token
  sudo prorata setup nomad

  # With ACLs, from the machine that has the token
  cat prorata.token | ssh gpu-1 sudo prorata setup nomad --yes --token-from -

  # An agent with another configuration and unit
  sudo prorata setup nomad --nomad-config /opt/nomad/config --nomad-unit nomad-client`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags, o := cmd.Flags(), &f.options
	flags.BoolVar(&f.dryRun, "dry-run", false, "show what would change, and change nothing")
	flags.BoolVarP(&f.yes, "yes", "y", false, "make the changes without asking")
	flags.BoolVar(&o.NoRestart, "no-restart", false, "start and restart no service, and print what to restart")
	flags.DurationVar(&f.doctor.timeout, "wait", 2*time.Minute, "wait up to `TIME` for Nomad to report the shares")
	flags.StringVar(&f.tokenFrom, "token-from", "",
		"check and store the hypervisor's ACL token from `FILE`, or - for standard input")
	flags.StringArrayVar(&o.NomadConfig, "nomad-config", nil,
		"the agent's config file or directory `PATH`, once for each -config (default "+setup.DefaultNomadConfig+")")
	flags.StringVar(&o.NomadUnit, "nomad-unit", "",
		"the systemd `UNIT` of the agent (default "+setup.DefaultNomadUnit+")")
	flags.StringVar(&o.PluginDir, "plugin-dir", "", "link the plugin into `DIR` (default the agent's plugin_dir)")
	flags.StringVar(&o.Access.Address, "address", "", "the `URL` of the agent's API (default from its configuration)")
	flags.StringVar(&o.Access.CACert, "ca-cert", "", "verify the agent with the CA in `FILE` (default its ca_file)")
	flags.StringVar(&o.Access.ClientCert, "client-cert", "",
		"the client certificate `FILE` for mutual TLS (default the agent's cert_file)")
	flags.StringVar(&o.Access.ClientKey, "client-key", "",
		"the key `FILE` of --client-cert (default the agent's key_file)")
	flags.StringVar(&o.Access.TLSServerName, "tls-server-name", "",
		"expect `NAME` in the agent's certificate (default read from its cert_file)")
	cmd.SetFlagErrorFunc(explainSetupFlagError)
	cmd.MarkFlagsRequiredTogether("client-cert", "client-key")
	for _, name := range []string{
		"config", "docker-config", "docker-host", "containerd-config", "containerd-address", "hooks-dir",
	} {
		flags.AddFlag(doctor.Flags().Lookup(name)) // the two commands share the value
	}
	return cmd
}

func (f *setupFlags) run(cmd *cobra.Command) error {
	options, err := f.resolve(cmd)
	if err != nil {
		return err
	}
	clearNomadVariables()
	facts, err := setup.Gather(cmd.Context(), options)
	if err != nil {
		return err
	}
	plan := setup.NewPlan(facts)
	fmt.Print(plan)
	defer printManualLocation(options.Tree)
	switch {
	case len(plan.Problems) > 0:
		return errors.New("nothing was changed; fix the problems above, and run setup again")
	case f.dryRun:
		fmt.Println("This was a dry run, so nothing was changed.")
		return nil
	case len(plan.Steps) > 0 && !f.yes:
		if err := confirm(); err != nil {
			return err
		}
	}
	if err := plan.Apply(cmd.Context(), options, os.Stdout); err != nil {
		return err
	}

	const unfinished = `this client is not ready yet: do the steps marked "Left for you to do", then run setup again`
	if len(plan.Manual) > 0 && options.NoRestart {
		fmt.Println("With --no-restart, " + unfinished + ".")
		return nil
	} else if len(plan.Manual) > 0 {
		return errors.New(unfinished)
	}
	fmt.Printf("Running \"prorata doctor\", which waits up to %v for Nomad to report the shares.\n\n",
		f.doctor.timeout)
	if _, err := f.doctor.run(cmd); err != nil {
		return fmt.Errorf("this client is not ready: %w", err)
	}
	fmt.Println("\nThis client is ready to run jobs on GPU shares. See docs/tasks/write-a-job.md.")
	return nil
}

// resolve completes the options. Paths become absolute, because they are written into files that daemons read.
func (f *setupFlags) resolve(cmd *cobra.Command) (o setup.Options, err error) {
	o = f.options
	o.Command = repeatCommand(cmd)
	o.Config = cmd.Flag("config").Value.String()
	o.Socket = api.Socket()
	if err := o.Access.Validate(); err != nil {
		return o, fmt.Errorf("--address: %w", err)
	}
	paths := []*string{&o.Config, &o.Socket, &o.PluginDir, &o.Access.CACert, &o.Access.ClientCert, &o.Access.ClientKey}
	for i := range o.NomadConfig {
		paths = append(paths, &o.NomadConfig[i])
	}
	for _, path := range paths {
		if *path == "" {
			continue
		}
		*path, err = filepath.Abs(*path)
		if err != nil {
			return o, err
		}
	}
	o.Tree, err = install.Own()
	if err == nil && cmd.Flags().Changed("token-from") {
		o.Token, err = readToken(f.tokenFrom)
	}
	return o, err
}
