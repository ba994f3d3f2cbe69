package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

// jobFile writes a job of one task, with more lines in the job and in the task.
func jobFile(t testing.TB, name, inJob, inTask string) string {
	path := filepath.Join(t.TempDir(), name+".nomad.hcl")
	writeText(t, path, fmt.Sprintf(`job %q {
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

func testTeamNamespace(t *testing.T, f *fleet) {
	_, err := f.admin.Namespaces().Register(&nomad.Namespace{Name: "vision"}, nil)
	check(t, err)
	token := f.token("vision", `namespace "vision" { policy = "write" }`+"\n"+`node { policy = "read" }`)
	o := f.startOperator()
	const size, gang = `meta { prorata_memory = "8GiB" }`, `meta { prorata_gang = "true" }`
	const named = `namespace = "vision"`

	for way, team := range map[string]door{"direct": f.direct().as(token), "proxied": o.as(token)} {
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
				return withEnv(team.prorata("job", verb, "--namespace="+c.flag, file), "NOMAD_NAMESPACE="+c.env)
			}
			contains(t, succeed(t, command("plan")), "This is a plan for vision/"+name)
			contains(t, succeed(t, command("run")), "vision/"+name+" is registered")
		}
		contains(t, succeed(t, team.prorata("queue")), way+"-file", "running")
		fail(t, team.prorata("job", "plan", jobFile(t, "trespasser", "", size)), "403")
	}

	team := o.as(token)
	file := jobFile(t, "stock", named+"\n"+gang, size)
	contains(t, run(t, team.cli("job", "plan", file)).stdout, "All tasks successfully allocated")
	succeed(t, team.cli("job", "run", "-detach", file))
	f.awaitRunning("stock", 1)
	succeed(t, team.cli("job", "stop", "-detach", "-namespace=vision", "stock"))
	f.awaitRunning("stock", 0)
	succeed(t, withEnv(team.cli("job", "revert", "-detach", "stock", "0"), "NOMAD_NAMESPACE=vision"))
	f.awaitRunning("stock", 1)

	unnamed := jobFile(t, "unnamed", "", size)
	admin := f.direct().as(f.server.Token)
	contains(t, succeed(t, withEnv(admin.prorata("job", "plan", unnamed), "NOMAD_NAMESPACE=*")), "default/unnamed")
	planner := f.token("vision-planner", `namespace "vision" { capabilities = ["plan-job"] }`)
	fail(t, f.direct().as(planner).prorata("job", "plan", file), "403", "parse-job or submit-job")
}

func testDriverWarnings(t *testing.T, f *fleet) {
	o := f.startOperator()
	warnings := func(driver string, job *nomad.Job) string {
		taskOf(job).Driver = driver
		plan, _, err := o.api.Jobs().Plan(job, false, nil)
		check(t, err)
		return plan.Warnings
	}
	for driver, fix := range map[string]string{
		"exec2":             "not supported",
		"qemu":              "not supported",
		"podman":            "prorata-runtime is podman's default runtime",
		"containerd-driver": `containerd_runtime is "io.containerd.prorata.v1"`,
	} {
		contains(t, warnings(driver, sleeper("counted", 1, 10)), "task driver "+driver, fix, "docs/support.md")
		contains(t, warnings(driver, sleeper("sized", 1).SetMeta("prorata_memory", "8GiB")), fix)

		mixed := sleeper("mixed", 1).AddTaskGroup(sleeper("other", 1, 10).TaskGroups[0])
		mixed.TaskGroups[0].Name = new("sidecar")
		equal(t, "the warnings about a task without shares", warnings(driver, mixed), "")
	}
	for _, driver := range []string{"raw_exec", "exec", "docker"} {
		equal(t, "the warnings about "+driver, warnings(driver, sleeper("fine", 1, 10)), "")
	}

	file := jobFile(t, "sandboxed", "", `meta { prorata_memory = "8GiB" }`)
	writeText(t, file, strings.Replace(readText(t, file), "raw_exec", "exec2", 1))
	contains(t, succeed(t, o.cli("job", "run", "-detach", file)), "task driver exec2")
	contains(t, run(t, f.direct().as(f.server.Token).prorata("job", "plan", file)).stdout, "task driver exec2")
}
