//go:build vm

package vm

import (
	"fmt"
	"net/http"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// startNomad brings the host to where docs/tasks/install.md begins: Nomad runs with ACLs, and knows nothing of prorata.
func startNomad(t *testing.T, h *host) {
	h.sh(t, "systemctl enable --now nomad")
	client, err := nomad.NewClient(&nomad.Config{
		Address: "http://127.0.0.1:4646", HttpClient: &http.Client{Transport: &h.machine},
	})
	check(t, err)
	var token *nomad.ACLToken
	eventually(t, func() (err error) {
		token, _, err = client.ACLTokens().Bootstrap(nil)
		return err
	})
	_, _, err = client.Nodes().List(nil)
	contains(t, fmt.Sprint(err), "Permission denied")

	client.SetSecretID(token.SecretID)
	h.nomad, h.env = client, append(h.env, "NOMAD_TOKEN="+token.SecretID)
	eventually(t, func() error {
		_, err := testbed.Node(client)
		return err
	})
}

// holderJob returns a service job, with Nomad's default restart and reschedule policies.
func holderJob(name, driver, probe string, shares uint64) *nomad.Job {
	job := testbed.Job(name, driver, []string{"/bin/sh", "-c", holdHalf(probe)}, testbed.Shares(shares))
	job.Type = new(nomad.JobTypeService)
	job.TaskGroups[0].RestartPolicy, job.TaskGroups[0].ReschedulePolicy = nil, nil
	return job
}

func dockerJob(name string, shares uint64) *nomad.Job {
	job := holderJob(name, "docker", imageProbe, shares)
	job.TaskGroups[0].Tasks[0].SetConfig("image", image)
	return job
}

// runJob submits a job, and returns its allocation once that runs. It does not wait for a second attempt.
func (h *host) runJob(t *testing.T, job *nomad.Job) (allocation *nomad.Allocation) {
	t.Helper()
	_, _, err := h.nomad.Jobs().Register(job, nil)
	check(t, err)
	eventually(t, func() (err error) {
		allocation, err = testbed.Allocation(h.nomad, *job.ID)
		if err != nil {
			return err
		}
		state := allocation.TaskStates[testbed.TaskName]
		if state != nil && (state.Failed || state.Restarts > 0) {
			t.Fatalf("the task has failed: %s", testbed.Events(allocation))
		}
		if allocation.ClientStatus != nomad.AllocClientStatusRunning {
			return fmt.Errorf("the job is %s: %s", allocation.ClientStatus, testbed.Events(allocation))
		}
		return nil
	})
	return allocation
}

func allocExec(allocation *nomad.Allocation) string {
	return "nomad alloc exec -i=false -t=false " + allocation.ID
}

// enterExecTask puts the GPUs' nodes in a running task's chroot, and returns the command that enters it.
func (h *host) enterExecTask(t *testing.T, allocation *nomad.Allocation) string {
	t.Helper()
	h.sh(t, fmt.Sprintf(`cd /opt/nomad/data/alloc/%s/%s; mkdir nodes
		for gpu in 0 1; do cp -a %s/dev/nvidia$gpu nodes/$gpu; done`, allocation.ID, testbed.TaskName, simulator))
	return allocExec(allocation)
}

func runExecTask(t *testing.T, h *host) {
	n := &tenant{name: "nomad-exec", shares: execShares, probe: hostProbe, isolated: true}
	// A task that has lost its GPU must go on running, as a server would, or Nomad itself would replace it.
	job := holderJob(n.name, "exec", hostProbe, execShares)
	job.TaskGroups[0].Tasks[0].SetConfig("args", []string{"-c", holdHalf(hostProbe) + "; sleep 86400 & wait"})
	first := h.runJob(t, job)
	n.exec = h.enterExecTask(t, first)
	n.afterReboot = func(t *testing.T) { n.exec = h.enterExecTask(t, h.awaitReplacement(t, n, first)) }
	h.admit(t, n)
}

func runRawExecTask(t *testing.T, h *host) {
	const name = "nomad-raw-exec"
	allocation := h.runJob(t, holderJob(name, "raw_exec", hostProbe, rawExecShares))
	h.admit(t, &tenant{name: name, shares: rawExecShares, probe: hostProbe, exec: allocExec(allocation)})
}

func (h *host) runDockerTask(t *testing.T, job *nomad.Job, shares int64) *tenant {
	t.Helper()
	exec := "docker exec " + testbed.TaskName + "-" + h.runJob(t, job).ID
	return &tenant{name: *job.ID, shares: shares, probe: imageProbe, exec: exec, isolated: true}
}

func runDockerTask(t *testing.T, h *host) {
	h.admit(t, h.runDockerTask(t, dockerJob("nomad-docker", dockerTaskShares), dockerTaskShares))
}
