package main

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/show"
)

const queueHelp = `List the gangs that your ACL token can read, with the nodes of each running gang and the
reason why each other gang is waiting. A gang is a group of allocations that must all
start together.

It queries the operator at $NOMAD_ADDR. If that address is Nomad itself, it computes the
queue locally, using the topology flags. It needs no hypervisor.
See docs/tasks/gangs.md.`

func queueCommand() *cobra.Command {
	var flags clusterFlags
	var region string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "queue",
		Short:   "List the gangs, and why each one is waiting",
		Long:    queueHelp,
		Example: "  prorata queue\n  prorata queue --nomad-address http://127.0.0.1:4649 --json",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			queue, err := readQueue(cmd.Context(), flags, region)
			if err != nil {
				return flags.explainNomadError(err)
			}
			if asJSON {
				return report.JSON(os.Stdout, queue)
			}
			return show.Queue(os.Stdout, queue, time.Now())
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&region, "region", "", "show the queue of `REGION` (default $NOMAD_REGION)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func readQueue(ctx context.Context, flags clusterFlags, region string) (queue planner.Queue, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	options, err := flags.options()
	if err != nil {
		return queue, err
	}
	options.Nomad.Own.SetRegion(cmp.Or(region, options.Nomad.Region))
	_, err = options.Nomad.Own.Raw().Query(operator.QueuePath, &queue, new(nomad.QueryOptions).WithContext(ctx))
	if nomadclient.StatusOf(err) != http.StatusNotFound {
		return queue, err
	}
	o, err := operator.New(options)
	if err == nil {
		err = o.Look(ctx)
		queue = o.Queue()
	}
	return queue, err
}
