package setup

import (
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

func TestAdviceNamesTheCause(t *testing.T) {
	const stale = "http://127.0.0.1:1"
	narrow := func(f *Facts) {
		withToken(f)
		f.API.Inspection = nomadclient.Inspection{Narrowed: true, Readable: []string{"default"}}
	}
	down := func(f *Facts) { f.API, f.NomadService = API{}, Unit{} }
	for want, test := range map[string]struct {
		change func(*Facts)
		stops  bool
	}{
		"lacks read-job in namespace ml,": {
			func(f *Facts) { narrow(f); f.Hypervisor.Namespaces = []string{"default", "ml"} }, true,
		},
		"only the jobs of namespace default": {
			func(f *Facts) { narrow(f); f.Hypervisor.Namespaces = []string{"default"} }, false,
		},
		"lacks alloc-lifecycle in namespace ml": {
			func(f *Facts) {
				withToken(f)
				f.Hypervisor.Reschedules, f.API.Inspection.NoLifecycle = true, []string{"ml"}
			},
			true,
		},
		"expires at 1970-01-02 00:00 UTC": {
			func(f *Facts) { withToken(f); f.API.Inspection.TokenExpires = time.Unix(86400, 0) }, false,
		},
		"nomad.address in /etc/prorata/config.yaml, but the agent's configuration gives http://127.0.0.1:4646": {
			func(f *Facts) { down(f); f.OwnAccess.Address, f.AgentListens = stale, true }, true,
		},
		"comes from --address": {func(f *Facts) { down(f); f.Access.Address = stale }, false},
		"comes from an earlier --address": {
			func(f *Facts) {
				f.Access.Address = stale
				setUp(f)
				f.Access, f.Hypervisor.Inspection = nomadclient.Access{}, nil
				failWith(f, nomadclient.Unreachable)
			},
			true,
		},
		"plugin from before an upgrade":        {func(f *Facts) { setUp(f); f.Hypervisor.PluginIsOld = true }, false},
		"hypervisor is from before an upgrade": {func(f *Facts) { setUp(f); f.Hypervisor.IsOld = true }, false},
	} {
		f := newHost()
		test.change(&f)
		plan := NewPlan(f)
		text := strings.Join(strings.Fields(plan.String()), " ")
		if !strings.Contains(text, want) || (len(plan.Problems) > 0) != test.stops {
			t.Errorf("want %q, and stopping to be %v, in:\n%s", want, test.stops, plan)
		}
	}
}
