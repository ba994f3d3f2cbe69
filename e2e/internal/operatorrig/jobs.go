package operatorrig

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Dormant has a job's task wait for a variable that never comes, so it holds its place and starts no process.
func Dormant(job *nomad.Job) *nomad.Job {
	nomadrig.TaskOf(job).LogConfig = &nomad.LogConfig{Disabled: new(true)}
	nomadrig.TaskOf(job).Templates = []*nomad.Template{
		{DestPath: new("local/never"), EmbeddedTmpl: new(`{{ nomadVar "nomad/jobs" }}`)},
	}
	return job
}

// Sleeper returns a service in any node pool, which says who it is and then waits.
func Sleeper(name string, count int, shares ...uint64) *nomad.Job {
	var blocks []*nomad.RequestedDevice
	for _, n := range shares {
		blocks = append(blocks, testbed.Shares(n))
	}
	job := testbed.Job(name, "raw_exec",
		[]string{"/bin/sh", "-c", "echo $PRORATA_RANK $WORLD_SIZE $MASTER_ADDR; exec sleep 1000"}, blocks...)
	job.Type, job.NodePool, job.TaskGroups[0].Count = new(nomad.JobTypeService), new(nomad.NodePoolAll), &count
	job.TaskGroups[0].ReschedulePolicy.Interval = new(time.Hour)
	job.TaskGroups[0].Update = &nomad.UpdateStrategy{MaxParallel: new(0)}
	job.TaskGroups[0].Migrate = &nomad.MigrateStrategy{MinHealthyTime: new(time.Millisecond)}
	return job
}

// GangOf returns a batch job whose members each take both GPUs of a node.
func GangOf(name string, members int, affinity string) *nomad.Job {
	job := Sleeper(name, members, 100, 100)
	job.Type, job.TaskGroups[0].Update, job.TaskGroups[0].Migrate = new(nomad.JobTypeBatch), nil, nil
	job.TaskGroups[0].Meta = map[string]string{"prorata_gang": "true", "prorata_tor_affinity": affinity}
	return job
}

// Live returns a job's allocations that run or are about to, in the order of their nodes.
func (f *Fleet) Live(job string) []*nomad.AllocationListStub {
	f.T.Helper()
	stubs, _, err := f.Admin.Allocations().List(&nomad.QueryOptions{
		Namespace: "*", Params: map[string]string{"resources": "true"},
	})
	must.NoError(f.T, err)
	stubs = slices.DeleteFunc(stubs, func(a *nomad.AllocationListStub) bool {
		return a.JobID != job || !HoldsResources(a)
	})
	slices.SortFunc(stubs, func(a, b *nomad.AllocationListStub) int {
		return strings.Compare(a.NodeName+a.ID, b.NodeName+b.ID)
	})
	return stubs
}

// AwaitRunning waits until a job has just so many allocations, all running and meant to.
func (f *Fleet) AwaitRunning(job string, count int) (stubs []*nomad.AllocationListStub) {
	f.T.Helper()
	must.Eventually(f.T, func() error {
		stubs = f.Live(job)
		if len(stubs) != count || slices.ContainsFunc(stubs, func(a *nomad.AllocationListStub) bool {
			return a.ClientStatus != nomad.AllocClientStatusRunning || a.DesiredStatus != nomad.AllocDesiredStatusRun
		}) {
			return fmt.Errorf("%s has allocations on %q, want %d running", job, NodesOf(stubs), count)
		}
		return nil
	})
	return stubs
}

// Settle waits until Nomad has scheduled all that it has been asked to.
func (f *Fleet) Settle() {
	f.T.Helper()
	must.Eventually(f.T, func() error {
		pending, _, err := f.Admin.Evaluations().List(&nomad.QueryOptions{
			Namespace: "*", Params: map[string]string{"status": "pending"},
		})
		if slices.ContainsFunc(pending, func(e *nomad.Evaluation) bool { return e.WaitUntil.IsZero() }) {
			return errors.New("an evaluation is pending")
		}
		return err
	})
}

// AwaitLines waits until the last lines of a job's live allocations are these, each after its node's name.
func (f *Fleet) AwaitLines(job string, want ...string) {
	f.T.Helper()
	must.Eventually(f.T, func() error {
		var got []string
		for _, a := range f.Live(job) {
			body, err := f.Admin.Raw().Response("/v1/client/fs/cat/"+a.ID+"?path=alloc/logs/main.stdout.0", nil)
			if err != nil {
				return err
			}
			text, _ := io.ReadAll(body)
			must.NoError(f.T, body.Close())
			lines := strings.Split(strings.TrimSpace(string(text)), "\n")
			got = append(got, a.NodeName+": "+lines[len(lines)-1])
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the members of %s say %q, want %q", job, got, want)
		}
		return nil
	})
}

// VersionOf returns a job's current version.
func (f *Fleet) VersionOf(job string) uint64 {
	f.T.Helper()
	found, _, err := f.Admin.Jobs().Info(job, nil)
	must.NoError(f.T, err)
	return *found.Version
}

// EverPlaced counts the allocations that a job has had.
func (f *Fleet) EverPlaced(job string) int {
	f.T.Helper()
	stubs, _, err := f.Admin.Jobs().Allocations(job, false, nil)
	must.NoError(f.T, err)
	return len(stubs)
}

// Stubborn has a job's task ignore the signal to stop, and so use all of a kill_timeout.
func Stubborn(job *nomad.Job, killTimeout time.Duration) *nomad.Job {
	task := nomadrig.TaskOf(job)
	task.SetConfig("args", []string{"-c", "trap '' INT TERM; echo ready; while :; do sleep 1; done"})
	task.KillTimeout = &killTimeout
	return job
}
