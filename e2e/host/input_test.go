package host

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestSettingsThatMatchNothingAreReported(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "t4:2")
	uuids := h.SimulatedUUIDs()
	h.Config = "nvidia: {deviceSplitCount: 10}\n" +
		"deviceSharing: [{modelName: T4, sharesPerGpu: 10}, {shareSize: 1GiB}]\n" +
		"ignored_gpu_ids: " + rig.BareUUIDs(uuids[1])
	warnings := []string{"HAMi's nvidia section is ignored", `write the exact name, "Tesla T4"`}
	discover := h.Prorata("discover", "--sim", h.Sim, "--config", h.WriteFile("near.yaml", h.Config))
	must.Contain(t, must.Succeed(t, discover), warnings...)
	status := h.MustStart().Status()
	must.Contain(t, strings.Join(status.Warnings, "\n"), warnings...)
	must.Equal(t, "the shares", fmt.Sprint(status.Devices[0].Shares, status.Devices[1].Shares), "14 0")

	must.Fail(t, h.Prorata("run", "--shares", "1", "--no-use", rig.BareUUIDs(uuids[0]), "true"),
		"excluded from sharing")
	for _, name := range []string{"gpu0", "0 1", uuids[0][:12]} {
		must.Fail(t, h.Prorata("run", "--shares", "1", "--no-use", name, "true"), name, "not a device index or UUID")
	}
	must.Succeed(t, h.Prorata("run", "--shares", "1", "--no-use", "7,GPU-00000000-0000-0000-0000-000000000000", "true"))

	npus := h.WriteFile("npu.yaml", "vnpus: [{chipName: Ascend910B3, memoryAllocatable: 1024}]")
	must.Contain(t, must.Succeed(t, h.Prorata("discover", "--sim", "910b3:1", "--config", npus)),
		`write the exact name, "910B3"`)
}

func TestUsersTextIsInertInEveryCommand(t *testing.T) {
	t.Parallel()
	const name = "x;=1+1\x1b[2J\u009b\u202e\x7f"
	h := rig.NewHost(t, "h100:1").WithMetrics().MustStart()
	grant := h.Reserve(api.Request{Shares: 10, Command: name}).Grant
	h.AwaitMetric("prorata_grant_compute_request_ratio", `workload="x;=1+1\\x1b[2J\\u009b\\u202e\\x7f"`, 0.1)
	must.AwaitText(t, func() string { return must.Succeed(t, h.Prorata("usage", "--csv")) }, `,"x;'=1+1\x1b`)

	for _, args := range [][]string{
		{"status"}, {"status", "--json"}, {"top"}, {"top", "--json"},
		{"explain", grant.ID}, {"explain", grant.ID, "--json"}, {"usage"}, {"usage", "--json"}, {"usage", "--export"},
		{"discover", "--config", name}, {"run", "--shares", "1", name}, {"release", name},
	} {
		output, _ := h.Prorata(args...).CombinedOutput() // some are meant to fail
		unprintable := func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }
		if text := string(output); !strings.Contains(text, "x;=1+1") || strings.ContainsFunc(text, unprintable) {
			t.Errorf("prorata %q printed %q", args, text)
		}
	}
	var status api.Status
	must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, h.Prorata("status", "--json"))), &status))
	must.Equal(t, "the decoded name", status.Grants[0].Process.Command, name)
}
