package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func testJobVariables(t *testing.T, f *fleet) {
	admin, dir := f.direct().as(f.server.Token), t.TempDir()
	body, err := os.ReadFile(jobFile(t, "variables", "meta { v = var.v }", ""))
	check(t, err)
	source := `variable "v" { default = "default" }` + "\n" + string(body)
	first, second := filepath.Join(dir, "first.hcl"), filepath.Join(dir, "second.hcl")
	writeText(t, first, `v = "first"`)
	writeText(t, second, `v = "second"`)
	const text = "[${a} $${b} %{c} \\ \""
	for want, flags := range map[string][]string{
		"env":    {"--var=typo=1", "--hcl2-strict=false"},
		"second": {"--var-file", first, "--var-file", second},
		text:     {"--var=v=1", "--var=v=" + text, "--var-file", first},
	} {
		cmd := withEnv(admin.prorata(append([]string{"job", "run", "-"}, flags...)...), "NOMAD_VAR_v=env")
		cmd.Stdin = strings.NewReader(source)
		succeed(t, cmd)
		job, _, err := f.admin.Jobs().Info("variables", nil)
		check(t, err)
		equal(t, "the variable", job.Meta["v"], want)
	}
	file := jobFile(t, "plain", "", "")
	fail(t, admin.prorata("job", "plan", "--var=nn=3", file), `undefined variable "nn"`)
	fail(t, admin.prorata("job", "run", "-var=v=3", file), "write --var, with two dashes")
}

func testJobErrorsNameTheCause(t *testing.T, f *fleet) {
	const nodes = "\n" + `node { policy = "read" }`
	file := jobFile(t, "denied", "", `meta { prorata_memory = "8GiB" }`)
	team := f.direct().as(f.token("elsewhere", `namespace "elsewhere" { policy = "write" }`+nodes))
	fail(t, team.prorata("job", "plan", file), `namespace "default"`, "--namespace")
	reader := f.direct().as(f.token("job-reader", `namespace "default" { policy = "read" }`+nodes))
	fail(t, reader.prorata("job", "run", file), "403", "submit-job")
	lost := fail(t, reader.prorata("job", "plan", "--region=nope", file), `region "nope"`, "--region")
	equal(t, "whether it blames node:read", strings.Contains(lost.stderr, "node:read"), false)
}

func testNearMisses(t *testing.T, f *fleet) {
	o := f.startOperator()
	warnings := func(job *nomad.Job) string {
		plan, _, err := o.api.Jobs().Plan(job, false, nil)
		check(t, err)
		return plan.Warnings
	}
	for _, name := range []string{"nvidia/shares", "nvidia.com/gpu", "nvidia/gpu/T4"} {
		job := sleeper("misnamed", 1, 10)
		taskOf(job).Resources.Devices[0].Name = name
		contains(t, warnings(job), name, `for shares, use "nvidia/share"`)
	}
	for _, job := range []*nomad.Job{sleeper("volcano", 1), sleeper("volcano", 1, 10)} {
		job.TaskGroups[0].SetMeta("tor-affinity", "normal-schema")
		contains(t, warnings(job), `"tor-affinity" means nothing`, "prorata_tor_affinity")
	}
	contains(t, warnings(sleeper("empty", 1).SetMeta("prorata_memory", "")), `"prorata_memory" is empty`)

	cancelled := sleeper("cancelled", 1, 10).SetMeta("prorata_memory", "8GiB")
	taskOf(cancelled).SetMeta("prorata_memory", "")
	equal(t, "the warnings about an empty value that cancels another", warnings(cancelled), "")
}
