package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// cluster is a host with a real Nomad agent.
type cluster struct {
	host
	agent *testbed.Agent
	nomad *nomad.Client
}

func needNomad(t testing.TB) string {
	t.Helper()
	return needTool(t, "nomad", "nomad=1.11.3") + "/bin/nomad"
}

// newCluster lays out a host and its agent, and starts neither.
func newCluster(t testing.TB, spec string) *cluster {
	t.Helper()
	needRoot(t) // a Nomad client manages cgroups
	h := newHost(t, spec)
	t.Cleanup(func() { endLeftovers(t, h.Dir) })
	return &cluster{host: h, agent: &testbed.Agent{Nomad: needNomad(t), Host: h.Host, Config: smallChroot(t, h)}}
}

// smallChroot has the exec driver copy only what the tests run, and none of the simulator.
func smallChroot(t testing.TB, h host) string {
	programs := []string{"/bin/sh", "/bin/sleep", h.Tree.Probe()}
	needed := succeed(t, exec.Command("ldd", programs[:2]...))
	libraries := regexp.MustCompile(`/\S*lib\S*/\S+\.so\S*`).FindAllString(needed, -1)
	// The stub needs no more, except in the packages, which are linked as for an old glibc.
	for _, name := range []string{"libdl.so.2", "libpthread.so.0"} {
		libraries = append(libraries, filepath.Join(filepath.Dir(libraries[0]), name))
	}
	paths := map[string]bool{"/etc/passwd": true, "/etc/group": true}
	for _, path := range append(programs, libraries...) {
		paths[path] = true
	}
	var config strings.Builder
	for path := range paths {
		source, err := filepath.EvalSymlinks(path)
		check(t, err)
		fmt.Fprintf(&config, "%q = %q\n", source, path)
	}
	return "client {\n chroot_env {\n" + config.String() + "}\n}\n"
}

// following gives the hypervisor the agent's address.
func (c *cluster) following() *cluster {
	address, err := c.agent.Address()
	check(c.t, err)
	c.Env = append(c.Env, "NOMAD_ADDR="+address)
	return c
}

// restartable splits the agent into a server and a client that keeps its state.
func (c *cluster) restartable() *cluster {
	c.agent.Role, c.agent.Join = testbed.Client, &testbed.Agent{Nomad: c.agent.Nomad, Host: c.Host, Role: testbed.Server}
	c.startAgent(c.agent.Join)
	return c
}

func (c *cluster) startAgent(agent *testbed.Agent) {
	c.t.Helper()
	check(c.t, agent.Start(c.t.Context()))
	c.t.Cleanup(func() {
		if agent.Role == testbed.Client {
			c.removeJobs()
		}
		_ = agent.Stop(syscall.SIGINT)
		if log := agent.Log(); c.t.Failed() {
			c.t.Logf("the end of Nomad's log:\n%s", log[max(len(log)-6000, 0):])
		}
		unmountBelow(c.t, agent.Dir())
	})
}

// removeJobs ends the tasks of a client, which unlike a development agent would leave them running.
func (c *cluster) removeJobs() {
	jobs, _, _ := c.nomad.Jobs().List(nil)
	for _, job := range jobs {
		_, _, _ = c.nomad.Jobs().Deregister(job.ID, false, nil)
	}
	err := testbed.Await(context.Background(), time.Minute, func() error {
		allocations, _, err := c.nomad.Allocations().List(nil)
		for _, allocation := range allocations {
			if allocation.ClientStatus == nomad.AllocClientStatusRunning {
				return errors.New("an allocation is still running")
			}
		}
		return err
	})
	if err != nil {
		c.t.Error(err)
	}
}

// endLeftovers kills what a test's agents have started and not stopped, which it knows by the test's
// own folder in the command or the environment. An agent that fails to start leaves its plugins, and
// a restarted client may lose track of a task.
func endLeftovers(t testing.TB, dir string) {
	processes, err := filepath.Glob("/proc/[0-9]*")
	check(t, err)
	for _, process := range processes {
		command, _ := os.ReadFile(process + "/cmdline")
		environment, _ := os.ReadFile(process + "/environ")
		if pid, err := strconv.Atoi(filepath.Base(process)); err == nil && strings.Contains(string(command)+string(environment), dir+"/") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// unmountBelow removes the mounts that a client keeps for allocations until it collects them.
func unmountBelow(t testing.TB, dir string) {
	table, err := os.ReadFile("/proc/self/mounts")
	check(t, err)
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(fields[1], dir+"/") {
			check(t, syscall.Unmount(fields[1], syscall.MNT_DETACH))
		}
	}
}

func (c *cluster) startNomad() *cluster {
	c.t.Helper()
	c.startAgent(c.agent)
	c.connect()
	return c
}

func (c *cluster) connect() {
	var err error
	c.nomad, err = c.agent.API()
	check(c.t, err)
}

// up starts the hypervisor and the agent, and waits until Nomad has every share.
func (c *cluster) up() *cluster {
	c.t.Helper()
	c.start()
	c.startNomad().awaitAllShares()
	return c
}

func (c *cluster) awaitAllShares() {
	c.t.Helper()
	shares := 0
	for _, d := range c.status().Devices {
		shares += d.Shares
	}
	c.awaitShares(shares, "")
}

// awaitShares waits until Nomad counts so many healthy shares, and gives this reason for the rest.
func (c *cluster) awaitShares(want int, problem string) (node *nomad.Node) {
	c.t.Helper()
	eventually(c.t, func() (err error) {
		if node, err = testbed.Node(c.nomad); err != nil {
			return err
		}
		healthy := 0
		for _, group := range node.NodeResources.Devices {
			for _, instance := range group.Instances {
				if instance.Healthy {
					healthy++
				} else if !strings.Contains(instance.HealthDescription, problem) {
					return fmt.Errorf("a share has the problem %q, want %q", instance.HealthDescription, problem)
				}
			}
		}
		if healthy != want {
			return fmt.Errorf("there are %d healthy shares in Nomad, want %d", healthy, want)
		}
		return nil
	})
	return node
}

// job returns a job that runs the probe.
func (c *cluster) job(name, driver, steps string, devices ...*nomad.RequestedDevice) *nomad.Job {
	return testbed.Job(name, driver, append([]string{c.Tree.Probe()}, strings.Fields(steps)...), devices...)
}

func taskOf(job *nomad.Job) *nomad.Task {
	return job.TaskGroups[0].Tasks[0]
}

func onCard(index int, count uint64) *nomad.RequestedDevice {
	block := testbed.Shares(count)
	block.Constraints = []*nomad.Constraint{nomad.NewConstraint("${device.attr.index}", "=", fmt.Sprint(index))}
	return block
}

func (c *cluster) submit(jobs ...*nomad.Job) {
	c.t.Helper()
	for _, job := range jobs {
		_, _, err := c.nomad.Jobs().Register(job, nil)
		check(c.t, err)
	}
}

// steps waits until a job's probe has printed so many steps, counting those before any restart.
func (c *cluster) steps(job string, count int) (steps []testbed.Step) {
	c.t.Helper()
	eventually(c.t, func() error {
		output, err := testbed.Output(c.nomad, job, "stdout")
		if steps = testbed.ParseSteps(output); err == nil && len(steps) < count {
			stderr, _ := testbed.Output(c.nomad, job, "stderr")
			err = fmt.Errorf("job %s has printed %q and %q, want %d steps", job, output, stderr, count)
		}
		return err
	})
	return steps
}

func (c *cluster) awaitStatus(job, status string) (allocation *nomad.Allocation) {
	c.t.Helper()
	eventually(c.t, func() (err error) {
		if allocation, err = testbed.Allocation(c.nomad, job); err == nil && allocation.ClientStatus != status {
			err = fmt.Errorf("job %s is %s, want %s: %s", job, allocation.ClientStatus, status, testbed.Events(allocation))
		}
		return err
	})
	return allocation
}

func (c *cluster) stopJob(job string) {
	c.t.Helper()
	_, _, err := c.nomad.Jobs().Deregister(job, false, nil)
	check(c.t, err)
	c.awaitStatus(job, nomad.AllocClientStatusComplete)
}

func (c *cluster) restartTask(job string) {
	c.t.Helper()
	// A client that has just come back may not yet have told the server where it is.
	eventually(c.t, func() error {
		return c.nomad.Allocations().Restart(c.awaitStatus(job, nomad.AllocClientStatusRunning), testbed.TaskName, nil)
	})
}

// awaitJobs waits until the grants are just those of these jobs, and are named after them.
func (c *cluster) awaitJobs(jobs ...string) {
	c.t.Helper()
	eventually(c.t, func() error {
		var names []string
		for _, grant := range c.status().Grants {
			names = append(names, grant.Nomad.Job)
		}
		if slices.Sort(names); !slices.Equal(names, jobs) {
			return fmt.Errorf("the grants are of %q, want %q", names, jobs)
		}
		return nil
	})
}

// awaitWarning waits until the status warns of something.
func (h host) awaitWarning(text string) {
	h.t.Helper()
	eventually(h.t, func() error {
		if warnings := strings.Join(h.status().Warnings, "\n"); !strings.Contains(warnings, text) {
			return fmt.Errorf("there is no warning of %q in %q", text, warnings)
		}
		return nil
	})
}

// results joins the steps' results, as in "0 0 2".
func results(steps []testbed.Step) string {
	var codes []string
	for _, step := range steps {
		codes = append(codes, step["result"])
	}
	return strings.Join(codes, " ")
}
