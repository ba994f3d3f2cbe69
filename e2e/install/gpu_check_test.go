package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// gpuCheckResults is GROUP.json, as docs/internals/gpu-check.md describes it.
type gpuCheckResults struct {
	Finished  string
	Simulated bool
	GPU       struct {
		Model         string
		DriverVersion string `json:"driver_version"`
	}
	Checks []gpuCheckRow
}

type gpuCheckRow struct {
	Name, Result, Detail string
	StandIn              string `json:"stand_in"`
	Measurements         []map[string]any
}

// values returns a key's numbers in the measurements whose other keys have the given values.
func (r gpuCheckRow) values(key string, where map[string]string) (values []float64) {
	for _, m := range r.Measurements {
		value, matches := m[key].(float64)
		for other, want := range where {
			matches = matches && m[other] == want
		}
		if matches {
			values = append(values, value)
		}
	}
	return values
}

// gpuCheck runs gpu-check on simulated GPUs, with a Python that has no frameworks.
type gpuCheck struct {
	rig.Host
	// spec has two GPUs, of which gpu-check must use one.
	spec string
}

func newGPUCheck(t *testing.T) gpuCheck {
	g := gpuCheck{rig.NewHost(t, ""), "h100:2,strict-memory"}
	g.setPython(`echo "No module named 'torch'" >&2; exit 1`)
	must.NoError(t, os.Mkdir(g.Dir+"/tmp", 0o755))
	t.Cleanup(func() { nomadrig.KillLeftovers(t, g.Dir) })
	return g
}

func (g gpuCheck) setPython(script string) {
	must.WriteFile(g.T, g.Dir+"/python", "#!/bin/sh\n"+script+"\n")
}

func (g gpuCheck) command(flags ...string) *exec.Cmd {
	cmd := g.Prorata(slices.Concat([]string{
		"sim", "run", "--root", g.Dir + "/sim", g.spec, "--", g.Tree.Program("gpu-check"),
		"-python", g.Dir + "/python", "-out", g.Dir + "/out", "-span", "300ms", "-host-memory", "128MiB",
	}, flags)...)
	cmd.Env = append(cmd.Env, "TMPDIR="+g.Dir+"/tmp")
	return cmd
}

// throughScript returns a shell that runs a script, with a command as its arguments.
func throughScript(script string, cmd *exec.Cmd) *exec.Cmd {
	shell := exec.Command("sh", append([]string{"-c", script, "sh"}, cmd.Args...)...)
	shell.Env = cmd.Env
	return shell
}

func (g gpuCheck) read(group string) (results gpuCheckResults, err error) {
	data, err := os.ReadFile(filepath.Join(g.Dir, "out", group+".json"))
	if err != nil {
		return results, err
	}
	return results, json.Unmarshal(data, &results)
}

// rows returns a finished group's checks by name, and fails if the run has left a file behind.
func (g gpuCheck) rows(group string) map[string]gpuCheckRow {
	g.T.Helper()
	results, err := g.read(group)
	must.NoError(g.T, err)
	must.Equal(g.T, "whether the group has finished", results.Finished != "", true)
	must.Equal(g.T, "the GPU", fmt.Sprint(results.Simulated, results.GPU), "true {NVIDIA H100 80GB HBM3 580.65.06}")
	left, err := os.ReadDir(g.Dir + "/tmp")
	must.NoError(g.T, err)
	must.Equal(g.T, "the files left", fmt.Sprint(left), "[]")
	rows := map[string]gpuCheckRow{}
	for _, row := range results.Checks {
		rows[row.Name] = row
	}
	return rows
}

func (g gpuCheck) expect(row gpuCheckRow, result string, details ...string) {
	g.T.Helper()
	must.Equal(g.T, fmt.Sprintf("the result of %q (%s)", row.Name, row.Detail), row.Result, result)
	must.Contain(g.T, row.Detail, details...)
}

// fromBundle moves to an unpacked bundle, which is all that a host with a GPU gets.
func (g gpuCheck) fromBundle(t *testing.T) gpuCheck {
	bundle := filepath.Join(g.Dir, "bundle.tar.gz")
	rig.MakeCommand(t, bundle, "BUNDLE="+bundle)
	info, err := os.Stat(bundle)
	must.NoError(t, err)
	// With Nomad and runc, packed as the docs say, it must fit in 64 MiB.
	if info.Size() > 25*rig.MiB {
		t.Fatalf("the bundle has %d bytes", info.Size())
	}
	must.Succeed(t, exec.Command("tar", "-C", g.Dir, "-xzf", bundle))
	g.Tree = install.Tree(filepath.Join(g.Dir, "gpu-check"))
	return g
}

func TestTheGPUCheckBundlePassesOnTheSimulator(t *testing.T) {
	t.Parallel()
	need.Root(t)
	g := newGPUCheck(t).fromBundle(t)
	g.spec += ",need-nodes"
	mainJob := []string{"-nomad", need.Nomad(t), "-runc", need.Program(t, "runc"), "-group", "nomad,containers"}
	strictUmask := throughScript(`umask 077; exec "$@"`, g.command(append(mainJob, "-group", "basic,frameworks")...))
	must.Contain(t, must.Fail(t, strictUmask, "group frameworks checked nothing").Stdout,
		"Checking simulated", "19 passed, 0 failed, 8 skipped", "pass    nvidia-smi")
	g.expect(g.rows("frameworks")["JAX"], "skip", "does not run even without prorata", "No module named")
	const standIn = "cuda-probe stands in for PyTorch"
	for _, row := range g.rows("nomad") {
		g.expect(row, "pass", "31.67 GiB, 23.75 GiB, 15.83 GiB", standIn, "No module named 'torch'")
		must.Equal(t, "the smallest job's results",
			fmt.Sprint(row.values("result", map[string]string{"case": "small"})),
			"[0 0 0 2 0 0]")
	}
	for _, row := range g.rows("containers") {
		g.expect(row, "pass", "19.79 GiB", standIn)
		must.Equal(t, "the container's memory", row.values("total", map[string]string{"case": "container"})[0],
			enginerig.Quarter)
	}
	// So short a span has a wide tolerance.
	must.Contain(t, must.Succeed(t, g.command("-only", "compute limit, every way", "-span", "1s")), "1 passed")

	// The checks can fail: here the stub is a library that does nothing.
	must.Succeed(t, exec.Command("cp", "-f", filepath.Join(g.Tree.Simulator(), "libnvidia-ml.so.1"), g.Tree.Stub()))
	const sample = "by link|raw_exec|wrapper|plain nvidia-smi"
	broken := g.command(append(mainJob, "-group", "basic,driver", "-only", sample)...)
	must.Contain(t, must.Fail(t, broken, "some checks failed").Stdout, "FAIL    limit by link",
		"0 passed, 4 failed, 0 skipped")
}

func TestGPUCheckLogsClocksUnderEachLimit(t *testing.T) {
	t.Parallel()
	g := newGPUCheck(t)
	// Its verdict is of timing, which a loaded machine may upset.
	must.Run(t, g.command("-group", "matmul", "-only", "8192, zeros"))
	row := g.rows("matmul")["compute limits, PyTorch matmuls of 8192, zeros"]
	must.Contain(t, row.Detail, "none: ", "; 90: ", " pace, 1900 MHz", "cuda-load stands in")
	samples := func(key, label string) []float64 {
		return row.values(key, map[string]string{"case": label + ": clocks"})
	}
	for _, target := range testbed.CapTargets {
		must.Equal(t, "the clock", samples("sm_mhz", fmt.Sprint("limit ", target))[0], 1900)
	}
	limited, unlimited := slices.Min(samples("utilization", "limit 10")), slices.Max(samples("utilization", "no limit"))
	if limited >= unlimited {
		t.Fatalf("the GPU was %g%% busy with a limit of 10, and %g%% with none", limited, unlimited)
	}
}

func TestGPUCheckMeasuresAModelAloneAndBesideANeighbour(t *testing.T) {
	t.Parallel()
	g := newGPUCheck(t)
	must.Succeed(t, g.command("-group", "transformer"))
	rows := g.rows("transformer")
	for _, mode := range []string{"decoding", "training"} {
		g.expect(rows["transformer, "+mode+" alone"], "info", "no grant: ", "; grant: ", "; metered: ", "; limit 50: ")
		g.expect(rows["transformer, "+mode+" beside training"], "info", "no grants: ", "QoS medium: ", "neighbour ")
	}
	beside := rows["transformer, decoding beside training"]
	must.Contain(t, beside.StandIn, "cuda-load")
	counts := beside.values("launches", map[string]string{"case": "grants, QoS high: load 2"})
	must.Equal(t, "the neighbour's answers", len(counts), 6)
	must.Equal(t, "whether the neighbour has worked", counts[5] > counts[0], true)
}

func TestGPUCheckAsksTheDriver(t *testing.T) {
	t.Parallel()
	g := newGPUCheck(t)
	// The verdict on the workload is of timing.
	must.Run(t, g.command("-group", "driver", "-workload", "exec "+g.LoadProgram()+" ns=10000000"))
	rows := g.rows("driver")
	g.expect(rows["memory of a graph of 1,000 kernels"], "info", "each takes")
	g.expect(rows["memory of a kernel with an 8 KiB frame"], "info", "2 MiB at load", "charged 2 at once")
	g.expect(rows["NVML's id for CUDA on a second thread"], "pass", "the process id with the thread exited")
	for _, way := range []string{"descriptor", "IPC handle"} {
		g.expect(rows["memory imported by "+way], "info",
			"256 MiB to the exporter and 0 to the importer", "charged 256")
	}
	g.expect(rows["plain nvidia-smi"], "pass", "shows the grant's memory")
	g.expect(rows["managed memory"], "pass", "out-of-memory", "(not tried)")
	g.expect(rows["compute limit on cuDNN"], "skip", "No module named")
	const workload = "compute limit on -workload (TensorRT, OptiX)"
	must.Contain(t, rows[workload].Detail, "with a limit of 25")

	must.Fail(t, g.command("-only", "workload", "-workload", "echo no licence >&2"), "some checks failed")
	g.expect(g.rows("driver")[workload], "FAIL", "ended too soon", "no licence")
}

func TestGPUCheckRunsTheSwapExperiments(t *testing.T) {
	t.Parallel()
	g := newGPUCheck(t)
	must.Succeed(t, g.command("-group", "swap"))
	rows := g.rows("swap")
	for name, row := range rows {
		switch name {
		case "memfd of transparent pages", "memfd of huge pages":
			// These depend on the kernel's settings.
			if row.Result != "info" {
				g.expect(row, "skip", "huge pages")
			}
		case "checkpoint of 4 GiB", "checkpoint of 16 GiB":
			g.expect(row, "skip", "-host-memory allows 128 MiB")
		case "VMM copies, fills and graphs across chunks":
			g.expect(row, "pass", "graph-after-remap")
		default:
			g.expect(row, "info")
			// That is how a figure that the experiment did not print would show.
			must.Equal(t, "whether a figure is negative in "+row.Detail, strings.Contains(row.Detail, " -"), false)
		}
	}
	g.expect(rows["VMM questions"], "info", "21 of 21")
	must.Equal(t, "copies", len(rows["host copies"].values("ns", map[string]string{"direction": "both"})), 6)
	must.Equal(t, "handovers", len(rows["VMM handover between processes"].values("ns", nil)), 4)
	restored := rows["checkpoint with a registered image"].values("bytes", map[string]string{"phase": "restore"})
	must.Equal(t, "whether it restored 32 MiB twice",
		slices.Equal(restored, []float64{32 * rig.MiB, 32 * rig.MiB}), true)
}

func TestGPUCheckSwapsRealProcesses(t *testing.T) {
	t.Parallel()
	g := newGPUCheck(t)
	must.Succeed(t, g.command("-group", "swapping"))
	rows := g.rows("swapping")
	g.expect(rows["allocations, mappings and graphs"], "pass", "32 MiB swapped out")
	g.expect(rows["three tenants beside a guaranteed one"], "pass", "each read back its 32 MiB")
	g.expect(rows["speed, beside the driver's checkpoint"], "info", "64 MiB is swapped in", "checkpoint restores it")
	g.expect(rows["JAX"], "skip", "No module named")
}

func TestGPUCheckLeavesABusyGPUAlone(t *testing.T) {
	t.Parallel()
	g := newGPUCheck(t)
	other := rig.StartProbe(t, g.Prorata("sim", "run", "--root", g.Dir+"/sim", g.spec, "--", g.Tree.Probe(), "-"))
	other.Do("take=77GiB")
	output := must.Fail(t, g.command("-group", "basic,driver,swap,transformer",
		"-only", "every way to take|simulator answers|managed|handover|decoding alone"), "checked nothing").Stdout
	must.Contain(t, output, "0 passed, 0 failed, 5 skipped")
	managed := g.rows("driver")["managed memory"]
	g.expect(managed, "skip", "it needs 10 GiB of the GPU")
	must.Equal(t, "the allocations that it tried", len(managed.values("bytes", nil)), 0)
	g.expect(g.rows("swap")["VMM handover between processes"], "skip", "is in use")
}

func TestGPUCheckSaysWhichFacilityIsMissing(t *testing.T) {
	t.Parallel()
	need.Root(t)
	g := newGPUCheck(t)
	const execJobs, hooked = "three Nomad jobs with exec", "a container through the hook"
	groups := []string{"-group", "nomad,containers", "-only", "with exec|hook"}
	must.Succeed(t, g.command("-only", "with exec|through the hook"))
	must.Fail(t, g.command(groups...), "group nomad checked nothing", "group containers checked nothing")
	g.expect(g.rows("nomad")[execJobs], "skip", "-nomad")
	g.expect(g.rows("containers")[hooked], "skip", "-runc")

	must.Fail(t, g.command("-only", hooked, "-runc", "/bin/true"), "some checks failed")
	g.expect(g.rows("containers")[hooked], "FAIL", "-runc /bin/true is not runc")

	groups = append(groups, "-nomad", need.Nomad(t), "-runc", need.Program(t, "runc"))
	// Go makes the new namespace's mounts private, so the host keeps its cgroups.
	noCgroups := throughScript(`umount -R /sys/fs/cgroup && exec "$@"`, g.command(groups...))
	noCgroups.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	must.Fail(t, noCgroups, "checked nothing")
	g.expect(g.rows("nomad")[execJobs], "skip", "cgroup")
	g.expect(g.rows("containers")[hooked], "skip", "runc fails here even without prorata", "cgroup")

	g = newGPUCheck(t)
	g.Host = g.Public()
	must.Succeed(t, exec.Command("chown", "-R", fmt.Sprint(rig.Nobody), g.Dir))
	must.Fail(t, rig.AsNobody(g.command("-group", "nomad,containers", "-nomad", "true", "-runc", "true")),
		"checked nothing")
	g.expect(g.rows("nomad")[execJobs], "skip", "needs root")
	g.expect(g.rows("containers")[hooked], "skip", "needs root")
}

func TestGPUCheckKeepsItsResultsWhenACheckHangs(t *testing.T) {
	t.Parallel()
	g := newGPUCheck(t)
	g.setPython(`echo "take bytes=7 result=0"; exec sleep 1000`)

	cmd := g.command("-group", "basic,frameworks", "-only", "by link|JAX|CuPy")
	must.NoError(t, cmd.Start())
	must.Eventually(t, func() error {
		results, err := g.read("frameworks")
		if err == nil && len(results.Checks[0].Measurements) == 0 {
			return errors.New("the first line has not been recorded")
		}
		return err
	})
	must.NoError(t, cmd.Process.Signal(syscall.SIGKILL))
	_ = cmd.Wait()
	basic, err := g.read("basic")
	must.NoError(t, err)
	g.expect(basic.Checks[0], "pass")
	killed, err := g.read("frameworks")
	must.NoError(t, err)
	must.Equal(t, "when the group finished", killed.Finished, "")
	g.expect(killed.Checks[0], "running")
	must.Equal(t, "its measurement", killed.Checks[0].values("bytes", nil)[0], 7)
	g.expect(killed.Checks[1], "pending")

	g = newGPUCheck(t)
	g.setPython("sleep 1000")
	must.Fail(t, g.command("-only", "JAX|CuPy", "-budget", "2s"), "some checks failed")
	g.expect(g.rows("frameworks")["JAX"], "FAIL", "budget of 2s ran out")
	g.expect(g.rows("frameworks")["CuPy"], "FAIL", "not run")
}

func TestGPUCheckRefusesBadFlags(t *testing.T) {
	t.Parallel()
	g := newGPUCheck(t)
	for message, flags := range map[string][]string{
		`there is no group "swop"`:  {"-group", "basic,swop"},
		"leaves nothing to check":   {"-group", "swap", "-only", "JAX"},
		"choose groups with -group": {"swap"},
		"/no/nomad":                 {"-nomad", "/no/nomad"},
		"at least 128 MiB":          {"-host-memory", "1MiB"},
		"-span must be positive":    {"-span", "0s"},
		"choose another with -out":  {"-out", g.Dir + "/python/out"},
		"error parsing regexp":      {"-skip", "("},
	} {
		must.Fail(t, g.command(flags...), message)
	}
}
