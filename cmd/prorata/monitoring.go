package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor"
	"github.com/prorata-gpu/prorata/internal/base/httpserve"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/telemetry"
)

// monitoring has the flags that say where a hypervisor exports its metrics.
type monitoring struct {
	address, path string
}

func (m *monitoring) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&m.address, "metrics-bind-address", "0",
		"serve the dashboard, /metrics, /healthz and /readyz on `HOST:PORT`, or on a PORT of 127.0.0.1; 0 is off")
	cmd.Flags().StringVar(&m.path, "gpu_metrics_file", "", "append metrics to `FILE`, in InfluxDB's line protocol")
}

// run runs a hypervisor together with its outputs.
func (m monitoring) run(ctx context.Context, h *hypervisor.Hypervisor, log *slog.Logger) (err error) {
	var file *telemetry.File
	if m.path != "" {
		file, err = telemetry.OpenFile(m.path)
		if err != nil {
			return fmt.Errorf("--gpu_metrics_file: %w", err)
		}
	}
	tasks, ctx := errgroup.WithContext(ctx)
	if m.address != "0" && m.address != "" {
		listener, err := httpserve.Listen(m.address)
		if err != nil {
			return fmt.Errorf("--metrics-bind-address: %w", err)
		}
		log.Info("serving metrics", "address", listener.Addr().String())
		routes := telemetry.Routes(h.Snapshot)
		history := &dashboard.History{}
		var users dashboard.UserNames
		read := func() (api.Status, []api.Story) {
			// The status is read first, so a grant that ends between the two calls is not missing from both.
			status := h.Snapshot()
			return status, h.RecentStories(time.Now().Add(-dashboard.EndedRetention), dashboard.MaxEnded)
		}
		routes.Handle("/", dashboard.Handler(func(http.ResponseWriter, *http.Request) (dashboard.Snapshot, bool) {
			status, stories := read()
			return dashboard.FromHost(status, stories, users.Lookup), true
		}, history))
		tasks.Go(func() error {
			record := func() {
				status, stories := read()
				history.RecordHost(time.Now(), status, stories)
				history.Expire(time.Now())
			}
			record()
			wait.Every(ctx, dashboard.Period, record)
			return nil
		})
		tasks.Go(func() error { return telemetry.Serve(ctx, listener, routes) })
	}
	if file != nil {
		tasks.Go(func() error { return file.Run(ctx, h.Snapshot, log) })
	}
	tasks.Go(func() error { return h.Run(ctx) })
	return tasks.Wait()
}
