package testbed

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"time"
)

// LoadProgram returns the path of cuda-load.
func (h *Host) LoadProgram() string {
	return filepath.Join(filepath.Dir(h.Tree.Probe()), "cuda-load")
}

// Load is a running cuda-load, or a program that speaks as it does.
type Load struct {
	*exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
	stderr bytes.Buffer
}

// StartLoad starts a command, and does not wait for it to be at work. The caller must Finish or Kill it.
func StartLoad(cmd *exec.Cmd) (_ *Load, err error) {
	load := &Load{Cmd: cmd}
	cmd.Stderr, cmd.WaitDelay = &load.stderr, time.Second
	load.input, err = cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	load.output = bufio.NewReader(output)
	return load, cmd.Start()
}

// Ask returns what it has launched so far, and how long its bursts have taken since it was last asked.
func (l *Load) Ask() (Step, error) {
	step, err := l.Do("")
	for err == nil && step["step"] != "load" {
		step, err = l.Next()
	}
	return step, err
}

// Do sends a line, and returns the next step.
func (l *Load) Do(line string) (Step, error) {
	_, _ = io.WriteString(l.input, line+"\n") // it fails if the process has ended, which Next reports
	return l.Next()
}

// Next returns the next step that it prints.
func (l *Load) Next() (Step, error) {
	for err := error(nil); err == nil; {
		var line string
		line, err = l.output.ReadString('\n')
		if steps := ParseSteps(line); len(steps) == 1 {
			return steps[0], nil
		}
	}
	l.Kill()
	stderr := l.Complaints()
	return nil, fmt.Errorf("%v ended with %v: %s", l.Args, l.ProcessState, stderr[max(len(stderr)-500, 0):])
}

// Complaints returns its standard error. It must have ended.
func (l *Load) Complaints() string { return l.stderr.String() }

// Finish lets it exit, and reports if it does not do so cleanly.
func (l *Load) Finish() error {
	if err := errors.Join(l.input.Close(), l.Wait()); err != nil {
		return fmt.Errorf("%v: %w: %s", l.Args, err, l.stderr.Bytes())
	}
	return nil
}

// Kill ends it, unless it has ended.
func (l *Load) Kill() {
	if l.ProcessState == nil {
		_ = l.Process.Kill() // it may have just exited
		_ = l.Wait()
	}
}

// Rate returns how fast one of a load's times grew between two answers, in percent of the time that passed.
func Rate(before, after Step, key string) float64 {
	return 100 * float64(after.Number(key)-before.Number(key)) / float64(after.Number("clock")-before.Number("clock"))
}

// CapWorkloads are the sweep of compute limits, on the simulator and on real GPUs.
var CapWorkloads = []struct{ Name, Settings string }{
	{"20us/grid=1", "ns=20000"},
	{"20us/grid=65536", "ns=20000 grid=65536"},
	{"1ms/grid=128", "ns=1000000 grid=128"},
	{"1ms/grid=65536", "ns=1000000 grid=65536"},
	{"50ms/grid=1", "ns=50000000"},
	{"50ms/grid=65536", "ns=50000000 grid=65536"},
	{"graphs", "way=graph ns=100000 grid=128"},
}

// CapTargets are in percent.
var CapTargets = []float64{10, 25, 50, 75, 90}
