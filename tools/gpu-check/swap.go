package main

// The swap group: what it would cost to swap an idle tenant's memory out to host RAM and back. It measures the
// driver alone, with no grant.

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// minHostMemory leaves a huge page for each thread that makes a memfd.
const minHostMemory = 128 * mib

func swapChecks() (all []check) {
	measure := func(name string, run func(*bench) (string, error)) {
		all = append(all, check{name: name, run: run, measures: true})
	}
	measure("host copies", measureCopies)
	for _, pages := range []string{"small", "transparent", "huge"} {
		measure("memfd of "+pages+" pages", func(b *bench) (string, error) { return measureMemfd(b, pages) })
	}
	for _, chunk := range []uint64{2 * mib, 20 * mib, 128 * mib, 512 * mib} {
		measure("VMM calls on "+bytesize.Format(chunk), func(b *bench) (string, error) { return measureVMM(b, chunk) })
	}
	measure("VMM handover between processes", measureHandover)
	measure("VMM calls beside a neighbour", measureChurn)
	all = append(all, check{name: "VMM copies, fills and graphs across chunks", run: checkCrossing})
	measure("VMM questions", func(b *bench) (string, error) { return askQuestions(b, "vmm-questions") })
	measure("draining a context", func(b *bench) (string, error) { return askQuestions(b, "drain-questions") })
	for _, size := range []uint64{0, 4, 16} {
		run := func(b *bench) (string, error) { return measureCheckpoint(b, size*gib, 0) }
		name := fmt.Sprintf("checkpoint of %d GiB", size)
		all = append(all, check{name: name, run: run, measures: true, timeout: 3 * time.Minute})
	}
	measure("checkpoint with a registered image", func(b *bench) (string, error) {
		size := min(4*gib, b.hostMemory/4)
		return measureCheckpoint(b, size, size)
	})
	// These come last, as they make a kernel fault.
	measure("access under queued work", func(b *bench) (string, error) { return askQuestions(b, "access-question") })
	measure("unmap under queued work", func(b *bench) (string, error) { return askQuestions(b, "fault-question") })
	return all
}

func describeCopies(l experimentOutput, memory string) string {
	l = l.where("memory", memory)
	rate := func(direction string) float64 { return l.where("direction", direction).throughput() }
	return fmt.Sprintf("%s: %.1f GB/s in, %.1f out, %.1f both ways", memory, rate("in"), rate("out"), rate("both"))
}

func measureCopies(b *bench) (string, error) {
	l, err := b.experiment("copies", min(gib, b.hostMemory/8))
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s; %s; pinning %.1f GB/s",
		describeCopies(l, "pinned"), describeCopies(l, "pageable"), l.where("step", "pin").throughput()), nil
}

func measureMemfd(b *bench, pages string) (string, error) {
	var details []string
	for _, threads := range []int{1, 4, 16} {
		l, err := b.experiment("memfd", min(2*gib, b.hostMemory/4), threads, pages)
		if err != nil {
			return "", err
		}
		var rates []string
		for _, phase := range []string{"allocate", "touch", "register-warm", "register-cold"} {
			if timed := l.where("phase", phase); len(timed) > 0 {
				rates = append(rates, fmt.Sprintf("%s %.1f", phase, timed.throughput()))
			}
		}
		if threads == 1 {
			details = append(details, describeCopies(l, "registered"))
		}
		details = append(details, fmt.Sprintf("GB/s on %d thread(s): %s", threads, strings.Join(rates, ", ")))
	}
	return strings.Join(details, "; "), nil
}

func measureVMM(b *bench, chunk uint64) (string, error) {
	const total, maxChunks = 4 * gib, 256
	count := min(total/chunk, maxChunks)
	if err := b.requireFree(count * chunk); err != nil {
		return "", err
	}
	l, err := b.experiment("vmm", chunk, count)
	if err != nil {
		return "", err
	}
	var medians []string
	for _, call := range []string{"create", "map", "set-access", "unmap", "release"} {
		medians = append(medians, fmt.Sprintf("%s %.1f", call, l.where("call", call).median("ns")/1e3))
	}
	return "median µs: " + strings.Join(medians, ", "), nil
}

// measureHandover fills the GPU with plain memory for a moment, so it runs only if nothing else is using it.
func measureHandover(b *bench) (string, error) {
	const ownContext = gib
	free, err := b.freeMemory()
	if err != nil {
		return "", err
	}
	if free+ownContext < b.gpu.MemoryBytes {
		return "", skipf("it fills the GPU, of which %s is in use", bytesize.Format(b.gpu.MemoryBytes-free))
	}
	l, err := b.experiment("handover", 128*mib)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("on a full GPU, another process has 128 MiB %.2f ms after its release begins, and %.0f ms "+
		"after its holder is killed",
		l.where("by", "release").median("ns")/1e6, l.where("by", "kill").median("ns")/1e6), nil
}

func measureChurn(b *bench) (string, error) {
	neighbour, err := b.start(nil, b.loadCommand("ns=100000 burst=1 think=1000000"))
	if err != nil {
		return "", err
	}
	latency := func(w window) string {
		return fmt.Sprintf("%.2f and %.2f", w.milliseconds("p50"), w.milliseconds("p99"))
	}
	windows, err := b.measureFor("alone", b.span, neighbour)
	if err != nil {
		return "", err
	}
	detail := "p50 and p99 of a 0.1 ms kernel, in ms: " + latency(windows[0]) + " alone"
	for _, chunk := range []uint64{2 * mib, 128 * mib} {
		churn, err := b.start(nil, b.cudaProgram("cuda-experiment", "churn", chunk))
		if err != nil {
			return "", err
		}
		windows, err := b.measureFor("beside chunks of "+bytesize.Format(chunk), b.span, neighbour, churn)
		if err := errors.Join(err, churn.Finish()); err != nil {
			return "", err
		}
		detail += fmt.Sprintf("; %s beside %.0f chunks of %s a second",
			latency(windows[0]), windows[1].launchRate(), bytesize.Format(chunk))
	}
	return detail, nil
}

func checkCrossing(b *bench) (string, error) {
	l, err := b.experiment("crossing")
	if err != nil {
		return "", err
	}
	var operations []string
	for _, step := range l {
		if step.Number("intact") != 1 {
			return "", fmt.Errorf("the data was wrong after the %s", step["operation"])
		}
		operations = append(operations, step["operation"])
	}
	return "right data after " + strings.Join(operations, ", "), nil
}

// askQuestions shows the driver's answers where the simulator's differ. A difference is not a failure, since the
// swapping group checks what depends on them.
func askQuestions(b *bench, questions string) (string, error) {
	actual, err := b.experiment(questions)
	if err != nil {
		return "", err
	}
	text, err := b.output(b.onSimulator(b.cudaProgram("cuda-experiment", questions)...))
	if err != nil {
		return "", fmt.Errorf("on the simulator: %w", err)
	}
	return compareAnswers(actual, testbed.ParseSteps(text)), nil
}

func compareAnswers(actual, simulated experimentOutput) string {
	actual = actual.where("step", "answer")
	var different []string
	for _, step := range actual {
		modelled := simulated.where("question", step["question"]).last("value")
		if step.Number("value") != modelled {
			different = append(different,
				fmt.Sprintf("%s %s (simulated %d)", step["question"], step["value"], modelled))
		}
	}
	agreed := fmt.Sprintf("%d of %d answers agree with the simulator's", len(actual)-len(different), len(actual))
	return strings.Join(append([]string{agreed}, different...), "; ")
}

func measureCheckpoint(b *bench, bytes, registered uint64) (string, error) {
	if needed := bytes + bytes/4 + registered; needed > b.hostMemory {
		return "", skipf("it needs %s of RAM, and -host-memory allows %s",
			bytesize.Format(needed), bytesize.Format(b.hostMemory))
	}
	// A restore that finds too little memory cannot be retried.
	if err := b.requireFree(bytes + gib); err != nil {
		return "", err
	}
	l, err := b.experiment("checkpoint", bytes, registered)
	if err != nil {
		return "", err
	}
	var rounds []string
	for _, round := range []string{"1", "2"} {
		var phases []string
		for _, phase := range []string{"lock", "checkpoint", "restore", "unlock"} {
			ns := l.where("round", round).where("phase", phase).median("ns")
			phases = append(phases, fmt.Sprintf("%s %.0f", phase, ns/1e6))
		}
		rounds = append(rounds, strings.Join(phases, ", "))
	}
	return fmt.Sprintf("ms for %s: %s", bytesize.Format(bytes), strings.Join(rounds, "; again: ")), nil
}
