package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/operator/show"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

const statusHelp = `List this host's devices, its active grants and any warnings, including limit violations
that the enforcer has found. It exits with 1 if the hypervisor is not responding.

Columns of a device:
  DEVICE        its label, for "prorata cordon" and --use
  RESOURCE      the name to use in a Nomad job's device block
  FREE SHARES   the shares that can still be granted, out of all its shares
  FREE MEMORY   the memory that can still be granted
  HEALTH        healthy or unhealthy (degraded or failed), and whether it is cordoned

Columns of a grant, with a row for each of its devices:
  GRANT         its ID, for "prorata explain", resize, freeze, thaw and release
  MEMORY LIMIT  the most GPU memory that all of the tenant's processes together can use
  USED          the memory that counts toward the limit, including each process's CUDA context;
                for a whole GPU, NVML's figure for the device, up to a second old
  OOM ERRORS    how many CUDA out-of-memory errors the limit has caused
  ENFORCED BY   what enforces the memory limit: the stub, stub+driver if the driver also has a
                hard limit on the tenant's cgroup, or the hardware for a whole device or a slice
  COMPUTE REQUEST
                the guaranteed GPU time, then any compute limit, non-default QoS, or "paused"
  TENANT        the Nomad namespace/job/task and allocation, or the process

A host that swaps GPU memory also lists its swap regions, which FREE SHARES and FREE MEMORY
above leave out, and its swappable grants:
  GRANTED       the sum of the memory limits, which may be more than the SWAP REGION
  RESIDENT      the memory that is on the GPU
  SWAPPED OUT   the memory that is only in host RAM; USED is the sum of the two
  TIME SWAPPING the part of the last minute spent on swap-ins; over 10% is thrashing
  SWAP STATE    resident, copied (idle, and in both places), swapping-out, swapped-out,
                waiting (for other tenants to be swapped out) or swapping-in
  SWAP-INS      how many times the tenant's memory has been brought back
  WAITED        how long its CUDA calls have waited for GPU memory, in total` + teamViewHelp + `
It then lists devices only for a token with node:read. MEMORY and COMPUTE are the use out
of the limit and of the request, for each of the tenant's devices.`

const releaseHelp = `End a grant, and free its shares. Grants normally end by themselves. Use this for one
that is left over, such as the grant of a finished task on a host that has no access to
Nomad's API.

It does not stop the tenant. A process that still uses the grant cannot allocate more
GPU memory, and the enforcer reports what it still holds, or kills it if enforcer.action
is kill. That memory is not free until the process exits.` + grantArgumentHelp

func statusCommand() *cobra.Command {
	var asJSON bool
	var team teamViewFlags
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "List this host's devices, active grants and warnings",
		Long:    statusHelp,
		Example: "  prorata status\n  prorata status --json\n  prorata status --cluster",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if team.cluster {
				return team.with(cmd.Context(), func(view teamview.View) error {
					return printClusterStatus(cmd.Context(), view, team.namespaceOrEnv(), asJSON)
				})
			}
			status, err := api.NewClient(api.Socket()).Status(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return report.JSON(os.Stdout, status)
			}
			return report.Status(os.Stdout, status)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	team.register(cmd, namespaceFromEnvHelp)
	return cmd
}

func printClusterStatus(ctx context.Context, view teamview.View, namespace string, asJSON bool) error {
	status, err := view.Status(ctx, namespace)
	if err != nil {
		return err
	}
	if asJSON {
		return report.JSON(os.Stdout, status)
	}
	return show.Status(os.Stdout, status)
}

func releaseCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "release GRANT",
		Short:   "End a grant and free its shares",
		Long:    releaseHelp,
		Example: "  prorata release 3f9c01ab77de",
		Args:    oneGrant(),
		RunE: func(cmd *cobra.Command, args []string) error {
			return api.NewClient(api.Socket()).Release(cmd.Context(), args[0])
		},
	}
}
