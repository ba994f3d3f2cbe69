// Package vm tests the .deb on a virtual machine that is set up as GPU hosts are, with systemd, cgroup v2,
// AppArmor, Nomad and the container engines. Its tests have the build tag vm, and `make test-vm` runs them.
//
// The machine has no network device. The tests call [Guest] over a virtio serial port, with net/rpc.
package vm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"syscall"
	"time"
)

// Greeting is the line that the agent writes to the port before it serves calls.
const Greeting = "ready\n"

// Guest is the service that the agent runs in the machine.
type Guest struct{}

// Script is a shell script, which stops at the first command that fails.
type Script struct {
	Text    string
	Env     []string
	Timeout time.Duration
}

// Result is how a [Script] ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
	TimedOut       bool
}

// Run runs a script as root, in root's home directory.
func (Guest) Run(script Script, result *Result) error {
	ctx, cancel := context.WithTimeout(context.Background(), script.Timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "/bin/sh", "-ec", script.Text)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/root", &stdout, &stderr
	cmd.Env = append(cmd.Environ(), script.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A daemon that the script starts may keep its output open.
	cmd.WaitDelay = 5 * time.Second
	err := cmd.Run()
	if cmd.ProcessState == nil {
		return err
	}
	*result = Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode(), ctx.Err() != nil}
	return nil
}

// Request is an HTTP request in wire format, which asks the server to close the connection.
type Request struct {
	Address string
	Bytes   []byte
	Timeout time.Duration
}

// Send sends a request to a TCP address in the machine, and returns the response in wire format.
func (Guest) Send(request Request, response *[]byte) (err error) {
	conn, err := net.DialTimeout("tcp", request.Address, request.Timeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	if err := conn.SetDeadline(time.Now().Add(request.Timeout)); err != nil {
		return err
	}
	if _, err := conn.Write(request.Bytes); err != nil {
		return err
	}
	*response, err = io.ReadAll(conn)
	return err
}
