package manualswap

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
)

// scripted is a hypervisor whose one grant goes through some states, a status call at a time, and then ends.
type scripted struct {
	states   []api.Grant
	requests []string
}

func (s *scripted) Status(context.Context) (status api.Status, _ error) {
	if len(s.states) > 0 {
		status.Grants, s.states = s.states[:1], s.states[1:]
	}
	return status, nil
}

func (s *scripted) SwapOut(_ context.Context, id string) error { return s.request("out", id) }
func (s *scripted) SwapIn(_ context.Context, id string) error  { return s.request("in", id) }

func (s *scripted) request(direction, id string) error {
	s.requests = append(s.requests, direction)
	if id != "g" {
		return api.ErrInvalid.Errorf("there is no grant %s", id)
	}
	return nil
}

// grant has 1 GiB that is unswappable, beside some GiB that are resident and swapped out.
func grant(resident, swapped uint64, swap api.GrantSwap, warnings ...string) api.Grant {
	return api.Grant{ID: "g", Swap: &swap, Warnings: warnings, Devices: []api.Holding{{Swap: &api.HoldingSwap{
		ResidentBytes: (resident + 1) << 30, SwappedBytes: swapped << 30, UnswappableBytes: 1 << 30,
	}}}}
}

func TestRun(t *testing.T) {
	type swap = api.GrantSwap
	resident, out := grant(8, 0, swap{}), grant(0, 8, swap{SwapOuts: 1})
	back, empty := grant(8, 0, swap{SwapOuts: 1, SwapIns: 1}), grant(0, 0, swap{})
	failing := grant(8, 0, swap{Requested: "out"}, "a copy has failed")
	for name, c := range map[string]struct {
		direction Direction
		states    []api.Grant
		want      string
	}{
		"out": {
			Out, []api.Grant{resident, grant(4, 4, swap{Requested: "out"}), out},
			`^Swapped out 8 GiB of grant g in [\d.]+ s. 1 GiB is unswappable`,
		},
		"out and straight back": {Out, []api.Grant{resident, back}, `^Swapped out 8 GiB .* The tenant is busy`},
		"in and out between two calls": {
			Out, []api.Grant{out, grant(0, 8, swap{SwapOuts: 2, SwapIns: 1})}, `^Swapped out grant g in .* is busy`,
		},
		"out and waiting": {
			Out, []api.Grant{resident, grant(0, 8, swap{SwapOuts: 1, State: api.SwapWaiting})}, `The tenant is busy`,
		},
		"the rest out": {Out, []api.Grant{grant(3, 5, swap{SwapOuts: 1}), out}, `^Swapped out 3 GiB`},
		"out after a warning": {
			Out, []api.Grant{resident, failing, failing, out}, `^a copy has failed Swapped out 8 GiB`,
		},
		"already out":     {Out, []api.Grant{out, out}, `^Grant g is already swapped out, with 8 GiB`},
		"nothing to move": {Out, []api.Grant{empty, empty}, `^Grant g has no GPU memory that can be swapped out`},
		"out given up": {
			Out, []api.Grant{resident, grant(8, 0, swap{}, "it is stopped")},
			`^error: grant g was not swapped out, and 8 GiB .*: it is stopped$`,
		},
		"ended": {Out, []api.Grant{resident}, `^error: grant g ended during the swap-out$`},
		"in": {
			In, []api.Grant{out, grant(0, 8, swap{SwapOuts: 1, Requested: "in"}), back},
			`^Swapped in 8 GiB of grant g in [\d.]+ s.$`,
		},
		"in and out again": {
			In, []api.Grant{out, grant(6, 2, swap{SwapOuts: 2, SwapIns: 1})}, `2 GiB of it is swapped out again`,
		},
		"already in":  {In, []api.Grant{resident, resident}, `^Grant g has nothing swapped out.$`},
		"in given up": {In, []api.Grant{out, out}, `^error: grant g was not swapped in, and 8 GiB`},
	} {
		h := &scripted{states: c.states}
		var warned []string
		result, err := Run(t.Context(), h, c.direction, "g", func(w string) { warned = append(warned, w) })
		got := strings.Join(append(warned, result.Lines...), " ")
		if err != nil {
			got = fmt.Sprint("error: ", err)
		}
		if !regexp.MustCompile(c.want).MatchString(got) {
			t.Errorf("%s: got %q, want %s", name, got, c.want)
		}
		if len(h.requests) != 1 || h.requests[0] != string(c.direction) {
			t.Errorf("%s: the requests were %v", name, h.requests)
		}
	}
}

func TestTheHypervisorExplainsAnUnknownGrant(t *testing.T) {
	_, err := Run(t.Context(), &scripted{}, Out, "other", nil)
	if err == nil || err.Error() != "there is no grant other" {
		t.Errorf("got %v", err)
	}
}
