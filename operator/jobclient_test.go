package operator

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func TestShortfallOmitsOnlyTheOperatorsConstraints(t *testing.T) {
	got := Shortfall(&nomad.AllocationMetric{ConstraintFiltered: map[string]int{
		"${meta.prorata_tor} = rack-1":                    2,
		"${node.unique.id} set_contains_any prorata,a,b":  3,
		"${meta.prorata_gang} = held until the gang fits": 5,
	}})
	if want := `"${meta.prorata_tor} = rack-1" rules out 2 nodes`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
