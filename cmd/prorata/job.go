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

const jobHelp = `Validate one Nomad job, choose its nodes and GPUs, and submit it, as the operator would.
Use it in place of "nomad job run" to get GPU-aware placement or sizing in GiB without
running an operator.

These commands connect to Nomad at $NOMAD_ADDR, and need no hypervisor on this machine.
See docs/tasks/operator.md.`

const jobFileHelp = `

FILE is a job in HCL or JSON, or - for standard input. --var overrides --var-file, which
overrides variables of the form $NOMAD_VAR_name. If a variable is given twice, the last
value wins.

The ACL token needs node:read, and list-jobs, read-job and submit-job in the job's
namespace.

Exit status:
  0  the whole job is placed
  1  an error occurred
  2  part of the job must wait for resources`

func jobCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "job",
		Short:   "Submit or plan a Nomad job with GPU-aware placement",
		Long:    jobHelp,
		Example: "  prorata job plan train.nomad.hcl\n  prorata job run train.nomad.hcl",
		Args:    noArgs,
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(
		jobSubcommand("run", "Choose nodes and GPUs for a job, and submit it to Nomad", false),
		jobSubcommand("plan", "Show where a job would be placed, without submitting it", true),
	)
	return cmd
}

func jobSubcommand(name, short string, plan bool) *cobra.Command {
	var flags jobFlags
	cmd := &cobra.Command{
		Use:   name + " FILE",
		Short: short,
		Long:  short + "." + jobFileHelp,
		Example: fmt.Sprintf("  prorata job %[1]s train.nomad.hcl\n"+
			"  prorata job %[1]s --namespace ml --var epochs=3 train.nomad.hcl", name),
		Args: oneArg("a job file, or - for standard input"),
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
		"use `NAMESPACE` if the job sets none (default $NOMAD_NAMESPACE)")
	cmd.Flags().StringVar(&flags.region, "region", "", "use `REGION` if the job sets none (default $NOMAD_REGION)")
	cmd.Flags().StringArrayVar(&flags.variables.Pairs, "var", nil,
		"set an HCL variable, as `NAME=VALUE`; can be repeated")
	cmd.Flags().StringArrayVar(&flags.variables.Files, "var-file", nil,
		"read HCL variables from `FILE`; can be repeated")
	cmd.Flags().BoolVar(&flags.strict, "hcl2-strict", true, "fail if given a variable that the job does not declare")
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
	defer func() { err = flags.explainNomadError(err) }()
	namespace := cmp.Or(flags.namespace, connection.Namespace)
	if namespace == "" || namespace == nomad.AllNamespacesNamespace { // which is for listing, and holds no job
		namespace = nomad.DefaultNamespace
	}
	flags.variables.Environ = os.Environ()
	flags.variables.IgnoreUndeclared = !flags.strict
	job, source, err := jobfile.Read(ctx, connection.Own, namespace, path, flags.variables)
	if err != nil {
		return false, explainFileError(err, "the job", "FILE or --var-file")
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
