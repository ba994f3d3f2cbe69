package telemetry

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/httpserve"
)

const (
	ioTimeout = 10 * time.Second
	// maxConcurrentScrapes is how many scrapes are served at once. Any more are rejected.
	maxConcurrentScrapes = 8
)

// Routes serves /metrics, /healthz and /readyz.
func Routes(status func() api.Status) *http.ServeMux {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	all := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		own, err := registry.Gather()
		return append(own, gather(status())...), err
	})
	mux := http.NewServeMux()
	// Compression is off, because it would cost CPU time that the tenants need.
	mux.Handle("GET /metrics", promhttp.HandlerFor(all,
		promhttp.HandlerOpts{MaxRequestsInFlight: maxConcurrentScrapes, DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s := status(); s.Stalled {
			http.Error(w, "the ledger or a grant's directory cannot be written; see `prorata status`",
				http.StatusServiceUnavailable)
		} else if !slices.ContainsFunc(s.Devices, func(d api.Device) bool { return d.Healthy && d.IsShared() }) {
			http.Error(w, "no shared device is healthy; see `prorata status`", http.StatusServiceUnavailable)
		} else {
			_, _ = fmt.Fprintln(w, "ok")
		}
	})
	return mux
}

// Serve answers until ctx ends.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		handler = localNamesOnly(handler)
	}
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: 64 << 10,
		ReadTimeout: ioTimeout, WriteTimeout: ioTimeout, IdleTimeout: 2 * time.Minute,
	}
	if err := httpserve.Run(ctx, server, listener); err != nil {
		return fmt.Errorf("cannot serve --metrics-bind-address: %w", err)
	}
	return nil
}

// localNamesOnly prevents DNS rebinding, in which a web site reads a loopback port by pointing its own name at it.
func localNamesOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := (&url.URL{Host: r.Host}).Hostname()
		if _, err := netip.ParseAddr(name); err != nil && name != "localhost" && name != "" {
			http.Error(w, "this port accepts only localhost or an IP address as the host name", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
