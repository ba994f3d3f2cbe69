//go:build compat

package compat

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/api"
)

// volatileStatusKeys are wording, or depend on the moment.
var volatileStatusKeys = []string{
	"version", "warnings", "problem", "reading", "busy_seconds", "compute_used_percent", "encoder_percent",
}

// TestGoldenStateLoads compares what the release and the current build make of the release's ledger, cordons,
// slices, XIDs, maintenance file and grants' usage files.
func TestGoldenStateLoads(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		for name, files := range map[string][]string{"serving": nil, "maintenance": {"state/maintenance.json"}} {
			t.Run(name, func(t *testing.T) {
				status := func(b build) surface {
					h := restoreGolden(t, released)
					copyFiles(t, released.golden(), h.Dir, files...)
					h.start(t, b)
					grants := len(glob(t, released.golden("run/control.grants/*")))
					h.awaitStatus(t, "the golden state", func(s api.Status) bool {
						return len(s.Grants) == grants && s.Maintenance == (name == "maintenance")
					})
					return jsonValues(t, "status", h.prorata(t, b, "status", "--json"), volatileStatusKeys...)
				}
				assertKept(t, status(released), status(current))
			})
		}
	})
}

// TestGoldenStateSurvivesSave has the current build load each file and write it again, and looks for every value.
func TestGoldenStateSurvivesSave(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		h := restoreGolden(t, released)
		h.start(t, current)
		h.prorata(t, current, "cordon", "3:3")
		h.reserve(t, api.Request{Shares: 1, Selector: on("npu0")})
		h.raiseXID(t, current, "1", 48)

		before, after := surface{}, surface{}
		names := []string{"state/ledger.json", "state/cordons.json", "state/slices.json", "run/control.xids"}
		for _, name := range names {
			golden := readFile(t, released.golden(name))
			eventually(t, func() error {
				if slices.Equal(readFile(t, h.Dir, name), golden) {
					return fmt.Errorf("%s has not been written again", name)
				}
				return nil
			})
			maps.Copy(before, jsonValues(t, name, golden, "sha256"))
			maps.Copy(after, jsonValues(t, name, readFile(t, h.Dir, name)))
		}
		assertKept(t, before, after)
	})
}

// simStatus is a part of what `prorata sim status` prints.
type simStatus struct {
	NPUs []struct{ VNPUs map[string]string }
}

// TestGoldenSlicesAreDestroyed shows that the slices file is read. Without it, a vNPU that has outlived its grant
// would count as the administrator's, and stay.
func TestGoldenSlicesAreDestroyed(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		h := restoreGolden(t, released)
		awaitVNPUs := func(want int) {
			t.Helper()
			eventually(t, func() error {
				status := h.prorata(t, current, "sim", "status", filepath.Join(h.StateDir(), "sim"))
				got := 0
				for _, npu := range decode[simStatus](t, status).NPUs {
					got += len(npu.VNPUs)
				}
				if got != want {
					return fmt.Errorf("the simulator has %d vNPUs, want %d", got, want)
				}
				return nil
			})
		}
		h.start(t, released) // it makes the vNPUs again, as after a reboot
		awaitVNPUs(len(decode[struct{ Slices []any }](t, readFile(t, released.golden("state/slices.json"))).Slices))
		h.stop(t)

		for _, path := range []string{"state/ledger.json", "state/initialized", "run"} {
			check(t, os.RemoveAll(filepath.Join(h.Dir, path)))
		}
		copyFiles(t, released.golden(), h.Dir, "state/slices.json")
		h.start(t, current)
		awaitVNPUs(0)
	})
}
