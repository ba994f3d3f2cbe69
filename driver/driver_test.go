package driver

import (
	"maps"
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

func TestWithholdKeepsItsPicksAndSparesNomads(t *testing.T) {
	d := api.Device{Offer: device.Offer{Device: device.Device{UUID: "GPU-a"}, Sharing: device.Sharing{Shares: 6}}}
	ids := d.ShareIDs()
	var withheld map[string]bool
	for _, step := range []struct {
		name       string
		held, want []string
		free       int
	}{
		{"an idle GPU", nil, nil, 6},
		{"a task of Nomad's", ids[4:], nil, 4},
		{"an outside tenant", ids[4:], ids[2:4], 2},
		{"the task has ended", nil, ids[2:4], 4},
		{"Nomad had allotted a withheld share", ids[3:4], []string{ids[2], ids[5]}, 3},
		{"a grant under an older rule", []string{"old-0001"}, ids[1:], 1},
		{"all have gone", nil, nil, 6},
	} {
		d.NomadShareIDs, d.FreeShares = step.held, step.free
		withheld = withhold([]api.Device{d}, withheld)
		if got := slices.Sorted(maps.Keys(withheld)); !slices.Equal(got, step.want) {
			t.Fatalf("%s: withheld %v, want %v", step.name, got, step.want)
		}
	}
}

func TestLinksBecomeMountsOfWhatTheyLeadTo(t *testing.T) {
	got := linksAsMounts(device.Edits{
		Mounts: []device.Mount{{HostPath: "/root/lib/a.so.580", Path: "/lib/a.so.580", ReadOnly: true}},
		Links: []device.Link{
			{Path: "/lib/a.so", Target: "a.so.1"}, {Path: "/lib/a.so.1", Target: "/lib/a.so.580"},
			{Path: "/lib/gbm/b.so", Target: "../a.so.1"},
			{Path: "/dev/dri/by-path/card", Target: "../card0"}, {Path: "/loop", Target: "loop"},
		},
	})
	var want []device.Mount
	for _, path := range []string{"/lib/a.so", "/lib/a.so.1", "/lib/gbm/b.so"} {
		want = append(want, device.Mount{HostPath: "/root/lib/a.so.580", Path: path, ReadOnly: true})
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %+v", got)
	}
}
