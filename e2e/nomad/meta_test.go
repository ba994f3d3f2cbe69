package nomad

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestATasksMetaSetsItsLimitAndQoS(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following()
	c.Config = `maxQoS: [{namespace: prod, qos: critical}, {namespace: "*", qos: High}]`
	c.Up()
	busy := testbed.Job("busy", "raw_exec", []string{"/bin/sh", "-c", "sleep 1000 | " + c.LoadProgram()},
		testbed.Shares(40))
	busy.Meta = map[string]string{"prorata_compute_limit": "90", "prorata_qos": "low"}
	nomadrig.TaskOf(busy).Meta = map[string]string{"prorata_compute_limit": "20%"}
	wrong := testbed.Job("wrong", "raw_exec", []string{"/bin/sleep", "1000"}, testbed.Shares(10))
	wrong.TaskGroups[0].Meta = map[string]string{"prorata_compute_limit": "half", "prorata_qos": "CRITICAL"}
	c.Submit(busy, wrong)
	c.AwaitJobs("busy", "wrong")
	grantOf := func(job string) (found api.Grant) {
		for _, grant := range c.Status().Grants {
			if grant.Nomad.Job == job {
				found = grant
			}
		}
		return found
	}
	must.Equal(t, "the limit", grantOf("busy").Devices[0].ComputeLimitPercent, 20)
	must.Equal(t, "the QoS", grantOf("busy").QoS, device.QoSLow)
	must.Equal(t, "the QoS above the ceiling", grantOf("wrong").QoS, device.QoSHigh)
	must.Contain(t, must.Succeed(t, c.Prorata("status")),
		"prorata_compute_limit is ignored", `"half" is not a percentage`,
		"requests critical, but maxQoS", `namespace "default" to high`)
	must.Equal(t, "warnings in the log", strings.Count(c.Log(), "prorata_compute_limit is ignored"), 1)
	must.Eventually(t, func() error {
		holding := grantOf("busy").Devices[0]
		if holding.HeldSeconds < 1 || holding.MeteredSeconds > holding.HeldSeconds/2 {
			return fmt.Errorf("the task is not being held to its limit: %+v", holding)
		}
		return nil
	})

	// A resize stays within the allotment, frees nothing of it, and outlasts later listings.
	id := grantOf("busy").ID
	must.Fail(t, c.Prorata("resize", id, "--memory", "40GiB"), "Nomad allocated", "31.67 GiB and 40% compute")
	must.Fail(t, c.Prorata("resize", id, "--compute", "41"), "raise the count")
	must.Succeed(t, c.Prorata("resize", id, "--memory", "2GiB", "--compute", "5", "--compute-limit", "30"))
	c.StopJob("wrong")
	c.AwaitJobs("busy")
	must.Contain(t, must.Succeed(t, c.Prorata("explain", "wrong")), "Ended", "prorata_compute_limit is ignored")
	must.Equal(t, "free shares", c.Status().Devices[0].FreeShares, 60)
	must.Contain(t, must.Succeed(t, c.Prorata("status")), "2 GiB", "5%, limit 30%, low")
	must.Succeed(t, c.Prorata("resize", id, "--memory", fmt.Sprint(40*rig.H100Share, "B"), "--compute", "40"))
}
