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
	if want := `constraint "${meta.prorata_tor} = rack-1" excludes 2 nodes`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
