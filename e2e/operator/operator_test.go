package operator

import (
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
)

// TestOperator shares one cluster of seven nodes in three racks, with two GPUs each, between
// subtests that run one at a time. One that fails may leave anything behind, so the next gets a new cluster. The last
// kills a node.
func TestOperator(t *testing.T) {
	t.Parallel()
	var f *operatorrig.Fleet
	for _, test := range []struct {
		name string
		run  func(*testing.T, *operatorrig.Fleet)
	}{
		{"the stock command line is steered, and all else passes through", testStockCommandLine},
		{"a burst of jobs is packed", testBurstIsPacked},
		{"submitting again and scaling replace nothing", testNothingIsReplaced},
		{"canaries and auto-revert", testCanaries},
		{"drain and dispatch", testDrainAndDispatch},
		{"what cannot work is refused", testRefusals},
		{"constraints mean what they do to Nomad", testConstraints},
		{"callers have their own rights and no more", testRights},
		{"with no operator", testWithNoOperator},
		{"a team's token works in the namespace that the file, flag or environment names", testTeamNamespace},
		{"variables have Nomad's precedence", testJobVariables},
		{"a denied job and an unknown region are explained", testJobErrorsNameTheCause},
		{"near misses are warned of", testNearMisses},
		{"task drivers that drop the GPU are warned of", testDriverWarnings},
		{"a gang lands under one ToR in rank order", testGangLands},
		{"competing gangs never both hold a part", testCompetingGangs},
		{"the queue goes by priority and age, and starves nobody", testQueueOrder},
		{"a partial placement is rolled back", testRollback},
		{"a gang that is reverted starts whole or not at all", testRevertedGang},
		{"a node that Nomad rejects is passed over", testDryRun},
		{"a drained member is replaced, and the survivor runs on", testDrainedMember},
		{"ToR states are published and rebuilt", testToRStates},
		{"a killed leader loses and duplicates nothing, and a killed node's member is replaced", testKills},
	} {
		if f == nil {
			f = operatorrig.StartFleet(t, func(string) string { return "h100:2" }, 3, 2, 2)
		}
		if !t.Run(test.name, func(t *testing.T) { test.run(t, f.In(t)) }) {
			f.Kill()
			f = nil
		}
	}
}
