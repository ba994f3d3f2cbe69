//go:build compat

package compat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// upgrade is a cluster that runs a release, with tenants that have its stub loaded.
type upgrade struct {
	cluster
	released build
	operator operator
	// task is a Nomad task with 10 shares, nearly 8 GiB, that holds 4 GiB.
	task      *probeTask
	taskGrant api.Grant
	// large and small contend for the GPU, with requests of three to one.
	large, small *testbed.Load
	largeGrant   api.Grant
	// stopped is when the released hypervisor had exited.
	stopped time.Time
}

// TestUpgradeUnderLiveTenants replaces the hypervisor and then the operator. Nomad, the released plugin and the
// tenants run on throughout.
func TestUpgradeUnderLiveTenants(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		u := startRelease(t, released)
		grants := func() surface {
			status := decode[struct{ Grants any }](t, u.prorata(t, released, "status", "--json"))
			return jsonValues(t, "grants", encode(t, status.Grants), "metered_seconds", "held_seconds", "busy_seconds",
				"compute_used_percent", "encoder_percent", "memory_used_bytes", "memory_measured_bytes", "warnings")
		}
		before := grants()
		u.stop(t)
		u.stopped = time.Now()
		u.start(t, current)
		u.awaitStatus(t, "that it follows Nomad", func(s api.Status) bool { return s.FollowingNomad })

		t.Run("grants-are-kept", func(t *testing.T) { assertKept(t, before, grants()) })
		t.Run("memory-limit-holds", u.checkMemoryLimit)
		t.Run("new-processes-share-the-limit", u.checkNewProcesses)
		t.Run("time-slicing-goes-on", u.checkTimeSlicing)
		t.Run("time-is-billed-once", u.checkBilling)
		t.Run("resize-reaches-the-tenant", u.checkResize)
		t.Run("released-plugin-reserves", u.checkPlugin)
		t.Run("released-commands-work", u.checkCommands)
		t.Run("operator-keeps-marked-jobs", u.checkOperator)
	})
}

func startRelease(t *testing.T, released build) *upgrade {
	u := &upgrade{cluster: newCluster(t), released: released}
	u.start(t, released)
	u.startNomad(t)
	u.operator = u.startOperator(t, released)
	u.task = u.startProbeTask(t, released, "tenant", 10)
	u.submitOperatorJobs(t, u.operator)
	u.taskGrant = u.awaitJob(t, "tenant")
	u.task.expect(t, "take=4GiB", testbed.Success)
	u.large, u.largeGrant = u.startLoad(t, released, "--shares", "45")
	u.small, _ = u.startLoad(t, released, "--shares", "15")
	u.awaitStatus(t, "time-slicing", isTimeSliced)
	return u
}

func isTimeSliced(status api.Status) bool {
	return slices.ContainsFunc(status.Devices, func(d api.Device) bool { return d.Arbitrated })
}

func (u *upgrade) checkMemoryLimit(t *testing.T) {
	u.task.expect(t, "take=4GiB", testbed.OutOfMemory)
	u.task.expect(t, "take=1GiB", testbed.Success)
	u.task.expect(t, "free", testbed.Success)
	u.awaitGrant(t, "the tenant's memory and its error", func(g api.Grant) bool {
		holding := g.Devices[0]
		return g.ID == u.taskGrant.ID && holding.Refusals == 1 && holding.MemoryUsedBytes/gib == 4
	})
}

// checkNewProcesses starts one with each stub, since a package upgrade replaces the library under a running tenant.
func (u *upgrade) checkNewProcesses(t *testing.T) {
	for _, b := range []build{u.released, current} {
		preload := "LD_PRELOAD=" + strings.Join(b.Preload(), ":")
		text := output(t, u.agent.Command("alloc", "exec", "-i=false", "-t=false", u.taskGrant.Nomad.AllocationID,
			"/usr/bin/env", preload, u.released.Probe(), "take=4GiB", "take=2GiB", "work"))
		assertResults(t, text, testbed.OutOfMemory, testbed.Success, testbed.Success)
	}
}

// checkTimeSlicing needs the hypervisor's time slices to pass: left alone, the two loads would get equal time.
func (u *upgrade) checkTimeSlicing(t *testing.T) {
	u.awaitStatus(t, "time-slicing", isTimeSliced)
	launches := func(load *testbed.Load) int64 {
		step, err := load.Ask()
		check(t, err)
		return step.Number("launches")
	}
	largeBefore, smallBefore := launches(u.large), launches(u.small)
	eventually(t, func() error {
		large, small := launches(u.large)-largeBefore, launches(u.small)-smallBefore
		if small < 100 || large < 2*small {
			return fmt.Errorf("requests of three to one have had %d and %d launches", large, small)
		}
		return nil
	})
	check(t, u.small.Finish())
}

// checkBilling waits until the time before the upgrade, the gap and some time after it have all been charged.
func (u *upgrade) checkBilling(t *testing.T) {
	eventually(t, func() error {
		records, err := u.Client().Usage(t.Context(), "", "")
		check(t, err)
		records = slices.DeleteFunc(records, func(r api.Record) bool { return r.Job != "tenant" })
		held, days := totalHeld(records), map[string]bool{}
		for _, record := range records {
			days[record.Day] = true
		}
		age := time.Since(u.taskGrant.Created)
		if held > age || len(days) != len(records) {
			t.Fatalf("a grant of age %v is billed for %v, in %+v", age, held, records)
		}
		// It is charged once a second. A loss of the time before the upgrade would leave it further behind.
		if age-held > 500*time.Millisecond || held <= u.stopped.Sub(u.taskGrant.Created) {
			return fmt.Errorf("a grant of age %v is billed for only %v", age, held)
		}
		return nil
	})
}

func (u *upgrade) checkResize(t *testing.T) {
	u.prorata(t, current, "resize", u.taskGrant.ID, "--memory", "5GiB")
	u.task.expect(t, "take=1GiB", testbed.OutOfMemory)
	u.prorata(t, u.released, "resize", u.taskGrant.ID, "--memory", "7GiB")
	u.task.expect(t, "take=1GiB", testbed.Success)
	info := u.task.expect(t, "info", testbed.Success)
	if info.Number("total") != 7*gib {
		t.Errorf("the tenant does not see 7 GiB: %v", info)
	}
}

func (u *upgrade) checkPlugin(t *testing.T) {
	task := u.startProbeTask(t, u.released, "later", 5)
	id := u.awaitJob(t, "later").ID
	task.expect(t, "take=3GiB", testbed.Success)
	task.expect(t, "take=1GiB", testbed.OutOfMemory)
	eventually(t, func() error {
		var stats struct{ DeviceStats any }
		_, err := u.nomad.Raw().Query("/v1/client/stats", &stats, nil)
		if err == nil && !strings.Contains(fmt.Sprint(stats), id) {
			return errors.New("the plugin's stats lack the new grant")
		}
		return err
	})
	_, _, err := u.nomad.Jobs().Deregister("later", false, nil)
	check(t, err)
	u.awaitStatus(t, "the end of the grant", func(s api.Status) bool {
		return !slices.ContainsFunc(s.Grants, func(g api.Grant) bool { return g.ID == id })
	})
}

func (u *upgrade) checkCommands(t *testing.T) {
	grant := u.largeGrant.ID
	for _, c := range []struct{ args, want string }{
		{"status", u.taskGrant.ID},
		{"top --once", "tenant"},
		{"explain tenant", u.taskGrant.ID},
		{"usage", "tenant"},
		{"place --shares 5", "H100"},
		{"cordon 1 --json", `"cordoned": true`},
		{"uncordon 1", "healthy"},
		{"reload --json", "GPU-"},
		{"freeze --json " + grant, `"frozen": true`},
		{"thaw " + grant, grant},
		{"run --memory 2GiB -- cuda-probe info", fmt.Sprint("total=", 2*gib)},
	} {
		text := string(u.prorata(t, u.released, strings.Fields(c.args)...))
		if !strings.Contains(text, c.want) {
			t.Errorf("`prorata %s` lacks %q:\n%s", c.args, c.want, text)
		}
	}
	check(t, u.large.Finish())
	u.awaitStatus(t, "the end of the load's grant", func(s api.Status) bool {
		return !slices.ContainsFunc(s.Grants, func(g api.Grant) bool { return g.ID == grant })
	})
}

// checkOperator has a new operator take over the queue. Submitting the same jobs again must change none of them.
func (u *upgrade) checkOperator(t *testing.T) {
	state := func(o operator) surface {
		queue := output(t, u.clusterCommand(u.released, o.nomad.Address(), "queue", "--json"))
		s := jsonValues(t, "queue", queue, "priority", "reason")
		for _, job := range operatorJobs() {
			stored, _, err := u.nomad.Jobs().Info(*job.ID, nil)
			check(t, err)
			s.addJSONValues(*job.ID, decode[any](t, encode(t, stored.TaskGroups[0].Tasks)))
			s.addJSONValues(*job.ID+" constraints", decode[any](t, encode(t, stored.TaskGroups[0].Constraints)))
		}
		allocations, _, err := u.nomad.Allocations().List(nil)
		check(t, err)
		for _, allocation := range allocations {
			s["allocation "+allocation.ID+" of "+allocation.JobID] = allocation.DesiredStatus
		}
		return s
	}
	before := state(u.operator)
	check(t, u.operator.Stop(syscall.SIGTERM))
	next := u.startOperator(t, current)
	u.submitOperatorJobs(t, next)
	assertEventuallyKept(t, before, func() surface { return state(next) })
}
