// Package control serves the control API: HTTP with JSON bodies, on a Unix socket. It finds out who is calling,
// checks that they may, and hands each request to the component that owns the answer. Package api has the client.
package control

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/accounting"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/nomadsync"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/hypervisor/internal/preemption"
	"github.com/prorata-gpu/prorata/hypervisor/internal/status"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap"
)

// Config has the components behind the routes.
type Config struct {
	Allocator *allocator.Allocator
	Inventory *inventory.Inventory
	Meter     *accounting.Meter
	Nomad     *nomadsync.Syncer
	Preemptor *preemption.Preemptor
	Swapper   *swap.Swapper
	// These three involve the whole hypervisor.
	Status         func() api.Status
	Reload         func(context.Context) error
	SetMaintenance func(on bool, devices []string) error
	// OnBind, if set, is called when a container has been bound, and before it starts.
	OnBind func(context.Context)
	// TenantPaths are those that a Nomad client must see as the hypervisor does.
	TenantPaths []string
	Log         *slog.Logger
}

// Server is safe for concurrent use.
type Server struct {
	Config
	started time.Time
	plugins pluginTracker
	calls   deadline.Calls
	// usageQueries bounds how many days of records are in memory at once.
	usageQueries chan struct{}
}

// NewServer returns a server that does not listen yet.
func NewServer(config Config) *Server {
	return &Server{Config: config, started: time.Now(), usageQueries: make(chan struct{}, maxUsageQueries)}
}

// route is one method and path.
type route struct {
	pattern string
	// adminAction, if set, keeps the route to administrators, and names it in the refusal. On the other routes the
	// allocator keeps each caller to its own grants.
	adminAction string
	handle      handler
}

func (s *Server) routes() []route {
	return []route{
		{"GET /v1/status", "", s.status},
		{"GET /v1/devices", "", s.devices},
		{"POST /v1/placements", "", withBody(s.explain)},

		{"POST /v1/grants", "", withBody(s.reserve)},
		{"DELETE /v1/grants/{id}", "", s.release},
		{"POST /v1/grants/{id}/resize", "", withBody(s.resize)},
		{"POST /v1/grants/{id}/freeze", "", s.freeze},
		{"POST /v1/grants/{id}/thaw", "", s.thaw},
		{"POST /v1/grants/{id}/swap-out", "", s.swap(swap.Out)},
		{"POST /v1/grants/{id}/swap-in", "", s.swap(swap.In)},

		{"POST /v1/containers/provision", "", withBody(s.provision)},
		{"POST /v1/containers/bind", "", withBody(s.bind)},
		{"POST /v1/containers/sweep", "", s.sweep},

		{"GET /v1/usage", "", s.usage},
		{"GET /v1/usage/days", "", s.usageDays},
		{"GET /v1/stories", "", s.histories},
		{"GET /v1/nomad/stories", "", s.nomadHistories},

		{"POST /v1/nomad/task", "reserve shares for Nomad", withBody(s.findTask)},
		{"POST /v1/nomad/preemption", "reserve shares for Nomad", withBody(s.completePreemption)},
		{"GET /v1/doctor/nomad", "check the hypervisor's access to Nomad", s.inspectNomad},
		{"POST /v1/cordons", "cordon or uncordon devices", withBody(s.cordon)},
		{"POST /v1/reload", "reload the configuration", s.reload},
		{"POST /v1/maintenance", "enter or leave maintenance mode", withBody(s.maintenance)},
		{"POST /v1/maintenance/devices", "enter or leave maintenance mode", withBody(s.deviceMaintenance)},
		{"POST /v1/faults/clear", "clear a device's faults", withBody(s.clearFaults)},
	}
}

// call is one request, with who made it.
type call struct {
	*http.Request
	from allocator.Caller
}

// done is the answer of a route that has nothing to say.
type done struct{}

func (s *Server) currentDevices() inventory.Devices { return s.Inventory.Snapshot().Devices }

func (s *Server) status(call) (any, error) {
	return s.Status(), nil
}

func (s *Server) devices(c call) (any, error) {
	s.plugins.note(c.from)
	return status.Devices(s.Allocator.View()), nil
}

func (s *Server) explain(c call, request api.Request) (any, error) {
	e, err := s.Allocator.Explain(c.Context(), request)
	if err != nil {
		return nil, err
	}
	return api.Explanation{Decision: e.Decision, Refusal: e.Refusal, Devices: status.Devices(e.View)}, nil
}

func (s *Server) reserve(c call, request api.Request) (any, error) {
	reservation, err := s.Allocator.Reserve(c.Context(), c.from, request, s.Nomad)
	if err != nil {
		return nil, err
	}
	answer := status.Reservation(reservation, s.currentDevices())
	for _, warning := range answer.Grant.Warnings {
		s.Log.Warn(warning, "grant", answer.Grant.ID)
	}
	return answer, nil
}

func (s *Server) release(c call) (any, error) {
	return done{}, s.Allocator.Release(c.from, c.PathValue("id"))
}

func (s *Server) resize(c call, resize api.Resize) (any, error) {
	grant, err := s.Allocator.Resize(c.from, c.PathValue("id"), resize)
	return status.Grant(grant, s.currentDevices()), err
}

func (s *Server) freeze(c call) (any, error) {
	grant, err := s.Allocator.SetFrozen(c.from, c.PathValue("id"), true)
	return status.Grant(grant, s.currentDevices()), err
}

func (s *Server) thaw(c call) (any, error) {
	grant, err := s.Allocator.SetFrozen(c.from, c.PathValue("id"), false)
	return status.Grant(grant, s.currentDevices()), err
}

func (s *Server) swap(direction swap.Direction) handler {
	return func(c call) (any, error) {
		grant, err := s.Allocator.Owned(c.from, c.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return done{}, s.Swapper.Request(grant.ID, direction)
	}
}

func (s *Server) provision(_ call, binding api.Binding) (any, error) {
	grants, edits, err := s.Allocator.Provision(binding)
	return status.Provision(grants, edits, s.currentDevices()), err
}

func (s *Server) bind(c call, binding api.Binding) (any, error) {
	err := s.Allocator.Bind(c.from, binding)
	if err == nil && s.OnBind != nil {
		s.OnBind(c.Context())
	}
	return done{}, err
}

func (s *Server) sweep(call) (any, error) {
	s.Allocator.Sweep()
	return done{}, nil
}

func (s *Server) histories(c call) (any, error) {
	s.awaitReaping(c)
	name := c.FormValue("name")
	if histories := s.Meter.Histories(name); len(histories) > 0 {
		return histories, nil
	}
	return nil, api.ErrNotFound.Errorf("this host has no record of a grant, allocation, container or job %.80q; "+
		"run the command on the host where it ran, and give at least 4 characters of an ID. "+
		`For a job that has not started, see "nomad job status"`, name)
}

func (s *Server) findTask(c call, query api.TaskQuery) (any, error) {
	return s.Nomad.FindTask(c.Context(), c.from.PID, query)
}

func (s *Server) completePreemption(c call, request api.Request) (any, error) {
	return s.Preemptor.Complete(c.Context(), request)
}

func (s *Server) cordon(_ call, change api.Cordon) (any, error) {
	// No grant is made on a device once its cordon has been answered.
	if err := s.Allocator.Exclusive(func(placement.Host) error { return s.Inventory.Cordon(change) }); err != nil {
		return nil, err
	}
	return s.namedDevices(change.Devices), nil
}

func (s *Server) clearFaults(c call, request api.ClearFaults) (any, error) {
	if err := s.Inventory.ClearFaults(c.Context(), request); err != nil {
		return nil, err
	}
	return s.namedDevices(request.Devices), nil
}

func (s *Server) namedDevices(names []string) []api.Device {
	unnamed := func(d api.Device) bool { return !slices.ContainsFunc(names, d.IsNamed) }
	return slices.DeleteFunc(status.Devices(s.Allocator.View()), unnamed)
}

func (s *Server) reload(c call) (any, error) {
	if err := s.Reload(c.Context()); err != nil {
		return nil, err
	}
	return status.Devices(s.Allocator.View()), nil
}

func (s *Server) maintenance(_ call, change api.Maintenance) (any, error) {
	return done{}, s.SetMaintenance(change.On, nil)
}

func (s *Server) deviceMaintenance(_ call, change api.DeviceMaintenance) (any, error) {
	if len(change.Devices) == 0 {
		return nil, api.ErrInvalid.Errorf("no device given; name at least one by index or UUID")
	}
	return done{}, s.SetMaintenance(change.On, change.Devices)
}
