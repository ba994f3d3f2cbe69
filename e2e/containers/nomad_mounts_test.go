package containers

import (
	"fmt"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestADockerTaskWithoutTheWrapperIsReplacedWhenItLosesItsMounts(t *testing.T) {
	t.Parallel()
	d := newDockerWith(t, "h100:1", func(*enginerig.Machine) string { return "{}" })
	d.Restartable().Following().Up()
	d.load(d.m.NewImage())
	job := d.job("a", testbed.Shares(25))
	nomadrig.TaskOf(job).SetConfig("command", "/bin/sh").SetConfig("args",
		[]string{"-c", "cuda-probe info; exec sleep 1000"})
	d.Submit(job)
	d.Steps("a", 1)
	first := d.AwaitStatus("a", nomad.AllocClientStatusRunning).ID

	_ = d.Agent.Stop(syscall.SIGINT)
	must.NoError(t, d.Agent.Start(t.Context()))
	d.RestartTask("a")
	must.Eventually(t, func() error {
		if d.AwaitStatus("a", nomad.AllocClientStatusRunning).ID == first {
			return fmt.Errorf("allocation %s has not been replaced", first)
		}
		return nil
	})
	must.Equal(t, "the new task's memory", d.Steps("a", 1)[0].Number("total"), enginerig.Quarter)
}
