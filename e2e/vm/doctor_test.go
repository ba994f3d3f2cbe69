//go:build vm

package vm

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/prorata-gpu/prorata/internal/cli/doctor"
)

// diagnose runs the doctor as root would from a new login, and returns the checks that have each result.
func (h *host) diagnose(t *testing.T, flags string) map[doctor.Result][]string {
	t.Helper()
	result := h.try(t, "unset NOMAD_TOKEN; prorata doctor --json "+flags)
	var report doctor.Report
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("%v in %+v", err, result)
	}
	checks := map[doctor.Result][]string{}
	for _, finding := range report.Findings {
		checks[finding.Result] = append(checks[finding.Result], finding.Check)
		if finding.Result == doctor.Failed || finding.Result == doctor.Warned {
			t.Logf("%s %s: %s", finding.Result, finding.Check, finding.Message)
		}
	}
	equal(t, "the doctor's exit status", result.ExitCode, min(len(checks[doctor.Failed]), 1))
	return checks
}

func (h *host) checkHealthy(t *testing.T) {
	t.Helper()
	checks := h.diagnose(t, "--wait 3m")
	equal(t, "the number of faults and warnings", len(checks[doctor.Failed])+len(checks[doctor.Warned]), 0)
	wanted := []string{"programs", "config", "driver", "hypervisor", "stub", "nomad-api", "nomad-plugin", "docker"}
	for _, n := range h.tenants {
		switch n.name {
		case "kubelet":
			wanted = append(wanted, "containerd")
		case "podman-hook":
			wanted = append(wanted, "hook")
		}
	}
	for _, name := range wanted {
		equal(t, "whether the check "+name+" is ok", slices.Contains(checks[doctor.Passed], name), true)
	}
}

// In each case the files are right, and what is running is not.
func askDoctor(t *testing.T, h *host) {
	t.Run("docker-has-loaded-another-config", func(t *testing.T) {
		defer h.useDaemonJSON(t, exampleDaemonJSON, "prorata")
		h.write(t, "/root/broken.json", `{"default-runtime": "gone", "runtimes": {"gone": {"path": "/usr/bin/gone"}}}`)
		h.useDaemonJSON(t, "/root/broken.json", "gone")
		h.sh(t, "cp "+exampleDaemonJSON+" /etc/docker/daemon.json")
		equal(t, "whether Docker has a fault", slices.Contains(h.diagnose(t, "")[doctor.Failed], "docker"), true)
	})
	t.Run("nomad-is-stopped", func(t *testing.T) {
		defer h.sh(t, "systemctl start nomad")
		h.sh(t, "systemctl stop nomad")
		equal(t, "whether Nomad has a fault", slices.Contains(h.diagnose(t, "")[doctor.Failed], "nomad-api"), true)
	})
	t.Run("healthy", h.checkHealthy)
}
