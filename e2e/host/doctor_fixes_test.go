package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestAWaitingDoctorSaysWhyAndTakesOneGrant(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1").Public().MustStart()
	h.WriteFile("config.yaml", "deviceSharng: []")
	result := must.Fail(t, h.Doctor("--wait", "10s"), "for this to clear: config: ")
	must.Equal(t, "the progress lines", strings.Count(result.Stderr, "Waiting up to"), 1)
	histories, err := api.NewClient(h.Socket()).Stories(t.Context(), "prorata")
	must.NoError(t, err)
	must.Equal(t, "the doctor's grants", len(histories), 1)

	must.Fail(t, h.Prorata("reload"))
	h.Diagnose("fault config", `warning hypervisor: as the message says, then run "prorata reload"`)
}

func TestAUserWithoutAccessIsToldToUseRoot(t *testing.T) {
	t.Parallel()
	need.Root(t)
	h := rig.NewHost(t, "h100:1").Public().MustStart()
	key := filepath.Join(h.Dir, "key.pem")
	must.NoError(t, os.WriteFile(key, nil, 0o600))
	h.WriteFile("config.yaml",
		"nomad: {address: 'https://127.0.0.1:0', clientCert: "+key+", clientKey: "+key+"}")
	rig.AwaitDiagnosis(t, func() *exec.Cmd { return rig.AsNobody(h.Doctor("--json")) },
		"fault hypervisor: permission denied", "skipped driver", "warning nomad-api: as root")

	h.WriteFile("config.yaml", "")
	h.WriteFile("agent.hcl", "client { enabled = true }")
	result := must.Fail(t, rig.AsNobody(h.Prorata("setup", "nomad", "--dry-run",
		"--config", filepath.Join(h.Dir, "config.yaml"), "--nomad-config", filepath.Join(h.Dir, "agent.hcl"))),
		"may not inspect the hypervisor", "run setup as root")
	must.Equal(t, "whether it suggests socketGroup", strings.Contains(result.Stderr, "socketGroup"), false)
}
