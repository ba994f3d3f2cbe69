package host

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestTenantsGetTheSocketsOfTheDaemonsThatRunNow(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	socket := string(h.Simulator()) + "/run/nvidia-fabricmanager/socket"
	isMounted := func() bool {
		reservation := h.Reserve(api.Request{Shares: 1})
		defer h.Release(reservation)
		return slices.ContainsFunc(reservation.Edits.Mounts, func(m device.Mount) bool {
			return strings.HasSuffix(m.Path, "fabricmanager/socket")
		})
	}
	must.Equal(t, "mounted before the daemon starts", isMounted(), false)

	must.WriteFile(t, socket, "")
	must.Eventually(t, func() error {
		if !isMounted() {
			return fmt.Errorf("%s is not mounted", socket)
		}
		return nil
	})
	must.NoError(t, os.Remove(socket))
	must.Equal(t, "mounted just after it has stopped", isMounted(), false)

	// Nothing shows that a file has been added to the driver, so that takes a reload.
	must.WriteFile(t, string(h.Simulator())+"/usr/bin/nvidia-debugdump", "")
	must.Succeed(t, h.Reload(""))
	must.Contain(t, fmt.Sprint(h.Reserve(api.Request{Shares: 1}).Edits.Mounts), "nvidia-debugdump")
}
