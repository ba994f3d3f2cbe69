package nomad

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestTheEnforcerCoversNomadsTasks(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1").Following()
	c.WithKillingEnforcer()
	c.Up()
	job := func(name, driver, script string, shares uint64) {
		c.Submit(testbed.Job(name, driver, []string{"/bin/sh", "-c", script + ` take=2GiB wait`, c.Tree.Probe()},
			testbed.Shares(shares)))
	}
	job("bare", "raw_exec", `exec `+rig.WithoutEnviron+`"$0"`, 1) // only its control group tells
	job("raw", "raw_exec", `exec `+rig.WithoutPreload+`"$0"`, 1)
	job("modest", "raw_exec", `exec `+rig.WithoutEnviron+`"$0"`, 10)
	must.Equal(t, "modest", rig.Results(c.Steps("modest", 2)), "0 0")
	for _, name := range []string{"raw", "bare"} {
		must.Contain(t, testbed.Events(c.AwaitStatus(name, "failed")), "Exit Code: 137")
	}
	must.Equal(t, "violations", len(c.Status().Breaches), 2)
	c.AwaitJobs("modest")
	c.AwaitMeasured(2*rig.GiB+rig.ContextBytes, 0)
}

func TestTheEnforcerKnowsAStaticProgramInAnIsolatedTask(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1") // with no API and no variables, there are only the mounts to go by
	c.WithKillingEnforcer()
	program, tree := filepath.Join(c.Dir, "take"), install.Tree(filepath.Join(c.Dir, "static"))
	must.Succeed(t, exec.Command(need.Program(t, "cc"), "-static", "-o", program,
		"../testdata/enforcer/take.c", "-ldl"))
	// A library that a static program opens can have thread-local storage only in room set aside for it.
	driver := filepath.Join(tree.Simulator(), "libcuda.so.1")
	rig.MakeIn(t, tree, []string{"CFLAGS=-w -ftls-model=initial-exec"}, driver)
	command := []string{
		program, "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384", "LD_LIBRARY_PATH=/lib64:" + tree.Simulator(),
	}
	c.Agent.Config = strings.Replace(c.Agent.Config, "chroot_env {",
		fmt.Sprintf("chroot_env {\n%q = %[1]q\n%q = %[2]q", program, driver), 1)

	c.Up().Submit(testbed.Job("static", "exec", command, testbed.Shares(2)))
	must.Equal(t, "the allocation's result", rig.Results(c.Steps("static", 1)), "0")
	c.AwaitBreach("using 2.39 GiB", "limit of 1.58 GiB", "killed pid")
	c.AwaitStatus("static", "failed")
}
