package host

import (
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// Setup ends with the doctor, so otherwise every new host's dashboard would open with an alarm.
func TestTheDoctorLeavesNoOutOfMemoryError(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").Public().MustStart()
	h.Diagnose("ok stub")
	histories, err := api.NewClient(h.Socket()).Stories(t.Context(), "prorata")
	must.NoError(t, err)
	must.Equal(t, "the doctor's grants", len(histories), 1)
	must.Equal(t, "its out-of-memory errors", histories[0].Devices[0].Refusals, 0)
}
