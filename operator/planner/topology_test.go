package planner

import (
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/operator/cluster"
)

func TestServersThatMatchNoNodeAreNamed(t *testing.T) {
	snapshot := cluster.NewSnapshot([]*cluster.Site{
		{Node: &cluster.Node{Name: "gpu-1", Addresses: []string{"192.0.2.1"}}},
	}, nil)
	info := Info{
		ToRs: []InfoToR{
			{Servers: []InfoServer{{IP: "gpu-1"}, {IP: "192.0.2.1"}, {IP: "192.0.2.1:4646"}, {IP: "gpu1"}}},
		},
	}
	if got, want := info.Unmatched(snapshot), []string{"192.0.2.1:4646", "gpu1"}; !slices.Equal(got, want) {
		t.Errorf("the unmatched servers are %q, want %q", got, want)
	}
}
