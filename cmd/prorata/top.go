package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/operator/show"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

const topHelp = `Show this host's devices and what each tenant is using, updated every second. Scroll
with the arrow and page keys, and press q to quit.

Each device has a bar. A letter marks the shares of the tenant with that letter, a dot
marks free shares, and x marks stranded shares. Stranded shares belong to no tenant but
cannot be granted: the device is unhealthy or cordoned, or it has memory left but no
compute, or compute but no memory.

MEMORY is the use out of the limit. COMPUTE is the use out of the request, both as
percentages of the whole device. A tenant can use more than its request while the device
has idle time.

A device with a swap region has a second bar, in which a letter marks the memory that a
swappable tenant has resident. "prorata status --help" explains those tenants' columns.` + teamViewHelp + `
It then updates every two seconds, and draws the bars only for a token with node:read.`

type topFlags struct {
	once, json bool
	team       teamViewFlags
}

func topCommand() *cobra.Command {
	var f topFlags
	cmd := &cobra.Command{
		Use:     "top",
		Short:   "Watch each tenant's GPU memory and compute use",
		Long:    topHelp,
		Example: "  prorata top\n  prorata top --once\n  prorata top --cluster",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !f.team.cluster {
				return f.run(cmd.Context(), hostTop(api.NewClient(api.Socket())))
			}
			return f.team.with(cmd.Context(), func(view teamview.View) error {
				return f.run(cmd.Context(), clusterTop(view, f.team.namespaceOrEnv()))
			})
		},
	}
	cmd.Flags().BoolVar(&f.once, "once", false, "print one snapshot and exit, as when the output is not a terminal")
	cmd.Flags().BoolVar(&f.json, "json", false, "print one snapshot as JSON")
	f.team.register(cmd, namespaceFromEnvHelp)
	return cmd
}

func (f topFlags) run(ctx context.Context, source topSource) error {
	frame, err := source.fetch(ctx)
	if err != nil {
		return err
	}
	if f.json {
		return report.JSON(os.Stdout, frame.data)
	}
	if f.once || !term.IsTerminal(unix.Stdin) || !term.IsTerminal(unix.Stdout) || os.Getenv("TERM") == "dumb" {
		_, err := fmt.Println(strings.TrimSpace(strings.Join(frame.lines(80, false), "\n")))
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	return (&top{source: source, frame: frame}).run(ctx)
}

// topSource is a host or a cluster. The display refreshes after each period, and says that its data is stale if that
// takes longer than timeout.
type topSource struct {
	period, timeout time.Duration
	fetch           func(context.Context) (topFrame, error)
}

// topFrame is one snapshot.
type topFrame struct {
	title string
	data  any
	lines func(width int, colour bool) []string
}

func hostTop(client *api.Client) topSource {
	return topSource{period: time.Second, timeout: 2 * time.Second, fetch: func(ctx context.Context) (topFrame, error) {
		status, err := client.Status(ctx)
		snapshot := dashboard.FromStatus(status)
		return topFrame{
			title: fmt.Sprintf("prorata on %q: %d active grant(s).", status.Hostname, len(status.Grants)),
			data:  snapshot,
			lines: func(width int, colour bool) []string { return report.Top(snapshot, width, colour) },
		}, err
	}}
}

// clusterTop allows for the operator's own wait for a node that does not respond.
func clusterTop(view teamview.View, namespace string) topSource {
	fetch := func(ctx context.Context) (topFrame, error) {
		status, err := view.Status(ctx, namespace)
		return topFrame{
			title: fmt.Sprintf("prorata on the cluster: %d active tenant(s).", len(status.Tenants)),
			data:  status,
			lines: func(width int, colour bool) []string { return show.Top(status, width, colour) },
		}, err
	}
	return topSource{period: 2 * time.Second, timeout: 10 * time.Second, fetch: fetch}
}
