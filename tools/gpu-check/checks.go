package main

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	ok  = testbed.Success
	oom = testbed.OutOfMemory
)

func checks() []check {
	all := []check{
		{"discovery agrees with CUDA", checkDiscovery},
		{"driver files for isolated tasks", checkDriverFiles},
	}
	for _, route := range []string{"link", "dlsym", "getproc"} {
		all = append(all, check{"limit by " + route, func(b *bench) (string, error) { return checkRoute(b, route) }})
	}
	all = append(all,
		check{"every way to take memory", checkWays},
		check{"the context is charged", checkContext},
		check{"kernel and copies", checkWork},
		check{"limit over two processes", checkTwoProcesses},
		check{"NVML shows the share", checkNVML},
		check{"kernels and copies through a worker", checkRemote},
		check{"no GPU without the stub", checkFailsClosed},
		check{"nvidia-smi shows the share", checkSMI},
		check{"a shell starts promptly", checkStartUp},
		check{"the simulator answers as this driver", checkConformance},
	)
	for _, f := range frameworks() {
		all = append(all, check{f.name, f.check})
	}
	return append(all, computeChecks()...)
}

func checkDiscovery(b *bench) (string, error) {
	steps, err := b.steps(b.bare(b.host.Tree.Probe(), "devices", "info"), ok, ok)
	if err != nil {
		return "", err
	}
	if uuid := steps[0]["uuids"]; uuid == "" || !strings.HasSuffix(b.card.UUID, uuid) {
		return "", fmt.Errorf("NVML has %s and CUDA has %s", b.card.UUID, uuid)
	}
	ours, cudas := int64(b.card.MemoryBytes), steps[1].Number("device_total")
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
	if !slices.ContainsFunc(edits.Links, func(link device.Link) bool { return strings.HasSuffix(link.Path, "/libcuda.so.1") }) {
		status, err := b.host.Client().Status(b.ctx)
		return "", errors.Join(fmt.Errorf("libcuda.so.1 was not found: %s", strings.Join(status.Warnings, "; ")), err)
	}
	return fmt.Sprintf("%d mounts, %d links, %d device nodes", len(edits.Mounts), len(edits.Links), len(edits.Nodes)), nil
}

func checkRoute(b *bench, route string) (string, error) {
	cmd := b.limited(b.host.Tree.Probe(), "route="+route, "info", "take=2GiB", "take=2560MiB", "free", "take=2560MiB")
	steps, err := b.steps(cmd, ok, ok, ok, oom, ok, ok)
	if err != nil {
		return "", err
	}
	return "sees 4 GiB; 2.5 GiB is refused beside 2 GiB, and given after a free", expectLimit(steps[1], "total", "device_total")
}

func checkWork(b *bench) (string, error) {
	steps, err := b.steps(b.limited(b.host.Tree.Probe(), "work"), ok)
	if err == nil && steps[0].Number("intact") != 1 {
		err = errors.New("the data came back changed")
	}
	return "the data came back intact", err
}

func checkTwoProcesses(b *bench) (string, error) {
	// The second process starts once the first has spoken, and the third once the first is dead.
	const script = `mkfifo "$1"; "$0" take=2GiB wait >"$1" & exec 3<"$1"; read -r line <&3; echo "$line"
		"$0" take=1536MiB; kill -9 $!; wait; "$0" take=2560MiB`
	_, err := b.steps(b.limited("sh", "-c", script, b.host.Tree.Probe(), b.host.Dir+"/pipe"), ok, oom, ok)
	return "they count together, and a killed one's memory comes back", err
}

func checkNVML(b *bench) (string, error) {
	steps, err := b.steps(b.limited(b.host.Tree.Probe(), "take=1GiB", "nvml="+b.card.UUID), ok, ok)
	if err != nil {
		return "", err
	}
	used := steps[1].Number("used_v2")
	if steps[1].Number("count") != 1 || used < 1<<30 {
		return "", fmt.Errorf("expected one card with 1 GiB or more in use: %v", steps[1])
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
	text, err := b.output(b.limited("nvidia-smi", "--query-gpu=uuid,memory.total,memory.used", "--format=csv,noheader,nounits"))
	if want := fmt.Sprintf("%s, %d, 0\n", b.card.CardUUID(), limit>>20); err == nil && text != want {
		err = fmt.Errorf("it printed %q, not %q", text, want)
	}
	return "one card of 4096 MiB", err
}
