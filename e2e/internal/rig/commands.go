package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/cli/billing"
	"github.com/prorata-gpu/prorata/internal/cli/report"
)

// Discovered returns the result of `prorata discover`, with no config file unless args names one.
func (h Host) Discovered(args ...string) (found report.Discovery) {
	h.T.Helper()
	output := must.Succeed(h.T, h.Prorata(append([]string{"discover", "--json", "--config", os.DevNull}, args...)...))
	must.NoError(h.T, json.Unmarshal([]byte(output), &found))
	return found
}

// SingleSpaced drops a table's alignment, which changes with the longest cell of each column.
func SingleSpaced(table string) string { return strings.Join(strings.Fields(table), " ") }

// PooledConfig is a hypervisor config with the pooled layout.
const PooledConfig = "deviceSharing: [{metagpusPerGpu: 100, layout: pooled}]"

// GPUsOf returns the labels of a grant's devices, as in "0 1".
func (h Host) GPUsOf(grant api.Grant) string {
	var labels []string
	for _, d := range h.Status().Devices {
		if slices.ContainsFunc(grant.Devices, func(holding api.Holding) bool { return holding.UUID == d.UUID }) {
			labels = append(labels, d.Label())
		}
	}
	return strings.Join(labels, " ")
}

// Reload rewrites the config file, and returns the command that has it read.
func (h Host) Reload(config string, args ...any) *exec.Cmd {
	h.Config = fmt.Sprintf(config, args...)
	h.WriteFile("config.yaml", h.Config)
	return h.Prorata("reload")
}

// Chargeback returns the result of `prorata usage`.
func (h Host) Chargeback(args ...string) (report billing.Report) {
	h.T.Helper()
	must.NoError(h.T,
		json.Unmarshal([]byte(must.Succeed(h.T, h.Prorata(append([]string{"usage", "--json"}, args...)...))), &report))
	return report
}

// WholeConfig is a hypervisor config that offers whole GPUs.
const WholeConfig = "deviceSharing: [{layout: whole}]"
