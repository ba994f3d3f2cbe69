//go:build vm

package vm

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// The simulated GPUs serve only a process that can open their device nodes.
const hypervisorFlags = `PRORATA_FLAGS="--sim h100:2,need-nodes"`

func installPage(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/tasks/install.md")
	check(t, err)
	return string(page)
}

func installPackage(t *testing.T, h *host) {
	command := regexp.MustCompile("(?m)^\\| the \\.deb \\| `([^`]+)`").FindStringSubmatch(installPage(t))
	if command == nil {
		t.Fatal("docs/tasks/install.md has no row for the .deb")
	}
	h.sh(t, command[1])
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

// shellBlocks returns the sh blocks of a section of a Markdown page, those of its subsections included.
func shellBlocks(page, heading string) (blocks []string) {
	_, section, _ := strings.Cut(page, "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?ms)^( *)```sh\n(.*?)^ *```$").FindAllStringSubmatch(section, -1) {
		// A block in a list item is indented.
		blocks = append(blocks, regexp.MustCompile("(?m)^"+match[1]).ReplaceAllString(match[2], ""))
	}
	return blocks
}

// followInstallPage pastes the page's commands into one root shell, with nothing added and no pause between them.
func followInstallPage(t *testing.T, h *host) {
	const heading = "Set up a Nomad client"
	blocks := shellBlocks(installPage(t), heading)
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
