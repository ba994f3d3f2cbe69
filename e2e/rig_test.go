// Package e2e tests the built programs from outside, on simulated devices and real Nomad agents.
// `make test` builds what they need and says where it is.
package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	MiB = 1 << 20
	GiB = 1 << 30

	// The simulated H100, less what its driver reserves, and a hundredth of that.
	h100Bytes = (81559 - 480) * MiB
	h100Share = h100Bytes / 100
	// What a simulated context takes.
	contextBytes = 400 * MiB

	nobody = 65534
)

// lacking skips a test for want of something from outside, which CI must always have.
func lacking(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("this test needs " + what)
	}
	t.Skip("this test needs " + what)
}

func needRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		lacking(t, "root")
	}
}

// needPath returns the path in a variable that `make test` sets.
func needPath(t testing.TB, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	if path == "" {
		lacking(t, variable+"; `make test` sets it")
	}
	return path
}

// needTool returns the folder under .tools that holds some packages of conda-forge, which are
// installed on first use.
func needTool(t testing.TB, name string, packages ...string) string {
	t.Helper()
	result := run(t, exec.Command("../scripts/tool", append([]string{name}, packages...)...))
	if result.stdout == "" {
		lacking(t, fmt.Sprint("micromamba, to install ", packages, "\n", result.stderr))
	}
	return strings.TrimSpace(result.stdout)
}

func needProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		lacking(t, name)
	}
	return path
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is not in:\n%s", want, text)
		}
	}
}

// eventually waits far longer than anything should take: tests here never assert on speed.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := testbed.Await(t.Context(), 90*time.Second, check); err != nil {
		t.Fatal(err)
	}
}

func tempDir(t testing.TB) string {
	t.Helper()
	dir, err := testbed.TempDir()
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return dir
}

// outcome is how a command ended.
type outcome struct {
	stdout, stderr string
	code           int
}

func run(t testing.TB, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func succeed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	result := run(t, cmd)
	if result.code != 0 {
		t.Fatalf("%v exited with %d:\n%s%s", cmd.Args, result.code, result.stdout, result.stderr)
	}
	return result.stdout
}

// fail runs a command that must fail, with a complaint that has all the wanted parts.
func fail(t testing.TB, cmd *exec.Cmd, wanted ...string) outcome {
	t.Helper()
	result := run(t, cmd)
	if result.code == 0 {
		t.Fatalf("%v succeeded:\n%s%s", cmd.Args, result.stdout, result.stderr)
	}
	contains(t, result.stderr, wanted...)
	return result
}

func asNobody(cmd *exec.Cmd, groups ...uint32) *exec.Cmd {
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody, Groups: groups}}
	return cmd
}

// host is a simulated host in a test.
type host struct {
	*testbed.Host
	t testing.TB
}

// newHost lays out a host, and does not start its hypervisor.
func newHost(t testing.TB, spec string) host {
	t.Helper()
	h := host{&testbed.Host{Tree: install.Tree(needPath(t, "PRORATA_TEST_BUILD")), Dir: tempDir(t), Sim: spec}, t}
	t.Cleanup(func() {
		if h.Daemon == nil {
			return
		}
		_ = h.Stop(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("the hypervisor's log:\n%s", h.Log())
		}
	})
	return h
}

func startHost(t testing.TB, spec string) host {
	t.Helper()
	return newHost(t, spec).start()
}

func (h host) start() host {
	h.t.Helper()
	check(h.t, h.Start(h.t.Context()))
	return h
}

func (h host) crash() {
	_ = h.Stop(syscall.SIGKILL)
}

// public moves the host to a copy of the build that any user can read, wherever the checkout is.
func (h host) public() host {
	h.t.Helper()
	tree := filepath.Join(h.Dir, "tree")
	check(h.t, os.Mkdir(tree, 0o755))
	succeed(h.t, exec.Command("cp", "-r", filepath.Join(string(h.Tree), "bin"), filepath.Join(string(h.Tree), "lib"), tree))
	succeed(h.t, exec.Command("chmod", "-R", "a+rX", tree))
	h.Tree = install.Tree(tree)
	return h
}

func (h host) simulator() simroot.Root {
	return simroot.Root(filepath.Join(h.StateDir(), "sim"))
}

func (h host) status() api.Status {
	h.t.Helper()
	status, err := h.Client().Status(h.t.Context())
	check(h.t, err)
	return status
}

func (h host) awaitGrants(count int) (grants []api.Grant) {
	h.t.Helper()
	eventually(h.t, func() error {
		if grants = h.status().Grants; len(grants) != count {
			return fmt.Errorf("there are %d grants, want %d: %+v", len(grants), count, grants)
		}
		return nil
	})
	return grants
}

// reserve makes a grant that the test's own process owns.
func (h host) reserve(request api.Request) api.Reservation {
	h.t.Helper()
	reservation, err := h.Client().Reserve(h.t.Context(), request)
	check(h.t, err)
	return reservation
}

// held returns what the simulator itself counts on the first device.
func (h host) held() (bytes uint64) {
	h.t.Helper()
	truth, err := h.simulator().Truth()
	check(h.t, err)
	for _, held := range truth[0].HeldBytes {
		bytes += held
	}
	return bytes
}

// under returns a command of a tenant that holds all these grants.
func under(grants []api.Reservation, command ...string) *exec.Cmd {
	var edits []device.Edits
	for _, grant := range grants {
		edits = append(edits, grant.Edits)
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = device.Merge(edits...).Environ(testbed.Environ())
	return cmd
}

// probe is a running cuda-probe that takes steps on demand.
type probe struct {
	t      testing.TB
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
	stderr string // a path
}

// probe starts a process of a tenant that holds all these grants.
func (h host) probe(grants ...api.Reservation) *probe {
	h.t.Helper()
	return startProbe(h.t, under(grants, h.Tree.Probe(), "-"))
}

func startProbe(t testing.TB, cmd *exec.Cmd) *probe {
	t.Helper()
	stderr, err := os.CreateTemp(t.TempDir(), "stderr")
	check(t, err)
	cmd.Stderr = stderr
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, errors.Join(cmd.Start(), stderr.Close()))
	p := &probe{t, cmd, input, bufio.NewReader(output), stderr.Name()}
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			p.finish()
		}
	})
	return p
}

func (p *probe) send(step string) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.input, step)
	check(p.t, err)
}

func (p *probe) receive() testbed.Step {
	p.t.Helper()
	line, err := p.output.ReadString('\n')
	steps := testbed.ParseSteps(line)
	if len(steps) != 1 {
		p.t.Fatalf("the probe answered %q (%v):\n%s", line, err, p.complaints())
	}
	return steps[0]
}

// expect takes a step, which must have this result.
func (p *probe) expect(result int64, format string, args ...any) testbed.Step {
	p.t.Helper()
	p.send(fmt.Sprintf(format, args...))
	step := p.receive()
	if step.Result() != result {
		p.t.Fatalf("%s gave %v, want result %d\n%s", fmt.Sprintf(format, args...), step, result, p.complaints())
	}
	return step
}

func (p *probe) do(format string, args ...any) testbed.Step {
	p.t.Helper()
	return p.expect(testbed.Success, format, args...)
}

func (p *probe) refused(format string, args ...any) {
	p.t.Helper()
	p.expect(testbed.OutOfMemory, format, args...)
}

// free returns what CUDA says is free.
func (p *probe) free() int64 {
	p.t.Helper()
	return p.do("info").Number("free")
}

// hasExactly shows that the probe can allocate so much more, and not a byte beyond.
func (p *probe) hasExactly(bytes int64) {
	p.t.Helper()
	p.refused("take=%d", bytes+1)
	if bytes > 0 {
		p.do("take=%d", bytes)
		p.do("free")
	}
	equal(p.t, "free memory", p.free(), bytes)
}

func (p *probe) complaints() string {
	text, _ := os.ReadFile(p.stderr)
	return string(text)
}

// finish lets the probe exit, which is when the sanitizers have their last word.
func (p *probe) finish() {
	p.t.Helper()
	if err := errors.Join(p.input.Close(), p.cmd.Wait()); err != nil {
		p.t.Errorf("the probe ended with %v:\n%s", err, p.complaints())
	}
}

func (p *probe) kill() {
	p.t.Helper()
	check(p.t, p.cmd.Process.Kill())
	_ = p.cmd.Wait()
}

// bare drops the "GPU-" or "MIG-" that NVML puts before CUDA's form of a UUID.
func bare(uuids ...string) string {
	for i := range uuids {
		uuids[i] = uuids[i][len("GPU-"):]
	}
	return strings.Join(uuids, ",")
}
