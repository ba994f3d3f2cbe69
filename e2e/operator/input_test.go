package operator

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
)

func testJobVariables(t *testing.T, f *operatorrig.Fleet) {
	admin, dir := f.Direct().As(f.Server.Token), t.TempDir()
	body, err := os.ReadFile(jobFile(t, "variables", "meta { v = var.v }", ""))
	must.NoError(t, err)
	source := `variable "v" { default = "default" }` + "\n" + string(body)
	first, second := filepath.Join(dir, "first.hcl"), filepath.Join(dir, "second.hcl")
	must.WriteFile(t, first, `v = "first"`)
	must.WriteFile(t, second, `v = "second"`)
	const text = "[${a} $${b} %{c} \\ \""
	for want, flags := range map[string][]string{
		"env":    {"--var=typo=1", "--hcl2-strict=false"},
		"second": {"--var-file", first, "--var-file", second},
		text:     {"--var=v=1", "--var=v=" + text, "--var-file", first},
	} {
		cmd := withEnv(admin.Prorata(append([]string{"job", "run", "-"}, flags...)...), "NOMAD_VAR_v=env")
		cmd.Stdin = strings.NewReader(source)
		must.Succeed(t, cmd)
		job, _, err := f.Admin.Jobs().Info("variables", nil)
		must.NoError(t, err)
		must.Equal(t, "the variable", job.Meta["v"], want)
	}
	file := jobFile(t, "plain", "", "")
	must.Fail(t, admin.Prorata("job", "plan", "--var=nn=3", file), `undefined variable "nn"`)
	must.Fail(t, admin.Prorata("job", "run", "-var=v=3", file), "write --var, with two dashes")
}

func testJobErrorsNameTheCause(t *testing.T, f *operatorrig.Fleet) {
	const nodes = "\n" + `node { policy = "read" }`
	file := jobFile(t, "denied", "", `meta { prorata_memory = "8GiB" }`)
	team := f.Direct().As(f.NewToken("elsewhere", `namespace "elsewhere" { policy = "write" }`+nodes))
	must.Fail(t, team.Prorata("job", "plan", file), `namespace "default"`, "--namespace")
	reader := f.Direct().As(f.NewToken("job-reader", `namespace "default" { policy = "read" }`+nodes))
	must.Fail(t, reader.Prorata("job", "run", file), "403", "submit-job")
	lost := must.Fail(t, reader.Prorata("job", "plan", "--region=nope", file), `region "nope"`, "--region")
	must.Equal(t, "whether it blames node:read", strings.Contains(lost.Stderr, "node:read"), false)
}

func testNearMisses(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	warnings := func(job *nomad.Job) string {
		plan, _, err := o.API.Jobs().Plan(job, false, nil)
		must.NoError(t, err)
		return plan.Warnings
	}
	for _, name := range []string{"nvidia/shares", "nvidia.com/gpu", "nvidia/gpu/T4"} {
		job := operatorrig.Sleeper("misnamed", 1, 10)
		nomadrig.TaskOf(job).Resources.Devices[0].Name = name
		must.Contain(t, warnings(job), name, `for shares, use "nvidia/share"`)
	}
	for _, job := range []*nomad.Job{operatorrig.Sleeper("volcano", 1), operatorrig.Sleeper("volcano", 1, 10)} {
		job.TaskGroups[0].SetMeta("tor-affinity", "normal-schema")
		must.Contain(t, warnings(job), `"tor-affinity" is ignored`, "prorata_tor_affinity")
	}
	must.Contain(t, warnings(operatorrig.Sleeper("empty", 1).SetMeta("prorata_memory", "")),
		`"prorata_memory" is empty`)

	cancelled := operatorrig.Sleeper("cancelled", 1, 10).SetMeta("prorata_memory", "8GiB")
	nomadrig.TaskOf(cancelled).SetMeta("prorata_memory", "")
	must.Equal(t, "the warnings about an empty value that cancels another", warnings(cancelled), "")
}
