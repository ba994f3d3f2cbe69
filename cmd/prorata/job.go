package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/jobfile"
	"github.com/prorata-gpu/prorata/operator/show"
	"github.com/prorata-gpu/prorata/operator/view"
)

const (
	// commandTimeout bounds a command's work with Nomad.
	commandTimeout = 3 * time.Minute
	// exitUnplaced is what `nomad job run` exits with when not all could be placed.
	exitUnplaced = 2
)

type jobFlags struct {
	clusterFlags
	variables jobfile.Variables
	namespace string
	region    string
	asJSON    bool
	strict    bool
}

func jobCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "job",
		Short: "Check, steer and submit one Nomad job, with no operator",
		Args:  cobra.NoArgs,
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(
		jobSubcommand("run", "Submit a job to the nodes and cards that the scorer picks", false),
		jobSubcommand("plan", "Show where a job would go, and change nothing", true),
	)
	return cmd
}

func jobSubcommand(name, short string, plan bool) *cobra.Command {
	var flags jobFlags
	cmd := &cobra.Command{
		Use:   name + " FILE",
		Short: short,
		Long: short + ".\n\nFILE is HCL or JSON, or - for standard input.\n" +
			"--var overrides --var-file, which overrides $NOMAD_VAR_NAME; the last value wins.\n" +
			"The token needs node:read, and in the job's namespace\n" +
			"list-jobs, read-job and submit-job.\n" +
			"It exits with 0 if all of the job has a place, with 2 if some of it must wait, and with 1 on an error.",
		Args: cobra.ExactArgs(1),
		Run: func(cmd *cobra.Command, args []string) {
			// The codes are Nomad's, and not those of `prorata run`.
			if placed, err := submitJob(cmd.Context(), flags, args[0], plan); err != nil {
				report.Error(os.Stderr, err)
				os.Exit(1)
			} else if !placed {
				os.Exit(exitUnplaced)
			}
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.namespace, "namespace", "",
		"the `NAMESPACE` of a job that names none (default $NOMAD_NAMESPACE)")
	cmd.Flags().StringVar(&flags.region, "region", "", "the `REGION` of a job that names none (default $NOMAD_REGION)")
	cmd.Flags().StringArrayVar(&flags.variables.Pairs, "var", nil, "set an HCL variable, as `NAME=VALUE`")
	cmd.Flags().StringArrayVar(&flags.variables.Files, "var-file", nil, "read HCL variables from `FILE`")
	cmd.Flags().BoolVar(&flags.strict, "hcl2-strict", true, "refuse a variable that the job does not declare")
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, "print JSON")
	return cmd
}

func submitJob(ctx context.Context, flags jobFlags, path string, plan bool) (placed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	options, err := flags.options()
	if err != nil {
		return false, err
	}
	connection := options.Nomad
	namespace := cmp.Or(flags.namespace, connection.Namespace)
	if namespace == "" || namespace == nomad.AllNamespacesNamespace { // which is for listing, and holds no job
		namespace = nomad.DefaultNamespace
	}
	flags.variables.Environ = os.Environ()
	flags.variables.IgnoreUndeclared = !flags.strict
	job, source, err := jobfile.Read(ctx, connection.Own, namespace, path, flags.variables)
	if err != nil {
		return false, err
	}
	region := cmp.Or(*cmp.Or(job.Region, new("")), flags.region, connection.Region)
	if region != nomad.GlobalRegion { // which means the agent's own
		connection.Own.SetRegion(region)
		connection.Bare.SetRegion(region)
	}
	o, err := operator.New(options)
	if err != nil {
		return false, err
	}
	outcome, err := o.Once(ctx, job, source, plan)
	if view.IsUnknownRegion(err) {
		return false, fmt.Errorf("region %q is unknown to Nomad or unreachable; "+
			"check the job's region, --region and NOMAD_REGION: %w", region, err)
	}
	if err != nil {
		return false, err
	}
	summary := outcome.Summary()
	if flags.asJSON {
		return summary.Placed, report.JSON(os.Stdout, summary)
	}
	return summary.Placed, show.Summary(os.Stdout, summary)
}
