package main

// The basic group: discovery, memory limits, what a tenant sees, the worker, and the simulator's conformance.

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func basicChecks() []check {
	all := []check{
		{name: "discovery agrees with CUDA", run: checkDiscovery},
		{name: "driver files for isolated tasks", run: checkDriverFiles},
	}
	for _, route := range []string{"link", "dlsym", "getproc"} {
		run := func(b *bench) (string, error) { return checkRoute(b, route) }
		all = append(all, check{name: "limit by " + route, run: run})
	}
	return append(all,
		check{name: "every way to take memory", run: checkAllocationAPIs, timeout: 3 * time.Minute},
		check{name: "the context is charged", run: checkContext},
		check{name: "kernel and copies", run: checkWork},
		check{name: "limit over two processes", run: checkTwoProcesses},
		check{name: "NVML shows the share", run: checkNVML},
		check{name: "kernels and copies through a worker", run: checkRemote},
		check{name: "no GPU without the stub", run: checkFailsClosed},
		check{name: "nvidia-smi shows the share", run: checkSMI},
		check{name: "a shell starts promptly", run: checkStartUp},
		check{name: "the simulator answers as this driver", run: checkConformance},
	)
}

func checkDiscovery(b *bench) (string, error) {
	steps, err := b.steps(b.withoutGrant(b.host.Tree.Probe(), "devices", "info"), ok, ok)
	if err != nil {
		return "", err
	}
	if uuid := steps[0]["uuids"]; uuid == "" || !strings.HasSuffix(b.gpu.UUID, uuid) {
		return "", fmt.Errorf("NVML has %s and CUDA has %s", b.gpu.UUID, uuid)
	}
	ours := int64(b.gpu.MemoryBytes)
	cudas := steps[1].Number("device_total")
	detail := fmt.Sprintf("%d MiB usable; CUDA says %d MiB", ours>>20, cudas>>20)
	if max(ours-cudas, cudas-ours) > 16<<20 {
		return "", errors.New(detail)
	}
	return detail, nil
}

func checkDriverFiles(b *bench) (string, error) {
	reservation, err := b.host.Client().Reserve(b.ctx, api.Request{Shares: 1})
	if err != nil {
		return "", err
	}
	if err := b.host.Client().Release(b.ctx, reservation.Grant.ID); err != nil {
		return "", err
	}
	edits := reservation.Edits
	b.record("one share", measurement{
		"step": "edits", "mounts": edits.Mounts, "links": edits.Links, "nodes": edits.Nodes,
	})
	isDriver := func(link device.Link) bool { return strings.HasSuffix(link.Path, "/libcuda.so.1") }
	if !slices.ContainsFunc(edits.Links, isDriver) {
		status, err := b.host.Client().Status(b.ctx)
		return "", errors.Join(fmt.Errorf("libcuda.so.1 was not found: %s", strings.Join(status.Warnings, "; ")), err)
	}
	return fmt.Sprintf("%d mounts, %d links, %d device nodes",
		len(edits.Mounts), len(edits.Links), len(edits.Nodes)), nil
}

func checkRoute(b *bench, route string) (string, error) {
	cmd := b.withGrant(b.host.Tree.Probe(), "route="+route, "info", "take=2GiB", "take=2560MiB", "free", "take=2560MiB")
	steps, err := b.steps(cmd, ok, ok, ok, oom, ok, ok)
	if err != nil {
		return "", err
	}
	const detail = "sees 4 GiB; 2.5 GiB gets out-of-memory beside 2 GiB, and succeeds after a free"
	return detail, expectLimit(steps[1], "total", "device_total")
}

func checkWork(b *bench) (string, error) {
	steps, err := b.steps(b.withGrant(b.host.Tree.Probe(), "work"), ok)
	if err == nil && steps[0].Number("intact") != 1 {
		err = errors.New("the data came back changed")
	}
	return "the data came back intact", err
}

func checkTwoProcesses(b *bench) (string, error) {
	// The second process starts once the first has printed its line, and the third once the first is dead.
	const script = `mkfifo "$1"; "$0" take=2GiB wait >"$1" & exec 3<"$1"; read -r line <&3; echo "$line"
		"$0" take=1536MiB; kill -9 $!; wait; "$0" take=2560MiB`
	_, err := b.steps(b.withGrant("sh", "-c", script, b.host.Tree.Probe(), b.host.Dir+"/pipe"), ok, oom, ok)
	return "they count together, and a killed one's memory comes back", err
}

func checkNVML(b *bench) (string, error) {
	steps, err := b.steps(b.withGrant(b.host.Tree.Probe(), "take=1GiB", "nvml="+b.gpu.UUID), ok, ok)
	if err != nil {
		return "", err
	}
	used := steps[1].Number("used_v2")
	if steps[1].Number("count") != 1 || used < 1<<30 {
		return "", fmt.Errorf("expected one GPU with 1 GiB or more in use: %v", steps[1])
	}
	return bytesize.Format(uint64(used)) + " of 4 GiB in use", expectLimit(steps[1], "total", "total_v2")
}

func checkFailsClosed(b *bench) (string, error) {
	reservation, err := b.host.Client().Reserve(b.ctx, api.Request{Shares: 1})
	if err != nil {
		return "", err
	}
	reservation.Edits.Preload = nil
	cmd := exec.Command(b.host.Tree.Probe(), "devices")
	cmd.Env = reservation.Edits.Environ(testbed.Environ())
	_, err = b.steps(cmd, testbed.NoDevice)
	return "cuInit finds no device", errors.Join(err, b.host.Client().Release(b.ctx, reservation.Grant.ID))
}

func checkSMI(b *bench) (string, error) {
	if _, err := exec.LookPath("nvidia-smi"); err != nil {
		return "", skipped("it is not on PATH")
	}
	cmd := b.withGrant("nvidia-smi", "--query-gpu=uuid,memory.total,memory.used", "--format=csv,noheader,nounits")
	text, err := b.output(cmd)
	if want := fmt.Sprintf("%s, %d, 0\n", b.gpu.CardUUID(), limit>>20); err == nil && text != want {
		err = fmt.Errorf("it printed %q, not %q", text, want)
	}
	return "one GPU of 4096 MiB", err
}

func checkAllocationAPIs(b *bench) (string, error) {
	// Two of the allocation APIs take managed memory, and request 2 GiB up to three times.
	if err := b.requireFree(8 * gib); err != nil {
		return "", err
	}
	steps, err := b.steps(b.withoutGrant(b.host.Tree.Probe(), "way="), ok)
	if err != nil {
		return "", err
	}
	var held, unavailable, faults []string
	for way := range strings.SplitSeq(steps[0]["names"], ",") {
		_, err := b.steps(b.withoutGrant(b.host.Tree.Probe(), "way="+way, "take=64MiB", "free"), ok, ok, ok)
		if err != nil {
			unavailable = append(unavailable, way)
			continue
		}
		cmd := b.withGrant(b.host.Tree.Probe(), "way="+way, "take=2GiB", "take=2GiB", "free", "take=2GiB")
		if _, err := b.steps(cmd, ok, ok, oom, ok, ok); err != nil {
			faults = append(faults, fmt.Sprintf("%s: %v", way, err))
		}
		held = append(held, way)
	}
	if len(faults) > 0 || len(held) == 0 {
		return "", fmt.Errorf("%d ways tried; %s", len(held), strings.Join(faults, "; "))
	}
	detail := fmt.Sprintf("%d allocation APIs return OOM above the limit, and are credited when freed", len(held))
	if len(unavailable) > 0 {
		detail += "; this driver lacks " + strings.Join(unavailable, ", ")
	}
	return detail, nil
}

// checkContext fails if the stub has had to fall back on its estimate.
func checkContext(b *bench) (string, error) {
	cmd := b.withGrant("sh", "-c", `TF_ENABLE_LOG=1 "$0" info 2>&1`, b.host.Tree.Probe())
	text, err := b.output(cmd)
	steps := testbed.ParseSteps(text)
	if err != nil || len(steps) != 1 || steps[0].Result() != ok {
		return "", errors.Join(fmt.Errorf("it printed %q", text), err)
	}
	charged := bytesize.Format(uint64(limit - steps[0].Number("free")))
	if !strings.Contains(text, "of context overhead") {
		return "", fmt.Errorf("NVML did not list the process, so an estimate of %s was charged", charged)
	}
	return charged + ", as NVML measures it", nil
}

func checkStartUp(b *bench) (string, error) {
	const starts = 200
	loop := fmt.Sprintf("i=0; while [ $i -lt %d ]; do sh -c :; i=$((i+1)); done", starts)
	var each []time.Duration
	for _, cmd := range []*exec.Cmd{b.withoutGrant("sh", "-c", loop), b.withGrant("sh", "-c", loop)} {
		start := time.Now()
		if _, err := b.output(cmd); err != nil {
			return "", err
		}
		took := time.Since(start)
		b.record(describe(cmd), measurement{"step": "starts", "count": starts, "ns": took.Nanoseconds()})
		each = append(each, (took / starts).Round(10*time.Microsecond))
	}
	return fmt.Sprintf("%v without the stub, %v with it", each[0], each[1]), nil
}

func (b *bench) conformance(cmd *exec.Cmd) (map[string]string, error) {
	text, err := b.output(cmd)
	answers := map[string]string{}
	for line := range strings.Lines(text) {
		question, answer, _ := strings.Cut(strings.TrimSpace(line), " ")
		answers[question] = answer
	}
	b.record(describe(cmd), measurement{"step": "answers", "answers": answers})
	return answers, err
}

// checkConformance compares the simulator with the driver. A difference is a fault of the simulator,
// and perhaps of a rule in the stub that was tested on it.
func checkConformance(b *bench) (string, error) {
	// One of its questions takes 256 MiB of managed memory.
	if err := b.requireFree(2 * gib); err != nil {
		return "", err
	}
	command := b.cudaProgram("cuda-conformance")
	actual, err := b.conformance(b.withoutGrant(command...))
	if err != nil {
		return "", err
	}
	simulated, err := b.conformance(b.onSimulator(command...))
	if err != nil {
		return "", err
	}
	var measured, different []string
	for _, question := range slices.Sorted(maps.Keys(simulated)) {
		name, isMeasurement := strings.CutPrefix(question, "~")
		pair := fmt.Sprintf("%s %s (simulated %s)", name, actual[question], simulated[question])
		if isMeasurement {
			measured = append(measured, pair)
		} else if actual[question] != simulated[question] {
			different = append(different, pair)
		}
	}
	if len(different) > 0 {
		return "", errors.New(strings.Join(append(different, measured...), "; "))
	}
	return fmt.Sprintf("%d answers agree; %s", len(simulated)-len(measured), strings.Join(measured, "; ")), nil
}

// checkRemote has a worker on the loopback serve a grant, and a client check all that comes back.
func checkRemote(b *bench) (string, error) {
	program := b.cudaProgram("cuda-exercise")[0]
	prorata := b.host.Tree.Program("prorata")
	w, err := b.startWorker()
	if err != nil {
		return "", err
	}

	steps, err := b.steps(w.Client(prorata, b.host.Tree.Probe(), "info", "take=5GiB", "nvml=0"), ok, oom, ok)
	if err != nil {
		return "", err
	}
	if err := errors.Join(expectLimit(steps[0], "total"), expectLimit(steps[2], "total_v2")); err != nil {
		return "", err
	}
	var passed, failed []string
	for _, name := range []string{"copies", "volumes", "fills", "pinned", "launches", "loading", "graphs", "threads"} {
		if _, err := b.output(w.Client(prorata, program, name)); err == nil {
			passed = append(passed, name)
		} else if _, local := b.output(b.withGrant(program, name)); local != nil {
			failed = append(failed, fmt.Sprintf("%s, without a worker too: %v", name, local))
		} else {
			failed = append(failed, fmt.Sprintf("%s: %v", name, err))
		}
	}
	if len(failed) > 0 {
		return "", errors.New(strings.Join(failed, "; "))
	}
	return "sees 4 GiB; right results from " + strings.Join(passed, ", "), nil
}
