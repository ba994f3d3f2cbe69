package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

func TestTenantsGetTheSocketsOfTheDaemonsThatRunNow(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	socket := string(h.simulator()) + "/run/nvidia-fabricmanager/socket"
	isMounted := func() bool {
		reservation := h.reserve(api.Request{Shares: 1})
		defer h.release(reservation)
		return slices.ContainsFunc(reservation.Edits.Mounts, func(m device.Mount) bool { return strings.HasSuffix(m.Path, "fabricmanager/socket") })
	}
	equal(t, "mounted before the daemon starts", isMounted(), false)

	writeText(t, socket, "")
	eventually(t, func() error {
		if !isMounted() {
			return fmt.Errorf("%s is not mounted", socket)
		}
		return nil
	})
	check(t, os.Remove(socket))
	equal(t, "mounted just after it has stopped", isMounted(), false)

	// Nothing shows that a file has been added to the driver, so that takes a reload.
	writeText(t, string(h.simulator())+"/usr/bin/nvidia-debugdump", "")
	succeed(t, h.reload(""))
	contains(t, fmt.Sprint(h.reserve(api.Request{Shares: 1}).Edits.Mounts), "nvidia-debugdump")
}
