package placement_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
)

func TestWhichChangesWouldStrandAGrant(t *testing.T) {
	type grants = []ledger.Grant
	now := hostOf(ruleOf(tenShares), gpu(0), ht.NPU(1))
	local, nomads := grantOn("GPU-0", amount(6, 60)), grantOn("GPU-0", amount(1, 10))
	slice := grantOn("NPU-1", amount(2, 25))
	nomads.Nomad, slice.Holdings[0].Size = &ledger.Nomad{ShareIDs: now.Offers[0].ShareIDs()[9:]}, &ht.NPU(1).Sizes()[0]
	under := func(rule device.Rule) placement.Host { return hostOf(ruleOf(rule), gpu(0)) }
	retemplated := ht.NPU(1)
	retemplated.Slicing.Templates = retemplated.Slicing.Templates[1:]

	for name, c := range map[string]struct {
		grants grants
		next   placement.Host
		want   string
	}{
		"more shares":       {grants{local, nomads}, under(device.Rule{Shares: 20}), ""},
		"an exact fit":      {grants{local}, under(device.Rule{Shares: 10, Reserved: 4}), ""},
		"already stranded":  {grants{grantOn("GPU-9", amount(1, 1))}, now, ""},
		"too many reserved": {grants{local}, under(device.Rule{Shares: 10, Reserved: 5}), "would offer"},
		"no rule":           {grants{local}, under(device.Rule{Shares: 1, Models: []string{"X"}}), "longer be shared"},
		"no device":         {grants{local}, placement.Host{}, "excluded"},
		"fewer share IDs":   {grants{nomads}, under(device.Rule{Shares: 9}), "Nomad has allocated"},
		"another resource":  {grants{nomads}, under(device.Rule{Shares: 10, Resource: "a/b"}), "Nomad has allocated"},
		"another template":  {grants{slice}, hostOf(device.Policy{}, retemplated), "its vNPU template"},
		"too many to name":  {slices.Repeat(grants{nomads}, 5), placement.Host{}, "2 more grant(s)"},
	} {
		err := with(now, c.grants...).CheckOffers(c.next.Offers)
		ht.Equal(t, "whether a grant is stranded by "+name, err != nil, c.want != "")
		ht.Contains(t, "the refusal of "+name, err, c.want)
	}
}

func TestARefusedChangeGivesEachCauseOnce(t *testing.T) {
	grants := []ledger.Grant{
		grantOn("GPU-0", amount(3, 30)), grantOn("GPU-1", amount(1, 10)), grantOn("GPU-0", amount(3, 30)),
	}
	grants[0].ID, grants[1].ID, grants[2].ID = "a", "b", "c"
	now := with(hostOf(ruleOf(tenShares), gpu(0), gpu(1)), grants...)
	err := now.CheckOffers(hostOf(ruleOf(device.Rule{Shares: 10, Reserved: 5}), gpu(0)).Offers)
	shrunk, excluded, _ := strings.Cut(fmt.Sprint(err), "\n")
	for _, want := range []string{"active grant a of", "and grant c of", "would offer 5 GiB"} {
		ht.Contains(t, "the first line", shrunk, want)
	}
	ht.Contains(t, "the second line", excluded, "active grant b of")
	ht.Equal(t, "the lines with figures", strings.Count(fmt.Sprint(err), "would offer"), 1)
}
