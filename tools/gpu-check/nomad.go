package main

// The nomad group: three jobs with device blocks share the GPU, under a private agent that listens on the loopback.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// taskMemoryMB is enough for PyTorch with its CUDA libraries.
const taskMemoryMB = 8192

type nomadJob struct {
	name   string
	shares uint64
}

func nomadChecks() (all []check) {
	for _, driver := range []string{"raw_exec", "exec"} {
		run := func(b *bench) (string, error) { return checkNomadJobs(b, driver) }
		all = append(all, check{name: "three Nomad jobs with " + driver, run: run, timeout: pythonTimeout})
	}
	return all
}

// cluster is a running agent, and what its tasks need.
type cluster struct {
	*bench
	agent  *testbed.Agent
	client *nomad.Client
	driver string
	job    job
}

func checkNomadJobs(b *bench, driver string) (string, error) {
	c, err := startCluster(b, driver)
	if err != nil {
		return "", err
	}
	if err := c.runControl(); err != nil {
		return "", err
	}
	jobs := []nomadJob{{"large", 40}, {"medium", 30}, {"small", 20}}
	command := c.job.command(append(jobSteps(), "wait")...)
	for _, j := range jobs {
		if err := c.register(j.name, command, testbed.Shares(j.shares)); err != nil {
			return "", err
		}
	}
	seen, err := c.verifyJobs(jobs)
	if err != nil {
		return "", err
	}
	for _, j := range jobs {
		if _, _, err := c.client.Jobs().Deregister(j.name, false, nil); err != nil {
			return "", err
		}
	}
	detail := fmt.Sprintf("they see %s; each computes, gets out-of-memory beyond its share, is measured by NVML, "+
		"and frees its grant when stopped", strings.Join(seen, ", "))
	return detail, b.awaitReleased()
}

func startCluster(b *bench, driver string) (c *cluster, err error) {
	if b.nomad == "" {
		return nil, skipped("give the path of a Nomad binary with -nomad")
	}
	if os.Geteuid() != 0 {
		return nil, skipped("a Nomad client needs root")
	}
	c = &cluster{bench: b, driver: driver}
	c.job, err = b.findJob()
	if err != nil {
		return nil, err
	}
	// A virtual machine whose memory grows on demand may report too little for the jobs to be placed.
	settings := fmt.Sprintf("memory_total_mb = %d\n", 5*taskMemoryMB)
	// On a nearly full disk, the client would remove a failed task's logs before they are read.
	settings += "gc_disk_usage_threshold = 100\ngc_inode_usage_threshold = 100\n"
	if driver == "exec" {
		chroot, err := c.createChroot()
		if err != nil {
			return nil, err
		}
		settings += chroot
	}
	c.agent = &testbed.Agent{Nomad: b.nomad, Host: b.host, Config: "client {\n" + settings + "}\n"}
	c.client, err = c.agent.API()
	if err != nil {
		return nil, err
	}
	// The hypervisor starts again, to follow this agent's allocations.
	b.host.Env = []string{"NOMAD_ADDR=" + c.client.Address()}
	if err := errors.Join(b.host.Stop(syscall.SIGTERM), b.host.Start(b.ctx)); err != nil {
		return nil, err
	}
	if err := c.agent.Start(b.ctx); err != nil {
		b.recordLog("nomad", err.Error())
		return nil, fmt.Errorf("the Nomad agent (-nomad %s) did not start: %s", b.nomad, agentErrors(err.Error()))
	}
	b.onCleanup(func() error {
		_ = c.agent.Stop(syscall.SIGINT) // A development agent ends its tasks, and exits with 1.
		b.recordLog("nomad", c.agent.Log())
		return nil
	})
	return c, c.awaitNode()
}

// agentErrors picks the cause out of the log of an agent that has failed to start.
func agentErrors(log string) string {
	for line := range strings.Lines(log) {
		if strings.Contains(line, "==> Error") {
			return strings.TrimSpace(line)
		}
	}
	return lastLine(log)
}

// createChroot returns the client's settings for a chroot that has nothing of the driver. The default one would
// copy all of /usr, and still lack a Python that is installed elsewhere.
func (c *cluster) createChroot() (string, error) {
	image, err := c.buildImage(c.job)
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(image)
	var settings strings.Builder
	for _, entry := range entries {
		fmt.Fprintf(&settings, "%q = %q\n", filepath.Join(image, entry.Name()), "/"+entry.Name())
	}
	return "chroot_env {\n" + settings.String() + "}\n", err
}

func (c *cluster) awaitNode() error {
	return c.await("Nomad's node to have the plugin's shares", func() (bool, error) {
		node, err := testbed.Node(c.client)
		if err != nil {
			return false, nil //nolint:nilerr // the node has yet to register
		}
		if driver := node.Drivers[c.driver]; driver != nil && !driver.Healthy {
			return false, skipf("Nomad's %s driver is unavailable: %s", c.driver, driver.HealthDescription)
		}
		if len(node.NodeResources.Devices) == 0 {
			return false, nil
		}
		c.record("node", measurement{"step": "nomad", "version": node.Attributes["nomad.version"],
			"cgroups": node.Attributes["os.cgroups.version"], "os": node.Attributes["os.name"]})
		return true, nil
	})
}

func (c *cluster) register(name string, command []string, devices ...*nomad.RequestedDevice) error {
	spec := testbed.Job(name, c.driver, command, devices...)
	group := spec.TaskGroups[0]
	group.Tasks[0].Env = c.job.Env
	group.Tasks[0].Resources.MemoryMB = new(taskMemoryMB)
	if c.driver != "exec" {
		_, _, err := c.client.Jobs().Register(spec, nil)
		return err
	}

	// Bind mounts in the chroot, unlike host volumes, do not depend on the hypervisor's access to Nomad's API.
	// So a prestart task holds the main one back until the job's directories are mounted in its chroot.
	mounted := filepath.Join(c.host.Dir, name+".mounted")
	script := fmt.Sprintf(`until [ -e "$0" ]; do kill -0 %d || exit; sleep 0.1; done`, os.Getpid())
	gate := nomad.NewTask("gate", "raw_exec").SetConfig("command", "/bin/sh").
		SetConfig("args", []string{"-c", script, mounted}).
		SetLifecycle(&nomad.TaskLifecycle{Hook: nomad.TaskLifecycleHookPrestart})
	group.AddTask(gate)
	if _, _, err := c.client.Jobs().Register(spec, nil); err != nil {
		return err
	}
	if err := c.mountDirectories(name); err != nil {
		return err
	}
	return os.WriteFile(mounted, nil, 0o644)
}

func (c *cluster) mountDirectories(name string) error {
	var allocationDir string
	err := c.await("job "+name+" to be placed", func() (bool, error) {
		allocation, err := testbed.Allocation(c.client, name)
		if err != nil {
			return false, nil //nolint:nilerr // it has yet to be placed
		}
		allocationDir = filepath.Join(c.agent.Dir(), "data", "alloc", allocation.ID)
		_, err = os.Stat(filepath.Join(allocationDir, "alloc"))
		return err == nil, nil
	})
	if err != nil {
		return err
	}
	for _, dir := range c.job.Directories {
		target := filepath.Join(allocationDir, testbed.TaskName, dir)
		if err := mountReadOnly(dir, target); err != nil {
			return skipf("cannot mount %s in the task's chroot: %v", dir, err)
		}
		c.onCleanup(func() error {
			_ = syscall.Unmount(target, syscall.MNT_DETACH) // RemoveDir reports any mount that is left.
			return nil
		})
	}
	return nil
}

// runControl skips the check if this host cannot run even a task that has no device block.
func (c *cluster) runControl() error {
	const name = "control"
	command := "true"
	if c.driver == "exec" {
		command = imageControl
	}
	if err := c.register(name, []string{command, "unused"}); err != nil {
		return err
	}
	return c.await("a job with no GPU to finish", func() (bool, error) {
		allocation, err := testbed.Allocation(c.client, name)
		if err != nil {
			return false, nil //nolint:nilerr // it has yet to be placed
		}
		if allocation.ClientStatus == nomad.AllocClientStatusFailed {
			return false, skipf("Nomad's %s driver fails here even without a GPU: %s",
				c.driver, testbed.Events(allocation))
		}
		return allocation.ClientStatus == nomad.AllocClientStatusComplete, nil
	})
}

// awaitSteps returns a job's output once it has taken all its steps.
func (c *cluster) awaitSteps(name string) (output string, err error) {
	var events string
	err = c.await("its steps", func() (bool, error) {
		allocation, err := testbed.Allocation(c.client, name)
		if err != nil {
			events = err.Error()
			return false, nil //nolint:nilerr // it has yet to be placed
		}
		events = testbed.Events(allocation)
		output, _ = testbed.Output(c.client, name, "stdout") // There is no log until the task starts.
		if allocation.ClientTerminalStatus() {
			return false, errors.New("it is " + allocation.ClientStatus)
		}
		return withoutWait(output) != output, nil
	})
	stderr, _ := testbed.Output(c.client, name, "stderr")
	c.recordSteps(name, testbed.ParseSteps(output)...)
	c.recordLog(name, stderr)
	if err != nil {
		return "", fmt.Errorf("job %s: %w (%s) %s", name, err, events, lastLine(stderr))
	}
	return output, nil
}

// verifyJobs returns the memory that each job sees.
func (c *cluster) verifyJobs(jobs []nomadJob) (seen []string, err error) {
	outputs := map[string]string{}
	for _, j := range jobs {
		outputs[j.name], err = c.awaitSteps(j.name)
		if err != nil {
			return nil, err
		}
	}
	grantOf := func(grants []api.Grant, j nomadJob) int {
		return slices.IndexFunc(grants, func(g api.Grant) bool { return g.Nomad != nil && g.Nomad.Job == j.name })
	}
	grants, err := c.awaitGrants("a grant in each job's name", func(grants []api.Grant) bool {
		return !slices.ContainsFunc(jobs, func(j nomadJob) bool { return grantOf(grants, j) < 0 })
	})
	if err != nil {
		return nil, err
	}
	held := map[string]uint64{}
	for _, j := range jobs {
		grant := grants[grantOf(grants, j)]
		held[grant.ID], err = c.verifyJob(outputs[j.name], grant, j.shares)
		if err != nil {
			return nil, fmt.Errorf("job %s: %w", j.name, err)
		}
		seen = append(seen, bytesize.Format(grant.Devices[0].MemoryBytes))
	}
	return seen, c.awaitMeasured(held)
}
