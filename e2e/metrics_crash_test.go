package e2e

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
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// watchFingerprints follows the node. What it returns ends that, and gives each set of devices that the node had.
func (c *cluster) watchFingerprints() func() []string {
	id := c.awaitShares(100, "").ID
	ctx, stop := context.WithCancel(c.t.Context())
	var seen []string
	note := func(node *nomad.Node) {
		text, _ := json.Marshal(node.NodeResources.Devices) // it came as JSON
		seen = slices.Compact(append(seen, string(text)))
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		for index := uint64(0); ctx.Err() == nil; {
			node, meta, err := c.nomad.Nodes().Info(id, (&nomad.QueryOptions{WaitIndex: index}).WithContext(ctx))
			if err != nil {
				return
			}
			note(node)
			index = meta.LastIndex
		}
	})
	c.t.Cleanup(watching.Wait)
	return func() []string {
		// The client sends its changes in order, so once this one has come, any earlier one has.
		marker := c.reserve(api.Request{Shares: 1})
		node := c.awaitShares(99, "")
		c.release(marker)
		equal(c.t, "why the watch ended", ctx.Err(), nil)
		stop()
		watching.Wait()
		note(node)
		return seen
	}
}

// crashUnderNomad has a task take memory and die of a signal, so many times in each of so many allocations.
func (c *cluster) crashUnderNomad(allocations, each int) {
	const name, script = "crash", `ulimit -c 0; exec "$0" take=1GiB wait > >(read -r line; echo "$line"; kill -SEGV $$)`
	job := testbed.Job(name, "raw_exec", []string{"/bin/bash", "-c", script, c.Tree.Probe()}, testbed.Shares(10))
	job.TaskGroups[0].RestartPolicy = &nomad.RestartPolicy{Attempts: new(each - 1), Delay: new(time.Millisecond), Interval: new(time.Hour), Mode: new("fail")}
	job.TaskGroups[0].ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(true), Delay: new(time.Hour), DelayFunction: new("constant")}
	c.submit(job)
	for done := range allocations {
		if done > 0 {
			// Nomad would wait at least 5 s before it rescheduled by itself.
			_, _, err := c.nomad.Jobs().EvaluateWithOpts(name, nomad.EvalOptions{ForceReschedule: true}, nil)
			check(c.t, err)
		}
		eventually(c.t, func() error {
			summary, _, err := c.nomad.Jobs().Summary(name, nil)
			if err == nil && summary.Summary["group"].Failed != done+1 {
				err = fmt.Errorf("the job has %+v, want %d failed", summary.Summary, done+1)
			}
			return err
		})
		equal(c.t, "the results of an allocation's runs", results(c.steps(name, each)), strings.TrimSpace(strings.Repeat("0 ", each)))
		contains(c.t, testbed.Events(c.awaitStatus(name, nomad.AllocClientStatusFailed)), "Signal: 11")
	}
}

// PRORATA_TEST_ALLOCATIONS=250 makes it 1,000 crashes under Nomad too, which take about a quarter of an hour.
func TestAThousandCrashesLeaveLittleBehind(t *testing.T) {
	t.Parallel()
	allocations, err := strconv.Atoi(cmp.Or(os.Getenv("PRORATA_TEST_ALLOCATIONS"), "3"))
	check(t, err)
	c := newCluster(t, "h100:1").following()
	c.host = c.monitored()
	c.up()
	fingerprints := c.watchFingerprints()
	c.crashUnderNomad(allocations, 4)
	c.awaitGrants(0)

	request := api.Request{ShareIDs: c.status().Devices[0].ShareIDs()[:10]}
	var last api.Reservation
	for range 1000 {
		last = c.reserve(request) // as Nomad does for each new allocation
		tenant := c.probe(last)
		tenant.do("take=7GiB") // most of the share, so nothing of an earlier run can still be charged
		tenant.kill()
	}
	equal(t, "series of grants", strings.Count(c.scrape(), "\nprorata_grant_memory_limit_bytes"), 1)
	c.release(last)
	equal(t, "the node's fingerprints, with the one that the test made last", len(fingerprints()), 2)
	equal(t, "series of grants at the end", strings.Count(c.scrape(), "\nprorata_grant_"), 0)
	folders, _ := filepath.Glob(filepath.Dir(c.Socket()) + "/*/*-*")
	equal(t, "the grants' folders", len(folders), 0)
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", c.PID()))
	check(t, c.Stop(syscall.SIGTERM))

	var stored int64
	check(t, filepath.Walk(c.StateDir(), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && !strings.HasPrefix(path, string(c.simulator())) {
			stored += info.Size()
		}
		return err
	}))
	lines := strings.Count(c.Log(), "\n")
	t.Logf("the state takes %d bytes, the log has %d lines, and the hypervisor had %d descriptors", stored, lines, len(descriptors))
	// Of each kind there are 100 lines: a grant was made, its shares were reused, and its task has finished.
	if stored > 32<<10 || lines > 320 || len(descriptors) > 40 {
		t.Fatal("that is too much")
	}
	contains(t, c.Log(), fmt.Sprintf("left out %d like line(s), of which the last was: made a grant", 1000+allocations+1-100)) // with the marker
}
