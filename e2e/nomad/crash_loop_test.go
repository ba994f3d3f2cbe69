package nomad

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// watchFingerprints follows the node. What it returns ends that, and gives each set of devices that the node had.
func watchFingerprints(c *nomadrig.Cluster) func() []string {
	id := c.AwaitShares(100, "").ID
	ctx, stop := context.WithCancel(c.T.Context())
	var seen []string
	note := func(node *nomad.Node) {
		text, _ := json.Marshal(node.NodeResources.Devices) // it came as JSON
		seen = slices.Compact(append(seen, string(text)))
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		for index := uint64(0); ctx.Err() == nil; {
			node, meta, err := c.Nomad.Nodes().Info(id, (&nomad.QueryOptions{WaitIndex: index}).WithContext(ctx))
			if err != nil {
				return
			}
			note(node)
			index = meta.LastIndex
		}
	})
	c.T.Cleanup(watching.Wait)
	return func() []string {
		// The client sends its changes in order, so once this one has come, any earlier one has.
		marker := c.Reserve(api.Request{Shares: 1})
		node := c.AwaitShares(99, "")
		c.Release(marker)
		must.Equal(c.T, "why the watch ended", ctx.Err(), nil)
		stop()
		watching.Wait()
		note(node)
		return seen
	}
}

// crashUnderNomad has a task take memory and die of a signal, so many times in each of so many allocations.
func crashUnderNomad(c *nomadrig.Cluster, allocations, each int) {
	const name, script = "crash", `ulimit -c 0; exec "$0" take=1GiB wait > >(read -r line; echo "$line"; kill -SEGV $$)`
	job := testbed.Job(name, "raw_exec", []string{"/bin/bash", "-c", script, c.Tree.Probe()}, testbed.Shares(10))
	job.TaskGroups[0].RestartPolicy = &nomad.RestartPolicy{
		Attempts: new(each - 1), Delay: new(time.Millisecond), Interval: new(time.Hour), Mode: new("fail"),
	}
	job.TaskGroups[0].ReschedulePolicy = &nomad.ReschedulePolicy{
		Attempts: new(0), Unlimited: new(true), Delay: new(time.Hour), DelayFunction: new("constant"),
	}
	c.Submit(job)
	for done := range allocations {
		if done > 0 {
			// Nomad would wait at least 5 s before it rescheduled by itself.
			_, _, err := c.Nomad.Jobs().EvaluateWithOpts(name, nomad.EvalOptions{ForceReschedule: true}, nil)
			must.NoError(c.T, err)
		}
		must.Eventually(c.T, func() error {
			summary, _, err := c.Nomad.Jobs().Summary(name, nil)
			if err == nil && summary.Summary["group"].Failed != done+1 {
				err = fmt.Errorf("the job has %+v, want %d failed", summary.Summary, done+1)
			}
			return err
		})
		must.Equal(c.T, "the results of an allocation's runs", rig.Results(c.Steps(name, each)),
			strings.TrimSpace(strings.Repeat("0 ", each)))
		must.Contain(c.T, testbed.Events(c.AwaitStatus(name, nomad.AllocClientStatusFailed)), "Signal: 11")
	}
}

// PRORATA_TEST_ALLOCATIONS=250 makes it 1,000 crashes under Nomad too, which take about a quarter of an hour.
func TestAThousandCrashesLeaveLittleBehind(t *testing.T) {
	t.Parallel()
	allocations, err := strconv.Atoi(cmp.Or(os.Getenv("PRORATA_TEST_ALLOCATIONS"), "3"))
	must.NoError(t, err)
	c := nomadrig.NewCluster(t, "h100:1").Following()
	c.Host = c.WithMetrics()
	c.Up()
	fingerprints := watchFingerprints(c)
	crashUnderNomad(c, allocations, 4)
	c.AwaitGrants(0)

	request := api.Request{ShareIDs: c.Status().Devices[0].ShareIDs()[:10]}
	var last api.Reservation
	for range 1000 {
		last = c.Reserve(request) // as Nomad does for each new allocation
		tenant := c.Probe(last)
		tenant.Do("take=7GiB") // most of the share, so nothing of an earlier run can still be charged
		tenant.Kill()
	}
	must.Equal(t, "series of grants", strings.Count(c.Scrape(), "\nprorata_grant_memory_limit_bytes"), 1)
	c.Release(last)
	must.Equal(t, "the node's fingerprints, with the one that the test made last", len(fingerprints()), 2)
	must.Equal(t, "series of grants at the end", strings.Count(c.Scrape(), "\nprorata_grant_"), 0)
	dirs, _ := filepath.Glob(filepath.Dir(c.Socket()) + "/*/*-*")
	must.Equal(t, "the grants' directories", len(dirs), 0)
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", c.PID()))
	must.NoError(t, c.Stop(syscall.SIGTERM))

	var stored int64
	must.NoError(t, filepath.Walk(c.StateDir(), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && !strings.HasPrefix(path, string(c.Simulator())) {
			stored += info.Size()
		}
		return err
	}))
	lines := strings.Count(c.Log(), "\n")
	t.Logf("the state takes %d bytes, the log has %d lines, and the hypervisor had %d descriptors",
		stored, lines, len(descriptors))
	// Of each kind there are 100 lines: a grant was made, its shares were reused, and its task has finished.
	if stored > 32<<10 || lines > 320 || len(descriptors) > 40 {
		t.Fatal("that is too much")
	}
	must.Contain(t, c.Log(), fmt.Sprintf("suppressed %d similar line(s); the last was: grant created",
		1000+allocations+1-100)) // with the marker
}
