package hypervisortest

import (
	"io"
	"os/exec"
)

// Child is a process that idles until it is stopped, or the test ends.
type Child struct {
	PID   int
	cmd   *exec.Cmd
	input io.Closer
}

// StartChild returns once the child runs its own binary, with just these variables.
func StartChild(t T, environ ...string) *Child {
	cmd := exec.Command("cat")
	cmd.Env = append([]string{}, environ...)
	input, output := Must(cmd.StdinPipe()), Must(cmd.StdoutPipe())
	Check(t, cmd.Start())
	c := &Child{PID: cmd.Process.Pid, cmd: cmd, input: input}
	t.Cleanup(func() { c.Stop() })
	// Start can return before /proc shows the new environment. An echo comes after that.
	Must(input.Write([]byte{0}))
	Must(output.Read(make([]byte, 1)))
	return c
}

// Stop has the child exit, and reports whether a signal had killed it before.
func (c *Child) Stop() (killed bool) {
	if !c.Stopped() {
		_ = c.input.Close()
		_ = c.cmd.Wait() // ProcessState has the outcome
	}
	return !c.cmd.ProcessState.Exited()
}

// Stopped reports whether Stop has been called.
func (c *Child) Stopped() bool { return c.cmd.ProcessState != nil }
