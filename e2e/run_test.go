package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// runProbe starts a probe through `prorata run`.
func (h host) runProbe(flags ...string) *probe {
	h.t.Helper()
	return startProbe(h.t, h.Prorata(append(append([]string{"run"}, flags...), "--", h.Tree.Probe(), "-")...))
}

func TestRunGivesWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	for _, c := range []struct {
		flags   []string
		bytes   int64
		compute float64
	}{
		{[]string{"--shares", "25"}, 25 * h100Share, 25},
		{[]string{"--memory", "1.5GiB"}, 1536 * MiB, 1.8944},
		{[]string{"--memory", "4g", "--compute", "60"}, 4 * GiB, 60},
		{[]string{"--memory", "81079MiB"}, h100Bytes, 100},
	} {
		p := h.runProbe(c.flags...)
		equal(t, "total", p.do("info").Number("total"), c.bytes)
		grant := h.awaitGrants(1)[0]
		equal(t, "compute", grant.Devices[0].ComputePercent, c.compute)
		equal(t, "owner", grant.Process.PID, p.cmd.Process.Pid)
		p.finish()
	}
	h.awaitGrants(0)
}

func TestRunFillsTheFullestDeviceFirst(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:2")
	first, second := h.reserve(api.Request{Shares: 30}), h.reserve(api.Request{Shares: 80})
	if first.Grant.Devices[0].UUID == second.Grant.Devices[0].UUID {
		t.Fatal("110 shares are on one device")
	}
	equal(t, "the device", h.runProbe("--shares", "20").do("devices")["uuids"], bare(second.Grant.Devices[0].UUID))

	result := fail(t, h.Prorata("run", "--memory", "60GiB", "true"),
		"no room for 60 GiB", "device 0 (NVIDIA H100 80GB HBM3) has 70 of 100 shares free (55.42 GiB, 70% compute)", "has 0 of 100")
	equal(t, "exit code", result.code, 125)
}

func TestRunStandsAsideForItsCommand(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	whole := func(command ...string) *exec.Cmd {
		return h.Prorata(append([]string{"run", "--shares", "100", "--"}, command...)...)
	}
	cmd := whole("sh", "-c", "cat; echo err >&2; exit 42")
	cmd.Stdin = strings.NewReader("in")
	equal(t, "outcome", run(t, cmd), outcome{"in", "err\n", 42})
	// Each of these needs the grant before it to be gone already.
	equal(t, "a missing command", fail(t, whole("no-such-command"), "no-such-command").code, 127)
	equal(t, "a file that is no program", fail(t, whole(filepath.Join(h.Dir, "config.yaml")), "permission denied").code, 126)

	trapping := startProbe(t, whole("sh", "-c", `trap 'echo trapped result=0; exit 0' USR1; echo ready result=0; while :; do sleep 0.05; done`))
	trapping.receive()
	check(t, trapping.cmd.Process.Signal(syscall.SIGUSR1))
	equal(t, "the answer to a signal", trapping.receive()["step"], "trapped")
	trapping.finish()

	p := h.runProbe("--shares", "100")
	p.do("info")
	check(t, p.cmd.Process.Signal(syscall.SIGTERM))
	_ = p.cmd.Wait()
	equal(t, "the signal that ended it", p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(), syscall.SIGTERM)
}

func TestAGrantLastsWhileAChildUsesIt(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	// The shell leaves a probe behind on its own standard input, and dies when told.
	p := startProbe(t, h.Prorata("run", "--shares", "10", "--", "sh", "-c", `exec 3<&0; "$0" - <&3 & wait`, h.Tree.Probe()))
	p.do("take=1GiB")
	check(t, p.cmd.Process.Kill())
	p.do("take=1GiB")
	equal(t, "memory in use", h.awaitGrants(1)[0].Devices[0].MemoryUsedBytes, 2*GiB+contextBytes)
	check(t, p.input.Close())
	h.awaitGrants(0) // the shell is a zombie until the next line
	_ = p.cmd.Wait()
}

func TestANestedRunHasOnlyItsOwnGrant(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	output := succeed(t, h.Prorata("run", "--memory", "8GiB", "--", h.Tree.Program("prorata"), "run", "--memory", "2GiB", "--", h.Tree.Probe(), "info"))
	equal(t, "total", testbed.ParseSteps(output)[0].Number("total"), 2*GiB)
}

func TestRunExplainsBadRequests(t *testing.T) {
	t.Parallel()
	h := newHost(t, "h100:1")
	fail(t, h.Prorata("status"), "no hypervisor answers at "+h.Socket())
	fail(t, h.Prorata("run", "--shares", "1", "true"), "start `prorata hypervisor`")
	h.start()
	for args, complaint := range map[string]string{
		"true":                         "either --shares or --memory",
		"--shares 1 --memory 1g true":  "either --shares or --memory",
		"--shares 1":                   "give the command",
		"--shares 0 true":              "at least 1",
		"--shares 101 true":            "has 100 of 100 shares free",
		"--memory 4GB true":            "ambiguous",
		"--memory 1g --compute NaN ls": "percentage",
		"--shares 5 --compute 10 true": "only together with memory",
		"--shares 5 --devices 2 true":  "on each of 2 devices",
		"--shares 5 --devices 17 true": "from 1 to 16",
	} {
		equal(t, args, fail(t, h.Prorata(append([]string{"run"}, strings.Fields(args)...)...), complaint).code, 125)
	}
	h.awaitGrants(0)

	result := run(t, h.Prorata("run", "--memory", "100MiB", "true"))
	equal(t, "exit code", result.code, 0)
	contains(t, result.stderr, "100 MiB of device 0", "too small for a CUDA context")
}

func TestStatusKeepsUsersTextAsText(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	grant := h.reserve(api.Request{Shares: 25, Command: "train\x1b[2J\n\tnext"})
	table := succeed(t, h.Prorata("status"))
	contains(t, table, "75 of 100", grant.Grant.ID, "19.79 GiB", `train\x1b[2J\n\tnext`)

	// The folder's name is what keeps other users from the grant.
	secret := strings.TrimPrefix(filepath.Base(grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID]), grant.Grant.ID)
	if strings.Contains(succeed(t, h.Prorata("status", "--json"))+h.Log(), secret) {
		t.Fatal("the status or the log gives away a grant's secret")
	}
}

func TestRunKeepsTheParentDeathSignal(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	for range 20 {
		cmd := h.Prorata("run", "--shares", "1", "--", needProgram(t, "setpriv"), "--dump")
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGUSR2}
		contains(t, succeed(t, cmd), "Parent death signal: USR2")
	}
}
