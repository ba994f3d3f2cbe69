package hypervisor

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	"github.com/prorata-gpu/prorata/hypervisor/internal/control"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

// request calls a route with no socket, and returns the class of its error or nothing. The zero caller is unknown.
func (h *host) request(from allocator.Caller, route string, body any) api.Code {
	h.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	ctx := h.t.Context()
	if from.PID != 0 {
		ctx = control.WithCaller(ctx, from)
	}
	request := httptest.NewRequestWithContext(ctx, method, path, bytes.NewReader(ht.Must(json.Marshal(body))))
	response := httptest.NewRecorder()
	h.control.Handler().ServeHTTP(response, request)

	var refusal api.Error
	if response.Code != http.StatusOK {
		ht.Check(h.t, json.Unmarshal(response.Body.Bytes(), &refusal))
	}
	ht.Equal(h.t, "the HTTP status of "+route, response.Code, map[api.Code]int{
		"": 200, api.ErrInvalid: 400, api.ErrForbidden: 403, api.ErrNotFound: 404, api.ErrNoRoom: 409,
	}[refusal.Code])
	return refusal.Code
}

// The callers, from the fewest rights to the most.
type role int

const (
	unknownCaller role = iota
	anyUser
	owner
	ownUser
	root
)

func (r role) caller() allocator.Caller {
	uids := map[role]int{anyUser: self.UID + 1001, owner: self.UID + 1002, ownUser: self.UID, root: 0}
	if r == unknownCaller {
		return allocator.Caller{}
	}
	return allocator.Caller{PID: self.PID, UID: uids[r]}
}

type routeCase struct {
	least role
	body  any
}

// routeCases has every route, for a host on which the owner has a grant with some proof.
func routeCases(proof string, shareIDs ...string) map[string]routeCase {
	binding := api.Binding{Container: api.Container{ID: "c"}, Variables: []string{proof}, PID: self.PID}
	return map[string]routeCase{
		"GET /v1/status":                {anyUser, nil},
		"GET /v1/devices":               {anyUser, nil},
		"POST /v1/placements":           {anyUser, api.Request{Shares: 1}},
		"POST /v1/grants":               {anyUser, api.Request{Shares: 1}},
		"DELETE /v1/grants/{id}":        {owner, nil},
		"POST /v1/grants/{id}/resize":   {owner, api.Resize{MemoryBytes: ht.GiB}},
		"POST /v1/grants/{id}/freeze":   {owner, nil},
		"POST /v1/grants/{id}/thaw":     {owner, nil},
		"POST /v1/grants/{id}/swap-out": {owner, nil},
		"POST /v1/grants/{id}/swap-in":  {owner, nil},
		"POST /v1/containers/provision": {anyUser, binding},
		"POST /v1/containers/bind":      {anyUser, binding},
		"POST /v1/containers/sweep":     {anyUser, nil},
		"GET /v1/usage":                 {anyUser, nil},
		"GET /v1/usage/days":            {anyUser, nil},
		"GET /v1/stories":               {anyUser, nil},
		"GET /v1/nomad/stories":         {anyUser, nil},
		"POST /v1/nomad/preemption":     {ownUser, api.Request{ShareIDs: shareIDs}},
		"POST /v1/nomad/task":           {ownUser, api.TaskQuery{}},
		"GET /v1/doctor/nomad":          {ownUser, nil},
		"POST /v1/cordons":              {ownUser, api.Cordon{Devices: []string{"1"}}},
		"POST /v1/reload":               {ownUser, nil},
		"POST /v1/maintenance":          {ownUser, api.Maintenance{}},
		"POST /v1/maintenance/devices":  {ownUser, api.DeviceMaintenance{Devices: []string{"1"}}},
		"POST /v1/faults/clear":         {ownUser, api.ClearFaults{Devices: []string{"1"}}},
	}
}

func TestEveryRouteHasACase(t *testing.T) {
	source := string(ht.Must(os.ReadFile("internal/control/routes.go")))
	routes, cases := regexp.MustCompile(`"([A-Z]+ /[^"]*)"`).FindAllStringSubmatch(source, -1), routeCases("")
	for _, route := range routes {
		ht.Equal(t, "whether there is a case for "+route[1], cases[route[1]].least != unknownCaller, true)
	}
	ht.Equal(t, "the number of routes", len(routes), len(cases))
}

func TestEachRouteKeepsOutThoseWhoMayNotUseIt(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(o *Options) {
		o.Policy.Rules = []device.Rule{{Shares: 100, Swap: &device.SwapRule{Shares: 50, Factor: 2}}}
	}).run()
	for pattern := range routeCases("") {
		for r := unknownCaller; r <= root; r++ {
			request := api.Request{Shares: 1, Swappable: strings.Contains(pattern, "/swap-")}
			grant := ht.Must(h.allocator.Reserve(t.Context(), owner.caller(), request, h.nomad))
			id, before := grant.Grant.ID, h.allocator.State()
			c := routeCases(ht.Variable(id, grant.Edits), h.inventory.Snapshot().Devices[0].ShareIDs()[0])[pattern]
			got := h.request(r.caller(), strings.Replace(pattern, "{id}", id, 1)+"?name="+id, c.body)
			switch changed := h.allocator.State() != before; {
			case r >= c.least && got != "":
				t.Errorf("%s refuses role %d as %s", pattern, r, got)
			case r < c.least && (got != api.ErrForbidden || changed):
				t.Errorf("%s gives role %d the code %q; has the state changed: %t", pattern, r, got, changed)
			}
			_ = h.allocator.Release(self, id) // the route may have done that
		}
	}
}

func TestOnlyAnAdministratorTouchesNomadsGrants(t *testing.T) {
	h := newHost(t)
	request := api.Request{ShareIDs: h.Snapshot().Devices[0].ShareIDs()[:5]}
	ht.Equal(t, "an administrator's request", h.request(self, "POST /v1/grants", request), "")
	before := h.allocator.State()
	for route, body := range map[string]any{
		"POST /v1/grants": request, "DELETE /v1/grants/{id}": nil, "POST /v1/grants/{id}/freeze": nil,
		"POST /v1/grants/{id}/thaw": nil, "POST /v1/grants/{id}/resize": api.Resize{MemoryBytes: 1},
	} {
		route = strings.Replace(route, "{id}", before.Grants[0].ID, 1)
		ht.Equal(t, "a user's "+route, h.request(anyUser.caller(), route, body), api.ErrForbidden)
	}
	ht.Equal(t, "the state", h.allocator.State(), before)
}

func TestBadRequestsGetTheirClassOfError(t *testing.T) {
	h := newHost(t)
	for _, c := range []struct {
		route string
		body  any
		want  api.Code
	}{
		{"POST /v1/grants", map[string]int{"shares": 1, "a_newer_limit": 1}, api.ErrInvalid},
		{"POST /v1/grants", api.Request{Shares: 1, Command: strings.Repeat("x", ht.MiB)}, api.ErrInvalid},
		{"POST /v1/grants", api.Request{Shares: 1, Container: &api.Container{}}, api.ErrInvalid},
		{"POST /v1/grants", api.Request{Shares: 101}, api.ErrNoRoom},
		{"POST /v1/grants", api.Request{ShareIDs: []string{"unknown"}}, api.ErrNotFound},
		{"POST /v1/placements", api.Request{}, api.ErrInvalid},
		{"POST /v1/grants/absent/resize", api.Resize{}, api.ErrInvalid},
		{"POST /v1/grants/absent/resize", api.Resize{MemoryBytes: 1}, api.ErrNotFound},
		{"POST /v1/grants/absent/thaw", nil, api.ErrNotFound},
		{"POST /v1/containers/provision", api.Binding{Variables: []string{"X=y"}}, api.ErrNotFound},
		{"POST /v1/cordons", api.Cordon{Devices: []string{"7"}}, api.ErrNotFound},
		{"GET /v1/stories?name=absent", nil, api.ErrNotFound},
		{"GET /v1/usage?since=yesterday", nil, api.ErrInvalid},
		{"GET /v1/usage/days?until=..", nil, api.ErrInvalid},
	} {
		ht.Equal(t, "the code of "+c.route, h.request(self, c.route, c.body), c.want)
	}
	ht.Equal(t, "the number of grants", len(h.allocator.State().Grants), 0)
}
