//go:build compat

package compat

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// cluster is a host with a Nomad agent in dev mode.
type cluster struct {
	host
	agent *testbed.Agent
	nomad *nomad.Client
}

// newCluster lays out a cluster and starts nothing.
func newCluster(t *testing.T) cluster {
	program := os.Getenv("PRORATA_TEST_NOMAD")
	if program == "" {
		t.Fatal("there is no Nomad; install micromamba, or run `make compat NOMAD=PATH`")
	}
	c := cluster{host: newHost(t)}
	c.agent = &testbed.Agent{
		Nomad:  program,
		Host:   c.Host,
		Config: fmt.Sprintf("name = %q\nclient {\n meta { prorata_tor = \"a\" }\n}\n", hostName),
		Plugin: fmt.Sprintf(`plugin "nomad-device-prorata" {
			config {
				socket             = %q
				hypervisor_timeout = "60s"
				ignored_gpu_ids    = []
			}
		}`, c.Socket()),
	}
	var err error
	c.nomad, err = c.agent.API()
	check(t, err)
	c.Env = []string{"NOMAD_ADDR=" + c.nomad.Address()}
	return c
}

// startNomad starts the agent with the plugin of the running hypervisor's build, and waits for its devices.
func (c cluster) startNomad(t *testing.T) {
	t.Helper()
	check(t, c.agent.Start(t.Context()))
	t.Cleanup(func() {
		c.stopJobs(t)
		_ = c.agent.Stop(syscall.SIGINT) // it exits with 1 after a signal
	})
	eventually(t, func() error {
		node, err := testbed.Node(c.nomad)
		if err == nil && len(node.NodeResources.Devices) == 0 {
			return errors.New("the node has no devices")
		}
		return err
	})
}

// stopJobs waits until no task runs, so that none outlives the agent.
func (c cluster) stopJobs(t *testing.T) {
	jobs, _, err := c.nomad.Jobs().List(nil)
	for _, job := range jobs {
		_, _, failed := c.nomad.Jobs().Deregister(job.ID, false, nil)
		err = errors.Join(err, failed)
	}
	err = errors.Join(err, testbed.Await(context.Background(), waitTimeout, func() error {
		allocations, _, err := c.nomad.Allocations().List(nil)
		if slices.ContainsFunc(allocations, isLive) {
			return errors.New("a task still runs")
		}
		return err
	}))
	if err != nil {
		t.Error("stop the jobs:", err)
	}
}

func isLive(allocation *nomad.AllocationListStub) bool {
	return allocation.ClientStatus == nomad.AllocClientStatusRunning ||
		allocation.ClientStatus == nomad.AllocClientStatusPending
}

// sharesOfGPU0 returns a device block.
func sharesOfGPU0(count uint64) *nomad.RequestedDevice {
	block := testbed.Shares(count)
	block.Constraints = onIndex0()
	return block
}

// onIndex0 keeps a device block to one device, so that every run places it alike.
func onIndex0() []*nomad.Constraint {
	return []*nomad.Constraint{nomad.NewConstraint("${device.attr.index}", "=", "0")}
}

func submit(t *testing.T, client *nomad.Client, job *nomad.Job) {
	t.Helper()
	_, _, err := client.Jobs().Register(job, nil)
	check(t, err)
}

// awaitJob waits until a job's task runs, and the hypervisor has matched it with its grant.
func (c cluster) awaitJob(t *testing.T, job string) api.Grant {
	t.Helper()
	eventually(t, func() error {
		allocation, err := testbed.Allocation(c.nomad, job)
		if err == nil && allocation.ClientStatus != nomad.AllocClientStatusRunning {
			return fmt.Errorf("job %s is %s: %s", job, allocation.ClientStatus, testbed.Events(allocation))
		}
		return err
	})
	return c.awaitGrant(t, "the grant of "+job, func(g api.Grant) bool { return g.Nomad != nil && g.Nomad.Job == job })
}

// operator is a running `prorata operator`.
type operator struct {
	*testbed.Daemon
	// api, probes and metrics are the addresses of its listeners.
	api, probes, metrics string
	// nomad goes through it.
	nomad *nomad.Client
}

// clusterCommand returns a build's `prorata` that talks to this host, and to Nomad or an operator at a URL.
func (c cluster) clusterCommand(b build, url string, args ...string) *exec.Cmd {
	cmd := c.command(b, args...)
	cmd.Env = append(cmd.Env, "NOMAD_ADDR="+url)
	return cmd
}

func (c cluster) startOperator(t *testing.T, b build) operator {
	t.Helper()
	addresses := freeAddresses(t, 3)
	o := operator{api: addresses[0], probes: addresses[1], metrics: addresses[2]}
	o.Daemon = c.startDaemon(t, "operator-"+b.name, c.clusterCommand(b, c.nomad.Address(), "operator",
		"--bind-address", o.api, "--health-probe-bind-address", o.probes, "--metrics-bind-address", o.metrics))
	eventually(t, func() error {
		status, body, err := send(httpClient("tcp", o.probes), http.MethodGet, "/readyz")
		if err == nil && status != http.StatusOK {
			return fmt.Errorf("the operator is not ready: %s", body)
		}
		return err
	})
	var err error
	o.nomad, err = nomad.NewClient(&nomad.Config{Address: "http://" + o.api})
	check(t, err)
	return o
}

// operatorJobs returns jobs that get, between them, every kind of mark.
func operatorJobs() []*nomad.Job {
	job := func(name string, shares uint64, members int, meta map[string]string) *nomad.Job {
		job := testbed.Job(name, "raw_exec", []string{"/bin/sleep", "3600"}, sharesOfGPU0(shares))
		job.TaskGroups[0].Count, job.TaskGroups[0].Meta = &members, meta
		job.Constrain(nomad.NewConstraint("${attr.kernel.name}", "=", "linux"))
		return job
	}
	return []*nomad.Job{
		job("sized", 1, 1, map[string]string{"prorata_memory": "2GiB", "prorata_tflops": "20"}),
		job("running-gang", 2, 1, map[string]string{"prorata_tor_affinity": "normal-schema"}),
		// Each member needs a node of its own, and there is one node.
		job("held-gang", 2, 2, map[string]string{"prorata_gang": "true"}),
	}
}

// submitOperatorJobs submits those jobs, and waits for the ones that can run.
func (c cluster) submitOperatorJobs(t *testing.T, o operator) {
	t.Helper()
	for _, job := range operatorJobs() {
		submit(t, o.nomad, job)
	}
	c.awaitJob(t, "sized")
	c.awaitJob(t, "running-gang")
}
