//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Every tenant must come back with its share, with no command from anybody.
func reboot(t *testing.T, h *host) {
	if h.policy != nil {
		// Until awaitReplacement, the hypervisor can report a task that has lost its mounts, and no more.
		h.applyPolicy(t, `agent { policy = "read" }
			node { policy = "read" }
			namespace "*" { capabilities = ["read-job"] }`)
	}
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := h.sh(t, bootID)
	check(t, h.reboot())
	equal(t, "whether the machine has booted anew", h.sh(t, bootID) != before, true)
	equal(t, "the system's state", h.try(t, "systemctl is-system-running --wait").Stdout, "running\n")

	h.eachTenant(t, func(t *testing.T, n *tenant) {
		if n.afterReboot != nil {
			n.afterReboot(t)
		}
		n.grant = h.awaitHolder(t, n.shares)
		h.checkTenant(t, n)
	})
	equal(t, "the number of grants", len(h.status(t).Grants), len(h.tenants))
}

// applyPolicy replaces the rules of the hypervisor's token.
func (h *host) applyPolicy(t *testing.T, rules string) {
	t.Helper()
	_, err := h.nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: h.policy.Name, Rules: rules}, nil)
	check(t, err)
}

// awaitReplacement follows an exec task that Nomad has restored without its mounts. It must be reported, and then be
// replaced once the token has the policy of docs/tasks/install.md again. It returns the new allocation.
func (h *host) awaitReplacement(t *testing.T, n *tenant, old *nomad.Allocation) (allocation *nomad.Allocation) {
	t.Helper()
	eventually(t, func() error {
		status := h.sh(t, "prorata status")
		for line := range strings.Lines(status) {
			if strings.Contains(line, n.grant.ID) && strings.Contains(line, "has no GPU") {
				return nil
			}
		}
		return fmt.Errorf("there is no warning that grant %s has no GPU:\n%s", n.grant.ID, status)
	})
	allocation, err := testbed.Allocation(h.nomad, old.JobID)
	check(t, err)
	equal(t, "the job's allocation", allocation.ID+" "+allocation.DesiredStatus, old.ID+" run")

	h.applyPolicy(t, h.policy.Rules)
	eventually(t, func() (err error) {
		allocation, err = testbed.Allocation(h.nomad, old.JobID)
		if err == nil && (allocation.ID == old.ID || allocation.ClientStatus != nomad.AllocClientStatusRunning) {
			err = fmt.Errorf("the newest allocation, %s, is %s; the old one is %s",
				allocation.ID, allocation.ClientStatus, old.ID)
		}
		return err
	})
	return allocation
}
