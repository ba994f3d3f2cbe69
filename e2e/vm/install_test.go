//go:build vm

package vm

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/manual"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// The simulated GPUs serve only a process that can open their device nodes.
const hypervisorFlags = `PRORATA_FLAGS="--sim h100:2,need-nodes"`

func installPage(t *testing.T) []byte {
	t.Helper()
	page, err := os.ReadFile("../../docs/tasks/install.md")
	check(t, err)
	return page
}

func installPackage(t *testing.T, h *host) {
	command := regexp.MustCompile("(?m)^\\| the \\.deb \\| `([^`]+)`").FindSubmatch(installPage(t))
	if command == nil {
		t.Fatal("docs/tasks/install.md has no row for the .deb")
	}
	h.sh(t, string(command[1]))
	equal(t, "the service", h.sh(t, "systemctl is-enabled prorata; systemctl is-active prorata"), "enabled\nactive\n")

	// This stands for installing the driver and generating its CDI spec.
	h.sh(t, fmt.Sprintf(`echo '%s' >>/etc/prorata/hypervisor.env
		systemctl restart prorata
		mkdir /etc/cdi
		cp %s/etc/cdi/nvidia.json /etc/cdi`, hypervisorFlags, simulator))
	for _, gpu := range h.status(t).Devices {
		h.gpus = append(h.gpus, gpu.UUID)
	}
	equal(t, "the number of GPUs", len(h.gpus), 2)
}

// followInstallPage pastes the page's commands into one root shell, with nothing added and no pause between them.
func followInstallPage(t *testing.T, h *host) {
	const heading = "Set up a Nomad client"
	blocks := manual.Parse(installPage(t)).Code(heading, "sh")
	if len(blocks) == 0 {
		t.Fatalf("docs/tasks/install.md has no sh blocks under %q", heading)
	}
	printed := h.sh(t, "set -x\n"+strings.Join(blocks, ""))

	// This is nvidia-smi's row for a GPU with a quarter of the memory.
	contains(t, printed, fmt.Sprintf(", %d, ", 25*shareBytes>>20))
	eventually(t, func() error {
		allocation, err := testbed.Allocation(h.nomad, "quarter")
		if err == nil && allocation.ClientStatus != nomad.AllocClientStatusComplete {
			err = fmt.Errorf("the job is %s: %s", allocation.ClientStatus, testbed.Events(allocation))
		}
		return err
	})
	// Only a hypervisor whose token works learns that the job has ended.
	h.awaitNoGrant(t, 25)
	status := h.status(t)
	equal(t, "whether the hypervisor follows Nomad", status.FollowingNomad, true)
	equal(t, "its warnings", strings.Join(status.Warnings, "\n"), "")

	policy, _, err := h.nomad.ACLPolicies().Info("prorata", nil)
	check(t, err)
	h.policy = policy
}
