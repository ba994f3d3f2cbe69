package rig

import (
	"fmt"
	"os/exec"
	"testing"
)

// ClientShare is the memory limit of the tenants that run third-party CUDA clients, and of workers.
const ClientShare = 4 * GiB

// ClientHost has two GPUs, and on the first a neighbour that its clients must not notice.
func ClientHost(t *testing.T) Host {
	t.Helper()
	h := StartHost(t, "h100:2@13.2")
	h.RunProbe("--memory", "20GiB").Do("take=10GiB")
	return h
}

// ClientCommand returns a command that runs under a grant of [ClientShare].
func (h Host) ClientCommand(command ...string) *exec.Cmd {
	return h.Prorata(append([]string{"run", "--memory", fmt.Sprint(ClientShare/MiB, "MiB"), "--"}, command...)...)
}
