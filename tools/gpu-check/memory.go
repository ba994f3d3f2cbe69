package main

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/internal/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func checkWays(b *bench) (string, error) {
	steps, err := b.steps(b.bare(b.host.Tree.Probe(), "way="), ok)
	if err != nil {
		return "", err
	}
	var held, unavailable, faults []string
	for way := range strings.SplitSeq(steps[0]["names"], ",") {
		if _, err := b.steps(b.bare(b.host.Tree.Probe(), "way="+way, "take=64MiB", "free"), ok, ok, ok); err != nil {
			unavailable = append(unavailable, way)
			continue
		}
		cmd := b.limited(b.host.Tree.Probe(), "way="+way, "take=2GiB", "take=2GiB", "free", "take=2GiB")
		if _, err := b.steps(cmd, ok, ok, oom, ok, ok); err != nil {
			faults = append(faults, fmt.Sprintf("%s: %v", way, err))
		}
		held = append(held, way)
	}
	if len(faults) > 0 || len(held) == 0 {
		return "", fmt.Errorf("%d ways tried; %s", len(held), strings.Join(faults, "; "))
	}
	detail := fmt.Sprintf("%d ways are refused beyond the share, and credited when freed", len(held))
	if len(unavailable) > 0 {
		detail += "; this driver lacks " + strings.Join(unavailable, ", ")
	}
	return detail, nil
}

// checkContext fails if the stub has had to fall back on its estimate.
func checkContext(b *bench) (string, error) {
	cmd := b.limited("sh", "-c", `TF_ENABLE_LOG=1 "$0" info 2>&1`, b.host.Tree.Probe())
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
	for _, cmd := range []*exec.Cmd{b.bare("sh", "-c", loop), b.limited("sh", "-c", loop)} {
		began := time.Now()
		if _, err := b.output(cmd); err != nil {
			return "", err
		}
		each = append(each, (time.Since(began) / starts).Round(10*time.Microsecond))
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
	return answers, err
}

// checkConformance holds the simulator against the driver. A difference is a fault of the simulator,
// and perhaps of a rule in the stub that was tested on it.
func checkConformance(b *bench) (string, error) {
	program := filepath.Join(filepath.Dir(b.host.Tree.Probe()), "cuda-conformance")
	actual, err := b.conformance(b.bare(program))
	if err != nil {
		return "", err
	}
	cmd := b.host.Prorata("sim", "run", "h100:1", "--", program)
	cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES=0")
	simulated, err := b.conformance(cmd)
	if err != nil {
		return "", err
	}
	var measured, different []string
	for _, question := range slices.Sorted(maps.Keys(simulated)) {
		pair := fmt.Sprintf("%s %s (simulated %s)", strings.TrimPrefix(question, "~"), actual[question], simulated[question])
		if strings.HasPrefix(question, "~") {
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
