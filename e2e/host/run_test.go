package host

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestRunGivesWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	for _, c := range []struct {
		flags   []string
		bytes   int64
		compute float64
	}{
		{[]string{"--shares", "25"}, 25 * rig.H100Share, 25},
		{[]string{"--memory", "1.5GiB"}, 1536 * rig.MiB, 1.8944},
		{[]string{"--memory", "4g", "--compute", "60"}, 4 * rig.GiB, 60},
		{[]string{"--memory", "81079MiB"}, rig.H100Bytes, 100},
	} {
		p := h.RunProbe(c.flags...)
		must.Equal(t, "total", p.Do("info").Number("total"), c.bytes)
		grant := h.AwaitGrants(1)[0]
		must.Equal(t, "compute", grant.Devices[0].ComputePercent, c.compute)
		must.Equal(t, "owner", grant.Process.PID, p.Cmd.Process.Pid)
		p.Finish()
	}
	h.AwaitGrants(0)
}

func TestRunFillsTheFullestDeviceFirst(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:2")
	first, second := h.Reserve(api.Request{Shares: 30}), h.Reserve(api.Request{Shares: 80})
	if first.Grant.Devices[0].UUID == second.Grant.Devices[0].UUID {
		t.Fatal("110 shares are on one device")
	}
	must.Equal(t, "the device", h.RunProbe("--shares", "20").Do("devices")["uuids"],
		rig.BareUUIDs(second.Grant.Devices[0].UUID))

	result := must.Fail(t, h.Prorata("run", "--memory", "60GiB", "true"),
		"insufficient capacity for 60 GiB",
		"device 0 (NVIDIA H100 80GB HBM3) has 70 of 100 shares free (55.42 GiB, 70% compute)",
		"has 0 of 100")
	must.Equal(t, "exit code", result.Code, 125)
}

func TestRunStandsAsideForItsCommand(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	whole := func(command ...string) *exec.Cmd {
		return h.Prorata(append([]string{"run", "--shares", "100", "--"}, command...)...)
	}
	cmd := whole("sh", "-c", "cat; echo err >&2; exit 42")
	cmd.Stdin = strings.NewReader("in")
	must.Equal(t, "outcome", must.Run(t, cmd), must.Result{Stdout: "in", Stderr: "err\n", Code: 42})
	// Each of these needs the grant before it to be gone already.
	must.Equal(t, "a missing command", must.Fail(t, whole("no-such-command"), "no-such-command").Code, 127)
	must.Equal(t, "a file that is no program",
		must.Fail(t, whole(filepath.Join(h.Dir, "config.yaml")), "permission denied").Code, 126)

	trapping := rig.StartProbe(t, whole("sh", "-c",
		`trap 'echo trapped result=0; exit 0' USR1; echo ready result=0; while :; do sleep 0.05; done`))
	trapping.Receive()
	must.NoError(t, trapping.Cmd.Process.Signal(syscall.SIGUSR1))
	must.Equal(t, "the answer to a signal", trapping.Receive()["step"], "trapped")
	trapping.Finish()

	p := h.RunProbe("--shares", "100")
	p.Do("info")
	must.NoError(t, p.Cmd.Process.Signal(syscall.SIGTERM))
	_ = p.Cmd.Wait()
	must.Equal(t, "the signal that ended it", p.Cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(), syscall.SIGTERM)
}

func TestAGrantLastsWhileAChildUsesIt(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	// The shell leaves a probe behind on its own standard input, and dies when told.
	p := rig.StartProbe(t, h.Prorata("run", "--shares", "10", "--", "sh", "-c", `exec 3<&0; "$0" - <&3 & wait`,
		h.Tree.Probe()))
	p.Do("take=1GiB")
	must.NoError(t, p.Cmd.Process.Kill())
	p.Do("take=1GiB")
	must.Equal(t, "memory in use", h.AwaitGrants(1)[0].Devices[0].MemoryUsedBytes, 2*rig.GiB+rig.ContextBytes)
	must.NoError(t, p.Input.Close())
	h.AwaitGrants(0) // the shell is a zombie until the next line
	_ = p.Cmd.Wait()
}

func TestANestedRunHasOnlyItsOwnGrant(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	output := must.Succeed(t, h.Prorata("run", "--memory", "8GiB", "--", h.Tree.Program("prorata"), "run",
		"--memory", "2GiB", "--", h.Tree.Probe(), "info"))
	must.Equal(t, "total", testbed.ParseSteps(output)[0].Number("total"), 2*rig.GiB)
}

func TestRunExplainsBadRequests(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "h100:1")
	must.Fail(t, h.Prorata("status"), h.Socket())
	must.Fail(t, h.Prorata("run", "--shares", "1", "true"), "systemctl start prorata")
	h.MustStart()
	for args, message := range map[string]string{
		"true":                         "either --shares or --memory",
		"--shares 1 --memory 1g true":  "--shares and --memory",
		"--shares 1":                   "missing the command",
		"--shares 0 true":              "at least 1",
		"--shares 101 true":            "has 100 of 100 shares free",
		"--memory 4GB true":            "ambiguous",
		"--memory 1g --compute NaN ls": "percentage",
		"--shares 5 --compute 10 true": "only valid with a memory request",
		"--shares 5 --devices 2 true":  "on each of 2 devices",
		"--shares 5 --devices 17 true": "from 1 to 16",
	} {
		must.Equal(t, args, must.Fail(t, h.Prorata(append([]string{"run"}, strings.Fields(args)...)...),
			message).Code, 125)
	}
	h.AwaitGrants(0)

	result := must.Run(t, h.Prorata("run", "--memory", "100MiB", "true"))
	must.Equal(t, "exit code", result.Code, 0)
	must.Contain(t, result.Stderr, "100 MiB of device 0", "too small for a CUDA context")
}

func TestStatusKeepsUsersTextAsText(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	grant := h.Reserve(api.Request{Shares: 25, Command: "train\x1b[2J\n\tnext"})
	table := must.Succeed(t, h.Prorata("status"))
	must.Contain(t, table, "75 of 100", grant.Grant.ID, "19.79 GiB", `train\x1b[2J\n\tnext`)

	// The directory's name is what keeps other users from the grant.
	secret := strings.TrimPrefix(filepath.Base(grant.Edits.Env["PRORATA_GRANT_"+grant.Grant.ID]), grant.Grant.ID)
	if strings.Contains(must.Succeed(t, h.Prorata("status", "--json"))+h.Log(), secret) {
		t.Fatal("the status or the log gives away a grant's secret")
	}
}

func TestRunKeepsTheParentDeathSignal(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	for range 20 {
		cmd := h.Prorata("run", "--shares", "1", "--", need.Program(t, "setpriv"), "--dump")
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGUSR2}
		must.Contain(t, must.Succeed(t, cmd), "Parent death signal: USR2")
	}
}
