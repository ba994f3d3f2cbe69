package operator

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
)

func TestTheOperatorOnALargeCluster(t *testing.T) {
	t.Parallel()
	const nodes = 600
	p := operatorrig.StartFakeNodes(t, nodes, 1)
	o := p.StartOperator()
	must.NoError(t, p.SetStatus(500, nomad.NodeStatusDown))
	o.AwaitFree(nodes - 500)
	wide := operatorrig.Sleeper("wide", 128, 100)
	wide.TaskGroups[0].Meta = map[string]string{"prorata_tor_affinity": "large-model-schema"}
	must.Contain(t, o.Submit(wide), "the job is held")

	must.NoError(t, p.Reconnect(500))
	o.AwaitFree(nodes)
	must.Eventually(t, func() error {
		if p.EverPlaced("wide") == 0 {
			return errors.New("the gang waits")
		}
		return nil
	})
	used := map[string]bool{}
	for _, a := range p.Live("wide") {
		used[a.NodeName] = true
	}
	must.Equal(t, "the nodes of the gang", len(used), 128)

	// Nomad scores only 100 of the nodes that have room, so it would see a lone hint one time in five.
	hinted := 0
	for i := range 20 {
		name := fmt.Sprint("half", i)
		o.Submit(operatorrig.Sleeper(name, 1, 50))
		p.Settle()
		job, _, err := p.Admin.Jobs().Info(name, nil)
		must.NoError(t, err)
		if strings.Contains(operatorrig.Joined(job.TaskGroups[0].Affinities,
			func(a *nomad.Affinity) string { return a.RTarget }), p.Live(name)[0].NodeID) {
			hinted++
		}
	}
	if hinted < 16 {
		t.Errorf("only %d jobs of 20 are on a node that the scorer named", hinted)
	}
	_, err := operatorrig.Get(http.DefaultClient, o.URLs["probes"]+"/readyz")
	must.NoError(t, err)
}
