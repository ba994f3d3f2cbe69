package nomadrig

import (
	"fmt"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// NPUShares returns a device block for shares of an Ascend model.
func NPUShares(model string, count uint64) *nomad.RequestedDevice {
	return &nomad.RequestedDevice{
		Name: "huawei/share", Count: &count,
		Constraints: []*nomad.Constraint{nomad.NewConstraint("${device.attr.model}", "=", model)},
	}
}

// AwaitOutput waits until a job's standard output has some text.
func (c *Cluster) AwaitOutput(job, want string) {
	c.T.Helper()
	must.Eventually(c.T, func() error {
		output, err := testbed.Output(c.Nomad, job, "stdout")
		if err == nil && !strings.Contains(output, want) {
			stderr, _ := testbed.Output(c.Nomad, job, "stderr")
			err = fmt.Errorf("job %s has printed %q and %q, want %q", job, output, stderr, want)
		}
		return err
	})
}

// Rescheduled returns a policy that reschedules so many times, 5 seconds apart.
func Rescheduled(attempts int) *nomad.ReschedulePolicy {
	return &nomad.ReschedulePolicy{
		Attempts: &attempts, Interval: new(time.Hour), Delay: new(5 * time.Second), DelayFunction: new("constant"),
		Unlimited: new(false),
	}
}

// Job returns a job that runs the probe.
func (c *Cluster) Job(name, driver, steps string, devices ...*nomad.RequestedDevice) *nomad.Job {
	return testbed.Job(name, driver, append([]string{c.Tree.Probe()}, strings.Fields(steps)...), devices...)
}

// TaskOf returns a job's first task.
func TaskOf(job *nomad.Job) *nomad.Task {
	return job.TaskGroups[0].Tasks[0]
}

// OnGPU returns a device block for shares of the GPU with this index.
func OnGPU(index int, count uint64) *nomad.RequestedDevice {
	block := testbed.Shares(count)
	block.Constraints = []*nomad.Constraint{nomad.NewConstraint("${device.attr.index}", "=", fmt.Sprint(index))}
	return block
}

// Submit registers jobs.
func (c *Cluster) Submit(jobs ...*nomad.Job) {
	c.T.Helper()
	for _, job := range jobs {
		_, _, err := c.Nomad.Jobs().Register(job, nil)
		must.NoError(c.T, err)
	}
}

// Steps waits until a job's probe has printed so many steps, counting those before any restart.
func (c *Cluster) Steps(job string, count int) (steps []testbed.Step) {
	c.T.Helper()
	must.Eventually(c.T, func() error {
		output, err := testbed.Output(c.Nomad, job, "stdout")
		steps = testbed.ParseSteps(output)
		if err == nil && len(steps) < count {
			stderr, _ := testbed.Output(c.Nomad, job, "stderr")
			err = fmt.Errorf("job %s has printed %q and %q, want %d steps", job, output, stderr, count)
		}
		return err
	})
	return steps
}

// AwaitStatus waits until a job's newest allocation has a client status, and returns it.
func (c *Cluster) AwaitStatus(job, status string) (allocation *nomad.Allocation) {
	c.T.Helper()
	must.Eventually(c.T, func() (err error) {
		allocation, err = testbed.Allocation(c.Nomad, job)
		if err == nil && allocation.ClientStatus != status {
			err = fmt.Errorf("job %s is %s, want %s: %s",
				job, allocation.ClientStatus, status, testbed.Events(allocation))
		}
		return err
	})
	return allocation
}

// StopJob stops a job, and waits until its allocation is complete.
func (c *Cluster) StopJob(job string) {
	c.T.Helper()
	_, _, err := c.Nomad.Jobs().Deregister(job, false, nil)
	must.NoError(c.T, err)
	c.AwaitStatus(job, nomad.AllocClientStatusComplete)
}

// RestartTask restarts a job's task in place.
func (c *Cluster) RestartTask(job string) {
	c.T.Helper()
	// A client that has just come back may not yet have told the server where it is.
	must.Eventually(c.T, func() error {
		return c.Nomad.Allocations().Restart(c.AwaitStatus(job, nomad.AllocClientStatusRunning), testbed.TaskName, nil)
	})
}

// AwaitJobs waits until the grants are just those of these jobs, and are named after them.
func (c *Cluster) AwaitJobs(jobs ...string) {
	c.T.Helper()
	must.Eventually(c.T, func() error {
		var names []string
		for _, grant := range c.Status().Grants {
			names = append(names, grant.Nomad.Job)
		}
		slices.Sort(names)
		if !slices.Equal(names, jobs) {
			return fmt.Errorf("the grants are of %q, want %q", names, jobs)
		}
		return nil
	})
}
