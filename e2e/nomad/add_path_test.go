package nomad

import (
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestTenantsHaveAddPath(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Up()
	script := `echo "env path=$PATH preload=$LD_PRELOAD result=0"`
	cmd := c.Prorata("run", "--shares", "1", "--", "/bin/sh", "-c", script)
	cmd.Env = append(cmd.Env, "TF_PATH=/added")
	steps := testbed.ParseSteps(must.Succeed(t, cmd))
	for _, driver := range []string{"exec", "raw_exec"} {
		job := testbed.Job(driver, driver, []string{"/bin/sh", "-c", script}, testbed.Shares(1))
		nomadrig.TaskOf(job).Env = map[string]string{"TF_PATH": "/added"}
		c.Submit(job)
		steps = append(steps, c.Steps(driver, 1)...)
	}
	for _, step := range steps {
		must.Contain(t, step["path"], ":/added")
		must.Equal(t, "LD_PRELOAD", step["preload"], c.Tree.AddPath()+":"+c.Tree.Stub())
	}
}
