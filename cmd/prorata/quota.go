package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/operator/show"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

const quotaHelp = `Show each team's quota, its use, and its waiting jobs. A team is a Nomad namespace. It
asks the operator at $NOMAD_ADDR, and shows the namespaces that the ACL token in
$NOMAD_TOKEN can read.

Amounts are in GPUs, and NPUs count as GPUs. Swappable shares count at their guaranteed
part, which is their number divided by the swap factor.

Columns:
  GUARANTEED  what the team can always have, if need be by evicting borrowers
  LIMIT       the most that it can have
  WEIGHT      its part of the idle GPUs, relative to the other teams that want them
  USED        what its allocations hold
  BORROWED    the part of that beyond its guarantee, which an owner can reclaim
  FAIR SHARE  what it would have if the cluster were divided anew by guarantee and weight
  WAITING     its jobs that cannot start yet, and the GPUs that they ask for

"prorata explain --cluster JOB" says more about a waiting job. See docs/tasks/quotas.md.`

func quotaCommand() *cobra.Command {
	var team teamViewFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "quota",
		Short:   "Show each team's guarantee, limit, use and waiting jobs",
		Long:    quotaHelp,
		Example: "  prorata quota\n  prorata quota --namespace research --json",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			connection, err := team.access.Connect()
			if err != nil {
				return err
			}
			connection.Own.SetRegion(cmp.Or(team.region, connection.Region))
			quotas, err := teamview.Client{Nomad: connection.Own}.Quotas(cmd.Context(), team.namespace)
			switch {
			case errors.Is(err, teamview.ErrNoOperator):
				return fmt.Errorf("%s is not this region's prorata operator, and only that knows the quotas; "+
					"set NOMAD_ADDR to the operator's address, whose default port is 4649", team.address())
			case err != nil:
				return team.explainConnectionError(err)
			case asJSON:
				return report.JSON(os.Stdout, quotas)
			}
			return show.Quotas(os.Stdout, quotas, time.Now())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.StringVar(&team.namespace, "namespace", "", "show only `NAMESPACE` (default all that the token can read)")
	flags.StringVar(&team.region, "region", "", "show `REGION` (default $NOMAD_REGION)")
	flags.StringVar(&team.access.Address, "nomad-address", "", "connect to the operator at `URL` (default $NOMAD_ADDR)")
	flags.StringVar(&team.access.TokenFile, "token-file", "", "read the ACL token from `FILE` (default $NOMAD_TOKEN)")
	return cmd
}
