package jobspec

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/scheduler/tor"
)

func TestAGangsDigestIsAsReleased(t *testing.T) {
	constraints := []nomad.Constraint{{LTarget: "${node.class}", RTarget: "a b", Operand: "="}, {Operand: "is_set"}}
	full := Ask{
		Group: "train", Count: 4, Datacenters: []string{"dc1", "dc2"}, Pool: "gpu", Constraints: constraints,
		Drivers: []string{"docker"}, HostVolumes: []string{"data"}, DistinctHosts: true,
		CPU: 100, Cores: 2, MemoryMB: 300,
		Blocks: []Block{{"main", "nvidia/share", 25, constraints}, {"side", "gpu", 1, nil}},
	}
	for want, got := range map[string]string{
		"64565c835487": shapeDigest(full, tor.LargeModel),
		"906f130ed42a": shapeDigest(Ask{}, tor.None),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
