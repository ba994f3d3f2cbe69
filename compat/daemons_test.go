//go:build compat

package compat

import "testing"

// TestRunningDaemons deploys the release and the current build side by side, and compares what they answer.
func TestRunningDaemons(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		before, after := startDeployment(t, released), startDeployment(t, current)
		paths := routeCandidates(t, released)
		for _, part := range []struct {
			name    string
			observe func(*testing.T, *deployment) surface
		}{
			{"nomad-attributes", nomadAttributes},
			{"nomad-stats", nomadStats},
			{"metrics", prometheusMetrics},
			{"metrics-file", influxMetrics},
			{"json", jsonOutputs},
			{"routes", func(t *testing.T, d *deployment) surface { return routes(t, d, paths) }},
			{"json-of-changes", jsonOutputsOfChanges}, // last, since it drains the worker and closes the driver
		} {
			t.Run(part.name, func(t *testing.T) {
				assertEventuallyKept(t, part.observe(t, before), func() surface { return part.observe(t, after) })
			})
		}
	})
}
