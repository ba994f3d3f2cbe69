package e2e

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestSettingsThatMatchNothingAreReported(t *testing.T) {
	t.Parallel()
	h := newHost(t, "t4:2")
	uuids := h.simulatedUUIDs()
	h.Config = "nvidia: {deviceSplitCount: 10}\n" +
		"deviceSharing: [{modelName: T4, sharesPerGpu: 10}, {shareSize: 1GiB}]\n" +
		"ignored_gpu_ids: " + bare(uuids[1])
	warnings := []string{"HAMi's nvidia section is ignored", `write the exact name, "Tesla T4"`}
	discover := h.Prorata("discover", "--sim", h.Sim, "--config", h.file("near.yaml", h.Config))
	contains(t, succeed(t, discover), warnings...)
	status := h.start().status()
	contains(t, strings.Join(status.Warnings, "\n"), warnings...)
	equal(t, "the shares", fmt.Sprint(status.Devices[0].Shares, status.Devices[1].Shares), "14 0")

	fail(t, h.Prorata("run", "--shares", "1", "--no-use", bare(uuids[0]), "true"), "is not shared")
	for _, name := range []string{"gpu0", "0 1", uuids[0][:12]} {
		fail(t, h.Prorata("run", "--shares", "1", "--no-use", name, "true"), "neither a device's number nor a UUID")
	}
	succeed(t, h.Prorata("run", "--shares", "1", "--no-use", "7,GPU-00000000-0000-0000-0000-000000000000", "true"))

	npus := h.file("npu.yaml", "vnpus: [{chipName: Ascend910B3, memoryAllocatable: 1024}]")
	contains(t, succeed(t, h.Prorata("discover", "--sim", "910b3:1", "--config", npus)), `write the exact name, "910B3"`)
}

func TestUsersTextIsInertInEveryCommand(t *testing.T) {
	t.Parallel()
	const name = "x;=1+1\x1b[2J\u009b\u202e\x7f"
	h := newHost(t, "h100:1").monitored().start()
	grant := h.reserve(api.Request{Shares: 10, Command: name}).Grant
	h.awaitMetric("prorata_grant_compute_request_ratio", `workload="x;=1+1\\x1b[2J\\u009b\\u202e\\x7f"`, 0.1)
	awaitText(t, func() string { return succeed(t, h.Prorata("usage", "--csv")) }, `,"x;'=1+1\x1b`)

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
	check(t, json.Unmarshal([]byte(succeed(t, h.Prorata("status", "--json"))), &status))
	equal(t, "the decoded name", status.Grants[0].Process.Command, name)
}

func TestAJobFileReachesNomadUnchanged(t *testing.T) {
	t.Parallel()
	const value = "a\u00a0b\u200bc\ufeffd"
	c := newCluster(t, "h100:1").following().up()
	job := c.file("job.hcl", "\ufeff"+fmt.Sprintf(`variable "word" {}
		job "text" {
			meta { prorata_compute-limit = "10" }
			group "main" {
				task %q {
					driver = "raw_exec"
					config {
						command = %q
						args    = ["wait"]
					}
					env {
						LITERAL  = "%s"
						VARIABLE = var.word
					}
					resources {
						device "nvidia/share" { count = 10 }
					}
				}
			}
		}`, testbed.TaskName, c.Tree.Probe(), value))
	submit := c.Prorata("job", "run", job, "--var-file", c.file("vars.hcl", `word = "`+value+`"`))
	submit.Env = append(submit.Env, c.Env...)
	succeed(t, submit)
	stored, _, err := c.nomad.Jobs().Info("text", nil)
	check(t, err)
	equal(t, "the literal", taskOf(stored).Env["LITERAL"], value)
	equal(t, "the variable", taskOf(stored).Env["VARIABLE"], value)

	awaitText(t, func() string { return succeed(t, c.Prorata("status")) }, `meta "prorata_compute-limit" is ignored`)
}
