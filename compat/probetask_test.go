//go:build compat

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// probeTask is a Nomad task that runs cuda-probe on the steps that a test sends it.
type probeTask struct {
	input      *os.File
	outputPath string
	steps      int
}

func (c cluster) startProbeTask(t *testing.T, b build, job string, shares uint64) *probeTask {
	task := &probeTask{outputPath: filepath.Join(c.Dir, job+".out")}
	writeFile(t, task.outputPath, nil)
	fifo := filepath.Join(c.Dir, job+".in")
	check(t, syscall.Mkfifo(fifo, 0o600))
	var err error
	task.input, err = os.OpenFile(fifo, os.O_RDWR, 0) // unlike O_WRONLY, this does not wait for a reader
	check(t, err)
	t.Cleanup(func() { check(t, task.input.Close()) })
	command := []string{"/bin/sh", "-c", `exec "$0" - <"$1" >"$2"`, b.Probe(), fifo, task.outputPath}
	submit(t, c.nomad, testbed.Job(job, "raw_exec", command, sharesOfGPU0(shares)))
	return task
}

// expect runs one step, and checks its result.
func (p *probeTask) expect(t *testing.T, step string, result int64) testbed.Step {
	t.Helper()
	_, err := fmt.Fprintln(p.input, step)
	check(t, err)
	p.steps++
	var steps []testbed.Step
	eventually(t, func() error {
		steps = testbed.ParseSteps(string(readFile(t, p.outputPath)))
		if len(steps) < p.steps {
			return fmt.Errorf("the task has not answered %s", step)
		}
		return nil
	})
	answer := steps[p.steps-1]
	if answer.Result() != result {
		t.Fatalf("%s gave %v, want the result %d", step, answer, result)
	}
	return answer
}
