package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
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
	second.hasExactly(h100Bytes - 50*GiB - 2*contextBytes)
	nvml := second.do("nvml=0")
	equal(t, "NVML's used", nvml.Number("used_v2"), 50*GiB+2*contextBytes)
	equal(t, "NVML's older used", nvml.Number("used"), nvml.Number("used_v2")+nvml.Number("reserved_v2"))

	var truth struct{ Devices []simroot.Truth }
	check(t, json.Unmarshal([]byte(succeed(t, h.Prorata("sim", "status", root))), &truth))
	equal(t, "what the first holds", truth.Devices[0].HeldBytes[first.cmd.Process.Pid], 50*GiB+contextBytes)

	first.kill()
	second.do("churn=1MiB")
	second.hasExactly(h100Bytes - contextBytes)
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

	for spec, complaint := range map[string]string{
		"h900:1": "there are a10, a100", "h100:0": "at least 1", "h100:65": "room for 64",
		"t4/1g:1": "cannot do MIG", "a100/4g+4g:1": "do not fit", "a100/5g:1": "no MIG size",
	} {
		fail(t, h.Prorata("sim", "run", spec, "--", "true"), complaint)
	}
}
