package host

import (
	"fmt"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestATaskCanHaveSeveralWholeMIGInstances(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100/1g+1g+1g")
	h.Config = rig.WholeConfig
	devices := h.MustStart().Status().Devices
	uuids := []string{devices[0].UUID, devices[2].UUID}
	grant := h.Reserve(api.Request{ShareIDs: uuids})

	// A CUDA process uses one MIG instance, so such a task starts a process for each.
	for i, uuid := range uuids {
		cmd := rig.Under([]api.Reservation{grant}, h.Tree.Probe(), "-")
		cmd.Env = append(cmd.Env, fmt.Sprint("CUDA_VISIBLE_DEVICES=", i))
		must.Equal(t, "the process's device", rig.StartProbe(t, cmd).Do("devices")["uuids"], rig.BareUUIDs(uuid))
	}
}
