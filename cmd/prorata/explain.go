package main

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/operator/show"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

const explainHelp = `Show a tenant's history: its limits, why it got its device, its peak memory and compute
use, its CUDA out-of-memory (OOM) errors, throttling and limit violations, and why its
grant ended. If the tenant ran out of GPU memory, or waited for swapping, the output
also says what to change.

ALLOC is at least the first four characters of the ID of a Nomad allocation, container
or grant. It can also be the name of a job, pod, container or executable, or
NAMESPACE/JOB. A periodic or parameterized job's name also finds its children.

Run it on the host where the tenant ran. A host remembers its last 1,000 ended grants,
and at most 10 for one task. Use is sampled once a second, so a shorter memory peak can
be missed.` + teamViewHelp + `
For a job that is pending, it then gives the cause, and what would help.`

func explainCommand() *cobra.Command {
	var asJSON bool
	var team teamViewFlags
	cmd := &cobra.Command{
		Use:   "explain ALLOC",
		Short: "Show a tenant's peak use and out-of-memory errors, or why a job is pending",
		Long:  explainHelp,
		Example: `  # By Nomad allocation ID
  prorata explain 5f3a9c1e

  # By job name
  prorata explain training

  # From any machine, with your own Nomad token
  prorata explain --cluster research/training`,
		Args: oneArg("the ID of an allocation, container or grant, or the name of a job"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if team.cluster {
				return team.with(cmd.Context(), func(view teamview.View) error {
					return explainInCluster(cmd.Context(), view, team.namespaceOrEnv(), args[0], asJSON)
				})
			}
			histories, err := api.NewClient(api.Socket()).Stories(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, map[string]any{"grants": histories})
			}
			return report.Histories(os.Stdout, histories)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	team.register(cmd, namespaceFromEnvHelp)
	return cmd
}

func explainInCluster(ctx context.Context, view teamview.View, namespace, name string, asJSON bool) error {
	explanation, err := view.Explain(ctx, namespace, name)
	if err := cmp.Or(err, show.NotFound(name, explanation)); err != nil {
		return err
	}
	if asJSON {
		return report.JSON(os.Stdout, explanation)
	}
	return show.Explanation(os.Stdout, explanation)
}
