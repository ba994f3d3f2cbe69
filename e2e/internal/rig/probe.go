package rig

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Results joins the steps' results, as in "0 0 2".
func Results(steps []testbed.Step) string {
	var codes []string
	for _, step := range steps {
		codes = append(codes, step["result"])
	}
	return strings.Join(codes, " ")
}

// AwaitLine reads the next line of output, which must be want.
func (p *Probe) AwaitLine(want string) {
	p.T.Helper()
	if line, err := p.Output.ReadString('\n'); line != want+"\n" {
		p.T.Fatalf("the program said %q (%v), want %q:\n%s", line, err, want, p.Stderr())
	}
}

// Under returns a command of a tenant that holds all these grants.
func Under(grants []api.Reservation, command ...string) *exec.Cmd {
	var edits []device.Edits
	for _, grant := range grants {
		edits = append(edits, grant.Edits)
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = device.Merge(edits...).Environ(testbed.Environ())
	return cmd
}

// Probe is a running cuda-probe that takes steps on demand.
type Probe struct {
	T      testing.TB
	Cmd    *exec.Cmd
	Input  io.WriteCloser
	Output *bufio.Reader
	stderr string // a path
}

// Probe starts a process of a tenant that holds all these grants.
func (h Host) Probe(grants ...api.Reservation) *Probe {
	h.T.Helper()
	return StartProbe(h.T, Under(grants, h.Tree.Probe(), "-"))
}

// StartProbe starts a command that becomes a probe. It must exit cleanly when the test ends.
func StartProbe(t testing.TB, cmd *exec.Cmd) *Probe {
	t.Helper()
	stderr, err := os.CreateTemp(t.TempDir(), "stderr")
	must.NoError(t, err)
	cmd.Stderr = stderr
	input, err := cmd.StdinPipe()
	must.NoError(t, err)
	output, err := cmd.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, errors.Join(cmd.Start(), stderr.Close()))
	p := &Probe{t, cmd, input, bufio.NewReader(output), stderr.Name()}
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			p.Finish()
		}
	})
	return p
}

// Send asks for a step, and does not wait for its result.
func (p *Probe) Send(step string) {
	p.T.Helper()
	_, err := fmt.Fprintln(p.Input, step)
	must.NoError(p.T, err)
}

// Receive returns the result of the next step.
func (p *Probe) Receive() testbed.Step {
	p.T.Helper()
	line, err := p.Output.ReadString('\n')
	steps := testbed.ParseSteps(line)
	if len(steps) != 1 {
		p.T.Fatalf("the probe answered %q (%v):\n%s", line, err, p.Stderr())
	}
	return steps[0]
}

// Expect takes a step, which must have this result.
func (p *Probe) Expect(result int64, format string, args ...any) testbed.Step {
	p.T.Helper()
	p.Send(fmt.Sprintf(format, args...))
	step := p.Receive()
	if step.Result() != result {
		p.T.Fatalf("%s gave %v, want result %d\n%s", fmt.Sprintf(format, args...), step, result, p.Stderr())
	}
	return step
}

// Do takes a step that must succeed.
func (p *Probe) Do(format string, args ...any) testbed.Step {
	p.T.Helper()
	return p.Expect(testbed.Success, format, args...)
}

// OutOfMemory takes a step that must return CUDA's out-of-memory error.
func (p *Probe) OutOfMemory(format string, args ...any) {
	p.T.Helper()
	p.Expect(testbed.OutOfMemory, format, args...)
}

// Free returns what CUDA says is free.
func (p *Probe) Free() int64 {
	p.T.Helper()
	return p.Do("info").Number("free")
}

// HasExactly shows that the probe can allocate so much more, and not a byte beyond.
func (p *Probe) HasExactly(bytes int64) {
	p.T.Helper()
	p.OutOfMemory("take=%d", bytes+1)
	if bytes > 0 {
		p.Do("take=%d", bytes)
		p.Do("free")
	}
	must.Equal(p.T, "free memory", p.Free(), bytes)
}

// Stderr returns what the probe has written to its standard error.
func (p *Probe) Stderr() string {
	text, _ := os.ReadFile(p.stderr)
	return string(text)
}

// Finish lets the probe exit, which is when the sanitizers report.
func (p *Probe) Finish() {
	p.T.Helper()
	if err := errors.Join(p.Input.Close(), p.Cmd.Wait()); err != nil {
		p.T.Errorf("the probe ended with %v:\n%s", err, p.Stderr())
	}
}

// Kill kills the probe, and waits until it has exited.
func (p *Probe) Kill() {
	p.T.Helper()
	must.NoError(p.T, p.Cmd.Process.Kill())
	_ = p.Cmd.Wait()
}

// BareUUIDs drops the "GPU-" or "MIG-" that NVML puts before CUDA's form of a UUID.
func BareUUIDs(uuids ...string) string {
	for i := range uuids {
		uuids[i] = uuids[i][len("GPU-"):]
	}
	return strings.Join(uuids, ",")
}

// WithoutStub returns a command on the host's simulator.
func (h Host) WithoutStub(command ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = h.Simulator().Edits().Environ(testbed.Environ())
	return cmd
}

// RunProbe starts a probe through `prorata run`.
func (h Host) RunProbe(flags ...string) *Probe {
	h.T.Helper()
	return StartProbe(h.T, h.Prorata(append(append([]string{"run"}, flags...), "--", h.Tree.Probe(), "-")...))
}
