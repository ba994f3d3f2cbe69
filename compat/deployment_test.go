//go:build compat

package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// deployment is every daemon of one build, with a tenant of every kind, so that optional keys, metrics and
// stored fields have values.
type deployment struct {
	cluster
	build    build
	operator operator
	// metrics is the address of the hypervisor's listener, and metricsFile its --gpu_metrics_file.
	metrics, metricsFile string
	// busyGrant belongs to a process that runs kernels under a compute limit.
	busyGrant string
}

func startDeployment(t *testing.T, b build) *deployment {
	d := &deployment{cluster: newCluster(t), build: b, metrics: freeAddresses(t, 1)[0]}
	d.metricsFile = filepath.Join(d.Dir, "metrics.log")
	d.Args = append(d.Args, "--metrics-bind-address", d.metrics, "--gpu_metrics_file", d.metricsFile)
	d.start(t, b)
	d.prorata(t, b, "cordon", "1", "--reason", "fan to be replaced")
	d.breakGPU2(t)
	d.startLocalTenants(t)
	d.startContainer(t)
	d.startRemoteClient(t)
	bypassing := d.startBypassingTenant(t)
	d.startNomad(t)
	d.operator = d.startOperator(t, b)
	d.startNomadTenants(t)
	d.awaitStatus(t, "a kill", func(s api.Status) bool {
		return slices.ContainsFunc(s.Breaches, func(b api.Breach) bool { return len(b.KilledPIDs) > 0 })
	})
	d.prorata(t, b, "release", bypassing)
	return d
}

func (d *deployment) breakGPU2(t *testing.T) {
	d.raiseXID(t, d.build, "2", 79)
	d.awaitStatus(t, "an unhealthy GPU", func(s api.Status) bool {
		return slices.ContainsFunc(s.Devices, func(d api.Device) bool { return !d.Healthy })
	})
}

// reserve makes a grant that belongs to the test's process.
func (h host) reserve(t *testing.T, request api.Request) api.Reservation {
	t.Helper()
	reservation, err := h.Client().Reserve(t.Context(), request)
	check(t, err)
	return reservation
}

func on(device string) api.Selector { return api.Selector{Use: []string{device}} }

func (d *deployment) startLocalTenants(t *testing.T) {
	_, busy := d.startLoad(t, d.build, "--memory", "5000MiB", "--compute-limit", "10", "--qos", "high")
	d.busyGrant = busy.ID

	// A shell that already has a child when it becomes a tenant.
	script := "true & exec prorata run --use 0 --shares 1 -- sleep 3600"
	cmd := d.command(d.build, "-c", script)
	cmd.Path, cmd.Args[0] = "/bin/sh", "sh"
	d.startDaemon(t, "sleeper", cmd)
	d.awaitGrant(t, "the sleeper", func(g api.Grant) bool { return g.Tenant().Program == "sleep" })

	d.reserve(t, api.Request{Shares: 100, Selector: on("3:2"), Command: "whole-instance"})
	d.reserve(t, api.Request{MemoryBytes: 10 * gib, Selector: on("npu0"), Command: "vnpu"})
	frozen := d.reserve(t, api.Request{Shares: 2, Selector: on("0"), Command: "frozen"})
	d.prorata(t, d.build, "freeze", frozen.Grant.ID)
}

// startContainer calls the hypervisor as the hook does. The test's process stands for the container's.
func (d *deployment) startContainer(t *testing.T) {
	container := api.Container{ID: "0123456789abcdef", Name: "main", Pod: "web", PodNamespace: "shop"}
	reservation := d.reserve(t, api.Request{Shares: 3, Selector: on("0"), Container: &container})
	variable := device.GrantVariablePrefix + reservation.Grant.ID
	container.Warnings = []string{"a warning about the image"}
	check(t, d.Client().Bind(t.Context(), api.Binding{
		Container: container, Variables: []string{variable + "=" + reservation.Edits.Env[variable]}, PID: os.Getpid(),
	}))
}

func (d *deployment) startRemoteClient(t *testing.T) {
	client := d.startWorker(t, d.build).Client(d.build.Program("prorata"), d.build.Probe(), "take=1GiB", "wait")
	d.startDaemon(t, "remote-client", client)
	d.awaitGrant(t, "the remote client's memory", func(g api.Grant) bool {
		return g.Tenant().Program == "prorata" && g.Devices[0].MemoryUsedBytes >= gib
	})
}

// startBypassingTenant starts a tenant that goes over its limit without the stub, and so is killed.
func (d *deployment) startBypassingTenant(t *testing.T) (grant string) {
	reservation := d.reserve(t, api.Request{MemoryBytes: gib, Selector: on("0"), Command: "bypass"})
	reservation.Edits.Preload = nil
	cmd := exec.Command(d.build.Probe(), "take=4GiB", "wait")
	cmd.Env = append(reservation.Edits.Environ(testbed.Environ()), "CUDA_VISIBLE_DEVICES=0")
	d.startDaemon(t, "bypass", cmd)
	return reservation.Grant.ID
}

func (d *deployment) startNomadTenants(t *testing.T) {
	command := []string{d.build.Probe(), "take=1GiB", "take=70GiB", "wait"}
	serving := testbed.Job("serving", "raw_exec", command, sharesOfGPU0(10))
	// The last value is invalid, which gives the grant a warning.
	serving.Meta = map[string]string{
		"team": `R&D "Zürich"`, "project": "chat", "prorata_compute_limit": "40", "prorata_qos": "urgent",
	}
	submit(t, d.nomad, serving)
	oneShare := &nomad.RequestedDevice{Name: "huawei/share", Count: new(uint64(1)), Constraints: onIndex0()}
	submit(t, d.nomad, testbed.Job("npu", "raw_exec", []string{"/bin/sleep", "3600"}, oneShare))
	d.submitOperatorJobs(t, d.operator)
	d.awaitJob(t, "npu")

	id := d.awaitJob(t, "serving").ID
	d.awaitGrant(t, "a CUDA out-of-memory error", func(g api.Grant) bool {
		return g.ID == id && g.Devices[0].Refusals > 0 && g.Devices[0].BusySeconds != nil
	})
	d.prorata(t, d.build, "resize", id, "--memory", "6GiB")
}
