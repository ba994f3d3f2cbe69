package main

// The driver group: questions about the driver that its documentation leaves open, and on which the stub's and
// the hypervisor's accounting depends.

import (
	"errors"
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"strings"

	"github.com/prorata-gpu/prorata/api"
)

func driverChecks() []check {
	imported := func(way string) func(*bench) (string, error) {
		return func(b *bench) (string, error) { return measureImport(b, way) }
	}
	library := func(name string) func(*bench) (string, error) {
		return func(b *bench) (string, error) { return checkLibraryLimit(b, name) }
	}
	return []check{
		{name: "memory of a graph of 1,000 kernels", run: measureGraph, measures: true},
		{name: "memory of a kernel with an 8 KiB frame", run: measureStack, measures: true},
		{name: "NVML's id for CUDA on a second thread", run: checkThreadID},
		{name: "memory imported by descriptor", run: imported("vmm"), measures: true},
		{name: "memory imported by IPC handle", run: imported("ipc"), measures: true},
		{name: "plain nvidia-smi", run: checkPlainSMI},
		{name: "managed memory", run: checkManaged},
		{name: "compute limit on cuDNN", run: library("cudnn"), timeout: pythonTimeout},
		{name: "compute limit on cuFFT", run: library("cufft"), timeout: pythonTimeout},
		{name: "compute limit on -workload (TensorRT, OptiX)", run: checkWorkloadLimit, timeout: pythonTimeout},
	}
}

// change returns by how many MiB a figure has changed between two moments of an experiment.
func (l experimentOutput) change(key, from, to string) float64 {
	return float64(l.where("after", to).last(key)-l.where("after", from).last(key)) / mib
}

// taken is the fall in free memory. Under a grant that is what the stub has charged.
func (l experimentOutput) taken(from, to string) float64 { return l.change("free", to, from) }

func measureGraph(b *bench) (string, error) {
	withoutGrant, granted, err := b.experimentTwice("graph")
	if err != nil {
		return "", err
	}
	graphs := float64(len(withoutGrant.where("after", "instantiate")))
	return fmt.Sprintf("each takes %.1f MiB at instantiation and %.1f at its first launch, and keeps %.1f when "+
		"destroyed; a grant is charged %.1f at once",
		withoutGrant.taken("capture", "instantiate")/graphs, withoutGrant.taken("instantiate", "launch")/graphs,
		withoutGrant.taken("capture", "destroy")/graphs, granted.taken("capture", "launch")/graphs), nil
}

func measureStack(b *bench) (string, error) {
	withoutGrant, granted, err := b.experimentTwice("stack")
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%.0f MiB at load, %.0f at lookup and %.0f at the first launch, which leaves a stack limit of "+
		"%d bytes; a grant is charged %.0f at once",
		withoutGrant.taken("start", "load"), withoutGrant.taken("load", "lookup"),
		withoutGrant.taken("lookup", "launch"),
		withoutGrant.last("stack_limit"), granted.taken("start", "launch")), nil
}

// checkThreadID fails where the hypervisor, which looks for process ids, would miss the process.
func checkThreadID(b *bench) (string, error) {
	listed, err := b.experiment("thread")
	if err != nil {
		return "", err
	}
	var details []string
	byProcess := 0
	for _, step := range listed {
		id := "neither id"
		if step.Number("under_pid") >= 0 {
			id = "the process id"
			byProcess++
		} else if step.Number("under_tid") >= 0 {
			id = "the thread id"
		}
		details = append(details, fmt.Sprintf("%s with the thread %s", id, step["thread"]))
	}
	detail := fmt.Sprintf("driver %s lists %s", b.gpu.DriverVersion, strings.Join(details, ", and "))
	if byProcess != 2 {
		return "", errors.New(detail)
	}
	return detail, nil
}

func measureImport(b *bench, way string) (string, error) {
	withoutGrant, granted, err := b.experimentTwice("import", way)
	if err != nil {
		return "", err
	}
	if withoutGrant.last("importer") < 0 {
		return "", skipped("NVML does not list the processes by the ids that they have here")
	}
	return fmt.Sprintf("for 256 MiB, NVML adds %.0f MiB to the exporter and %.0f to the importer; "+
		"a grant that has both is charged %.0f",
		withoutGrant.change("exporter", "start", "import"), withoutGrant.change("importer", "export", "import"),
		granted.taken("start", "import")), nil
}

// checkPlainSMI runs nvidia-smi with no arguments, whose table of processes may not use the calls that the stub hooks.
func checkPlainSMI(b *bench) (string, error) {
	if _, err := exec.LookPath("nvidia-smi"); err != nil {
		return "", skipped("it is not on PATH")
	}
	neighbour, err := b.start(&api.Request{}, b.loadCommand("burst=1 think=100000000"))
	if err != nil {
		return "", err
	}
	whole, err := b.output(b.withoutGrant("nvidia-smi"))
	b.recordLog("nvidia-smi without a grant", whole)
	if err != nil {
		return "", skipBrokenWithoutProrata(err.Error())
	}
	share, err := b.output(b.withGrant("nvidia-smi"))
	b.recordLog("nvidia-smi under a grant", share)
	if err != nil {
		return "", err
	}
	return verifySMI(whole, share, neighbour.Process.Pid)
}

// verifySMI compares what nvidia-smi has printed without a grant and with one, beside another tenant's process.
func verifySMI(whole, share string, neighbour int) (string, error) {
	processRow := regexp.MustCompile(fmt.Sprintf(`\s%d\s+C\s`, neighbour))
	switch {
	case !regexp.MustCompile(fmt.Sprintf(`\b%d(MiB|,)`, limit/mib)).MatchString(share):
		return "", fmt.Errorf("it does not show the grant's %d MiB", limit/mib)
	case processRow.MatchString(share):
		return "", errors.New("it shows the grant's memory, but lists another tenant's process")
	case !processRow.MatchString(whole):
		return "shows the grant's memory; processes are unchecked, as it lists none even without a grant", nil
	}
	return "shows the grant's memory, and hides another tenant's process", nil
}

// checkManaged asks for managed memory beyond a share. It never asks for any beyond what the GPU has free.
func checkManaged(b *bench) (string, error) {
	const beyondShare = limit + gib
	if err := b.requireFree(2 * beyondShare); err != nil {
		return "", err
	}
	withoutGrant, err := b.experiment("managed", min(gib, b.hostMemory/4))
	if err != nil {
		return "", err
	}
	cmd := b.withGrant(b.host.Tree.Probe(), "way=managed", fmt.Sprint("take=", beyondShare), "take=1GiB")
	if _, err := b.steps(cmd, ok, oom, ok); err != nil {
		return "", fmt.Errorf("5 GiB and then 1 GiB, under a grant of 4 GiB: %w", err)
	}
	oversubscription := "does not allow"
	if withoutGrant.where("step", "attributes").last("oversubscription") == 1 {
		oversubscription = "allows"
	}
	return fmt.Sprintf("5 GiB gets out-of-memory under a grant of 4; without one, the driver takes %.0f MiB at "+
		"allocation and %.0f at first use, and says that it %s more than the GPU has (not tried)",
		withoutGrant.taken("start", "allocate"), withoutGrant.taken("allocate", "fill"), oversubscription), nil
}

// checkLibraryLimit has no fallback, because it tests whether one specific library's launches go through the stub's
// hooks.
func checkLibraryLimit(b *bench, library string) (string, error) {
	command, err := b.script("library_load.py", library)
	if err != nil {
		return "", err
	}
	t, err := b.tryScript(command)
	if err != nil {
		return "", err
	}
	if t.failure != "" {
		return "", skipBrokenWithoutProrata(t.failure)
	}
	return checkLimitByNVML(b, command)
}

func checkWorkloadLimit(b *bench) (string, error) {
	if b.workload == "" {
		return "", skipped("give -workload a command that keeps the GPU busy, such as trtexec or an OptiX sample")
	}
	return checkLimitByNVML(b, []string{"sh", "-c", b.workload})
}

// checkLimitByNVML works with any command that keeps the GPU busy until it is killed.
func checkLimitByNVML(b *bench, command []string) (string, error) {
	const limitPercent, busyEnough = 25, 60
	sampler, err := b.startSampler()
	if err != nil {
		return "", err
	}
	tenant, err := b.launch(&api.Request{MemoryBytes: b.gpu.MemoryBytes / 2}, command)
	if err != nil {
		return "", err
	}
	var unlimited float64
	// Two spans in a row must be busy, since NVML may still be reporting on an earlier process.
	busySpans := 0
	err = b.await("the command to keep the GPU busy", func() (bool, error) {
		log, _, err := b.measureWithClocks("no limit", sampler)
		unlimited = log.mean("utilization")
		busySpans++
		if unlimited < busyEnough {
			busySpans = 0
		}
		return busySpans == 2, errors.Join(err, stillRunning(tenant))
	})
	if err != nil {
		return "", err
	}
	if err := b.setComputeLimit(tenant, limitPercent); err != nil {
		return "", err
	}
	log, _, err := b.measureWithClocks(fmt.Sprint("limit ", limitPercent), sampler)
	if err := errors.Join(err, stillRunning(tenant)); err != nil {
		return "", err
	}
	busy := log.mean("utilization")
	detail := fmt.Sprintf("%.1f%% busy with no limit, and %.1f%% with a limit of %d", unlimited, busy, limitPercent)
	return b.checkTolerance(detail, math.Abs(busy-limitPercent), 5)
}
