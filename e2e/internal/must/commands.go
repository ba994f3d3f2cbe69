package must

import (
	"bytes"
	"os/exec"
	"testing"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command to its end, whatever its exit code.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Succeed runs a command that must succeed, and returns its standard output.
func Succeed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	result := Run(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%v exited with %d:\n%s%s", cmd.Args, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Fail runs a command that must fail, with an error message that has all the wanted parts.
func Fail(t testing.TB, cmd *exec.Cmd, wanted ...string) Result {
	t.Helper()
	result := Run(t, cmd)
	if result.Code == 0 {
		t.Fatalf("%v succeeded:\n%s%s", cmd.Args, result.Stdout, result.Stderr)
	}
	Contain(t, result.Stderr, wanted...)
	return result
}
