package operator

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
)

// jobFile writes a job of one task, with more lines in the job and in the task.
func jobFile(t testing.TB, name, inJob, inTask string) string {
	path := filepath.Join(t.TempDir(), name+".nomad.hcl")
	must.WriteFile(t, path, fmt.Sprintf(`job %q {
		%s
		task "main" {
			driver = "raw_exec"
			config {
				command = "/bin/sleep"
				args    = ["1000"]
			}
			%s
		}
	}`, name, inJob, inTask))
	return path
}

func withEnv(cmd *exec.Cmd, variables ...string) *exec.Cmd {
	cmd.Env = append(cmd.Env, variables...)
	return cmd
}

func testTeamNamespace(t *testing.T, f *operatorrig.Fleet) {
	_, err := f.Admin.Namespaces().Register(&nomad.Namespace{Name: "vision"}, nil)
	must.NoError(t, err)
	token := f.NewToken("vision", `namespace "vision" { policy = "write" }`+"\n"+`node { policy = "read" }`)
	o := f.StartOperator()
	const size, gang = `meta { prorata_memory = "8GiB" }`, `meta { prorata_gang = "true" }`
	const named = `namespace = "vision"`

	for way, team := range map[string]operatorrig.Endpoint{"direct": f.Direct().As(token), "proxied": o.As(token)} {
		for source, c := range map[string]struct{ inJob, flag, env string }{
			"file":          {inJob: named},
			"file-wins":     {inJob: named, flag: "default", env: "default"},
			"file-wildcard": {inJob: named, env: "*"},
			"flag":          {flag: "vision", env: "default"},
			"env":           {env: "vision"},
		} {
			name := way + "-" + source
			file := jobFile(t, name, c.inJob+"\n"+gang, size)
			command := func(verb string) *exec.Cmd {
				return withEnv(team.Prorata("job", verb, "--namespace="+c.flag, file), "NOMAD_NAMESPACE="+c.env)
			}
			must.Contain(t, must.Succeed(t, command("plan")), "This is a plan for vision/"+name)
			must.Contain(t, must.Succeed(t, command("run")), "vision/"+name+" is registered")
		}
		must.Contain(t, must.Succeed(t, team.Prorata("queue")), way+"-file", "running")
		must.Fail(t, team.Prorata("job", "plan", jobFile(t, "trespasser", "", size)), "403")
	}

	team := o.As(token)
	file := jobFile(t, "stock", named+"\n"+gang, size)
	must.Contain(t, must.Run(t, team.CLI("job", "plan", file)).Stdout, "All tasks successfully allocated")
	must.Succeed(t, team.CLI("job", "run", "-detach", file))
	f.AwaitRunning("stock", 1)
	must.Succeed(t, team.CLI("job", "stop", "-detach", "-namespace=vision", "stock"))
	f.AwaitRunning("stock", 0)
	must.Succeed(t, withEnv(team.CLI("job", "revert", "-detach", "stock", "0"), "NOMAD_NAMESPACE=vision"))
	f.AwaitRunning("stock", 1)

	unnamed := jobFile(t, "unnamed", "", size)
	admin := f.Direct().As(f.Server.Token)
	must.Contain(t, must.Succeed(t, withEnv(admin.Prorata("job", "plan", unnamed), "NOMAD_NAMESPACE=*")),
		"default/unnamed")
	planner := f.NewToken("vision-planner", `namespace "vision" { capabilities = ["plan-job"] }`)
	must.Fail(t, f.Direct().As(planner).Prorata("job", "plan", file), "403", "parse-job or submit-job")
}

func testDriverWarnings(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	warnings := func(driver string, job *nomad.Job) string {
		nomadrig.TaskOf(job).Driver = driver
		plan, _, err := o.API.Jobs().Plan(job, false, nil)
		must.NoError(t, err)
		return plan.Warnings
	}
	for driver, fix := range map[string]string{
		"exec2":             "not supported",
		"qemu":              "not supported",
		"podman":            "prorata-runtime is podman's default runtime",
		"containerd-driver": `containerd_runtime is "io.containerd.prorata.v1"`,
	} {
		must.Contain(t, warnings(driver, operatorrig.Sleeper("counted", 1, 10)), "task driver "+driver, fix,
			"docs/reference/support.md")
		must.Contain(t, warnings(driver, operatorrig.Sleeper("sized", 1).SetMeta("prorata_memory", "8GiB")), fix)

		mixed := operatorrig.Sleeper("mixed", 1).AddTaskGroup(operatorrig.Sleeper("other", 1, 10).TaskGroups[0])
		mixed.TaskGroups[0].Name = new("sidecar")
		must.Equal(t, "the warnings about a task without shares", warnings(driver, mixed), "")
	}
	for _, driver := range []string{"raw_exec", "exec", "docker"} {
		must.Equal(t, "the warnings about "+driver, warnings(driver, operatorrig.Sleeper("fine", 1, 10)), "")
	}

	file := jobFile(t, "sandboxed", "", `meta { prorata_memory = "8GiB" }`)
	must.WriteFile(t, file, strings.Replace(must.ReadFile(t, file), "raw_exec", "exec2", 1))
	must.Contain(t, must.Succeed(t, o.CLI("job", "run", "-detach", file)), "task driver exec2")
	must.Contain(t, must.Run(t, f.Direct().As(f.Server.Token).Prorata("job", "plan", file)).Stdout, "task driver exec2")
}
