//go:build vm

package vm

import (
	"testing"
)

// underTenants runs a script, through which every tenant must keep its process, its grant and its limits.
func (h *host) underTenants(t *testing.T, script string) {
	const holders = "pgrep -x cuda-probe"
	before := h.sh(t, holders)
	h.sh(t, script)
	equal(t, "the list of tenants' processes", h.sh(t, holders), before)
	status := h.status(t)
	h.eachTenant(t, func(t *testing.T, n *tenant) {
		grant, _ := grantOf(status, n.shares)
		equal(t, "the grant", grant.ID, n.grant.ID)
		h.checkTenant(t, n)
	})
}

// At a reload, systemd writes each container's device rules anew from its scope's properties.
func reloadSystemd(t *testing.T, h *host) {
	h.underTenants(t, "systemctl daemon-reload")
}

const hypervisorPID = "systemctl show --property MainPID --value prorata"

func restartHypervisor(t *testing.T, h *host) {
	h.underTenants(t, `old=$(`+hypervisorPID+`); systemctl restart prorata; test $(`+hypervisorPID+`) != $old`)
}

func reinstallPackage(t *testing.T, h *host) {
	const files = "cat /etc/prorata/config.yaml /etc/prorata/hypervisor.env"
	config := h.sh(t, files)
	h.underTenants(t, `pid=$(`+hypervisorPID+`) stub=$(stat -c %i /usr/lib/prorata/libcuda.so)
		apt install --reinstall ./prorata_*.deb
		test $(`+hypervisorPID+`) != $pid
		test $(stat -c %i /usr/lib/prorata/libcuda.so) != $stub`)
	equal(t, "the config", h.sh(t, files), config)
}
