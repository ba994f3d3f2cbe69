package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/simroot"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestSimSharesADeviceBetweenProcesses(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	root := filepath.Join(h.Dir, "sim")
	start := func() *probe {
		return startProbe(t, h.Prorata("sim", "run", "--root", root, "h100:2", "--", h.Tree.Probe(), "-"))
	}
	first := start()
	equal(t, "total", first.do("info").Number("total"), h100Bytes)
	first.do("take=50GiB")
	second := start()
	second.do("take=1MiB") // the rest is whole pages
	second.hasExactly(h100Bytes - 50*GiB - 2*contextBytes - MiB)
	nvml := second.do("nvml=0")
	equal(t, "NVML's used", nvml.Number("used_v2"), 50*GiB+2*contextBytes+MiB)
	equal(t, "NVML's older used", nvml.Number("used"), nvml.Number("used_v2")+nvml.Number("reserved_v2"))

	var truth struct{ Devices []simroot.Truth }
	check(t, json.Unmarshal([]byte(succeed(t, h.Prorata("sim", "status", root))), &truth))
	equal(t, "what the first holds", truth.Devices[0].HeldBytes[first.cmd.Process.Pid], 50*GiB+contextBytes)

	first.kill()
	second.do("churn=1MiB")
	second.hasExactly(h100Bytes - contextBytes - MiB)
	second.do("use=1")
	equal(t, "data intact", second.do("work").Number("intact"), 1)

	const gpuIsLost, unknown = 15, 999
	succeed(t, h.Prorata("sim", "fault", root, "1", "lost"))
	second.expect(unknown, "take=1MiB")
	second.expect(gpuIsLost, "nvml=1")
	second.do("nvml=0")
	succeed(t, h.Prorata("sim", "fault", root, "1", "clear"))
	second.do("nvml=1")
	fail(t, h.Prorata("sim", "fault", root, "5", "lost"), `no device "5"`)
	fail(t, h.Prorata("sim", "fault", h.Dir, "0", "lost"), "not a simulator's root")
}

func TestSimShowsOneMIGInstanceToAProcess(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	steps := testbed.ParseSteps(succeed(t, h.Prorata("sim", "run", "a100/3g+1g:1", "--", h.Tree.Probe(), "devices", "info")))
	equal(t, "devices", steps[0].Number("count"), 1)
	equal(t, "total", steps[1].Number("total"), 40448*MiB)
}

// buildSimCases compiles testdata/sim, a program that runs the case that is named, or lists them.
func buildSimCases(h host) string {
	h.t.Helper()
	program, libraries := filepath.Join(h.Dir, "cases"), filepath.Join(string(h.Tree), "lib/prorata/sim")
	args := []string{"-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-g", "-pthread", "-o", program}
	if strings.HasSuffix(string(h.Tree), "sanitized") {
		args = append(args, "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
	}
	args = append(args, filesMatching(h.t, "testdata/sim/*.c")...)
	succeed(h.t, exec.Command("cc", append(args, filesMatching(h.t, libraries, "*.so.1")...)...))
	return program
}

func TestSimIsAsStrictAsTheDriver(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	program := buildSimCases(h)
	cases := strings.Split(strings.TrimSpace(succeed(t, h.Prorata("sim", "run", "h100:1", "--", program))), "\n")
	for _, line := range cases {
		name, spec, _ := strings.Cut(line, " ")
		t.Run(name, func(t *testing.T) {
			equal(t, "the outcome", run(t, h.Prorata("sim", "run", spec, "--", program, name)), outcome{stdout: "passed\n"})
		})
	}
}

func TestSimNamesProcessesByTheChosenNamespace(t *testing.T) {
	t.Parallel()
	needRoot(t)
	h := newHost(t, "")
	program, root := buildSimCases(h), filepath.Join(h.Dir, "sim")
	onRoot := func(command ...string) *exec.Cmd {
		return h.Prorata(append([]string{"sim", "run", "--root", root, "h100:1", "--"}, command...)...)
	}
	tenant := onRoot(needProgram(t, "unshare"), "--pid", "--fork", "--mount-proc", "--kill-child", program, "--spin")
	p := startProbe(t, tenant)
	inside, err := p.output.ReadString('\n')
	check(t, err)
	children, err := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", tenant.Process.Pid))
	check(t, err)
	hostPID := strings.TrimSpace(string(children))
	if slices.Contains(strings.Fields(inside), "1") {
		t.Fatalf("NVML gave a process in a container its own pid: %s", inside)
	}

	for pids, want := range map[string]string{"host": hostPID + " " + hostPID, "own": "1 1", "mixed": "1 " + hostPID} {
		succeed(t, h.Prorata("sim", "fault", root, "0", "pids", pids))
		equal(t, "the listed and the sampled pid under "+pids, succeed(t, onRoot(program, "--pids")), want+"\n")
	}
	fail(t, h.Prorata("sim", "fault", root, "0", "pids", "other"), "host, own or mixed")
}

func TestRunOnTheSimulatorLeavesNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	cmd := h.Prorata("sim", "run", "t4:1", "--", "sh", "-c", `cat; echo " $NVIDIA_DRIVER_ROOT"; nvidia-smi >/dev/null && exit 7`)
	cmd.Stdin = strings.NewReader("input")
	result := run(t, cmd)
	equal(t, "exit code", result.code, 7)
	input, root, _ := strings.Cut(strings.TrimSpace(result.stdout), " ")
	equal(t, "what it read", input, "input")
	contains(t, root, "prorata-sim-")
	eventually(t, func() error {
		if _, err := os.Stat(root); err == nil {
			return errors.New("the root is still there")
		}
		return nil
	})

	fail(t, h.Prorata("sim", "bogus"), `unknown command "bogus"`)
	for spec, complaint := range map[string]string{
		"h900:1": "there are a10, a100", "h100:0": "at least 1", "h100:65": "room for 64",
		"t4/1g:1": "cannot do MIG", "a100/4g+4g:1": "do not fit", "a100/5g:1": "no MIG size", "h100:1@11.8": "no simulated CUDA",
	} {
		fail(t, h.Prorata("sim", "run", spec, "--", "true"), complaint)
	}
}
